"""Sends vcam's log records to the terminal, and the live camera's also to a rotating file."""

import logging
import sys
from contextlib import suppress

from vcam.log_setup import add_log_handler, get_log_path

_MAX_FILE_BYTES = 500_000


def log_to_stderr(is_verbose: bool) -> None:
    logging.raiseExceptions = False  # a closed stderr or a full disk must not print tracebacks
    if sys.stderr:
        add_log_handler(logging.StreamHandler(), logging.DEBUG if is_verbose else logging.INFO)


def log_to_file() -> None:
    from logging.handlers import RotatingFileHandler

    with suppress(OSError):  # the camera must start on a full or read-only disk
        get_log_path().parent.mkdir(0o700, parents=True, exist_ok=True)
        handler = RotatingFileHandler(get_log_path(), "a", _MAX_FILE_BYTES, 2, "utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        add_log_handler(handler, logging.DEBUG)
