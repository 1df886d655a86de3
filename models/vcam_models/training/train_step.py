"""One forward and backward pass. On a GPU it is compiled, and replayed as one CUDA graph per shape of batch."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compositor import downscale
from ..network.matting import MattingNetwork
from ..utils.cuda_graph import CudaGraphRunner
from .batches import Batch
from .losses import compute_losses
from .optimizer import has_bf16

_SAMPLE_COUNT = 6


class StepOutput(NamedTuple):
    losses: dict[str, Tensor]
    sample: tuple[Tensor, ...]
    """A few frames, their coefficients and their true alpha."""


def _prepare_inputs(frames: Tensor, controls: Tensor) -> tuple[Tensor, Tensor]:
    image = frames / 255
    return image if image.shape == controls.shape else downscale(image, *controls.shape[2:]), controls / 255


class TrainStep:
    def __init__(self, network: MattingNetwork, device: torch.device) -> None:
        self._network, self._device = network, device
        self._dtype = torch.bfloat16 if has_bf16(device) else torch.float32
        self._prepare_inputs, self._compute_losses = _prepare_inputs, compute_losses
        self._buffers: dict[Hashable, Batch] = {}
        self.discard_graphs()
        if device.type == "cuda":
            self._compile()

    def _compile(self) -> None:
        """The recurrent decoder stays eager, so that clips of every length share what is compiled."""
        network: Any = self._network
        torch._dynamo.config.recompile_limit = 64
        compile_static = partial(torch.compile, dynamic=False)
        network.encode, network.refine = compile_static(network.encode), compile_static(network.refine)
        for module in [*network.adapter.vit.blocks, *network.adapter.levels] if network.adapter else []:
            module.compile(dynamic=False)
        self._prepare_inputs, self._compute_losses = compile_static(_prepare_inputs), compile_static(compute_losses)

    def discard_graphs(self) -> None:
        self._recorder = CudaGraphRunner(self._device)
        self._graphs: dict[Hashable, Callable[[], StepOutput]] = {}
        self._buffers.clear()

    def accumulate_gradients(self, batch: Batch, clip_count: int, has_control: bool) -> StepOutput:
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes not in self._buffers:
            self._buffers[shapes] = Batch(*(torch.empty_like(tensor, device=self._device) for tensor in batch))
        for buffer, tensor in zip(self._buffers[shapes], batch, strict=True):
            buffer.copy_(tensor, non_blocking=True)
        if (key := (shapes, clip_count)) not in self._graphs:
            run = partial(self._run_forward_backward, self._buffers[shapes], clip_count, has_control)
            self._graphs[key] = self._recorder.capture(run)
        return self._graphs[key]()

    def _run_forward_backward(self, batch: Batch, clip_count: int, has_control: bool) -> StepOutput:
        image, controls = self._prepare_inputs(batch.frames, batch.controls)
        state = [tensor.to(self._dtype) for tensor in self._network.initial_state(image, clip_count)]
        # No engine reuses the deep features of a network with an adapter.
        context_rows = batch.context_rows if len(image) > clip_count and not self._network.adapter else None
        conditioned = batch.conditioned.view(-1, 1, 1, 1)
        with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16, cache_enabled=False):
            prediction = self._network(image, state, controls if has_control else None, conditioned, context_rows)
        losses = self._compute_losses(prediction, batch.frames, batch.targets, batch.previous_rows)
        torch.stack(list(losses.values())).sum().backward()
        sample = batch.frames, prediction.coefficients.detach(), batch.targets[:, 3:4]
        return StepOutput(
            {name: value.detach() for name, value in losses.items()},
            tuple(tensor[-min(clip_count, _SAMPLE_COUNT) :].clone() for tensor in sample),
        )
