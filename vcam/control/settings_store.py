"""Saves confirmed changes to the settings file."""

import logging
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any

import tomlkit

from vcam_models.errors import VcamError
from vcam_models.utils.atomic_write import write_atomically

from ..settings import Settings
from .settings_file import FORMAT_VERSION, MAX_BYTES, SettingsFile, get_settings_path, read_settings_file

_logger = logging.getLogger(__name__)


class SettingsStore:
    """Saving rewrites only the keys that changed, so the user's own edits and comments stay."""

    def __init__(self) -> None:
        self.path = get_settings_path()
        self.is_new = not os.path.lexists(self.path)
        self._last_read = read_settings_file(self.path)
        self.settings, self.gallery = self._last_read.settings, self._last_read.gallery
        self._unsaved: dict[str, Any] = {}
        self._lock, self._writer = Lock(), ThreadPoolExecutor(1, "settings")
        self._last_error = ""
        if self.warning:
            _logger.warning(self.warning)

    @property
    def warning(self) -> str:
        return self._last_read.warning

    def save_changes(self, changes: dict[str, Any]) -> None:
        """Return at once, and write on another thread."""
        changes = {key: str(value) if isinstance(value, Path) else value for key, value in changes.items()}
        # A start must never show the camera background, nor a placeholder that the user did not just request.
        changes.pop("away", None)
        if "background" in changes and Settings(changes["background"]).is_passthrough:
            del changes["background"]
        with self._lock:
            if os.path.isabs(background := changes.get("background", "")) and background not in self.gallery:
                changes["gallery"] = [*self.gallery, background]
            self.gallery = changes.get("gallery", self.gallery)
            self._unsaved |= changes
        self._writer.submit(self._write_changes)

    def close(self) -> None:
        self._writer.shutdown()

    def _write_changes(self) -> None:
        with self._lock:
            changes, self._unsaved = self._unsaved, {}
        if not changes and self.path.exists():
            return
        try:
            current = read_settings_file(self.path)
            content = tomlkit.dumps(self._build_document(current, changes)).encode()
            if len(content) > MAX_BYTES:
                raise VcamError("it would be over 1 MB")
            if current.document is None:
                _logger.warning(f"The damaged settings file is kept as {self._back_up()}.")
            write_atomically(self.path, content)
            self._last_read, self._last_error = read_settings_file(self.path), ""
        except (OSError, UnicodeError, VcamError) as error:
            if str(error) != self._last_error:
                _logger.warning(f"The settings could not be saved in {self.path}: {error}")
            self._last_error = str(error)
            if isinstance(error, OSError):  # the next save tries them again
                with self._lock:
                    self._unsaved = changes | self._unsaved

    def _build_document(self, current: SettingsFile, changes: dict[str, Any]) -> tomlkit.TOMLDocument:
        known = self._last_read.fallback_values | self._last_read.valid_values | current.valid_values
        if (document := current.document) is None:
            document, changes = tomlkit.document(), {"version": FORMAT_VERSION} | known | changes
        document.setdefault("version", FORMAT_VERSION)
        # The file can differ from what runs, since flags are not saved. `presenter` is the more private, so it wins.
        merged = current.valid_values | changes
        if merged.get("people") == "presenter" and merged.get("pose") is False:
            changes = changes | {"pose": True}
        for key, value in changes.items():
            if value is None:
                document.pop(key, None)
            else:
                document[key] = value
        return document

    def _back_up(self) -> Path:
        names = (f"settings-damaged-{time.strftime('%Y%m%d')}-{number}.toml" for number in count(1))
        backup_path = next(path for name in names if not os.path.lexists(path := self.path.with_name(name)))
        shutil.copy(self.path, backup_path)
        return backup_path
