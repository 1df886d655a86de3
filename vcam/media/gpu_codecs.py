"""Loads PyNvVideoCodec, through which `gpu_decoder` uses NVDEC and `gpu_encoder` uses NVENC."""

import importlib
from functools import cache
from typing import Any

from vcam_engines.nvidia import system


@cache
def load_library() -> Any:
    """Return None without a supported GPU, the nvidia extra, or the driver's video libraries."""
    try:
        return importlib.import_module("PyNvVideoCodec") if system.has_gpu() else None
    except (ImportError, RuntimeError):
        return None
