"""The command that times vcam on this machine."""

import json
from pathlib import Path
from typing import Any

import click

from vcam.settings import ENGINES, QUALITIES

from . import options
from .options import PATH

_KINDS = ("colour", "blur", "image", "video")
_HEADING = "engine    quality   height background | wall: mean median    p99 | CPU: mean median    p99 |    MB | stages"


def _make_multiple_option(flag: str, name: str, values: tuple[str, ...], default: tuple[str, ...], text: str) -> Any:
    return click.option(flag, name, type=click.Choice(values, False), multiple=True, default=default, help=text)


@click.command()
@_make_multiple_option(
    "--engine", "engines", ENGINES[1:], (), "[default: the CPU's, and each GPU engine that is installed]"
)
@_make_multiple_option("--quality", "qualities", QUALITIES, ("fast", "balanced", "best"), "[default: all but ultra]")
@click.option("--height", "heights", type=click.IntRange(32, 4320), multiple=True, default=(360, 720, 1080, 2160))
@_make_multiple_option("--background", "kinds", _KINDS, _KINDS, "[default: all]")
@click.option("--clip", type=PATH, metavar="FILE", help="A video of people, in place of the swaying portrait.")
@click.option("--frames", type=click.IntRange(1, 10**6), default=120, show_default=True, help="For each case.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON list, with all the figures of each stage.")
@options.pose
@options.model
@options.pose_models
def bench(
    engines: tuple[str, ...],
    qualities: tuple[str, ...],
    heights: tuple[int, ...],
    kinds: tuple[str, ...],
    clip: Path | None,
    frames: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Time each stage of a frame, in milliseconds. The first four options can be repeated."""
    from vcam.bench import cases
    from vcam.bench.timing import TOTAL

    results = cases.measure((engines or cases.usable_engines(), qualities, heights, kinds), clip, frames, settings)
    if as_json:
        click.echo(json.dumps(list(results), indent=2))
        return
    for index, result in enumerate(results):
        stages = result["milliseconds"]
        wall, cpu = (" ".join(f"{value:6.1f}" for value in clock.values()) for clock in stages.pop(TOTAL).values())
        stage_summary = ", ".join(f"{stage} {statistics['wall']['mean']:.1f}" for stage, statistics in stages.items())
        case = "{engine:9} {quality:9} {height:6} {background:10}".format(**result)
        row = f"{case} |     {wall} |    {cpu} | {result['peak_megabytes']:5} | {stage_summary}"
        click.echo(row if index else f"{_HEADING}\n{row}")
