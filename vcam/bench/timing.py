"""Times a function frame by frame, with the stages that it marks for profiling."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np

from vcam_models.utils import profiling

TOTAL = "total"
_WARM_UP = 12

type Statistics = dict[str, dict[str, float]]
"""Milliseconds a frame: for `wall` and `cpu`, the `mean`, `median` and `p99`."""


def time_frames(
    process: Callable[[np.ndarray], object], frames: Sequence[np.ndarray], count: int
) -> dict[str, Statistics]:
    """Return statistics by stage. The frames play forwards and backwards. CPU time includes all threads."""
    playback = cycle([*frames, *frames[-2:0:-1]])
    for frame in islice(playback, _WARM_UP):
        process(frame)
    marks: list[tuple[int, str, float, float]] = []
    index = 0

    def record_mark(stage: str) -> None:
        marks.append((index, stage, time.perf_counter(), time.process_time()))

    token = profiling.listener.set(record_mark)
    try:
        record_mark("")
        for frame in islice(playback, count):
            process(frame)
            record_mark("other")
            index += 1
    finally:
        profiling.listener.reset(token)
    spent: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((count, 2)))
    for (index, stage, *_), seconds in zip(marks[1:], np.diff([mark[2:] for mark in marks], axis=0), strict=True):
        spent[stage][index] += 1000 * seconds
    return {stage: _summarize(times) for stage, times in {TOTAL: np.sum(list(spent.values()), 0), **spent}.items()}


def _summarize(times: np.ndarray) -> Statistics:
    return {
        clock: {"mean": values.mean(), "median": np.median(values), "p99": np.percentile(values, 99)}
        for clock, values in zip(("wall", "cpu"), times.T, strict=True)
    }
