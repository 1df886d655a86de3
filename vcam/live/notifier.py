"""Logs what happens to the live camera, once for each event."""

import logging
import time
from collections.abc import Sequence

from .messages import WorkerStatus

_logger = logging.getLogger(__name__)
_REPEAT_INTERVAL_SECONDS = 60


class Notifier:
    def __init__(self, introduction: Sequence[str]) -> None:
        """`introduction` is deferred until the first event, so that a failed start prints only its cause."""
        self._introduction = list(introduction)
        self._fault_times: dict[str, float] = {}
        self._last_message = self._last_engine = ""
        self._is_presenter_absent = False

    def log_message(self, level: int, text: str) -> None:
        if text != self._last_message:
            self._log(level, text)
        self._last_message = text if level > logging.DEBUG else self._last_message

    def log_fault(self, cause: str, effect: str = "") -> None:
        """Log `cause`, unless it has also occurred within the last minute."""
        now = time.monotonic()
        self._fault_times = {key: at for key, at in self._fault_times.items() if now - at < _REPEAT_INTERVAL_SECONDS}
        if cause not in self._fault_times:
            self._log(logging.WARNING, f"{cause} {effect}".strip())
        self._fault_times[cause] = now

    def log_status(self, old: WorkerStatus, new: WorkerStatus) -> None:
        _logger.debug("Worker status: %s", new)
        if new.engine and (engine := f"Engine: {new.engine} ({new.engine_reason})") != self._last_engine:
            self._log(logging.INFO, engine)
            self._last_engine = engine
        for previous, text in ((old.problem, new.problem), (old.warning, new.warning)):
            if text and text != previous:
                self.log_fault(text)
        if new.presenter and (new.presenter == "absent") != self._is_presenter_absent:
            self._is_presenter_absent = new.presenter == "absent"
            absent = "The presenter is not in view, so nobody is shown. To choose again, turn Only me off and on."
            self._log(logging.WARNING, absent if self._is_presenter_absent else "The presenter is in view.")

    def _log(self, level: int, text: str) -> None:
        while self._introduction and level > logging.DEBUG:
            _logger.info(self._introduction.pop(0))
        _logger.log(level, text)
