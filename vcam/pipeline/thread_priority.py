"""Keeps work on backgrounds from taking the CPU that the next frame needs."""

import os
import sys
import threading
from contextlib import suppress


def lower_thread_priority() -> None:
    """Permanently lower the priority of this thread and those it starts. Only Linux has per-thread priorities."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 10)
