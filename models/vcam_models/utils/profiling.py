"""Lets a benchmark time the stages of a frame, at no cost to anyone else."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def mark_stage(stage: str) -> None:
    """Attribute the time since the last mark to `stage`."""
    if record_mark := listener.get():
        record_mark(stage)
