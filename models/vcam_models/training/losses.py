"""ControlMatting's losses (equations 17 to 20) and POBEVM's edge loss, with supervision at each scale."""

import torch
from torch import Tensor
from torch.nn import functional

from ..compositor import downscale, unclamped_alpha, unclamped_foreground
from ..network.layers import downsample_2x
from ..network.matting import Prediction

_PYRAMID_LEVELS = 5
_TEMPORAL_WEIGHT = 1.5
_FALSE_POSITIVE_WEIGHT = 1.2  # a background leak is worse than a slightly eroded person


def compute_losses(prediction: Prediction, frames: Tensor, targets: Tensor, previous_rows: Tensor) -> dict[str, Tensor]:
    """Return the weighted terms. `frames` and `targets` are a `RenderedBatch`'s."""
    frames, targets = frames / 255, targets / 255
    true_alpha, weight = targets[:, 3:4], targets[:, 4:]
    raw_alpha = unclamped_alpha(frames, prediction.coefficients, _resize_by_matmul)
    alpha = raw_alpha.clamp(0, 1)
    error = (alpha - true_alpha) * weight
    rows = slice(None, None, 2)  # half of the frames are enough for the color
    foreground = unclamped_foreground(
        frames[rows], prediction.coefficients[rows], alpha[rows].detach(), _resize_by_matmul
    )
    # A wrong color is visible in proportion to the predicted alpha, wherever there is a true color.
    visibility = torch.maximum(alpha[rows].detach(), true_alpha[rows]) * (true_alpha[rows] > 0.03) * weight[rows]
    color_error = (foreground - targets[rows, :3]) * visibility
    chroma_error = color_error - color_error.mean(1, keepdim=True)

    half = downscale(targets[:, 3:], *prediction.half_alpha.shape[2:])
    supervised = list(zip((0.5, 0.15, 0.1), prediction.logits[::-1], strict=False))
    if prediction.adapter_logits is not None:
        supervised.append((0.4, prediction.adapter_logits.float()))
    segmentation = [
        factor * functional.binary_cross_entropy_with_logits(logits, pooled[:, :1], pooled[:, 1:])
        for factor, logits in supervised
        for pooled in [functional.avg_pool2d(half, half.shape[3] // logits.shape[3])]
    ]
    return {
        "alpha": (_distance(raw_alpha, true_alpha) * weight).mean(),
        "half": 0.3 * (_distance(prediction.half_alpha, half[:, :1]) * half[:, 1:]).mean(),
        "segmentation": torch.stack(segmentation).sum(),
        "laplacian": 0.5 * laplacian(error),
        "edge": 0.25 * (edge_map(true_alpha + error) - edge_map(true_alpha)).abs().mean(),
        "foreground": 2 * color_error.abs().mean() + 6 * chroma_error.abs().mean(),
        "temporal": _TEMPORAL_WEIGHT * compute_temporal_loss(error, previous_rows),
    }


def _resize_by_matmul(planes: Tensor, frames: Tensor) -> Tensor:
    """Bilinear resizing whose backward pass needs no atomic additions."""
    rows, columns = (
        functional.interpolate(torch.eye(source, device=planes.device)[None], target, mode="linear")[0]
        for source, target in zip(planes.shape[2:], frames.shape[2:], strict=True)
    )
    return rows.T @ (planes @ columns)


def _distance(raw_alpha: Tensor, target: Tensor) -> Tensor:
    """Return L1 after clamping, with a gradient even where alpha is clamped to the wrong end."""
    difference = raw_alpha.detach().clamp(0, 1) - target
    distance = difference.abs() + (raw_alpha - raw_alpha.detach()) * difference.sign()
    return distance * torch.where(difference > 0, _FALSE_POSITIVE_WEIGHT, 1.0)


def laplacian(error: Tensor) -> Tensor:
    """Return the Laplacian loss. The pyramid is linear, so one pyramid of the error replaces equation 18's two."""
    total = error.new_zeros(())
    for level in range(_PYRAMID_LEVELS):
        coarser = downsample_2x(error)
        band = error - functional.interpolate(coarser, scale_factor=2.0)
        total = total + 2**level / _PYRAMID_LEVELS * band.abs().mean()
        error = coarser
    return total


def edge_map(alpha: Tensor) -> Tensor:
    """Return dilation minus erosion by a 3x3 square, at every second pixel."""
    # With the batch as channels the pooling vectorises.
    both = torch.cat([alpha, -alpha]).transpose(0, 1).contiguous(memory_format=torch.channels_last)
    dilated, negated_erosion = functional.max_pool2d(both, 3, 2).transpose(0, 1).chunk(2)
    return dilated + negated_erosion


def compute_temporal_loss(error: Tensor, previous_rows: Tensor) -> Tensor:
    """Return the root mean square of the error's change, averaged over frames that have a previous frame."""
    has_previous = previous_rows != torch.arange(len(error), device=error.device)
    changes = ((error - error[previous_rows]).square().mean((1, 2, 3)) + 1e-6).sqrt()
    return (changes * has_previous).sum() / has_previous.sum().clamp(min=1)
