"""`quality=auto`: the best quality that fits in about half a core, or on a GPU in about half of a frame's period."""

from typing import NamedTuple

LEVELS = ("fast", "balanced", "best")
_DEFAULT_LEVEL = 1
WINDOW_SECONDS = 2.0
_BUDGET, _BATTERY_BUDGET = 0.55, 0.3  # in cores
_GPU_BUDGET = 0.6  # as a fraction of wall time
_HEADROOM = 0.85  # a step up must be expected to fit in this fraction of the budget
_STEP_COST = 1.9  # of what a level costs against the one below
_MAX_DROP_FRACTION = 0.1
_MIN_STEP_UP_DELAY, _MAX_STEP_UP_DELAY = 10.0, 1800.0


class LoadSample(NamedTuple):
    """The load over one window."""

    cores: float
    dropped: float
    """The fraction of the camera's frames that the worker dropped."""
    on_battery: bool
    on_gpu: bool
    busy_fraction: float = 0
    """Of wall time, spent on frames. It rises when another program uses the GPU."""


class QualityController:
    """Selects the quality. Each reverted step up quadruples the delay before the next, which prevents oscillation."""

    def __init__(self) -> None:
        self._level, self._overload_count, self._is_on_gpu = _DEFAULT_LEVEL, 0, False
        self._low_load_seconds, self._wait, self._since_step_up = 0.0, _MIN_STEP_UP_DELAY, _MAX_STEP_UP_DELAY

    @property
    def quality(self) -> str:
        return LEVELS[self._level]

    def observe(self, load: LoadSample) -> None:
        if load.on_gpu != self._is_on_gpu:  # loads measured on one device do not predict the other
            self._is_on_gpu, self._overload_count, self._low_load_seconds = load.on_gpu, 0, 0
            self._level = LEVELS.index("best") if load.on_gpu else min(self._level, _DEFAULT_LEVEL)
            return
        if load.on_gpu:
            usage, budget = load.busy_fraction, _GPU_BUDGET
        else:
            usage, budget = load.cores, _BATTERY_BUDGET if load.on_battery else _BUDGET
        is_over = usage > budget or load.dropped > _MAX_DROP_FRACTION
        has_headroom = usage * _STEP_COST < _HEADROOM * budget and load.dropped < _MAX_DROP_FRACTION / 5
        self._overload_count = self._overload_count + 1 if is_over else 0
        self._low_load_seconds = self._low_load_seconds + WINDOW_SECONDS if has_headroom else 0
        self._since_step_up += WINDOW_SECONDS
        if self._overload_count >= 2 and self._level > 0:
            was_step_up_reverted = self._since_step_up < 4 * self._wait + 60
            self._wait = min(4 * self._wait, _MAX_STEP_UP_DELAY) if was_step_up_reverted else _MIN_STEP_UP_DELAY
            self._level, self._overload_count = self._level - 1, 0
        elif self._low_load_seconds >= self._wait and self._level < len(LEVELS) - 1:
            self._level, self._low_load_seconds, self._since_step_up = self._level + 1, 0, 0
