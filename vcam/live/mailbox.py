"""Single-slot mailboxes. The newest frame replaces an unread one, so no latency accumulates."""

import math
from multiprocessing.context import SpawnContext
from threading import Condition

import numpy as np

_LOCK_SECONDS = 0.02


class Mailbox[T]:
    """A single-slot mailbox between threads."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._value: T | None = None
        self._is_woken = False

    def put(self, value: T) -> None:
        with self._changed:
            self._value = value
            self._changed.notify()

    def wake(self) -> None:
        """End a wait in `take`, with or without a value."""
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def take(self, timeout: float | None) -> T | None:
        with self._changed:
            self._changed.wait_for(lambda: self._value is not None or self._is_woken, timeout)
            value, self._value, self._is_woken = self._value, None, False
            return value


class SharedFrameBuffer:
    """A single-slot buffer from a worker to the main process. Only finished composites are written to it."""

    def __init__(self, context: SpawnContext, shape: tuple[int, ...]) -> None:
        self._shape, self._lock = shape, context.Lock()
        self._pixels, self._number = context.RawArray("B", math.prod(shape)), context.RawValue("q", 0)

    def put(self, number: int, pixels: np.ndarray) -> None:
        with self._lock:
            self._array()[:] = pixels.reshape(self._shape)
            self._number.value = number

    def take(self) -> tuple[int, np.ndarray] | None:
        if not self._lock.acquire(timeout=_LOCK_SECONDS):  # a worker that died in `put` holds it for ever
            return None
        try:
            number, self._number.value = self._number.value, 0
            return (number, self._array().copy()) if number else None
        finally:
            self._lock.release()

    def _array(self) -> np.ndarray:
        return np.frombuffer(self._pixels, np.uint8).reshape(self._shape)
