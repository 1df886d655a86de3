"""Composites with a matte that no network made."""

import numpy as np

from vcam_models.blur import Blur

from ..base import Frame, RenderBackground, RenderResult, get_size
from . import kernel, resampling


def render_mask(frame: Frame, mask: np.ndarray, background: RenderBackground) -> RenderResult:
    """Composite with `mask`, which is in 0..1, has at least 2x2 cells, and is resized to the frame."""
    coefficients, grid = np.zeros((1, 8, *mask.shape), np.float32), get_size(mask)
    coefficients[0, 3] = mask
    if isinstance(background, Blur):
        lowres_frame = resampling.downscale(np.asarray(frame), (2 * grid[0], 2 * grid[1]))
        background = resampling.blur_background(lowres_frame, coefficients, background.sigma(grid), get_size(frame))
    if not mask.any():
        return RenderResult(np.array(background), np.zeros(frame.shape[:2], np.uint8), coefficients)
    return RenderResult(*kernel.blend(np.asarray(frame), coefficients, np.asarray(background)), coefficients)
