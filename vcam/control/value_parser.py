"""Turns what someone typed after `vcam set KEY` into a value."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vcam_models.catalog import is_name
from vcam_models.errors import VcamError

from ..backgrounds.factory import BUILT_IN_CHOICES, is_builtin_background
from ..settings import CHOICES, SWITCHES, Settings, parse_value, require_key

_MAY_BE_PATHS = ("background", "camera", "model", "pose_models")


def resolve_value(key: str, text: str, settings: Settings, gallery: Sequence[str], directory: Path) -> Any:
    """Return the value that `text` names. Relative paths are resolved against `directory`."""
    require_key(key)
    word = text.strip().lower()
    if word not in ("toggle", "next"):
        return resolve_path(key, parse_value(key, text), directory)
    choices, current = _choices(key, gallery), getattr(settings, key)
    if not choices or (word == "toggle" and len(choices) != 2):
        hint = "`next` or a value" if choices else "a value"
        raise VcamError(f"`{word}` does not apply to {key}. Give {hint}.")
    if key == "camera" and current is None:
        current = choices[0]
    current = str(current) if isinstance(current, Path) else current
    return choices[(choices.index(current) + 1) % len(choices) if current in choices else 0]


def resolve_path(key: str, value: Any, directory: Path) -> Any:
    """Make a path absolute, because the running camera and later starts have another working directory."""
    if (
        key not in _MAY_BE_PATHS
        or not (value and isinstance(value, str))
        or (key == "background" and is_builtin_background(value))
    ):
        return value
    path = os.path.join(directory, os.path.expanduser(value))
    if key == "model" and is_name(value) and not os.path.isfile(os.path.join(path, "manifest.json")):
        return value
    return os.path.abspath(path) if os.path.lexists(path) or key in ("model", "pose_models") else value


def _choices(key: str, gallery: Sequence[str]) -> Sequence[Any]:
    if key == "background":  # never `none`: no sequence of key presses may end in passthrough
        return [*BUILT_IN_CHOICES, *filter(os.path.isfile, gallery)]
    if key == "camera":
        from ..live.sinks.v4l2 import find_own_loopback
        from ..live.sources.webcam import identity, list_webcams

        cameras = list_webcams(find_own_loopback())
        return [identity(camera, cameras) for camera in cameras]
    return (False, True) if key in SWITCHES else CHOICES.get(key, ())
