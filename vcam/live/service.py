"""The running camera, as the command line, the control socket and the tray see it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from threading import Event, RLock
from typing import Any

import numpy as np

from ..settings import Settings
from .messages import (
    ConfigApplied,
    ConfigRejected,
    Failure,
    LogMessage,
    Message,
    OutputConfig,
    StartupError,
    View,
    WorkerConfig,
    WorkerStatus,
)
from .notifier import Notifier
from .output_loop import FrameStats, OutputLoop
from .settings_owner import SettingsOwner
from .sinks.base import Sink
from .supervisor import Supervisor


class CameraService:
    """The live camera. One thread calls `run`; the other methods are thread-safe."""

    def __init__(
        self,
        output_config: OutputConfig,
        settings: Settings,
        sink: Sink,
        stop: Event,
        save_changes: Callable[[dict[str, Any]], None] = lambda changes: None,
        fail_fast: bool = False,
        requires_background: bool = True,
        introduction: Sequence[str] = (),
    ) -> None:
        """`save_changes` gets each change that took effect.

        With `fail_fast`, the webcam opens at once, and a fault before the first composite raises `StartupError`.
        A background that will not load is such a fault only with `requires_background`.
        """
        self.stop, self.has_viewers = stop, False
        self.get_settings_warning: Callable[[], str] = str
        self._sink, self._is_starting = sink, fail_fast
        self._lock = RLock()
        self._owner = SettingsOwner(settings, save_changes)
        self._worker_status, self._failure, self._announce = WorkerStatus(), "", Notifier(introduction)
        self._loop = OutputLoop(output_config, sink, self._report_error)
        self._config = WorkerConfig(settings, has_consumers=fail_fast, own_device=sink.device)
        self._requires_background = requires_background
        self._supervisor = Supervisor(output_config, self._config, self._handle_message)

    @property
    def settings(self) -> Settings:
        return self._config.settings

    @property
    def stats(self) -> FrameStats:
        return self._loop.stats

    @property
    def delays(self) -> dict[float, float]:
        """Seconds from capture to the driver, for the last second's frames, by when each left."""
        return dict(self._loop.recent.copy())

    @property
    def is_showing_camera(self) -> bool:
        """Whether the output is a composite instead of a placeholder."""
        return self._loop.is_fresh

    def run(self, seconds: float | None = None) -> None:
        """Run the output loop until `stop` is set or `seconds` have passed."""
        try:
            with closing(self._supervisor):
                self._loop.run(self._supervisor, self._build_config, seconds or math.inf, self.stop)
        finally:
            with self._lock:
                self._owner.close()

    def update_settings(self, **changes: Any) -> Future[None]:
        """Request a change, or raise for an invalid value. The future fails if a resource fails to load."""
        with self._lock:
            outcome = self._owner.request(changes, self._config.serial + 1)
            self._send_settings()
        return outcome

    def preview(self, view: View | None) -> None:
        """Select the preview. While `view` is not None, the window counts as a consumer."""
        self._send_config(view=view, has_consumers=self._config.has_consumers or view is not None)

    def take_preview(self) -> np.ndarray | None:
        """Return the preview as I420. The same array, or None, means that there is no new frame."""
        is_plain = self._config.view == "picture" or not self._loop.is_fresh
        return self._loop.shown if is_plain else self._supervisor.take_preview()

    def get_status(self) -> dict[str, Any]:
        config, worker_status, (fps, delay) = self._config, self._worker_status, self._loop.fps_and_latency
        problem = self._sink.problem or self._failure or worker_status.problem
        states = {
            "problem": problem,
            "away": config.settings.away,
            "idle": not config.has_consumers,
            "live": self._loop.is_fresh,
            "starting": True,
        }
        return config.settings.to_dict() | {
            "state": next(state for state, holds in states.items() if holds),
            "problem": problem,
            "warning": f"{self.get_settings_warning()} {worker_status.warning}".strip(),
            "virtual_camera": self._sink.name,
            "active_engine": worker_status.engine,
            "engine_reason": worker_status.engine_reason,
            "active_quality": worker_status.quality,
            "presenter": worker_status.presenter,
            "fps": round(fps, 1),
            "delay_ms": round(delay * 1000, 1),
            "dropped": self._supervisor.dropped,
        }

    def _build_config(self) -> WorkerConfig:
        if self._loop.is_fresh:
            self._is_starting, self._failure = False, ""
        self.has_viewers = self._sink.has_consumers()
        with self._lock:
            has_consumers = self.has_viewers or self._is_starting or self._config.view is not None
            if (has_consumers, self._sink.device) != (self._config.has_consumers, self._config.own_device):
                self._send_config(has_consumers=has_consumers, own_device=self._sink.device)
            return self._config

    def _send_config(self, **changes: Any) -> None:
        with self._lock:
            self._config = replace(self._config, serial=self._config.serial + 1, **changes)
            self._supervisor.send_config(self._config)

    def _handle_message(self, message: Message) -> None:
        if self._is_starting and not self._loop.stats.fresh:
            self._check_startup(message)
        match message:
            case LogMessage(level, text):
                self._announce.log_message(level, text)
            case ConfigApplied(serial):
                self._failure = self._failure if self._config.has_consumers else ""
                with self._lock:
                    self._owner.confirm(serial)
            case ConfigRejected():
                self._roll_back(message)
            case Failure(cause):
                self._announce.log_fault(cause, "Viewers see a placeholder while it starts again.")
                self._failure = cause
                self._loop.expire()
            case WorkerStatus():
                self._announce.log_status(self._worker_status, message)
                self._worker_status = message
                if message.problem:
                    self._loop.expire()

    def _check_startup(self, message: Message) -> None:
        match message:
            case Failure(cause) | WorkerStatus(problem=cause) if cause:
                raise StartupError(cause)
            case ConfigRejected({"background": _}, cause, is_reported=True) if self._requires_background:
                raise StartupError(cause)

    def _roll_back(self, rejection: ConfigRejected) -> None:
        with self._lock:
            if self._owner.reject(rejection.values, rejection.cause, self._config.serial + 1):
                self._send_settings()
            elif not rejection.is_reported:
                self._announce.log_fault(rejection.cause)

    def _send_settings(self) -> None:
        settings, epoch = self._owner.requested, self._config.presenter_epoch
        self._send_config(settings=settings, presenter_epoch=epoch + (settings.people != self._config.settings.people))

    def _report_error(self, error: Exception) -> None:
        self._failure = f"The output failed with {type(error).__name__}: {error}"
        self._announce.log_fault(self._failure, "The virtual camera stays open.")
