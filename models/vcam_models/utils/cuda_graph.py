"""CUDA graphs. This network is hundreds of tiny kernels, and launching each takes longer than running it."""

from collections.abc import Callable

import torch


class CudaGraphRunner:
    """Its graphs share their memory, so a result is valid only until any of them runs again."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._pool = torch.cuda.graph_pool_handle() if self._stream else None

    def capture[T](self, function: Callable[[], T]) -> Callable[[], T]:
        """`function` must read its inputs from the same tensors each time. Without a GPU it is returned as it is."""
        if (stream := self._stream) is None:
            return function
        graph = torch.cuda.CUDAGraph()
        results: list[T] = []

        def call() -> T:
            if not results:  # the first call compiles and allocates, which cannot be recorded
                stream.wait_stream(torch.cuda.current_stream(stream.device))
                with torch.cuda.stream(stream):
                    results.append(function())
                torch.cuda.current_stream(stream.device).wait_stream(stream)
                return results[0]
            if len(results) == 1:
                with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                    results.append(function())
            graph.replay()
            return results[1]

        return call
