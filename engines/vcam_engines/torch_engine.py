"""The torch modules as an engine. On a CPU, in fp32, it is the reference for the others."""

import numpy as np
import torch
from torch import Tensor

from vcam_models import compositor
from vcam_models.blur import Blur
from vcam_models.edge import compute_edge_transform
from vcam_models.manifest import Model, Size
from vcam_models.network.layers import fold_norms
from vcam_models.network.matting import MattingNetwork
from vcam_models.utils.profiling import mark_stage

from .base import Engine, Frame, RenderParams, RenderResult


class TorchEngine(Engine):
    name = "torch"

    def __init__(self, model: Model, quality: str, full_precision: bool = True) -> None:
        super().__init__(model, quality, full_precision)
        self._network = load_network(model).to(memory_format=torch.channels_last)
        self._state: list[Tensor] = []

    def _prepare(self, frame_size: Size) -> None:
        self._state = self._network.initial_state(torch.zeros(1, 3, *self.input_size[::-1]))

    def reset(self) -> None:
        for tensor in self._state:
            tensor.zero_()

    def _render(self, frame: Frame, params: RenderParams) -> RenderResult:
        pixels, planes = torch.tensor(np.asarray(frame)), self._draw_control_planes(params)
        lowres_frame = downscale_frame(pixels, *self.input_size)
        mark_stage("downscale")
        control = None if planes is None else torch.from_numpy(planes)[None]
        factor, addend = map(torch.from_numpy, compute_edge_transform(params.tightness))
        coefficients = run_network(self._network, lowres_frame, self._state, control, None) * factor + addend
        mark_stage("network")
        if isinstance(params.background, Blur):
            background, sigma = pixels, params.background.sigma(self.grid)
        else:
            background, sigma = torch.tensor(np.asarray(params.background)), 0.0
        image, alpha = composite_frame(pixels, lowres_frame, coefficients, background, torch.tensor([sigma]))
        mark_stage("composite")
        return RenderResult(image.numpy(), alpha[..., 0].numpy(), coefficients.numpy())


def load_network(model: Model) -> MattingNetwork:
    return fold_norms(MattingNetwork.load(model)).requires_grad_(False)


def downscale_frame(frame: Tensor, width: int, height: int) -> Tensor:
    return compositor.downscale(compositor.to_planes(frame), height, width).contiguous()


def run_network(
    network: MattingNetwork,
    lowres_frame: Tensor,
    state: list[Tensor],
    control: Tensor | None,
    conditioned: Tensor | None,
) -> Tensor:
    """Return the coefficients, and update `state` in place."""
    dtype = state[0].dtype
    prediction = network(
        lowres_frame.to(dtype), state, None if control is None else control.to(dtype) / 255, conditioned
    )
    for tensor, value in zip(state, prediction.state, strict=True):
        tensor.copy_(value)
    return prediction.coefficients.float().contiguous()


def composite_frame(
    frame: Tensor, lowres_frame: Tensor, coefficients: Tensor, background: Tensor, sigma: Tensor
) -> list[Tensor]:
    planes = compositor.composite(
        compositor.to_planes(frame), lowres_frame, coefficients, compositor.to_planes(background), sigma
    )
    return [compositor.to_bytes(each).contiguous() for each in planes]
