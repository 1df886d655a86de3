"""The one owner of the live settings: the confirmed values, and the changes that the worker has yet to confirm."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from vcam_models.errors import VcamError

from ..settings import KEYS, Settings

_LOADED_KEYS = ("background", "quality", "engine", "model", "pose_models", "camera")


@dataclass(eq=False)
class _Change:
    serial: int
    values: dict[str, Any]
    outcome: Future[None]


class SettingsOwner:
    """The requested settings are always the confirmed ones with the pending changes applied. Not thread-safe."""

    def __init__(self, settings: Settings, save_changes: Callable[[dict[str, Any]], None]) -> None:
        self.requested = self._confirmed = settings
        self._save_changes = save_changes
        self._pending: list[_Change] = []

    def request(self, changes: dict[str, Any], serial: int) -> Future[None]:
        """Raise for an invalid value. The future is cancelled if a later change replaces a value before it loads."""
        old, new = self.requested, self.requested.with_changes(**changes)
        values = {key: getattr(new, key) for key in KEYS if key in changes or getattr(old, key) != getattr(new, key)}
        self.requested = new
        self._pending.append(_Change(serial, values, Future()))
        return self._pending[-1].outcome

    def confirm(self, serial: int) -> None:
        """The worker runs with every change up to `serial`."""
        applied = [change for change in self._pending if change.serial <= serial]
        del self._pending[: len(applied)]
        values = {key: value for change in applied for key, value in change.values.items()}
        self._confirmed = self._confirmed.with_changes(**values)
        if values:
            self._save_changes(values)
        for change in applied:
            if all(values[key] == value for key, value in change.values.items() if key in _LOADED_KEYS):
                change.outcome.set_result(None)
            else:
                change.outcome.cancel()

    def reject(self, values: dict[str, Any], cause: str, next_serial: int) -> bool:
        """Fail the pending changes that introduced any of `values`, and return whether there were any."""
        # A value that is already confirmed is the cause only if no new one is.
        new_values = {key: value for key, value in values.items() if getattr(self._confirmed, key) != value} or values
        rejected = [
            change
            for change in self._pending
            if any(key in change.values and change.values[key] == value for key, value in new_values.items())
        ]
        if not rejected:
            return False
        remaining, self._pending, self.requested = self._pending, [], self._confirmed
        for change in remaining:
            with suppress(VcamError):  # a later change can be valid only with a rejected one
                if change not in rejected:
                    self.requested = self.requested.with_changes(**change.values)
                    self._pending.append(_Change(next_serial, change.values, change.outcome))
                    continue
            change.outcome.set_exception(VcamError(cause))
        return True

    def close(self) -> None:
        while self._pending:
            self._pending.pop().outcome.set_exception(VcamError("vcam stopped before the change took effect."))
