"""Lets long-running commands finalize their files on a stop signal."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

_STOP_SIGNAL_NAMES = "INT", "TERM", "HUP", "QUIT", "BREAK", "USR1", "USR2", "ALRM", "XCPU", "PWR"
STOP_SIGNALS = [getattr(signal, f"SIG{name}") for name in _STOP_SIGNAL_NAMES if hasattr(signal, f"SIG{name}")]


def get_stop_signals() -> list[int]:
    """Return the signals that would end this process. One that it ignores, as under nohup, stays ignored."""
    return [each for each in STOP_SIGNALS if each == signal.SIGINT or signal.getsignal(each) != signal.SIG_IGN]


@contextmanager
def stop_on_signal() -> Iterator[Event]:
    """Yield an event that is set by Ctrl-C, a closed terminal, or any other terminating signal."""
    stop = Event()
    # From another thread, since the handler may interrupt this one while it holds the event's lock.
    previous = {each: signal.signal(each, lambda *_: Thread(target=stop.set).start()) for each in get_stop_signals()}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """Block the stop signals in this thread temporarily, and permanently in processes that it starts meanwhile."""
    if sys.platform == "win32":
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
