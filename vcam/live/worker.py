"""The worker process: the only one that ever sees the camera's own pixels."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from multiprocessing.connection import Connection
from threading import Lock, Thread

import cv2

from vcam_engines.base import RenderResult
from vcam_models.errors import VcamError
from vcam_models.skeleton import draw_skeleton

from ..log_setup import CallbackHandler, add_log_handler
from ..media.image_ops import to_i420
from ..pipeline.frame_pipeline import Resources
from .clock import AwakeClock
from .load_monitor import LoadMonitor
from .mailbox import Mailbox, SharedFrameBuffer
from .messages import (
    DriverHangError,
    Failure,
    FrameReady,
    Heartbeat,
    LogMessage,
    Message,
    OutputConfig,
    RecoveryState,
    WorkerConfig,
    WorkerIdle,
    WorkerStatus,
)
from .reconciler import SettingsReconciler
from .sources.capture import Capture, Captured, open_camera

_logger = logging.getLogger(__name__)
_HEARTBEAT_SECONDS = 0.25
_STALL_TIMEOUT_SECONDS, _CLOSE_TIMEOUT_SECONDS, _FAULT_TIMEOUT_SECONDS = 10, 2, 12
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.05, 0.8
_GIL_SWITCH_SECONDS = 0.0001
_KEPT_COLOR, _HIDDEN_COLOR = (60, 230, 130), (255, 90, 80)


class WorkerState(Enum):
    IDLE = auto()
    LOADING = auto()
    RECONNECTING = auto()
    RUNNING = auto()
    RECOVERING = auto()


# How long each state waits for a new config before its next iteration. `RECOVERING` backs off instead.
_WAIT_SECONDS = {WorkerState.IDLE: None, WorkerState.LOADING: 0.02, WorkerState.RECONNECTING: 0.5}


def run_worker(
    output_config: OutputConfig,
    config: WorkerConfig,
    recovery_state: RecoveryState,
    buffers: tuple[SharedFrameBuffer, SharedFrameBuffer],
    pipe: Connection,
) -> None:
    lock = Lock()
    configs: Mailbox[WorkerConfig] = Mailbox()
    frames: Mailbox[Captured] = Mailbox()

    def send_message(message: Message) -> None:
        with lock, suppress(OSError):
            pipe.send(message)

    def receive_configs() -> None:
        with suppress(EOFError, OSError):
            while True:
                configs.put(pipe.recv())
                frames.wake()
        os._exit(1)  # the main process has exited

    Thread(target=receive_configs, daemon=True).start()  # it lasts as long as the process
    add_log_handler(CallbackHandler(lambda level, text: send_message(LogMessage(level, text))), logging.DEBUG)
    cv2.setNumThreads(1)
    # A frame takes the GIL dozens of times, and would wait 5 ms for each while a loader thread runs Python code.
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    try:
        Worker(output_config, config, recovery_state, buffers, send_message).run(configs, frames)
    except Exception as error:
        send_message(Failure(_describe_error(error)))
    os._exit(1)  # without waiting for a thread that may be blocked in a driver


def _describe_error(error: Exception) -> str:
    """Return one line with no pixel values, which some libraries' errors quote."""
    if isinstance(error, VcamError):
        return str(error)
    return f"The matting failed with {type(error).__name__}: {re.split(r'[\n\[]', str(error))[0][:200].strip()}"


class Worker:
    def __init__(
        self,
        output_config: OutputConfig,
        config: WorkerConfig,
        recovery_state: RecoveryState,
        buffers: tuple[SharedFrameBuffer, SharedFrameBuffer],
        send_message: Callable[[Message], None],
    ) -> None:
        self._output_config, self._recovery_state, self._send_message = output_config, recovery_state, send_message
        self._composites, self._previews = buffers
        self._load_monitor = LoadMonitor()
        self._clock = AwakeClock()
        self._reconciler = SettingsReconciler(output_config, config, recovery_state.crashes >= 2, send_message)
        self._pipeline, self._loader = self._reconciler.pipeline, self._reconciler.loader
        self._pipeline.presenter.appearance = recovery_state.presenter
        self._capture: Capture | None = None
        self._capture_key: object = None
        self._status = WorkerStatus()
        self._camera_error = ""
        self._started_at = self._last_frame_at = 0.0
        self._fault: tuple[str, float] | None = None

    def run(self, configs: Mailbox[WorkerConfig], frames: Mailbox[Captured]) -> None:
        state = WorkerState.RUNNING
        while True:
            try:
                timeout = self._get_retry_delay() if state is WorkerState.RECOVERING else _WAIT_SECONDS.get(state, 0)
                self._reconciler.reconcile(configs.take(timeout))
                state = self._run_iteration(frames)
            except Exception as error:
                state = self._recover(error)
            self._report_status()
            if state is WorkerState.IDLE:
                self._send_message(WorkerIdle(self._reconciler.config.serial))
            elif self._fault or (self._loader.get_resources() and not self._capture):
                self._send_message(Heartbeat())

    def _run_iteration(self, frames: Mailbox[Captured]) -> WorkerState:
        config, resources = self._reconciler.config, self._loader.get_resources()
        needs_camera = config.has_consumers and not config.settings.away
        # Frames are cropped before their rotation, so a quarter turn needs the transposed size.
        capture_key = self._reconciler.camera, config.settings.get_rotated_size(self._output_config.size)
        if self._capture and not (needs_camera and capture_key == self._capture_key):
            self._capture.stop(_CLOSE_TIMEOUT_SECONDS * self._output_config.timeout_scale)
            self._capture = None
            self._pipeline.reset(keep_presenter=True)
        if not needs_camera:
            self._camera_error = ""
            self._fault = None if resources else self._fault
            return WorkerState.LOADING if self._reconciler.is_loading else WorkerState.IDLE
        if self._capture is None:
            self._capture_key = capture_key
            return self._connect(capture_key[0], replace(self._output_config, size=capture_key[1]), frames)
        if not resources:
            return WorkerState.LOADING
        self._wait_for_frame(self._capture)
        return WorkerState.RUNNING

    def _recover(self, error: Exception) -> WorkerState:
        """Retry in this process, which is far faster than a new one. Raise if the fault has lasted too long."""
        now = time.monotonic()
        since = self._fault[1] if self._fault else now
        if (
            isinstance(error, DriverHangError)
            or now - since > _FAULT_TIMEOUT_SECONDS * self._output_config.timeout_scale
        ):
            raise error
        self._fault = _describe_error(error), since
        self._reconciler.reload(error)
        return WorkerState.RECOVERING

    def _get_retry_delay(self) -> float:
        duration = time.monotonic() - self._fault[1] if self._fault else 0
        return min(max(duration, _MIN_RETRY_DELAY), _MAX_RETRY_DELAY)

    def _connect(self, name: str | None, output_config: OutputConfig, frames: Mailbox[Captured]) -> WorkerState:
        """Open the camera on the main thread, the only one from which macOS lets a program request it."""
        known, own_device = self._recovery_state.camera, self._reconciler.config.own_device
        self._send_message(Heartbeat(is_busy=True))
        try:
            camera = open_camera(known[1] if known and known[0] == name else name, output_config, own_device)
        except VcamError as error:
            self._camera_error = self._camera_error or str(error)
            return WorkerState.RECONNECTING
        self._save_state(replace(self._recovery_state, camera=(name, camera.identity)))
        _logger.info("Camera: %s", camera.description)
        frames.take(0)  # the previous camera's last frame
        self._camera_error = ""
        self._capture = Capture(camera, output_config, frames)
        self._capture.start()
        self._started_at, self._last_frame_at = time.monotonic(), self._clock.get_time()
        self._pipeline.reset(keep_presenter=True)
        self._load_monitor.restart()
        return WorkerState.RUNNING

    def _wait_for_frame(self, capture: Capture) -> None:
        if captured := capture.newest.take(_HEARTBEAT_SECONDS):
            self._last_frame_at = self._clock.get_time()
            self._reconciler.reconcile(None)  # what has loaded during the wait applies to this frame
            if resources := self._loader.get_resources():
                self._process_frame(captured, resources)
        elif not capture.is_alive():
            self._capture, self._camera_error = None, capture.failure
        elif self._clock.get_time() - self._last_frame_at > _STALL_TIMEOUT_SECONDS * self._output_config.timeout_scale:
            raise DriverHangError("The camera stopped sending pictures. Unplug it and plug it in again.")
        else:
            self._send_message(Heartbeat())

    def _process_frame(self, captured: Captured, resources: Resources) -> None:
        started = time.monotonic()
        rendering = self._pipeline.process_frame(captured.frame, captured.time - self._started_at, resources)
        self._composites.put(captured.number, to_i420(rendering.image) if rendering.i420 is None else rendering.i420)
        busy_seconds = time.monotonic() - started
        self._send_message(FrameReady(captured.time))
        self._fault = None
        if self._reconciler.config.view in ("matte", "skeleton"):
            self._previews.put(captured.number, to_i420(self._draw_preview(rendering)))
        appearance = self._pipeline.presenter.appearance
        if (appearance and appearance.descriptors) is not (
            self._recovery_state.presenter and self._recovery_state.presenter.descriptors
        ):
            self._save_state(replace(self._recovery_state, presenter=appearance))
        if self._reconciler.is_loading:  # compilation would be counted as the frames' cost
            self._load_monitor.restart()
        elif load := self._load_monitor.count(captured.number, busy_seconds, resources.engine.is_on_gpu):
            self._reconciler.update_quality(load)

    def _draw_preview(self, rendering: RenderResult) -> cv2.typing.MatLike:
        if self._reconciler.config.view == "matte":
            return cv2.cvtColor(rendering.alpha, cv2.COLOR_GRAY2RGB)
        if control := self._pipeline.control:
            for people, color in ((control.keep, _KEPT_COLOR), (control.hide, _HIDDEN_COLOR)):
                for keypoints in people:
                    draw_skeleton(rendering.image, keypoints, color, thickness_scale=0.3)
        return rendering.image

    def _save_state(self, recovery_state: RecoveryState) -> None:
        self._recovery_state = recovery_state
        self._send_message(recovery_state)

    def _report_status(self) -> None:
        pipeline, resources, presenter = self._pipeline, self._loader.get_resources(), ""
        tracker = self._loader.tracker.value
        if pipeline.settings.people == "presenter" and self._capture and tracker and tracker.has_result:
            presenter = "shown" if any(person.is_presenter for person in pipeline.people) else "absent"
        engine = (
            (resources.engine.name, resources.engine.reason, resources.engine.quality) if resources else ("", "", "")
        )
        problem = self._fault[0] if self._fault else self._camera_error
        if (status := WorkerStatus(*engine, presenter, problem, self._reconciler.warning)) != self._status:
            self._send_message(status)
            self._status = status
