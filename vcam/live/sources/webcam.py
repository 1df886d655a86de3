"""Finds a webcam, and opens it in its best mode."""

import os
import sys
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from cv2_enumerate_cameras import CameraInfo, enumerate_cameras

from vcam_models.errors import VcamError

from ..messages import OutputConfig
from ..sinks import v4l2

_BACKEND = {"win32": cv2.CAP_DSHOW, "darwin": cv2.CAP_AVFOUNDATION}.get(sys.platform, cv2.CAP_V4L2)
_OUR_OUTPUTS = ("vcam", "obs virtual camera")
_FORMATS = ("MJPG", "YUYV", "NV12")  # many webcams reach 30 fps at 720p only as MJPG


class Mode(NamedTuple):
    width: int
    height: int
    rate: float
    format: str

    def __str__(self) -> str:
        return f"{self.width}x{self.height} at {self.rate:g} fps, {self.format}"

    def compute_score(self, output_config: OutputConfig) -> tuple[float, float]:
        """Return a sort key that ranks frame rate before resolution, each capped at what the output needs."""
        smoothness = min(
            (self.rate or output_config.rate) / output_config.rate / 0.8, 1
        )  # 0 means that the driver reports no rate
        return smoothness, min(self.width / output_config.size[0], self.height / output_config.size[1], 1)


def list_webcams(own_device: str | None = None) -> list[CameraInfo]:
    """Return the webcams in the system's order, without vcam's own virtual camera."""
    cameras = sorted(enumerate_cameras(_BACKEND), key=lambda camera: camera.index)
    return [c for c in cameras if not (own_device and c.path == own_device) and c.name.lower() not in _OUR_OUTPUTS]


def identity(camera: CameraInfo, cameras: list[CameraInfo]) -> str:
    """Return the camera's name, or its index if the name is ambiguous. Indices change when a webcam is reconnected."""
    return str(camera.index) if sum(other.name == camera.name for other in cameras) > 1 else camera.name


def find_webcam(name: str | None, usable: list[CameraInfo]) -> CameraInfo:
    if name is None:
        if not usable:
            raise VcamError("No webcam was found. Plug one in, or name a video file as the camera.")
        return usable[0]
    requested = name.strip().casefold()
    exact = [c for c in usable if requested in (c.name.casefold(), str(c.index)) or c.path == os.path.realpath(name)]
    for camera in exact or (camera for camera in usable if requested in camera.name.casefold()):
        return camera
    choices = (
        f"The webcams here: {', '.join(camera.name for camera in usable)}." if usable else "No webcam is plugged in."
    )
    raise VcamError(f"There is no webcam or file called {name!r}. {choices}")


class Webcam:
    def __init__(self, name: str | None, output_config: OutputConfig, own_device: str | None) -> None:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        cameras = list_webcams(own_device)
        camera = find_webcam(name, cameras)
        self.identity = identity(camera, cameras)
        self._capture = cv2.VideoCapture(camera.index, _BACKEND)
        output_config = replace(
            output_config, size=(max(output_config.size), min(output_config.size))
        )  # sensors are landscape
        mode = choose_mode(self._capture, output_config) if self._capture.isOpened() else None
        if mode is None or not self._capture.grab():
            self.close()
            elsewhere = "Close other programs that use it, and allow camera access in the system's privacy settings."
            cause = v4l2.describe_open_error(camera.path) if sys.platform == "linux" and camera.path else elsewhere
            raise VcamError(f"The webcam {camera.name} gives no picture. {cause}")
        self.description = f"{camera.name} ({mode})"

    def read(self) -> np.ndarray:
        """Block until the next frame, and return it."""
        is_read, frame = self._capture.read()
        if not is_read:
            raise VcamError("The webcam stopped. vcam will carry on when it is back.")
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def close(self) -> None:
        self._capture.release()


def choose_mode(capture: cv2.VideoCapture, output_config: OutputConfig) -> Mode:
    """Select the best mode. A driver grants the nearest mode that it has, so each request is read back."""

    def request(name: str) -> Mode:
        # V4L2 needs the format before the size, and DirectShow after it.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*name))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, output_config.size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, output_config.size[1])
        capture.set(cv2.CAP_PROP_FPS, output_config.rate)
        if sys.platform == "win32":
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*name))
        code = (int(capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little").decode("latin-1")
        size = (int(capture.get(property_id)) for property_id in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        return Mode(next(size), next(size), max(capture.get(cv2.CAP_PROP_FPS), 0), code if code.isalnum() else "native")

    granted = {}
    for name in _FORMATS:
        granted[name] = request(name)
        if granted[name].compute_score(output_config) == (1, 1):
            return granted[name]
    return request(max(granted, key=lambda name: granted[name].compute_score(output_config)))
