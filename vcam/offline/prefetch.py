"""Lets decoding and encoding run beside the matting, with a few frames between each and the next."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

_DEPTH = 3


@contextmanager
def _thread(name: str) -> Iterator[ThreadPoolExecutor]:
    thread = ThreadPoolExecutor(1, name)
    try:
        yield thread
    finally:
        thread.shutdown(cancel_futures=True)


@contextmanager
def prefetch_items[T](items: Iterator[T]) -> Iterator[Iterator[T]]:
    """Yield an iterator over `items`, which another thread produces ahead. No item may be None."""
    with _thread("decode") as thread:
        pending: deque[Future[T | None]] = deque(thread.submit(next, items, None) for _ in range(_DEPTH))

        def take() -> Iterator[T]:
            while (item := pending.popleft().result()) is not None:
                pending.append(thread.submit(next, items, None))
                yield item

        yield take()


@contextmanager
def run_in_background() -> Iterator[Callable[..., None]]:
    """Yield a function that queues calls on another thread. Their exceptions are raised on this one."""
    with _thread("encode") as thread:
        running: deque[Future[object]] = deque()

        def later(function: Callable[..., object], *arguments: object) -> None:
            running.append(thread.submit(function, *arguments))
            if len(running) > _DEPTH:
                running.popleft().result()

        yield later
        for call in running:
            call.result()
