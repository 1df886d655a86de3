"""Muon for the convolutions' kernels and AdamW for the rest, with gradients averaged over processes."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.overrides import TorchFunctionMode

from ..utils.cuda_graph import CudaGraphRunner

_FULL_RATE = 3e-3
# Learning rate scales, by the first fragment that occurs in the parameter's name.
_RATE_SCALES = {
    "control.projection.": 20,  # nine weights, which must grow from zero until the skeletons stand out in the image
    "control.": 1,
    "adapter.vit.": 0.02,
    "encoder.": 0.3,
    ".gru.keep.": 2,  # the update gates get no gradient from stills
}


def has_bf16(device: torch.device) -> bool:
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cuda.is_bf16_supported()


class _WithoutBf16(TorchFunctionMode):
    """Muon always turns to bf16, whose products crawl on a device that lacks it."""

    def __torch_function__(self, call: Callable[..., Any], types: Any, arguments: Any = (), named: Any = None) -> Any:
        if call is Tensor.bfloat16 or (call is Tensor.to and (named or {}).get("dtype") is torch.bfloat16):
            return arguments[0].clone()
        return call(*arguments, **(named or {}))


class Optimizer:
    def __init__(self, network: nn.Module, state: dict[str, Tensor], base_rate: float = 1) -> None:
        parameters = {name: value for name, value in network.named_parameters() if value.requires_grad}
        # Weights and gradients are views of one buffer each, so that one message or kernel reaches them all.
        sizes = [value.numel() for value in parameters.values()]
        self._weights = nn.utils.parameters_to_vector(parameters.values()).detach()
        nn.utils.vector_to_parameters(self._weights, parameters.values())
        self._gradients, self._rate = torch.zeros_like(self._weights), self._weights.new_zeros(())
        self._trained: dict[str, Tensor] = {}
        groups: dict[tuple[bool, float], list[Tensor]] = {}
        for (name, value), gradient in zip(parameters.items(), self._gradients.split(sizes), strict=True):
            value.grad = gradient.view_as(value)
            is_matrix = value.ndim == 4 and min(value.shape[:2]) >= 8 and ".se." not in name and ".vit." not in name
            trained = value.detach().view((len(value), -1) if is_matrix else -1)
            trained.grad = gradient.view_as(trained)
            self._trained[name] = trained
            rate_scale = next(
                (rate_scale for name_fragment, rate_scale in _RATE_SCALES.items() if name_fragment in name), 1.0
            )
            rate_scale *= 1 if name.startswith("control.") else base_rate
            groups.setdefault((is_matrix, rate_scale), []).append(trained)
        matrices, others = (
            [
                {"params": values, "lr": _FULL_RATE * rate_scale}
                for (kind, rate_scale), values in groups.items()
                if kind == is_matrix
            ]
            for is_matrix in (True, False)
        )
        self._optimizers = (
            torch.optim.Muon(matrices, weight_decay=0.02, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True, capturable=self._weights.is_cuda),
        )
        self._mode = nullcontext() if has_bf16(self._weights.device) else _WithoutBf16()
        self._restore(state)
        self._compiled_update = CudaGraphRunner(self._weights.device).capture(self._apply_update)

    def step(self, rate: float) -> None:
        if distributed.is_initialized():
            distributed.all_reduce(self._gradients)
            self._gradients /= distributed.get_world_size()
        self._rate.fill_(rate)
        self._compiled_update()

    def _apply_update(self) -> None:
        """A captured CUDA graph has a fixed rate, so apply a full step and interpolate by `fraction`."""
        before = self._weights.clone()
        self._gradients.div_(self._gradients.norm().clamp(min=1)).nan_to_num_()  # if any is not finite, all become 0
        with self._mode:
            for optimizer in self._optimizers:
                optimizer.step()
        self._weights.copy_(before.lerp_(self._weights, self._rate))
        self._gradients.zero_()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for name, trained in self._trained.items()
            for optimizer in self._optimizers
            for key, value in optimizer.state.get(trained, {}).items()
        }

    def _restore(self, state: dict[str, Tensor]) -> None:
        for path, value in state.items():
            name, key = path.split("/")
            if (trained := self._trained.get(name)) is not None:
                self._optimizers[0 if trained.ndim == 2 else 1].state[trained][key] = value.to(trained.device)
