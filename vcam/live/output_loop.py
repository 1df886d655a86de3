"""The output loop, in the main process: one frame per period while there are consumers, even if the worker fails."""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_high
from threading import Event

from ..media.image_ops import to_i420
from .messages import OutputConfig, StartupError, WorkerConfig
from .placeholder import AWAY, WAITING, draw_placeholder
from .sinks.base import Sink
from .supervisor import Supervisor

_LATE_SECONDS, _CATCH_UP_SECONDS = 0.5, 1
_IDLE_SECONDS, _IDLE_TICKS_PER_PLACEHOLDER = 0.33, 6
_BUFFERS = 8  # a driver may hand a new viewer this many old frames


@dataclass
class FrameStats:
    fresh: int = 0
    repeats: int = 0
    placeholders: int = 0
    dropped: int = 0

    @property
    def sent(self) -> int:
        return self.fresh + self.repeats + self.placeholders

    def __str__(self) -> str:
        summary = f"{self.fresh} new, {self.repeats} repeated, {self.placeholders} placeholders"
        return f"Sent {self.sent} frames ({summary}). Dropped {self.dropped} of the camera's."


class OutputLoop:
    """Other threads may read `stats`, `shown`, `recent`, `is_fresh` and `fps_and_latency`."""

    def __init__(self, output_config: OutputConfig, sink: Sink, report_error: Callable[[Exception], None]) -> None:
        self._output_config, self._sink, self._report_error = output_config, sink, report_error
        self._placeholders = {
            away: to_i420(draw_placeholder(output_config.size, AWAY if away else WAITING)) for away in (False, True)
        }
        self.stats, self.shown, self._shown_at = FrameStats(), self._placeholders[False], -math.inf
        self.recent: deque[tuple[float, float]] = deque(maxlen=output_config.rate + 1)
        """For each of the latest new frames: when it left, and the seconds since its capture."""
        self._send_placeholder(False)  # call apps list the camera only once it has had a frame

    @property
    def is_fresh(self) -> bool:
        """Whether consumers receive composites instead of a placeholder."""
        return (
            time.monotonic()
            < self._shown_at + max(_LATE_SECONDS, 2 / self._output_config.rate) * self._output_config.timeout_scale
        )

    @property
    def fps_and_latency(self) -> tuple[float, float]:
        """The recent rate of new frames, and the median seconds from capture to the driver."""
        recent = list(self.recent) if self.is_fresh else []
        if len(recent) < 2 or recent[-1][0] == recent[0][0]:
            return 0, 0
        return (len(recent) - 1) / (recent[-1][0] - recent[0][0]), median_high(delay for _, delay in recent)

    def expire(self) -> None:
        """Show the placeholder immediately, because no frame is expected."""
        self._shown_at = -math.inf

    def run(self, supervisor: Supervisor, config: Callable[[], WorkerConfig], seconds: float, stop: Event) -> None:
        """Send each composite as soon as it arrives, so that pacing adds no latency. A period with none repeats one."""
        period, period_start = 1 / self._output_config.rate, time.monotonic()
        periods, idle_ticks = 1.0, 0
        while periods < seconds * self._output_config.rate and not stop.is_set():
            try:
                if not (current := config()).has_consumers:
                    self._idle(supervisor, current, idle_ticks)
                    periods += (time.monotonic() - period_start) / period
                    period_start, idle_ticks = time.monotonic(), idle_ticks + 1
                    continue
                period_start, periods, idle_ticks = period_start + period, periods + 1, 0
                if time.monotonic() > period_start + _CATCH_UP_SECONDS:  # the machine was stalled
                    period_start = time.monotonic()
                # The capture limits the rate. Waiting for its turn here would make every later frame wait too.
                period_start = min(period_start, time.monotonic() + period)
                self._run_period(supervisor, config, period_start + period)
                self.stats.dropped = supervisor.dropped
            except StartupError:
                raise
            except Exception as error:  # if the virtual camera closed, a call app would fall back to the webcam
                with suppress(Exception):
                    self._report_error(error)
                with suppress(Exception):
                    self._send_placeholder(False)
                stop.wait(period)

    def _run_period(self, supervisor: Supervisor, config: Callable[[], WorkerConfig], end: float) -> None:
        composite = supervisor.wait_for_composite(until=end)
        if (is_away := config().settings.away) or not (composite or self.is_fresh):
            self._send_placeholder(is_away)
        elif composite:
            self._sink.send(composite.i420)
            self.shown, self._shown_at = composite.i420, time.monotonic()
            self.recent.append((self._shown_at, self._shown_at - composite.captured_at))
            self.stats.fresh += 1
        else:
            self._sink.send(self.shown)
            self.stats.repeats += 1

    def _idle(self, supervisor: Supervisor, config: WorkerConfig, ticks: int) -> None:
        # The next consumer must not receive frames of the previous call.
        for _ in range(_BUFFERS if ticks == 0 else ticks % _IDLE_TICKS_PER_PLACEHOLDER == 0):
            self._send_placeholder(config.settings.away)
        supervisor.wait_for_composite(until=time.monotonic() + _IDLE_SECONDS)

    def _send_placeholder(self, is_away: bool) -> None:
        self.shown, self._shown_at = self._placeholders[is_away], -math.inf
        self.recent.clear()
        self._sink.send(self.shown)
        self.stats.placeholders += 1
