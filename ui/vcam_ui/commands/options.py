"""Options and types that several commands share."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from vcam.settings import CHOICES, ENGINES, LIVE_SIZE, PEOPLE, QUALITIES, RANGES, Settings

PATH = click.Path(path_type=Path, readable=False)


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX\u00d7*]\s*([1-9]\d{0,4})\s*", text)):
        raise ValueError(f"{text!r} is not a width and height, such as 1280x720.")
    return int(match[1]), int(match[2])


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(f"{text} is not a number above 0.")
    return float(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError(f"{text} is not a number from 0 to 1.")
    return float(text)


def choice(name: str, values: tuple[str, ...], text: str) -> Callable[[Any], Any]:
    choices = click.Choice(values, case_sensitive=False)
    return click.option(name, type=choices, default=values[0], show_default=True, help=text)


background = click.option(
    "--background",
    default=Settings.background,
    show_default=True,
    help="blur, blur:0..1, a colour, an image, animation or video, studio, daylight, hills, lights, or none.",
)
_QUALITY = "The size at which the network sees the picture."
quality, _live_quality = choice("--quality", QUALITIES, _QUALITY), choice("--quality", ("auto", *QUALITIES), _QUALITY)
pose = click.option("--pose/--no-pose", default=True, show_default=True, help="Guide the matte by people's poses.")
_people = choice("--people", PEOPLE, "Whom to show. presenter needs pose.")
pose_models = click.option(
    "--pose-models",
    type=PATH,
    metavar="DIRECTORY",
    help="Read the tracker's two files from here, and download nothing.",
)
engine = choice("--engine", ENGINES, "What runs the network.")
model = click.option(
    "--model", type=PATH, metavar="NAME|DIRECTORY", help="One from `vcam models`, or one that you trained."
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace an output that already exists.")
size = click.option("--size", type=_size, default="{}x{}".format(*LIVE_SIZE), show_default=True, metavar="WxH")


def _make_range_option(key: str, text: str) -> Callable[[Any], Any]:
    metavar = "{}..{}".format(*RANGES[key])
    return click.option(f"--{key}", type=float, default=getattr(Settings, key), metavar=metavar, help=text)


def add_effect_options(command: Any) -> Any:
    for option in (
        click.option(
            "--rotation", type=click.Choice(CHOICES["rotation"]), default=0, help="Turn the picture clockwise."
        ),
        click.option("--framing/--no-framing", help="Keep the people in view framed."),
        _make_range_option("zoom", "Show less of the frame."),
        _make_range_option("lift", "Brighten the person, in poor light."),
        _make_range_option("edge", "Cut the outline tighter."),
    ):
        command = option(command)
    return command


def matting(command: Any, quality_option: Callable[[Any], Any] = quality) -> Any:
    return pose(_people(quality_option(engine(model(pose_models(command))))))


live_matting = partial(matting, quality_option=_live_quality)
