"""Detects whether the virtual camera has consumers, on Linux. If detection fails, it reports True."""

import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import v4l2

_SUBSCRIBE, _DEQUEUE, _EVENT_BYTES = 0x4020565A, 0x80885659, 136
_CLIENT_USAGE, _SEND_INITIAL = 0x10E00001, 1
_FIRST_WITH_TRUE_EVENTS = (0, 15)  # 0.13 has the event, but misses viewers that use read()
_POLL_SECONDS, _RELEASE_DELAY_SECONDS = 0.2, 3


class Debouncer:
    """Debounces consumer detection: call apps open each camera briefly to list it, and reopen one as a call starts."""

    def __init__(self, poll: Callable[[], bool], clock: Callable[[], float] = time.monotonic) -> None:
        self._poll, self._clock = poll, clock
        self._polled_at = self._seen_at = -float("inf")
        self._was_seen = False

    def has_consumers(self) -> bool:
        if (now := self._clock()) >= self._polled_at + _POLL_SECONDS:
            is_seen = self._poll()
            if is_seen and (self._was_seen or now < self._seen_at + _RELEASE_DELAY_SECONDS):
                self._seen_at = now
            self._was_seen, self._polled_at = is_seen, now
        return now < self._seen_at + _RELEASE_DELAY_SECONDS


class Viewers:
    """Detects consumers on behalf of the producer, which has `own_descriptors` open on the device."""

    def __init__(self, device: str, own_descriptors: int) -> None:
        self._own_descriptors = own_descriptors
        self._events: int | None = None
        self._streaming = 1
        if sys.platform == "linux" and v4l2.get_driver_version() >= _FIRST_WITH_TRUE_EVENTS:
            import fcntl

            try:
                self._events = os.open(device, os.O_RDWR | os.O_NONBLOCK)
                fcntl.ioctl(self._events, _SUBSCRIBE, struct.pack("8I", _CLIENT_USAGE, 0, _SEND_INITIAL, *[0] * 5))
            except OSError:
                self.close()

    def any(self) -> bool:
        if sys.platform == "linux" and self._events is not None:
            import fcntl

            with suppress(OSError):  # until there are no more
                while True:
                    (self._streaming,) = struct.unpack_from(
                        "I", fcntl.ioctl(self._events, _DEQUEUE, bytes(_EVENT_BYTES)), 8
                    )
            return self._streaming > 0
        # Each open descriptor of any loopback holds the module once. Unlike /proc, this sees sandboxed programs.
        try:
            return int(Path(v4l2.MODULE, "refcnt").read_bytes()) > self._own_descriptors
        except (OSError, ValueError):
            return True

    def close(self) -> None:
        if self._events is not None:
            os.close(self._events)
            self._events = None
