"""Keeps one worker running, and replaces it when it crashes or hangs."""

import math
import multiprocessing
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from threading import Lock, Thread
from typing import NamedTuple

import numpy as np

from vcam_models.utils.signals import stop_signals_blocked

from .clock import AwakeClock
from .mailbox import Mailbox, SharedFrameBuffer
from .messages import Failure, FrameReady, Heartbeat, Message, OutputConfig, RecoveryState, WorkerConfig, WorkerIdle

_START_SECONDS, _HANG_SECONDS = 120, 3  # a start may have to build a TensorRT plan
_MIN_RESTART_DELAY, _MAX_RESTART_DELAY, _HEALTHY_SECONDS = 0.1, 8, 10


class Composite(NamedTuple):
    i420: np.ndarray
    captured_at: float


def _work(*arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # for Windows, which cannot block it
    from .worker import run_worker  # so that the main process never loads a camera or an engine

    run_worker(*arguments)  # type: ignore[arg-type]


class _Worker:
    def __init__(
        self, output_config: OutputConfig, config: WorkerConfig, recovery_state: RecoveryState, now: float
    ) -> None:
        context = multiprocessing.get_context("spawn")
        shape = output_config.size[1] * 3 // 2, output_config.size[0]
        with stop_signals_blocked():  # the first lock starts multiprocessing's resource tracker, which inherits this
            self.composites, self.previews = SharedFrameBuffer(context, shape), SharedFrameBuffer(context, shape)
        self.pipe, far_end = context.Pipe()
        arguments = output_config, config, recovery_state, (self.composites, self.previews), far_end
        self.process = context.Process(target=_work, args=arguments, name="vcam worker", daemon=True)
        with stop_signals_blocked():  # the worker inherits this: stopping is the main process's to do, in order
            self.process.start()
        far_end.close()
        self.started = now
        self.deadline = self.started + _START_SECONDS * output_config.timeout_scale
        self.last_number = 0
        # A separate thread sends the configs, so that a hung worker's full pipe blocks no caller.
        self.outbox: Mailbox[WorkerConfig | bool] = Mailbox()
        self._sender = Thread(target=self._send_configs, name="config sender", daemon=True)
        self._sender.start()

    def _send_configs(self) -> None:
        with suppress(OSError):
            while config := self.outbox.take(None):
                self.pipe.send(config)

    def stop(self) -> None:
        self.process.kill()
        self.outbox.put(False)
        self.process.join(0.1)  # a process stuck in a driver must not hold up the output
        self._sender.join(0.1)
        self.pipe.close()


class Supervisor:
    """Supervises the worker. `send_config` and `take_preview` are thread-safe; `on_message` gets other messages."""

    def __init__(
        self, output_config: OutputConfig, config: WorkerConfig, on_message: Callable[[Message], None]
    ) -> None:
        self.dropped = 0
        """Captured frames that a newer one overtook."""
        self._output_config, self._config, self._forward_message = output_config, config, on_message
        self._clock = AwakeClock()
        self._recovery_state, self._lock = RecoveryState(), Lock()
        self._worker: _Worker | None = _Worker(output_config, config, self._recovery_state, self._clock.get_time())
        self._restart_at, self._delay = 0.0, _MIN_RESTART_DELAY

    def send_config(self, config: WorkerConfig) -> None:
        with self._lock:
            if config.settings != self._config.settings:  # the new config may fix the failure
                self._restart_at = 0
            if config.presenter_epoch != self._config.presenter_epoch:
                self._recovery_state = replace(self._recovery_state, presenter=None)
            self._config = config
            if worker := self._worker:
                worker.outbox.put(config)
                if worker.deadline == math.inf:
                    worker.deadline = self._clock.get_time() + _HANG_SECONDS * self._output_config.timeout_scale

    def take_preview(self) -> np.ndarray | None:
        taken = worker.previews.take() if (worker := self._worker) else None
        return taken[1] if taken else None

    def wait_for_composite(self, until: float) -> Composite | None:
        """Return the newest composite as soon as there is one, or None at `until`."""
        if self._worker is None:
            if time.monotonic() < self._restart_at:
                time.sleep(max(0, until - time.monotonic()))
                return None
            self._restart_at = time.monotonic() + self._delay  # in case the start raises
            with self._lock:
                self._worker = _Worker(self._output_config, self._config, self._recovery_state, self._clock.get_time())
        worker, frame = self._worker, None
        try:
            while worker.pipe.poll(0 if frame else max(0, until - time.monotonic())):
                if isinstance(message := worker.pipe.recv(), Failure):
                    self._replace(worker, message.cause)
                    return None
                frame = self._handle_message(worker, message) or frame
        except (EOFError, OSError):
            self._replace(worker, "The matting process crashed.", is_crash=True)
        else:
            if frame and (taken := worker.composites.take()):
                number, i420 = taken
                self.dropped += max(number - worker.last_number - 1, 0) if worker.last_number else 0
                worker.last_number = number
                return Composite(i420, frame.captured_at)
            if self._clock.get_time() > worker.deadline:
                self._replace(worker, "The matting process hung. On a very slow machine, raise --patience.", True)
        return None

    def _handle_message(self, worker: _Worker, message: Message) -> FrameReady | None:
        match message:
            case RecoveryState():
                self._recovery_state = message
            case WorkerIdle(serial):
                with self._lock:
                    worker.last_number = 0
                    worker.deadline = math.inf if serial == self._config.serial else worker.deadline
            case Heartbeat(is_busy=True):
                worker.last_number = 0
                worker.deadline = self._clock.get_time() + _START_SECONDS * self._output_config.timeout_scale
            case FrameReady() | Heartbeat():
                worker.deadline = self._clock.get_time() + _HANG_SECONDS * self._output_config.timeout_scale
            case _:
                self._forward_message(message)
        return message if isinstance(message, FrameReady) else None

    def _replace(self, worker: _Worker, cause: str, is_crash: bool = False) -> None:
        self.close()
        self._recovery_state = replace(self._recovery_state, crashes=self._recovery_state.crashes + is_crash)
        if self._clock.get_time() > worker.started + _HEALTHY_SECONDS:
            self._delay = _MIN_RESTART_DELAY
        self._restart_at, self._delay = time.monotonic() + self._delay, min(2 * self._delay, _MAX_RESTART_DELAY)
        self._forward_message(Failure(cause))

    def close(self) -> None:
        with self._lock:
            worker, self._worker = self._worker, None
        if worker:
            worker.stop()
