"""Describes the NVIDIA GPU and what vcam lacks to use it. It asks the driver, so it needs no extra."""

import ctypes
import sys
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from vcam_models.utils.installation import get_install_command

from ..base import EngineError

_MIN_CUDA_VERSION, _MIN_DRIVER_VERSION, _MIN_COMPUTE_CAPABILITY = 13000, 580, (7, 5)
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # values of CUdevice_attribute
_NO_DEVICE = 100  # a value of CUresult


class GpuInfo(NamedTuple):
    name: str
    compute_capability: tuple[int, int]
    cuda_version: int
    """The latest that the driver supports, as 1000 * major + 10 * minor."""

    @property
    def tensorrt_module(self) -> str:
        """TensorRT-RTX refuses data center GPUs from Hopper on, which the plain TensorRT supports."""
        return "tensorrt" if self.compute_capability[0] in (9, 10, 11) else "tensorrt_rtx"


def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def query_gpu() -> GpuInfo | None:
    """Return the first GPU, or None if there is none. Raise `EngineError` if its driver fails."""
    try:
        driver = _load_driver()
    except OSError:
        return None
    name, (device, major, minor, version) = ctypes.create_string_buffer(256), (ctypes.c_int() for _ in range(4))
    status = (
        driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.pointer(version))
        or driver.cuDeviceGet(ctypes.pointer(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.pointer(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.pointer(minor), _CAPABILITY_MINOR, device)
    )
    if status == _NO_DEVICE:
        return None
    if status:
        raise EngineError(f"The NVIDIA driver failed with CUDA error {status}. Reboot, or reinstall the driver.")
    return GpuInfo(name.value.decode(errors="replace"), (major.value, minor.value), version.value)


def require_gpu() -> GpuInfo:
    """Return the first GPU. Raise `EngineError` if there is none, or if it or its driver is too old."""
    if (gpu := query_gpu()) is None:
        raise EngineError("No NVIDIA GPU was found.")
    if gpu.compute_capability < _MIN_COMPUTE_CAPABILITY:
        actual_version = "{}.{}".format(*gpu.compute_capability)
        raise EngineError(
            f"The {gpu.name} is too old: its compute capability is {actual_version}, and vcam needs 7.5 (GTX 16)."
        )
    if gpu.cuda_version < _MIN_CUDA_VERSION:
        actual_version = f"{gpu.cuda_version // 1000}.{gpu.cuda_version % 1000 // 10}"
        raise EngineError(
            f"The NVIDIA driver is too old: it supports CUDA {actual_version}, and vcam needs 13. "
            f"Install driver {_MIN_DRIVER_VERSION} or later."
        )
    return gpu


def has_gpu() -> bool:
    """Whether there is a GPU that vcam supports."""
    try:
        require_gpu()
    except EngineError:
        return False
    return True


def describe_missing_tensorrt(gpu: GpuInfo) -> str | None:
    """Return the cause and the fix, or None if the TensorRT for `gpu` is installed."""
    if find_spec(gpu.tensorrt_module):
        return None
    if gpu.tensorrt_module == "tensorrt_rtx":
        return f"The {gpu.name} needs vcam's nvidia extra. Run: {get_install_command('nvidia')}"
    return (
        f"TensorRT-RTX does not support the {gpu.name} (compute capability {gpu.compute_capability[0]}.x), "
        f"which needs the plain TensorRT. Run: {get_install_command('nvidia', 'tensorrt-cu13')}"
    )
