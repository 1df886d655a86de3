"""The options that every interface shares, as one frozen value."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from vcam_models.errors import VcamError

QUALITIES = ("balanced", "fast", "best", "ultra")
ENGINES = ("auto", "tensorrt", "torch", "openvino")
PEOPLE = ("everyone", "presenter")
OPAQUE_BACKGROUND = "studio"
"""The fallback. It is not a blur: a user who chose an image did not agree to show their background at all."""
LIVE_SIZE = (1280, 720)
FRAME_RATE = 30

EFFECTS = ("edge", "lift", "zoom", "framing", "rotation")
SWITCHES = ("pose", "framing", "away")
CHOICES: dict[str, tuple[Any, ...]] = {
    "people": PEOPLE,
    "quality": ("auto", *QUALITIES),
    "engine": ENGINES,
    "rotation": (0, 90, 180, 270),
}
RANGES = {"edge": (0, 1), "lift": (0, 1), "zoom": (1, 3)}
_DIRECTORY_KEYS = ("model", "pose_models")
_WORDS = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(("off", "false", "no", "0"), False)


@dataclass(frozen=True)
class Settings:
    background: str | Path = "blur"
    quality: str = QUALITIES[0]
    engine: str = ENGINES[0]
    model: Path | None = None
    """A model directory; None for the built-in model."""
    pose: bool = True
    people: str = PEOPLE[0]
    pose_models: Path | None = None
    """A directory with the tracker's two files; None for the user's cache."""

    # `camera`, `away` and `quality="auto"` are for the live camera only.
    camera: str | None = None
    """A webcam's name, number or device, or a file; None for the first webcam."""
    edge: float = 0
    framing: bool = False
    zoom: float = 1
    rotation: int = 0
    lift: float = 0
    away: bool = False

    def __post_init__(self) -> None:
        for key, allowed in CHOICES.items():
            if (value := getattr(self, key)) not in allowed:
                raise VcamError(f"{key} cannot be {value!r}. Choose one of: {', '.join(map(str, allowed))}.")
        for key in SWITCHES:
            if not isinstance(value := getattr(self, key), bool):
                raise VcamError(f"{key} is on or off (True or False), not {value!r}.")
        for key, (lowest, highest) in RANGES.items():
            if type(value := getattr(self, key)) not in (int, float) or not lowest <= value <= highest:
                raise VcamError(f"{key} is a number from {lowest} to {highest}, not {value!r}.")
        for key in ("background", "camera", *_DIRECTORY_KEYS):
            value = getattr(self, key)
            if not isinstance(value, str | Path) and (value is not None or key == "background"):
                raise VcamError(f"{key} is a string or a path, not {type(value).__name__}.")
            if "\0" in str(value):
                raise VcamError(f"{key} holds a zero character, which no name can.")
        if self.people == "presenter" and not self.pose:
            raise VcamError("Pose is what tells the presenter from others. To turn it off, set people to everyone.")

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy with `changes` and their implications: an option that needs pose turns pose on."""
        for key in changes:
            require_key(key)
        if changes.get("people") == "presenter" or changes.get("framing") is True:
            changes.setdefault("pose", True)
        if changes.get("pose") is False:
            changes.setdefault("framing", False)
        for key in _DIRECTORY_KEYS:
            if isinstance(changes.get(key), str | os.PathLike):
                changes[key] = Path(os.path.expanduser(changes[key]))
        return replace(self, **changes)

    def get_rotated_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self.rotation % 180 else size

    @property
    def has_effects(self) -> bool:
        return any(getattr(self, key) != getattr(Settings, key) for key in EFFECTS)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values."""
        return {key: str(value) if isinstance(value := getattr(self, key), Path) else value for key in KEYS}

    @property
    def inputs(self) -> list[Path]:
        """Paths that these settings may read, and that no command may therefore overwrite."""
        in_directories = [
            path for key in _DIRECTORY_KEYS if (directory := getattr(self, key)) for path in directory.glob("*")
        ]
        return [Path(self.background), *in_directories, *([Path(self.camera)] if self.camera else [])]

    @property
    def is_passthrough(self) -> bool:
        return isinstance(self.background, str) and self.background.strip().lower() == "none"


KEYS = tuple(field.name for field in fields(Settings))


def require_key(key: str) -> None:
    if key not in KEYS:
        raise VcamError(f"There is no setting called {key!r}. Choose one of: {', '.join(KEYS)}.")


def parse_value(key: str, value: Any) -> Any:
    """Convert typed text to its key's type. Invalid text is returned unchanged, for `Settings` to reject."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if key in SWITCHES:
        return _WORDS.get(word, value)
    if key in CHOICES:
        return next((choice for choice in CHOICES[key] if str(choice) == word), value)
    if key in RANGES:
        try:
            return float(word)
        except ValueError:
            return value
    return None if key != "background" and word in ("", "default") else value
