"""Reads the settings file. Every valid key is kept, and a key that cannot be read gets its most private value."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import tomlkit
from tomlkit.exceptions import TOMLKitError

from vcam_models.errors import VcamError

from ..settings import KEYS, OPAQUE_BACKGROUND, RANGES, Settings, parse_value
from .value_parser import resolve_path

FORMAT_VERSION = 1
MAX_BYTES = 2**20
LIVE_DEFAULTS = Settings(quality="auto")
_PRIVATE_VALUES = {"background": OPAQUE_BACKGROUND, "people": "presenter"}


class SettingsFile(NamedTuple):
    document: tomlkit.TOMLDocument | None
    """None if the file cannot be edited in place: it is not TOML, or its version is unknown."""
    valid_values: dict[str, Any]
    fallback_values: dict[str, Any]
    """For keys that the file may have meant to set."""
    warning: str

    @property
    def gallery(self) -> list[str]:
        return list(self.valid_values.get("gallery", []))

    @property
    def settings(self) -> Settings:
        values = {key: value for key, value in (self.fallback_values | self.valid_values).items() if key in KEYS}
        if values.get("people") == "presenter":
            values["pose"] = True
        settings = replace(LIVE_DEFAULTS.with_changes(**values), away=False)
        return replace(settings, background="blur") if settings.is_passthrough else settings


def get_settings_path() -> Path:
    return platformdirs.user_config_path("vcam", appauthor=False) / "settings.toml"


def read_settings_file(path: Path) -> SettingsFile:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise VcamError("it is over 1 MB")
        return _parse_text(path.read_text("utf-8-sig"), path)
    except (FileNotFoundError, NotADirectoryError):
        return SettingsFile(tomlkit.document(), {}, {}, "")
    except (OSError, UnicodeError, VcamError) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else str(error)
        return SettingsFile(None, {}, _PRIVATE_VALUES, _format_warning(path, [cause], _PRIVATE_VALUES))


def _parse_text(text: str, path: Path) -> SettingsFile:
    document, entries, problems = None, {}, []
    try:
        document = tomlkit.parse(text)
        entries = document.unwrap()
    except (TOMLKitError, RecursionError) as error:
        problems.append(str(error))
        for line in text.splitlines()[:1000]:
            try:
                entries |= tomlkit.parse(line).unwrap()
            except (TOMLKitError, RecursionError):
                entries[line.partition("=")[0].strip()] = _Unreadable(line)
    if str(version := entries.pop("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        problems.append(f"its version is {version!r}, which this vcam does not know")
        document = None
    valid, fallbacks = {}, {} if document is not None else {"background": OPAQUE_BACKGROUND}
    for key, value in entries.items():
        try:
            valid[key] = _validate_value(key, value, path.parent)
        except VcamError as error:
            problems += [] if isinstance(value, _Unreadable) else [str(error)]
            fallbacks |= _get_fallbacks(key, value)
    if valid.get("people") == "presenter" and valid.get("pose") is False:
        problems.append("people=presenter requires pose=on, so pose is on")
    fallbacks = {key: value for key, value in fallbacks.items() if key not in valid}
    return SettingsFile(document, valid, fallbacks, _format_warning(path, problems, fallbacks))


class _Unreadable(NamedTuple):
    line: str


def _validate_value(key: str, value: Any, directory: Path) -> Any:
    if key == "gallery":
        if not isinstance(value, list) or not all(isinstance(item, str) and "\0" not in item for item in value):
            raise VcamError("gallery is not a list of paths")
        return value
    value = resolve_path(key, parse_value(key, value), directory)
    LIVE_DEFAULTS.with_changes(**{key: value})
    return value


def _get_fallbacks(key: str, value: Any) -> dict[str, Any]:
    """Return the private fallbacks for an invalid entry. An unknown key maps to a similar one, or `background`."""
    (key,) = get_close_matches(key.lower()[:40], [*KEYS, "gallery"], 1, 0.7) or ["background"]
    fallbacks: dict[str, Any] = {key: _PRIVATE_VALUES[key]} if key in _PRIVATE_VALUES else {}
    if "presenter" in str(value).lower():
        fallbacks["people"] = "presenter"
    if key in RANGES and isinstance(value, int | float) and value > RANGES[key][1]:
        fallbacks[key] = RANGES[key][1]
    return fallbacks


def _format_warning(path: Path, problems: list[str], fallbacks: dict[str, Any]) -> str:
    if not problems:
        return ""
    effect = ", ".join(f"{key}={value}" for key, value in fallbacks.items())
    causes = "; ".join(problem.rstrip(".")[:300] for problem in problems[:3])
    return f"The settings file {path} has a mistake: {causes}. " + (
        f"vcam uses {effect}." if effect else "The rest applies."
    )
