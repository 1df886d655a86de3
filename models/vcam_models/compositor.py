"""The reference for everything that happens at full resolution. It has no weights.

A frame is height x width x RGB bytes. Planes are batch x channel x height x width, in 0..1.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .blur import PERSON_WEIGHT
from .network.layers import downsample_2x

type Resize = Callable[[Tensor, Tensor], Tensor]
"""Bilinear resizing of its first argument to the size of its second."""


def _resize_like(planes: Tensor, frame: Tensor) -> Tensor:
    return functional.interpolate(planes, frame.shape[2:], mode="bilinear")


def to_planes(frame: Tensor) -> Tensor:
    return frame.float().permute(2, 0, 1)[None] / 255


def to_bytes(planes: Tensor) -> Tensor:
    return (planes[0].permute(1, 2, 0) * 255).round().to(torch.uint8)


def downscale(frame: Tensor, height: int, width: int) -> Tensor:
    """Return the network's input. 16 samples per pixel average sensor noise at a cost independent of frame size."""
    return downsample_2x(functional.interpolate(frame, (2 * height, 2 * width), mode="bilinear"))


def unclamped_alpha(frame: Tensor, coefficients: Tensor, resize: Resize = _resize_like) -> Tensor:
    """Return alpha before clamping. Planes 0-2 of the coefficients are its slope in RGB, and plane 3 its offset."""
    slope, offset = resize(coefficients[:, :4], frame).split([3, 1], 1)
    return (slope * frame).sum(1, keepdim=True) + offset


def unclamped_foreground(frame: Tensor, coefficients: Tensor, alpha: Tensor, resize: Resize = _resize_like) -> Tensor:
    """Return the foreground before clamping. Planes 4-6 are its correction's offset, and plane 7 the slope."""
    offset, slope = resize(coefficients[:, 4:], frame).split([3, 1], 1)
    return frame + (1 - alpha) * (slope * frame + offset)


def check_finite(coefficients: Tensor) -> Tensor:
    """Return one boolean. A NaN or an infinity in any cell reaches the sum, and fails the comparison."""
    return (coefficients.abs().sum() < 1e30).reshape(1)


def blur_background(lowres_frame: Tensor, coefficients: Tensor, sigma: Tensor) -> Tensor:
    """Return a Gaussian blur on the coefficients' grid that excludes the person, so that they leave no halo."""
    grid = _resize_like(lowres_frame, coefficients)
    near_person = functional.max_pool2d(unclamped_alpha(grid, coefficients).clamp(0, 1), 3, 1, 1)
    weight = 1 + PERSON_WEIGHT - near_person
    sums = _gaussian(grid.shape[2], sigma) @ torch.cat([grid * weight, weight], 1) @ _gaussian(grid.shape[3], sigma)
    return sums[:, :3] / sums[:, 3:]


def composite(
    frame: Tensor, lowres_frame: Tensor, coefficients: Tensor, background: Tensor, sigma: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the composite and its matte. If `sigma` > 0, the blurred camera background replaces `background`."""
    blurred = _resize_like(blur_background(lowres_frame, coefficients, sigma.clamp(min=0.1)), frame)
    alpha = unclamped_alpha(frame, coefficients).clamp(0, 1)
    foreground = unclamped_foreground(frame, coefficients, alpha).clamp(0, 1)
    return alpha * foreground + (1 - alpha) * torch.where(sigma > 0, blurred, background), alpha


def _gaussian(cells: int, sigma: Tensor) -> Tensor:
    """Return the kernel as a matrix, so that one compiled graph supports every strength."""
    positions = torch.arange(cells, device=sigma.device).to(sigma.dtype)
    distances = (positions[:, None] - positions) / sigma
    return (-0.5 * distances * distances).exp()
