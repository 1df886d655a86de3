"""The torch modules on a GPU: compiled, and replayed as one CUDA graph."""

import importlib
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from vcam_models import compositor, pixel_formats
from vcam_models.manifest import Model, Size
from vcam_models.utils.cuda_graph import CudaGraphRunner

from ..torch_engine import composite_frame, downscale_frame, load_network, run_network
from .cuda_runtime import Memory, Program, Stream
from .gpu_engine import Arrays, GpuEngine

type Tensors = dict[str, Tensor]

# With frozen weights the compiler folds them into the convolutions' layouts and epilogues.
_NETWORK_OPTIONS: dict[str, Any] = {"freezing": True}


class TorchCudaEngine(GpuEngine):
    name = "torch"

    def __init__(self, model: Model, quality: str, full_precision: bool = False) -> None:
        super().__init__(model, quality, full_precision)
        dtype = torch.float32 if full_precision else torch.float16
        self._network = load_network(model).to("cuda", dtype).to(memory_format=torch.channels_last)
        torch._dynamo.config.recompile_limit = 64  # each size of frame compiles again

    def _compile_step(self, frame_size: Size, arrays: Arrays, state: Memory) -> Program:
        tensors, network, input_size = _wrap_arrays(arrays), self._network, self.input_size
        # The state's memory is only ever zeroed from outside, so it can be channels-last.
        recurrent = [
            tensor.view(1, *tensor.shape[2:], -1).permute(0, 3, 1, 2)
            for tensor in (tensors[each.name] for each in self.model.manifest.state)
        ]
        downscale = torch.compile(downscale_frame, dynamic=False)
        write_outputs = torch.compile(_write_outputs, dynamic=False)
        infer = _compile_network()  # separately, so that another size of frame does not compile it again

        def run_step() -> None:
            lowres_frame = downscale(tensors["frame"], *input_size)
            coefficients = infer(network, lowres_frame, recurrent, tensors.get("control"), tensors.get("conditioned"))
            write_outputs(tensors, lowres_frame, coefficients)

        return _capture(run_step)

    def _compile_unpack(self, arrays: Arrays) -> Program:
        return _capture(partial(torch.compile(_unpack, dynamic=False), _wrap_arrays(arrays)))


def _wrap_arrays(arrays: Arrays) -> Tensors:
    return {name: torch.as_tensor(array, device="cuda") for name, array in arrays.items()}


def _compile_network() -> Callable[..., Tensor]:
    if find_spec("torch_tensorrt"):
        importlib.import_module("torch_tensorrt")  # registers the backend
        return torch.compile(run_network, backend="torch_tensorrt", dynamic=False)
    return torch.compile(run_network, dynamic=False, options=_NETWORK_OPTIONS)


def _capture(function: Callable[[], None]) -> Program:
    replay = CudaGraphRunner(torch.device("cuda")).capture(torch.no_grad()(function))

    def run_program(stream: Stream) -> None:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            replay()

    for _ in range(2):  # to compile, and to capture
        replay()
    torch.cuda.current_stream().synchronize()
    return run_program


def _write_outputs(tensors: Tensors, lowres_frame: Tensor, coefficients: Tensor) -> None:
    coefficients = coefficients * tensors["edge_factor"] + tensors["edge_addend"]
    image, alpha = composite_frame(tensors["frame"], lowres_frame, coefficients, tensors["backdrop"], tensors["sigma"])
    results = {"picture": image, "alpha": alpha, "coefficients": coefficients}
    results["is_finite"] = compositor.check_finite(coefficients)
    if "i420" in tensors:
        results["i420"] = pixel_formats.pack_i420(image.float(), tensors["yuv_matrix"])
    for name, result in results.items():
        tensors[name].copy_(result)


def _unpack(tensors: Tensors) -> None:
    size = None if tensors["rgb"].shape[:2] == tensors["luma"].shape else tensors["rgb"].shape[:2]
    tensors["rgb"].copy_(pixel_formats.unpack_nv12(tensors["luma"], tensors["chroma"], tensors["rgb_matrix"], size))
