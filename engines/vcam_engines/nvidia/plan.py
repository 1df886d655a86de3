"""Builds and loads TensorRT plans, and keeps them in the user's cache."""

import hashlib
import importlib
import re
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any, Self

import onnx
import platformdirs

from vcam_models.utils.atomic_write import write_atomically

from ..base import EngineError
from .system import GpuInfo


@cache
def _get_logger(module_name: str) -> Any:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    trt = importlib.import_module(module_name)

    class ErrorRecorder(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=2)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(" ".join(message.split()))

    return ErrorRecorder()


class TensorRt:
    def __init__(self, module_name: str = "tensorrt_rtx", target: str = "") -> None:
        """`target` is "turing" or "" for TensorRT-RTX, which builds with no GPU, and else the GPU's name."""
        self.module: Any = importlib.import_module(module_name)
        self.is_rtx, self._target, self.logger = module_name == "tensorrt_rtx", target, _get_logger(module_name)

    @classmethod
    def for_gpu(cls, gpu: GpuInfo) -> Self:
        """One TensorRT-RTX plan runs on the RTX 30 series and later. Turing (RTX 20, GTX 16) needs its own."""
        if gpu.tensorrt_module == "tensorrt_rtx":
            return cls(target="turing" if gpu.compute_capability == (7, 5) else "")
        return cls(gpu.tensorrt_module, re.sub(r"\W+", "_", gpu.name))

    def check[T](self, result: T | None, action: str) -> T:
        """Return `result`, or raise with TensorRT's own error text if it reports a failure."""
        errors = " ".join(self.logger.errors)
        self.logger.errors.clear()  # it logs a missing GPU as an error, even in a successful build
        if result is None or result is False:
            raise EngineError(f"TensorRT failed to {action}: {errors or 'it gave no reason.'} Use --engine openvino.")
        return result

    def get_plan_path(self, graph: onnx.ModelProto) -> Path:
        """Two builds of one graph differ in their bytes, so the key is a hash of the graph."""
        key_fields = hashlib.sha256(graph.SerializeToString()).hexdigest()[:24], self.module.__version__, self._target
        return platformdirs.user_cache_path("vcam", ensure_exists=True) / f"{'-'.join(filter(None, key_fields))}.plan"

    def ensure_plan(self, graph: onnx.ModelProto) -> Path:
        if not (path := self.get_plan_path(graph)).exists():
            write_atomically(path, self._build_plan(graph))
        return path

    def load_plan(self, graph: onnx.ModelProto) -> tuple[Path, Any, Any]:
        """Return the plan's path, the plan, and the runtime, which must outlive it."""
        path, runtime = self.get_plan_path(graph), self.module.Runtime(self.logger)
        plan = runtime.deserialize_cuda_engine(path.read_bytes()) if path.exists() else None
        if plan is None:  # a cached plan that does not load may be damaged
            write_atomically(path, serialized := self._build_plan(graph))
            plan = runtime.deserialize_cuda_engine(serialized)
        return path, self.check(plan, "load its plan"), runtime

    def _build_plan(self, graph: onnx.ModelProto) -> bytes:
        trt = self.module
        builder = trt.Builder(self.logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.logger)
        self.check(parser.parse(graph.SerializeToString()), "parse the model")
        config = builder.create_builder_config()
        if self._target == "turing":
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.SM75, 0)
        return bytes(self.check(builder.build_serialized_network(network, config), "build a plan"))
