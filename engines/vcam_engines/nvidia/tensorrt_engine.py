"""The whole step as one TensorRT plan, on TensorRT-RTX or, where that refuses the GPU, on the plain TensorRT."""

from typing import Any

import onnx

from vcam_models.manifest import Model, Size
from vcam_models.utils.atomic_write import write_atomically

from ..base import EngineError
from .cuda_runtime import CudaGraph, Memory, Program, Stream, allocate_arrays
from .gpu_engine import Arrays, GpuEngine
from .graph import build_step_graph, build_unpack_graph
from .plan import TensorRt
from .system import describe_missing_tensorrt

_WARM_UP_RUNS = 3


class TensorRtEngine(GpuEngine):
    name = "tensorrt"

    def __init__(self, model: Model, quality: str, full_precision: bool = False) -> None:
        super().__init__(model, quality, full_precision)
        if problem := describe_missing_tensorrt(self.gpu):
            raise EngineError(problem)
        self._library = TensorRt.for_gpu(self.gpu)

    def _compile_step(self, frame_size: Size, arrays: Arrays, state: Memory) -> Program:
        ports = {tensor.next_name: arrays[tensor.name].port for tensor in self.model.manifest.state}
        next_state, next_arrays = allocate_arrays(ports, self._stream)
        self._stream.synchronize()
        graph = build_step_graph(self.model, frame_size, self.input_size, not self.full_precision)
        execute = self._load_program(graph, arrays | next_arrays)

        def run_step(stream: Stream) -> None:
            execute(stream)
            stream.copy(state.address, next_state.address, state.nbytes)  # a CUDA graph's addresses cannot be swapped

        return run_step

    def _compile_unpack(self, arrays: Arrays) -> Program:
        return self._load_program(build_unpack_graph({name: array.port for name, array in arrays.items()}), arrays)

    def _load_program(self, graph: onnx.ModelProto, arrays: Arrays) -> Program:
        library = self._library
        path, plan, runtime = library.load_plan(graph)
        config, kernels, kernels_path = plan.create_runtime_config(), None, path.with_suffix(".kernels")
        if library.is_rtx:
            kernels = config.create_runtime_cache()
            if kernels_path.exists():
                kernels.deserialize(kernels_path.read_bytes())
            config.set_runtime_cache(kernels)
            config.cuda_graph_strategy = library.module.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        context = library.check(plan.create_execution_context(config), "create an execution context")
        for name, array in arrays.items():
            library.check(context.set_tensor_address(name, array.address), f"bind the tensor {name!r}")
        program, stream = _Execution(library, context, (arrays, kernels, config, plan, runtime)), Stream()
        for _ in range(_WARM_UP_RUNS):
            program(stream)
        stream.synchronize()
        if not kernels:
            return CudaGraph(program)
        write_atomically(kernels_path, bytes(kernels.serialize()))  # inference adds kernels to the cache
        return program


class _Execution:
    def __init__(self, library: TensorRt, context: Any, dependencies: object) -> None:
        """`dependencies` must outlive `context`."""
        self._library, self._context, self._dependencies = library, context, dependencies

    def __call__(self, stream: Stream) -> None:
        self._library.check(self._context.execute_async_v3(stream.handle), "run a frame")
