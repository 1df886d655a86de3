"""A clock for timeouts, which must not expire because the machine was suspended."""

import time
from threading import Lock

_SUSPEND_SECONDS = 3


class AwakeClock:
    """Its owner reads it more often than `_SUSPEND_SECONDS`, so a longer gap is a suspend, and is not counted."""

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._seconds = 0.0
        self._lock = Lock()

    def get_time(self) -> float:
        with self._lock:
            previous, self._read_at = self._read_at, time.monotonic()
            elapsed = self._read_at - previous
            self._seconds += elapsed if elapsed < _SUSPEND_SECONDS else 0
            return self._seconds
