"""Conversions between RGB and 4:2:0 YUV, which the GPU engines compile. A matrix is 3x4, in levels of 255."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .compositor import downscale, to_bytes
from .network.layers import downsample_2x


def _transform(planes: Sequence[Tensor], row: Tensor) -> Tensor:
    return (row[0] * planes[0] + row[1] * planes[1] + row[2] * planes[2] + row[3]).clamp(0, 255)


def pack_i420(levels: Tensor, yuv_matrix: Tensor) -> Tensor:
    """Return the three planes as one flat array of bytes. `levels` is height x width x RGB, with even dimensions."""
    planes = levels.permute(2, 0, 1)[None]
    subsampled = downsample_2x(planes).unbind(1)
    packed = [_transform(planes.unbind(1), yuv_matrix[0]), *(_transform(subsampled, yuv_matrix[row]) for row in (1, 2))]
    return torch.cat([plane.flatten() for plane in packed]).round().to(torch.uint8)


def unpack_nv12(luma: Tensor, chroma: Tensor, rgb_matrix: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """Return height x width x RGB bytes, resized if there is a `size` (height and width)."""
    u, v = functional.interpolate(chroma.float().permute(2, 0, 1)[None], luma.shape).unbind(1)
    planes = torch.stack([_transform([luma.float()[None], u, v], rgb_matrix[row]) for row in range(3)], 1) / 255
    return to_bytes(downscale(planes, *size) if size else planes)
