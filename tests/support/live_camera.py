"""Runs the real live camera, with a file as its webcam and a list as its driver."""

import inspect
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import cv2
from regions import BACKGROUND, FACE, mean_difference

from vcam.live.messages import OutputConfig
from vcam.live.placeholder import PLACEHOLDER_COLOR
from vcam.live.service import CameraService
from vcam.live.sinks.base import Sink
from vcam.log_setup import CallbackHandler, add_log_handler
from vcam.settings import Settings

SIZE, COLOR = (320, 180), "#2060c0"
_COLORS = {COLOR: (32, 96, 192), "#c02060": (192, 32, 96)}


def wait_until(condition, pause=time.sleep):
    deadline = time.perf_counter() + 60
    while not (value := condition()):
        assert time.perf_counter() < deadline, (
            f"timed out waiting for `{inspect.getsource(condition).strip()}`: {value!r}"
        )
        pause(0.02)


def collect_log_messages(messages):
    """Append to `messages` until the returned handler is closed."""
    return add_log_handler(CallbackHandler(lambda level, text: messages.append(text)), logging.INFO)


def classify_frame(image):
    """A color stands for the astronaut in front of it."""
    if mean_difference(BACKGROUND.of(image)[:30], PLACEHOLDER_COLOR) < 3:
        return "placeholder"
    for name, color in _COLORS.items():
        if mean_difference(image, color) < 3:
            return "nobody"
        if mean_difference(BACKGROUND.of(image), color) < 3 and FACE.of(image)[..., 1].mean() > 130:
            return name
    return "other"


class FakeSink(Sink):
    name = "vcam"

    def __init__(self, is_consumed=True):
        self.is_consumed, self.count = is_consumed, 0
        self.kinds, self.log_messages, self.saved_changes = [], [], []

    def send(self, i420):
        self.image = cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420)
        if self.kinds[-1:] != [kind := classify_frame(self.image)]:
            self.kinds.append(kind)
        self.count += 1

    def has_consumers(self):
        return self.is_consumed

    def close(self):
        pass

    def wait_for_frames(self, count):
        end = self.count + count
        wait_until(lambda: self.count >= end)


@contextmanager
def run_live_camera(clip, has_consumers=True, timeout_scale=20, rate=10, driver=None, **changes):
    """By default no frame counts as late, so that a busy machine causes no placeholder."""
    driver, stop = driver or FakeSink(has_consumers), Event()
    settings = Settings(COLOR, "fast", camera=clip and str(clip)).with_changes(**changes)
    camera = CameraService(OutputConfig(SIZE, rate, timeout_scale), settings, driver, stop, driver.saved_changes.append)
    with closing(collect_log_messages(driver.log_messages)), ThreadPoolExecutor() as pool:
        service_future = pool.submit(camera.run)
        try:
            yield camera, driver
        finally:
            stop.set()
            service_future.result()
