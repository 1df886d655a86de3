"""Compiles loops with numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

# Not the whole of fastmath, which lets the compiler assume that no value is NaN.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp"}}


def compile_loop(function: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    import numba

    jit = partial(numba.njit, signature, **OPTIONS)
    try:
        return jit(cache=True)(function)
    except (OSError, RuntimeError):  # a full disk, or no writable cache directory
        return jit()(function)
