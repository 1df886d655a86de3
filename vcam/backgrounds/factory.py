"""Turns the `background` option into a background."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ImageColor

from vcam_models.blur import Blur
from vcam_models.errors import VcamError
from vcam_models.manifest import Size

from ..media.image_ops import resize_to_fill
from .procedural import PAINTERS, paint
from .static import Background, BlurBackground, StaticBackground

BUILT_IN_CHOICES = ("blur:0.2", "blur", "blur:0.9", *PAINTERS)


def is_builtin_background(choice: str) -> bool:
    """Return whether `choice` is a built-in name or a color instead of a path."""
    word = choice.strip().lower()
    return word in ("none", "blur", *PAINTERS) or word.startswith("blur:") or _parse_color(word) is not None


def open_background(choice: str | Path, live_size: Size | None = None) -> Background | None:
    """Open a background, or return None for passthrough. Built-in names shadow files, unless `choice` is a `Path`.

    With `live_size`, the background supports only that size and never blocks a frame.
    """
    if isinstance(choice, Path):
        return _open_file(choice, live_size)
    word = choice.strip().lower()
    if word == "none":
        return None
    if word == "blur":
        return BlurBackground(Blur())
    if word.startswith("blur:"):
        return BlurBackground(Blur(_parse_strength(word.removeprefix("blur:"))))
    if word in PAINTERS:
        return StaticBackground(partial(paint, word))
    if (color := _parse_color(word)) is None:
        if os.path.lexists(os.path.expanduser(choice)):
            return _open_file(Path(choice), live_size)
        raise VcamError(
            f"The background {choice!r} is not a file that exists, nor a colour or a known name. "
            f"Use a file, #rrggbb, blur, blur:0..1, {', '.join(PAINTERS)} or none."
        )
    return StaticBackground(lambda size: np.tile(color, (1, size[0], 1)).repeat(size[1], 0))


def _parse_color(word: str) -> np.ndarray | None:
    try:
        return np.array(ImageColor.getrgb(word)[:3], np.uint8)
    except (ValueError, OverflowError):
        return None


def _parse_strength(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise VcamError(f"A blur's strength is a number from 0 to 1, such as blur:0.7, not {text!r}.")


def check_file(path: str) -> None:
    """Raise if the file's header is not that of an image or a video."""
    from ..media import images
    from ..media.video_reader import VideoReader

    if not images.is_image(Path(path)):
        with VideoReader(Path(path)):
            pass


def _open_file(path: Path, live_size: Size | None) -> Background:
    # Imported here, because the decoders take a tenth of a second that a blur or a color need not wait for.
    from ..media import images
    from .animated import Animation, LiveVideo, LoopingVideo

    if not images.is_image(path):
        return LiveVideo(path) if live_size else LoopingVideo(path)
    return (
        Animation(path)
        if images.is_animation(path)
        else StaticBackground(partial(resize_to_fill, images.read_photo(path, live_size)))
    )
