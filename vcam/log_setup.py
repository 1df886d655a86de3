"""Attaches handlers to vcam's loggers. A warning is something that the user should see, also in the tray app."""

import logging
from collections.abc import Callable
from pathlib import Path

import platformdirs

_LOGGERS = [logging.getLogger(package) for package in ("vcam", "vcam_ui", "vcam_engines", "vcam_models")]


class CallbackHandler(logging.Handler):
    def __init__(self, callback: Callable[[int, str], object]) -> None:
        """`callback` gets each record's level and message, on the thread that logs it."""
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.levelno, record.getMessage())

    def close(self) -> None:
        for logger in _LOGGERS:
            logger.removeHandler(self)
        super().close()


def add_log_handler[T: logging.Handler](handler: T, level: int) -> T:
    handler.setLevel(level)
    for logger in _LOGGERS:
        logger.setLevel(logging.DEBUG)
        logger.addHandler(handler)
    return handler


def get_log_path() -> Path:
    return platformdirs.user_log_path("vcam", appauthor=False) / "vcam.log"
