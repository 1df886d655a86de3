"""The compositor's full-resolution pass as one loop, which only copies where the matte is certain.

It is held to `vcam_models.compositor` by a test.
"""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from .jit import compile_loop

_BACKGROUND, _PERSON, _EDGE = 0, 1, 2
_HALF_LEVEL = 0.5 / 255


def blend(frame: np.ndarray, coefficients: np.ndarray, background: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the composite and its matte. If `background` is None, the composite is the foreground color on black."""
    height, width = frame.shape[:2]
    cells = coefficients[0]
    image, alpha = np.empty_like(frame), np.empty((height, width), np.uint8)
    behind = np.zeros_like(frame) if background is None else background
    if behind.shape != frame.shape:  # the compiled loop checks no bounds
        raise ValueError(f"The background is {behind.shape}, but the frame is {frame.shape}.")
    compiled()(
        frame.reshape(height, -1),
        behind.reshape(height, -1),
        cells,
        _classify_tiles(cells),
        *_compute_spans(height, cells.shape[1]),
        *_compute_spans(width, cells.shape[2]),
        background is None,
        image.reshape(height, -1),
        alpha,
    )
    return image, alpha


def _classify_tiles(cells: np.ndarray) -> np.ndarray:
    """Classify each tile between four cells. It is solid or clear if no color could change its alpha."""
    rising, total = np.maximum(cells[:3], 0).sum(0), cells[:3].sum(0)
    is_background, is_person = cells[3] + rising < _HALF_LEVEL, cells[3] + total - rising > 1 - _HALF_LEVEL
    kinds = np.full(cells.shape[1:], _EDGE, np.uint8)
    kinds[is_background], kinds[is_person] = _BACKGROUND, _PERSON
    corner = kinds[:-1, :-1]
    agree = (corner == kinds[1:, :-1]) & (corner == kinds[:-1, 1:]) & (corner == kinds[1:, 1:])
    return np.where(agree, corner, np.uint8(_EDGE))


@lru_cache(16)
def _compute_spans(pixels: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, along one axis, each tile's first pixel and each pixel's fractional position in its tile."""
    positions = ((np.arange(pixels) + 0.5) * cells / pixels - 0.5).clip(0, cells - 1)
    tiles = np.minimum(positions.astype(int), cells - 2)
    return np.searchsorted(tiles, np.arange(cells)).astype(np.uint32), (positions - tiles).astype(np.float32)


@cache
def compiled() -> Callable[..., None]:
    """Return the compiled kernel. The first call takes a second or two, so an engine makes it while warming up."""
    import numba
    from numba import boolean, float32, uint8, uint32

    image, spans = numba.types.Array(uint8, 2, "C", readonly=True), (uint32[::1], float32[::1])
    signature = (image, image, float32[:, :, ::1], image, *spans, *spans, boolean, uint8[:, ::1], uint8[:, ::1])
    return compile_loop(_blend_rows, signature)


def _blend_rows(
    frame: np.ndarray,
    background: np.ndarray,
    cells: np.ndarray,
    kinds: np.ndarray,
    tops: np.ndarray,
    row_weights: np.ndarray,
    lefts: np.ndarray,
    column_weights: np.ndarray,
    foreground_only: bool,
    image: np.ndarray,
    matte: np.ndarray,
) -> None:
    # Unsigned indices spare numba its test for negative ones, which would stop the copies from vectorising.
    index, real = np.uint64, np.float32
    # Per column of pixels: the coefficients at the top of a row of tiles, and their change down to its bottom.
    top, fall = np.empty((8, matte.shape[1]), real), np.empty((8, matte.shape[1]), real)
    levels = np.empty(matte.shape[1], real)
    for row in range(kinds.shape[0]):
        column = 0
        while column < kinds.shape[1]:
            kind, end = kinds[row, column], column + 1
            while end < kinds.shape[1] and kinds[row, end] == kind:
                end += 1
            for plane in range(8 if kind == _EDGE else 0):
                for tile in range(column, end):
                    upper, lower = cells[plane, row, tile], cells[plane, row + 1, tile]
                    upper_change = cells[plane, row, tile + 1] - upper
                    lower_change = cells[plane, row + 1, tile + 1] - lower
                    for x in range(index(lefts[tile]), index(lefts[tile + 1])):
                        top[plane, x] = upper + column_weights[x] * upper_change
                        fall[plane, x] = lower - upper + column_weights[x] * (lower_change - upper_change)
            left, right = index(lefts[column]), index(lefts[end])
            for y in range(tops[row], tops[row + 1]):
                source, row_weight = frame if kind == _PERSON else background, row_weights[y]
                if kind != _EDGE:
                    for byte in range(index(3) * left, index(3) * right):
                        image[y, byte] = source[y, byte]
                    for x in range(left, right):
                        matte[y, x] = 255 * kind
                    continue
                # Short loops with no branches, so that each vectorises.
                for x in range(left, right):
                    alpha = real(0)
                    for channel in range(3):
                        color = real(frame[y, index(3) * x + index(channel)])
                        alpha += (top[channel, x] + row_weight * fall[channel, x]) * color
                    alpha = alpha * real(1 / 255) + top[3, x] + row_weight * fall[3, x]
                    alpha = alpha if alpha > 0 else real(0)
                    levels[x] = alpha = alpha if alpha < 1 else real(1)
                    matte[y, x] = np.int32(alpha * real(255) + real(0.5))
                for x in range(left, right):
                    alpha, slope = levels[x], top[7, x] + row_weight * fall[7, x]
                    cover = real(1) if foreground_only and alpha > 0 else alpha
                    for channel in range(3):
                        at = index(3) * x + index(channel)
                        color, behind = real(frame[y, at]), real(background[y, at])
                        offset = top[4 + channel, x] + row_weight * fall[4 + channel, x]
                        color += (real(1) - alpha) * (slope * color + offset * real(255))
                        color = color if color > 0 else real(0)
                        color = color if color < 255 else real(255)
                        image[y, at] = np.int32(behind + cover * (color - behind) + real(0.5))
            column = end
