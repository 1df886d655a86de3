"""Moves a frame to the GPU and its results back, with one upload and at most one download."""

import os
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..base import OutputFormat, RenderResult
from .cuda_runtime import DeviceArray, Event, Memory, MemoryPool, Stream, view_as_array

_BYTES_PER_THREAD, _MAX_THREADS = 2_000_000, 6
_MAX_RESIDENT_RESULTS = 8  # a caller who keeps more gets pageable memory


class FrameUploader:
    """One core copies to pinned memory at a fraction of the bus's speed, so a large frame is staged in bands."""

    def __init__(self, destination: DeviceArray, stream: Stream) -> None:
        self._destination, self._stream, nbytes = destination, stream, destination.port.nbytes
        count = max(1, min(nbytes // _BYTES_PER_THREAD, _MAX_THREADS, os.cpu_count() or 1))
        self._bands = list(pairwise(nbytes * index // count for index in range(count + 1)))
        self._staging = view_as_array(Memory(nbytes, is_pinned=True))
        self._threads = ThreadPoolExecutor(count, "upload")

    def upload(self, frame: np.ndarray) -> None:
        """Copy `frame` to the device. The previous upload must be complete."""
        others = [self._threads.submit(self._upload_band, frame.reshape(-1), *band) for band in self._bands[1:]]
        self._upload_band(frame.reshape(-1), *self._bands[0])
        for future in others:
            future.result()

    def _upload_band(self, source: np.ndarray, start: int, end: int) -> None:
        np.copyto(self._staging[start:end], source[start:end])
        self._stream.copy(self._destination.address + start, self._staging.ctypes.data + start, end - start)

    def close(self) -> None:
        self._threads.shutdown()


class GpuRenderResult(RenderResult):
    """Each result stays in a device copy of the graph's outputs until it is read."""

    def __init__(self, arrays: dict[str, DeviceArray], downloaded: dict[str, np.ndarray], stream: Stream) -> None:
        self._arrays, self._downloaded, self._stream = arrays, downloaded, stream

    def _read(self, name: str) -> Any:
        # In this order, because another thread may be in `move_to_host`.
        if (array := self._arrays.get(name)) and name not in self._downloaded:
            self._downloaded.setdefault(name, self._stream.download(array))
        return self._downloaded.get(name)

    def move_to_host(self) -> None:
        for name in self._arrays:
            self._read(name)
        self._arrays = {}

    @cached_property
    def image(self) -> np.ndarray:  # type: ignore[override]
        return self._read("picture")

    @cached_property
    def alpha(self) -> np.ndarray:  # type: ignore[override]
        return self._read("alpha")[..., 0]

    @cached_property
    def coefficients(self) -> np.ndarray:  # type: ignore[override]
        return self._read("coefficients")

    @property
    def is_finite(self) -> bool:
        return bool(self._read("is_finite")[0])

    @property
    def i420(self) -> np.ndarray | None:
        return self._read("i420")

    def get_device_i420(self) -> DeviceArray | None:
        """Return the packed composite, once it is complete in device memory."""
        self._stream.synchronize()
        return self._arrays.get("i420")

    def __reduce__(self) -> tuple[Any, ...]:
        return RenderResult, (self.image, self.alpha, self.coefficients)


class ResultDownloader:
    def __init__(self, memory: Memory, outputs: dict[str, DeviceArray], stream: Stream) -> None:
        self._memory, self._outputs, self._stream, self._event = memory, outputs, stream, Event()
        self._snapshots, self._pinned_pools = MemoryPool(memory.nbytes), dict[int, MemoryPool]()
        self._recent: deque[weakref.ref[GpuRenderResult]] = deque()

    def download(self, output_format: OutputFormat) -> GpuRenderResult:
        """Wait for the stream, and return its outputs. The format that the caller reads is already on the host."""
        outputs = {name: array for name, array in self._outputs.items() if name != "i420" or output_format.has_i420}
        eager = {name: array for name, array in outputs.items() if name in ("is_finite", output_format.download)}
        first, last = list(eager.values())[0], list(eager.values())[-1]  # noqa: RUF015
        host = self._allocate_host(last.offset + last.port.nbytes - first.offset)
        self._stream.copy(host.ctypes.data, first.address, host.nbytes)
        self._event.record(self._stream)
        snapshot = self._snapshots.acquire()
        self._stream.copy(snapshot.address, self._memory.address, snapshot.nbytes)
        rendering = GpuRenderResult(
            {name: array._replace(memory=snapshot) for name, array in outputs.items()},
            {name: np.ndarray(*array.port, host, array.offset - first.offset) for name, array in eager.items()},
            self._stream,
        )
        self._recent.append(weakref.ref(rendering))
        if len(self._recent) > _MAX_RESIDENT_RESULTS and (oldest := self._recent.popleft()()):
            oldest.move_to_host()
        self._event.synchronize()
        return rendering

    def _allocate_host(self, nbytes: int) -> np.ndarray:
        pool = self._pinned_pools.setdefault(nbytes, MemoryPool(nbytes, is_pinned=True))
        return view_as_array(pool.acquire()) if pool.used_count < _MAX_RESIDENT_RESULTS else np.empty(nbytes, np.uint8)
