"""A resource that loads in the background. The old value stays active until the new one is ready."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from ..settings import Settings


class Closable(Protocol):
    def close(self) -> None: ...


class AsyncResource[T: Closable]:
    """A value that `load` builds from the settings named `keys`. One thread calls its methods."""

    def __init__(self, keys: tuple[str, ...], load: Callable[[Settings], T | None]) -> None:
        self.keys, self._load = keys, load
        self.value: T | None = None
        self.loaded_for: Settings | None = None
        self._pending: tuple[Settings, Future[T | None]] | None = None
        self._failed_for: Settings | None = None
        self._loaders = ThreadPoolExecutor(2, keys[0])  # the second thread overtakes a slow, superseded load

    @property
    def is_loading(self) -> bool:
        return self._pending is not None

    def request_load(self, settings: Settings) -> None:
        """Start loading for `settings`. A failed key is not retried until `cancel_load` or a request for another."""
        if self._pending and self._key(settings) == self._key(self._pending[0]):
            return
        if self._failed_for and self._key(settings) == self._key(self._failed_for):
            return
        self.cancel_load()
        if self.loaded_for is None or self._key(settings) != self._key(self.loaded_for):
            self._pending = settings, self._loaders.submit(self._load, settings)

    def error(self) -> BaseException | None:
        """Wait for the pending load and return its exception, without activating it."""
        return self._pending[1].exception() if self._pending else None

    def activate_loaded(self) -> None:
        """Activate a finished load. A failed load raises, once."""
        if self._pending is None or not self._pending[1].done():
            return
        (settings, future), self._pending = self._pending, None
        self._failed_for = settings if future.exception() else None
        old, self.value, self.loaded_for = self.value, future.result(), settings
        if old:
            self._loaders.submit(old.close)

    def cancel_load(self) -> None:
        self._failed_for = None
        if self._pending:
            (_, future), self._pending = self._pending, None
            if not future.cancel():
                future.add_done_callback(_discard)

    def discard(self) -> None:
        """Drop the active value, so that the next `request_load` loads it again."""
        broken, self.value, self.loaded_for = self.value, None, None
        if broken:
            self._loaders.submit(broken.close)

    def clear_failure(self) -> None:
        self._failed_for = None

    def close(self) -> None:
        self.cancel_load()
        self._loaders.shutdown()
        if self.value:
            self.value.close()

    def _key(self, settings: Settings) -> Hashable:
        return tuple(getattr(settings, key) for key in self.keys)


def _discard[T: Closable](future: Future[T | None]) -> None:
    if not future.exception() and (superseded := future.result()):
        superseded.close()
