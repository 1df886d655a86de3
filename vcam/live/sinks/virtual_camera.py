"""The virtual camera that call apps list, through pyvirtualcam."""

import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import pyvirtualcam

from vcam_models.errors import VcamError
from vcam_models.manifest import Size

from . import v4l2
from .base import Sink
from .consumer_detection import Debouncer, Viewers

_VIDIOC_STREAMON, _OUTPUT_BUFFERS = 0x40045612, 2


class VirtualCamera(Sink):
    def __init__(self, size: Size, rate: int) -> None:
        self.device, self.name = v4l2.find_loopback() if sys.platform == "linux" else (None, "OBS Virtual Camera")
        self._size, self._is_checked = size, self.device is None
        if self.device and not v4l2.list_device_users(self.device) and (stale := _open_as_writer(self.device)):
            stale.close()  # another program may have left it stuck
        try:
            # Named, or on Windows it would fall back to Unity Capture, which is not the camera that the docs name.
            backend, pixels = "v4l2loopback" if self.device else "obs", pyvirtualcam.PixelFormat.I420
            self._camera = pyvirtualcam.Camera(*size, rate, fmt=pixels, device=self.device, backend=backend)
        except RuntimeError as error:
            install = "Install OBS Studio 30 or later, start its virtual camera once, then close OBS."
            cause = v4l2.describe_open_error(self.device) if self.device else install
            raise VcamError(f"The virtual camera would not open. {cause}") from error
        self._writer = _open_as_writer(self.device) if self.device else None
        # Windows and macOS give no sign of viewers.
        self._viewers = Viewers(self.device, 2 if self._writer else 1) if self.device else None
        self._debouncer = Debouncer(self._viewers.any) if self._viewers else None

    def has_consumers(self) -> bool:
        return self._debouncer is None or self._debouncer.has_consumers()

    def send(self, i420: np.ndarray) -> None:
        self._camera.send(i420)
        if not self._is_checked:
            self._check_format()

    def _check_format(self) -> None:
        """Verify the format: while a consumer holds the device, the driver silently keeps its old one."""
        assert self.device
        granted = (v4l2.SYSFS / Path(self.device).name / "format").read_text().partition("@")[0].strip()
        if granted != "YU12:{}x{}".format(*self._size):
            raise VcamError(
                f"The virtual camera is held at another format ({granted}). {v4l2.describe_open_error(self.device)}"
            )
        self._is_checked = True

    def close(self) -> None:
        if self._viewers:
            self._viewers.close()  # first, or some versions of the driver refuse the next producer
        self._camera.close()
        if self._writer:
            self._writer.close()


def _open_as_writer(device: str) -> IO[bytes] | None:
    """v4l2loopback 0.12 refuses every later producer until a descriptor that made this call has closed.

    Holding one lets the kernel free the device however vcam ends, so that it can start again in the same call.
    """
    if sys.platform != "linux" or v4l2.get_driver_version() >= (0, 13):
        return None
    import fcntl

    file = None
    with suppress(OSError):
        file = open(device, "r+b", buffering=0)  # noqa: SIM115
        fcntl.ioctl(file, _VIDIOC_STREAMON, struct.pack("i", _OUTPUT_BUFFERS))
    return file
