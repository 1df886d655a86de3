"""CUDA memory, streams and graphs. Each object frees its resource when the last reference to it is dropped."""

import ctypes
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from cuda.bindings import runtime as cuda

from ..base import EngineError

_ALIGNMENT = 256  # TensorRT requires it of every tensor's address


class Port(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _check_status(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if int(status):
        raise EngineError(f"CUDA failed with {status.name}. Check the NVIDIA GPU and driver, or use --engine openvino.")
    return values[0] if values else None


def _call_on_release(owner: object, function: Callable[..., object], *arguments: object) -> None:
    # Its status is not checked: after a GPU is lost every call fails, and nothing more can be done.
    weakref.finalize(owner, function, *arguments).atexit = False


class Memory:
    """Device memory, or pinned host memory, which the GPU copies to without staging."""

    def __init__(self, nbytes: int, is_pinned: bool = False) -> None:
        allocate, free = (cuda.cudaMallocHost, cuda.cudaFreeHost) if is_pinned else (cuda.cudaMalloc, cuda.cudaFree)
        self.address, self.nbytes = int(_check_status(allocate(nbytes))), nbytes
        _call_on_release(self, free, self.address)


class MemoryPool:
    """Reuses blocks of one size, because allocating and freeing them synchronizes the GPU."""

    def __init__(self, nbytes: int, is_pinned: bool = False) -> None:
        self._nbytes, self._is_pinned, self._block_count = nbytes, is_pinned, 0
        self._free: list[Memory] = []

    @property
    def used_count(self) -> int:
        return self._block_count - len(self._free)

    def acquire(self) -> Any:
        """Return an object with `address` and `nbytes`, whose block is reused once it is unreferenced."""
        if not self._free:
            self._free.append(Memory(self._nbytes, self._is_pinned))
            self._block_count += 1
        block = self._free.pop()
        lease = _Lease(block.address, block.nbytes)
        _call_on_release(lease, self._free.append, block)
        return lease


class _Lease:
    def __init__(self, address: int, nbytes: int) -> None:
        self.address, self.nbytes = address, nbytes


def view_as_array(pinned: Memory) -> np.ndarray:
    """Return the bytes of `pinned`. The array and its views keep the memory allocated."""
    buffer = (ctypes.c_char * pinned.nbytes).from_address(pinned.address)
    buffer.owner = pinned  # type: ignore[attr-defined]
    return np.frombuffer(buffer, np.uint8)


class DeviceArray(NamedTuple):
    memory: Memory
    offset: int
    port: Port

    @property
    def address(self) -> int:
        return self.memory.address + self.offset

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        shape, dtype = self.port
        strides = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        return {"shape": shape, "strides": strides, "typestr": dtype.str, "data": (self.address, False), "version": 3}


def allocate_arrays(ports: Mapping[str, Port], stream: "Stream") -> tuple[Memory, dict[str, DeviceArray]]:
    """Allocate zeroed arrays in one block, in order, so that one copy can move adjacent ones."""
    offsets = np.cumsum([0, *(-(-port.nbytes // _ALIGNMENT) * _ALIGNMENT for port in ports.values())]).tolist()
    memory = Memory(offsets[-1])
    stream.zero(memory)
    return memory, {name: DeviceArray(memory, offsets[index], ports[name]) for index, name in enumerate(ports)}


class Stream:
    """Its copies take any mix of device, pinned and pageable addresses."""

    def __init__(self) -> None:
        self.handle = int(_check_status(cuda.cudaStreamCreateWithFlags(cuda.cudaStreamNonBlocking)))
        _call_on_release(self, cuda.cudaStreamDestroy, self.handle)

    def get_context(self) -> int:
        return int(_check_status(driver.cuStreamGetCtx(self.handle)))

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        kind = cuda.cudaMemcpyKind.cudaMemcpyDefault
        _check_status(cuda.cudaMemcpyAsync(destination, source, nbytes, kind, self.handle))

    def copy_rows(self, destination: int, source: int, source_pitch: int, width: int, row_count: int) -> None:
        kind = cuda.cudaMemcpyKind.cudaMemcpyDefault
        arguments = destination, width, source, source_pitch, width, row_count, kind, self.handle
        _check_status(cuda.cudaMemcpy2DAsync(*arguments))

    def upload(self, destination: DeviceArray, values: np.ndarray | float) -> None:
        """CUDA stages pageable memory before it returns, so `values` may change at once."""
        array = np.ascontiguousarray(np.reshape(values, destination.port.shape), destination.port.dtype)
        self.copy(destination.address, array.ctypes.data, array.nbytes)

    def download(self, source: DeviceArray) -> np.ndarray:
        array = np.empty(*source.port)
        self.copy(array.ctypes.data, source.address, array.nbytes)
        self.synchronize()
        return array

    def zero(self, memory: Memory) -> None:
        _check_status(cuda.cudaMemsetAsync(memory.address, 0, memory.nbytes, self.handle))

    def synchronize(self) -> None:
        _check_status(cuda.cudaStreamSynchronize(self.handle))


class Event:
    """Waiting for it sleeps, whereas `Stream.synchronize` spins on a core."""

    def __init__(self) -> None:
        flags = cuda.cudaEventBlockingSync | cuda.cudaEventDisableTiming
        self._handle = _check_status(cuda.cudaEventCreateWithFlags(flags))
        _call_on_release(self, cuda.cudaEventDestroy, self._handle)

    def record(self, stream: Stream) -> None:
        _check_status(cuda.cudaEventRecord(self._handle, stream.handle))

    def synchronize(self) -> None:
        _check_status(cuda.cudaEventSynchronize(self._handle))


type Program = Callable[[Stream], None]
"""Enqueues work on arrays at fixed addresses."""


class CudaGraph:
    """A `Program` that replays another's kernels with one launch."""

    def __init__(self, program: Program) -> None:
        self._program, stream = program, Stream()
        mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _check_status(cuda.cudaStreamBeginCapture(stream.handle, mode))
        try:
            program(stream)
        finally:
            graph = _check_status(cuda.cudaStreamEndCapture(stream.handle))
        _call_on_release(self, cuda.cudaGraphDestroy, graph)
        self._executable = _check_status(cuda.cudaGraphInstantiate(graph, 0))
        _call_on_release(self, cuda.cudaGraphExecDestroy, self._executable)

    def __call__(self, stream: Stream) -> None:
        _check_status(cuda.cudaGraphLaunch(self._executable, stream.handle))
