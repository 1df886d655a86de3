"""The capture thread. It keeps only the newest frame."""

import os
import time
from contextlib import closing
from pathlib import Path
from threading import Thread
from typing import NamedTuple, Protocol

import numpy as np

from vcam_models.errors import VcamError

from ...media.image_ops import resize_to_fill
from ..mailbox import Mailbox
from ..messages import DriverHangError, OutputConfig


class Camera(Protocol):
    identity: str
    description: str

    def read(self) -> np.ndarray: ...
    def close(self) -> None: ...


class Captured(NamedTuple):
    number: int
    time: float
    frame: np.ndarray


def is_file(name: str | None) -> bool:
    return name is not None and os.path.isfile(os.path.expanduser(name))


def open_camera(name: str | None, output_config: OutputConfig, own_device: str | None) -> Camera:
    if name and is_file(name):
        from .file_camera import FileCamera

        return FileCamera(Path(name), output_config)
    from .webcam import Webcam

    return Webcam(name, output_config, own_device)


def check_camera(name: str | None, output_config: OutputConfig, own_device: str | None) -> None:
    """Raise if there is no such camera, without opening a webcam."""
    if is_file(name):
        open_camera(name, output_config, own_device).close()
    elif name:
        from .webcam import find_webcam, list_webcams

        find_webcam(name, list_webcams(own_device))


class Capture(Thread):
    """The capture thread. It closes the camera and ends on `stop` or when the camera fails."""

    def __init__(self, camera: Camera, output_config: OutputConfig, newest: Mailbox[Captured]) -> None:
        super().__init__(name="capture", daemon=True)
        self.newest = newest
        self.failure = "The camera failed."
        self._camera, self._output_config, self._is_stopping = camera, output_config, False

    def run(self) -> None:
        period, due, number = 1 / self._output_config.rate, 0.0, 0
        try:
            with closing(self._camera):
                while not self._is_stopping:
                    frame, now = self._camera.read(), time.monotonic()
                    if now < due - period:  # the camera is faster than the output; a period of slack absorbs jitter
                        continue
                    due, number = max(due, now) + period, number + 1
                    self.newest.put(Captured(number, now, resize_to_fill(frame, self._output_config.size)))
        except VcamError as error:
            self.failure = str(error)

    def stop(self, timeout: float) -> None:
        self._is_stopping = True
        self.join(timeout)
        if self.is_alive():
            raise DriverHangError("The camera would not close.")
