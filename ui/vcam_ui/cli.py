"""The `vcam` command."""

import os
import re
import signal
import sys

import click

from vcam_models.errors import VcamError
from vcam_models.utils.signals import get_stop_signals

from .commands import files, live, models
from .commands.bench import bench
from .logs import log_to_file, log_to_stderr

# OpenCV, OpenVINO, torch and the dynamic loader report a failed allocation or thread start only in their messages.
_OUT_OF_MEMORY = (
    "bad_alloc|insufficient memory|out of memory|(failed to|can't) (allocate|map segment|start new thread)"
    "|resource temporarily unavailable"
)


@click.group(
    commands=[*live.COMMANDS, *files.COMMANDS, bench, *models.COMMANDS],
    invoke_without_command=True,
)
@click.help_option("-h", "--help")
@click.version_option(package_name="vcam")
@click.option("--hidden", is_flag=True, help="Start in the tray, without opening the window.")
@click.option("--verbose", is_flag=True, help="Also print debug messages.")
@click.pass_context
def vcam(context: click.Context, hidden: bool, verbose: bool) -> None:
    """A virtual camera that replaces your background. With no command, it starts the tray app."""
    log_to_stderr(verbose)
    if context.invoked_subcommand is None:
        from vcam.control.client import NotRunning, send_request

        try:
            send_request("status" if hidden else "show")
        except NotRunning:
            from .app.main import run_app

            log_to_file()
            run_app(hidden)


def main() -> None:
    # vcam multiplies no large matrices, and idle BLAS threads spin on cores that the call needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for number in get_stop_signals():
        signal.signal(number, signal.default_int_handler)  # so that temporary files are removed, as on Ctrl-C
    try:
        vcam(standalone_mode=False, prog_name="vcam")
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        _fail(f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'vcam'} --help`.", 2)
    except (VcamError, OSError) as error:
        _fail(str(error), 1)
    except click.Abort:
        _fail("Stopped.", 130)
    except Exception as error:
        if not (isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, str(error), re.IGNORECASE)):
            raise
        _fail("There is not enough memory. Close other programs, or use a smaller input.", 1)


def _fail(message: str, status: int) -> None:
    click.echo(f"vcam: {message}", err=True)
    sys.exit(status)
