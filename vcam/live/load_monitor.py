"""Measures the worker's load for the quality controller."""

import time

import psutil

from .quality_controller import WINDOW_SECONDS, LoadSample


class LoadMonitor:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start: tuple[float, float, int] | None = None
        self._frames, self._busy_seconds = 0, 0.0

    def count(self, frame_number: int, busy_seconds: float, on_gpu: bool) -> LoadSample | None:
        """Record a processed frame. Return a load sample at the end of each window."""
        now = time.monotonic(), time.process_time(), frame_number
        self._start, self._frames = self._start or now, self._frames + bool(self._start)
        self._busy_seconds += busy_seconds
        seconds, cpu_seconds, captured = (after - before for before, after in zip(self._start, now, strict=True))
        if seconds < WINDOW_SECONDS:
            return None
        battery = psutil.sensors_battery()
        load = LoadSample(
            cpu_seconds / seconds,
            1 - self._frames / captured,
            bool(battery and battery.power_plugged is False),
            on_gpu,
            self._busy_seconds / seconds,
        )
        self.restart()
        return load
