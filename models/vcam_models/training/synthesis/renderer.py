"""Composites training frames from the atlas.

`xp` is torch in training, where `torch.compile` fuses each function into a few kernels, and numpy in `vcam evaluate`,
which runs without torch. Intermediate frames are packed as one int32 per pixel, to save memory bandwidth.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .parameters import (
    CAMERA_SIZES,
    CHAIR_SIZES,
    LAYER_SIZES,
    NOISE_BANK_SIZE,
    CameraParams,
    ChairParams,
    LayerParams,
    SceneBatch,
    unpack_params,
)

type Array = Any
type Kernel = Callable[..., Sequence[Array]]


class RenderedBatch(NamedTuple):
    """Frames x channels x height x width, as bytes."""

    frames: Array
    targets: Array
    """The foreground's RGB, its alpha, and the loss weight."""


class Renderer:
    def __init__(self, xp: ModuleType, pixels: Array) -> None:
        """`pixels` is the atlas, on the device that renders."""
        self._xp, self._pixels = xp, pixels
        self._noise_bank = self._upload(np.random.default_rng(0).standard_normal(NOISE_BANK_SIZE, np.float32))
        is_on_cpu = str(pixels.device) == "cpu"
        wrap = partial(_map_over_frames, xp) if is_on_cpu else partial(xp.compile, dynamic=True)
        self._kernels = [wrap(kernel) for kernel in (_draw_background, _draw_layer, _apply_camera)]

    def _upload(self, array: Array) -> Array:
        if self._xp is np:
            return array
        return self._xp.as_tensor(array).to(self._pixels.device, non_blocking=True)

    def render(self, scenes: SceneBatch) -> RenderedBatch:
        xp, upload, (draw_background, draw_layer, apply_camera) = self._xp, self._upload, self._kernels
        x, y = (xp.arange(length, dtype=xp.float32, device=self._pixels.device) for length in scenes.frame_size)
        backgrounds = map(upload, (scenes.backgrounds.sources, scenes.backgrounds.params, scenes.chairs))
        (frames,) = draw_background(xp, self._pixels, x, y, *backgrounds)
        targets = xp.zeros_like(frames)
        for layer in scenes.layers:
            rows, sources, params = map(upload, layer)
            frames[rows], targets[rows] = draw_layer(
                xp, self._pixels, x, y, sources, params, frames[rows], targets[rows]
            )
        return RenderedBatch(*apply_camera(xp, self._noise_bank, upload(scenes.cameras), frames, targets))


def _map_over_frames(xp: ModuleType, kernel: Kernel) -> Kernel:
    """One frame's intermediate planes fit in a CPU's cache, and a batch's do not."""

    def run_kernel(*arguments: Array) -> Sequence[Array]:
        results = [
            kernel(*(each[row : row + 1] if getattr(each, "ndim", 0) in (2, 3) else each for each in arguments))
            for row in range(len(arguments[-1]))
        ]
        return [xp.concatenate(components) for components in zip(*results, strict=True)]

    return run_kernel


def _cast(array: Array, dtype: Any) -> Array:
    return array.astype(dtype) if isinstance(dtype, type) else array.to(dtype)


def _unpack_rgba(xp: ModuleType, pixels: Array) -> list[Array]:
    return [_cast((pixels >> 8 * channel) & 255, xp.float32) for channel in range(4)]


def _pack_rgba(xp: ModuleType, planes: Sequence[Array]) -> Array:
    red, green, blue, alpha = (_cast((plane + 0.5).clip(0, 255), xp.int32) for plane in planes)
    return red | green << 8 | blue << 16 | alpha << 24


def _sample_bilinear(
    xp: ModuleType, pixels: Array, offset: Array, size: Sequence[Array], u: Array, v: Array, stride: Array
) -> list[Array]:
    """Return R, G, B and A in 0..255, with the sprite's edge repeated beyond it."""
    u, v = u / stride, v / stride
    left, top, planes = xp.floor(u), xp.floor(v), [0] * 4
    for row, row_weight in ((top, 1 + top - v), (top + 1, v - top)):
        for column, column_weight in ((left, 1 + left - u), (left + 1, u - left)):
            x, y = (xp.minimum((index * stride).clip(0), length - 1) for index, length in zip((column, row), size))  # noqa: B905
            texel = _unpack_rgba(xp, pixels[offset + _cast(y * size[0] + x, xp.int32)])
            planes = [plane + row_weight * column_weight * value for plane, value in zip(planes, texel)]  # noqa: B905
    return planes


def _transform_coordinates(xp: ModuleType, params: LayerParams, x: Array, y: Array) -> tuple[Array, Array]:
    affine, wobble = params.inverse_affine, params.wobble
    u, v = (affine[start] * x + affine[start + 1] * y + affine[start + 2] for start in (0, 3))
    return u + wobble[0] * xp.sin(v * wobble[2] + wobble[4]), v + wobble[1] * xp.sin(u * wobble[3] + wobble[5])


def _transform_color(params: LayerParams, planes: Sequence[Array], alpha: Array, x: Array, y: Array) -> list[Array]:
    """`planes` and the result are premultiplied by `alpha`, which is in 0..1."""
    slope_x, slope_y = params.light_gradient
    light = (1 + slope_x * (x - x[..., -1:] / 2) + slope_y * (y - y[:, -1:] / 2)).clip(0.2)
    rows = (params.color_matrix[start : start + 4] for start in (0, 4, 8))
    return [((r * planes[0] + g * planes[1] + b * planes[2] + bias * alpha) * light).clip(0) for r, g, b, bias in rows]


def _read_sources(xp: ModuleType, sources: Array) -> tuple[Array, Array, list[Array]]:
    ((cutout_offset,), (visible_offset,), size) = unpack_params(sources, (1, 1, 2))
    return cutout_offset, visible_offset, [_cast(length, xp.float32) for length in size]


def _draw_background(
    xp: ModuleType, pixels: Array, x: Array, y: Array, sources: Array, layers: Array, chairs: Array
) -> Sequence[Array]:
    params, chair = LayerParams(*unpack_params(layers, LAYER_SIZES)), ChairParams(*unpack_params(chairs, CHAIR_SIZES))
    (offset, _, size), x, y, height = _read_sources(xp, sources), x[None, None], y[None, :, None], y[-1] + 1
    u, v = _transform_coordinates(xp, params, x, y)
    u, v = size[0] - 1 - abs(abs(u) - size[0] + 1), size[1] - 1 - abs(abs(v) - size[1] + 1)  # reflect at the edges
    planes = _transform_color(params, _sample_bilinear(xp, pixels, offset, size, u, v, params.options[2]), 1, x, y)
    skew, exponent, sharpness = chair.shape
    chair_x = (x / height - chair.center[0]) / chair.radii[0]
    chair_y = (y / height - chair.center[1]) / chair.radii[1] + skew * chair_x
    radius = (abs(chair_x) ** exponent + abs(chair_y) ** exponent) ** (1 / exponent)
    coverage = ((1 - radius) * sharpness * height).clip(0, 1)
    light = (1 + chair.light[0] * chair_x + chair.light[1] * chair_y + chair.light[2] * radius.clip(0, 1) ** 8).clip(0)
    planes = [
        plane.clip(0, 255) * (1 - coverage) + coverage * (chair.color[channel] * light).clip(0, 255)
        for channel, plane in enumerate(planes)
    ]
    return [_pack_rgba(xp, [*planes, xp.full_like(coverage, 255)])]


def _draw_layer(
    xp: ModuleType, pixels: Array, x: Array, y: Array, sources: Array, layers: Array, frames: Array, targets: Array
) -> tuple[Array, Array]:
    """The fourth channel of `frames` is the loss weight, and `targets` is premultiplied."""
    params, x, y = LayerParams(*unpack_params(layers, LAYER_SIZES)), x[None, None], y[None, :, None]
    keeps_background, is_target, stride = params.options
    cutout_offset, visible_offset, size = _read_sources(xp, sources)
    u, v = _transform_coordinates(xp, params, x, y)
    coverage = xp.minimum(u + 1, size[0] - u).clip(0, 1) * xp.minimum(v + 1, size[1] - v).clip(0, 1)
    cutout, visible = (
        [plane * coverage for plane in _sample_bilinear(xp, pixels, offset, size, u, v, stride)]
        for offset in (cutout_offset, visible_offset)
    )
    opacity = xp.where(keeps_background > 0, coverage, cutout[3] / 255)
    results = []
    for planes, alpha, weight, behind in ((visible, opacity, 1, frames), (cutout, cutout[3] / 255, is_target, targets)):
        front = [
            *(xp.minimum(plane, 255 * alpha) for plane in _transform_color(params, planes, alpha, x, y)),
            planes[3],
        ]
        back = _unpack_rgba(xp, behind)
        results.append(_pack_rgba(xp, [front[index] * weight + back[index] * (1 - opacity) for index in range(4)]))
    return results[0], results[1]


def _apply_camera(xp: ModuleType, noise_bank: Array, cameras: Array, frames: Array, targets: Array) -> Sequence[Array]:
    params = CameraParams(*unpack_params(cameras, CAMERA_SIZES))
    (gain, gamma, haze), (luma_blur, chroma_blur), (deviation, luma_fraction, noise_offset) = params
    rows, columns = (xp.arange(length, device=frames.device) for length in frames.shape[1:])

    def expose(plane: Array) -> Array:
        return (255 * gain * (haze + (1 - haze) * (plane / 255).clip(1e-4, 1) ** gamma)).clip(0, 255)

    *sharp, loss_weight = _unpack_rgba(xp, frames)
    residuals = [-plane for plane in sharp]
    for dy, dx in ((dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)):
        shifted = frames[
            :, (rows + dy).clip(0, rows.shape[0] - 1)[:, None], (columns + dx).clip(0, columns.shape[0] - 1)
        ]
        weight = (2 - abs(dy)) * (2 - abs(dx)) / 16
        residuals = [residuals[index] + weight * plane for index, plane in enumerate(_unpack_rgba(xp, shifted)[:3])]
    luma_residual = 0.299 * residuals[0] + 0.587 * residuals[1] + 0.114 * residuals[2]
    index = rows[:, None] * columns.shape[0] + columns + _cast(noise_offset, xp.int64)
    noise = [noise_bank[(index + channel * (NOISE_BANK_SIZE // 4)) % NOISE_BANK_SIZE] for channel in range(4)]
    recorded = [
        expose(sharp[channel] + luma_blur * luma_residual + chroma_blur * (residuals[channel] - luma_residual))
        + deviation * (luma_fraction * noise[3] + (1 - luma_fraction**2) ** 0.5 * noise[channel])
        for channel in range(3)
    ]
    *premultiplied, alpha = _unpack_rgba(xp, targets)
    foreground = [expose(255 * plane / alpha.clip(1)) for plane in premultiplied]
    return [
        xp.stack([_cast((plane + 0.5).clip(0, 255), xp.uint8) for plane in planes], 1)
        for planes in (recorded, [*foreground, alpha, loss_weight])
    ]
