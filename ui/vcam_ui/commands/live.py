"""The commands that run, control and check the live camera."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from vcam.settings import FRAME_RATE, KEYS
from vcam_models.errors import VcamError

from ..logs import log_to_file
from . import options
from .options import positive

_logger = logging.getLogger(__name__)


@click.command()
@click.option(
    "--camera", metavar="NAME|FILE", help="A webcam, or a file to play in its place.  [default: the first webcam]"
)
@click.option(
    "--output", default="virtual", show_default=True, metavar="virtual|FILE", help="A file records the frames."
)
@options.size
@click.option("--fps", default=FRAME_RATE, show_default=True)
@click.option("--seconds", type=positive, metavar="N", help="Stop after this long.")
@click.option(
    "--patience", type=positive, default=1, metavar="N", help="Multiply the time limits, for a very slow machine."
)
@options.background
@options.live_matting
@options.add_effect_options
@options.overwrite
@click.pass_context
def run(
    context: click.Context,
    output: str,
    size: tuple[int, int],
    fps: int,
    seconds: float | None,
    patience: float,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Run the virtual camera with no window. Saved settings come before the defaults."""
    from vcam.control.session import Session
    from vcam.live.messages import OutputConfig
    from vcam_models.utils.signals import stop_on_signal

    log_to_file()
    provided = {
        key: v for key, v in settings.items() if context.get_parameter_source(key) is not ParameterSource.DEFAULT
    }
    output_config, recording = OutputConfig(size, fps, patience), None if output == "virtual" else Path(output)
    with stop_on_signal() as stop, Session(output_config, provided, stop, recording, overwrite) as session:
        session.camera.run(seconds)
    _logger.info(str(session.camera.stats))
    if session.sink.problem:
        raise VcamError(session.sink.problem)


@click.command("set", context_settings={"ignore_unknown_options": True}, epilog=f"Keys: {', '.join(KEYS)}.")
@click.argument("key")
@click.argument("value")
def set_(key: str, value: str) -> None:
    """Change a setting of the running camera, and save it. VALUE may be `toggle` or `next`."""
    from vcam.control.client import send_request

    key = key.strip().lower().replace("-", "_")
    click.echo(f"{key}: {_format_status(send_request('set', key=key, value=value, directory=os.getcwd())['value'])}")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(as_json: bool) -> None:
    """Show the running camera's state and settings."""
    from vcam.control.client import send_request

    status_fields = send_request("status")
    if as_json:
        click.echo(json.dumps(status_fields, indent=2))
        return
    for key in sorted(status_fields, key=lambda key: key in KEYS):
        if status_fields[key] != "":
            click.echo(f"{key}: {_format_status(status_fields[key])}")


@click.command("quit")
def quit_() -> None:
    """Stop the running camera."""
    from vcam.control.client import send_request

    send_request("quit")


@click.command()
def doctor() -> None:
    """Check the webcam, driver, GPU and models, and give the fix for what is wrong."""
    from vcam.control.client import NotRunning, send_request
    from vcam.doctor.checks import run_checks

    try:
        is_running = bool(send_request("status"))
    except NotRunning:
        is_running = False
    findings = run_checks(is_running)
    for finding in findings:
        level = click.style(f"{finding.level:8}", {"ok": "green", "note": "yellow", "problem": "red"}[finding.level])
        click.echo(f"{level}{finding.topic}: {finding.text}")
        if finding.as_root:
            click.echo(f"{'':8}Run: {finding.command}")
    if problems := [finding.topic for finding in findings if finding.level == "problem"]:
        raise VcamError(f"These need a fix, given above: {', '.join(problems)}.")


def _format_status(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "default" if value is None else str(value)


COMMANDS = [run, set_, status, quit_, doctor]
