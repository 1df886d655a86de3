"""The real output loop and worker, with a fake webcam that has a leak marker, and injectable faults.

A fault is active while a file of its name exists in the `VCAM_FAULTS` directory, so it survives a worker restart.
"""

import multiprocessing
import os
import resource
import signal
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import cv2
import numpy as np
from live_camera import SIZE, FakeSink, run_live_camera, wait_until
from regions import Region

from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.live import supervisor

POSTER = Region(0.78, 0.1, 0.93, 0.4)
_REAL_WORK, _REAL_CLOCK = supervisor._work, time.monotonic


def generate_marked_frames(size=SIZE):
    """The poster is magenta and green, which a blur mixes to gray."""
    frames = generate_astronaut_frames(16, size)
    for frame in frames:
        poster = POSTER.of(frame)
        squares = (np.indices(poster.shape[:2]) // (size[1] // 45)).sum(0) % 2
        poster[:] = np.uint8([(255, 0, 255), (0, 255, 0)])[squares]
    return frames


def shows_marker(image):
    return bool(cv2.inRange(image, (190, 0, 190), (255, 70, 255)).any())


def _flag(name):
    return Path(os.environ["VCAM_FAULTS"], name)


@contextmanager
def fault(name):
    _flag(name).touch()
    try:
        yield
    finally:
        _flag(name).unlink()


def advance_clock():
    """An hour forward, in both processes."""
    with _flag("hours").open("ab") as file:
        file.write(b".")


def _clock():
    return _REAL_CLOCK() + 3600 * _flag("hours").stat().st_size


def get_worker_pid():
    return next((process.pid for process in multiprocessing.active_children()), None)


class LeakDetectingSink(FakeSink):
    leaks = 0

    def send(self, i420):
        super().send(i420)
        self.leaks += shows_marker(self.image)

    def close(self):
        raise AssertionError("the virtual camera vanished")


@contextmanager
def run_faulty_camera(*standing, **options):
    """`standing` are faults or fittings that are there from the start."""
    with (
        TemporaryDirectory() as directory,
        patch.dict(os.environ, VCAM_FAULTS=directory),
        patch.object(supervisor, "_work", _work),
    ):
        for name in ("hours", *standing):
            _flag(name).touch()
        with (
            patch.object(time, "monotonic", _clock),
            run_live_camera(None, driver=LeakDetectingSink(), **options) as (camera, driver),
        ):
            yield camera, driver
        wait_until(lambda: get_worker_pid() is None)  # no worker outlives the camera


class _Webcam:
    """A fake of `cv2.VideoCapture`."""

    def __init__(self, rate, frames):
        self._mode = {cv2.CAP_PROP_FPS: rate, cv2.CAP_PROP_FRAME_WIDTH: SIZE[0], cv2.CAP_PROP_FRAME_HEIGHT: SIZE[1]}
        self._frames, self._numbers, self._period = frames, count(), 1 / rate
        self.isOpened = self.grab = lambda: not _flag("unplugged").exists()
        self.set = self.release = lambda *arguments: None

    def get(self, key):
        return self._mode.get(key, 0)

    def read(self):
        time.sleep(self._period - _REAL_CLOCK() % self._period)
        _wait_while_flagged("stalled")
        frames = self._frames[_flag("resized").exists()]
        return (True, frames[abs(next(self._numbers) % 30 - 15)][..., ::-1].copy()) if self.grab() else (False, None)


def _wait_while_flagged(name):
    while _flag(name).exists():
        time.sleep(0.02)


def _work(output_config, *arguments):
    """In the worker's process."""
    if _flag("full disk").exists():
        os.environ["NUMBA_CACHE_DIR"] = str(_flag("numba"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    time.monotonic = _clock
    _install_fake_engines()
    from vcam.live.sources import webcam

    frames = [generate_marked_frames(), generate_marked_frames((640, 400))]
    listed = SimpleNamespace(index=0, name="Desk", path="")
    webcam.enumerate_cameras = lambda backend: [] if _flag("unplugged").exists() else [listed]
    cv2.VideoCapture = lambda index, backend: _Webcam(output_config.rate, frames)
    _REAL_WORK(output_config, *arguments)


def _install_fake_engines():
    from vcam_engines import auto, registry
    from vcam_engines.cpu.engine import OpenVinoEngine
    from vcam_engines.nvidia import system

    real_infer = OpenVinoEngine._infer

    def infer(engine, lowres_frame, params):
        _wait_while_flagged("hang")
        if _flag("exception").exists() or (engine.is_on_gpu and _flag("lost gpu").exists()):
            raise RuntimeError(f"cannot take {lowres_frame[0, :3].tolist()}")
        if engine.is_on_gpu and _flag("gpu segfaults").exists():
            os.kill(os.getpid(), signal.SIGSEGV)
        return real_infer(engine, lowres_frame, params) * (np.nan if _flag("not finite").exists() else 1)

    OpenVinoEngine._infer = infer
    if _flag("gpu").exists():
        system.has_gpu, registry.list_gpu_engines = lambda: True, lambda: ["gpu"]
        auto._measure_milliseconds = lambda engine, samples: 1 if engine.is_on_gpu else 2
        fake_gpu_engine = type("FakeGpuEngine", (OpenVinoEngine,), {"name": "gpu", "is_on_gpu": True})
        registry.open_on_gpu = lambda name, model, quality: fake_gpu_engine(model, quality)
