"""The engines by name. Each one's libraries are imported only when it is opened."""

from importlib.util import find_spec

from vcam_models.errors import needs_extra
from vcam_models.manifest import Model

from .base import Engine, EngineError
from .nvidia import system


def open_engine(name: str, model: Model, quality: str, full_precision: bool = False) -> Engine:
    if name == "tensorrt":
        with needs_extra("nvidia", "The tensorrt engine"):
            from .nvidia.tensorrt_engine import TensorRtEngine
        return TensorRtEngine(model, quality, full_precision)
    if name == "torch":
        with needs_extra("torch", "The torch engine"):
            import torch

            if torch.cuda.is_available():
                from .nvidia.torch_cuda_engine import TorchCudaEngine

                return TorchCudaEngine(model, quality, full_precision)
            from .torch_engine import TorchEngine
        return TorchEngine(model, quality)
    from .cpu.engine import OpenVinoEngine

    return OpenVinoEngine(model, quality, full_precision)


def open_on_gpu(name: str, model: Model, quality: str) -> Engine:
    engine = open_engine(name, model, quality)
    if not engine.is_on_gpu:
        raise EngineError("This build of torch has no CUDA support.")
    return engine


def list_gpu_engines() -> list[str]:
    """Return the installed engines that support the GPU, best first. Raise `EngineError` if there is none."""
    problem = system.describe_missing_tensorrt(system.require_gpu())
    if not (names := ["tensorrt"] * (not problem) + ["torch"] * bool(find_spec("torch"))):
        raise EngineError(problem)
    return names
