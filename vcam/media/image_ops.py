"""Fitting, flattening and packing arrays of pixels."""

from functools import cache

import cv2
import numpy as np

from vcam_engines.base import OutputFormat
from vcam_models.manifest import Size

UNDER_TRANSPARENCY = (32, 34, 38)
# The weights of red and blue in luma, by FFmpeg's matrix number. An unspecified matrix is BT.601.
BT601, BT709 = 6, 1
_LUMA_WEIGHTS = {BT601: (0.299, 0.114), BT709: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
LIMITED_RANGE, FULL_RANGE = 1, 2  # FFmpeg's numbers


def get_crop_size(source: Size, target: Size) -> Size:
    """Return the largest size within `source` that has the aspect ratio of `target`."""
    scale = min(source[0] / target[0], source[1] / target[1])
    return max(1, round(target[0] * scale)), max(1, round(target[1] * scale))


def resize_to_fill(image: np.ndarray, size: Size) -> np.ndarray:
    """Center-crop and scale to `size`, preserving the aspect ratio."""
    height, width = image.shape[:2]
    if (width, height) == size:
        return np.ascontiguousarray(image)
    wide, tall = get_crop_size((width, height), size)
    crop = image[(height - tall) // 2 :, (width - wide) // 2 :][:tall, :wide]
    # Area averaging is slow, and below a factor of two bilinear sampling already reads every pixel.
    return cv2.resize(crop, size, interpolation=cv2.INTER_AREA if wide > 2 * size[0] else cv2.INTER_LINEAR)


def rotate_image(image: np.ndarray, degrees: int) -> np.ndarray:
    """Rotate clockwise by a multiple of 90 degrees."""
    turn = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}.get(degrees % 360)
    return np.ascontiguousarray(image) if turn is None else cv2.rotate(image, turn)


def alpha_composite(rgba: np.ndarray, color: tuple[int, int, int] = UNDER_TRANSPARENCY) -> np.ndarray:
    rgb, opacity = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), rgba[..., 3] / np.float32(255)
    return cv2.blendLinear(rgb, np.full_like(rgb, color), opacity, 1 - opacity)


def to_i420(image: np.ndarray) -> np.ndarray:
    """Convert to limited-range BT.601 I420, which consumers of a virtual camera assume."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)


@cache
def get_yuv_matrix(matrix: int, color_range: int) -> np.ndarray:
    """Return the 4x4 map from RGB levels to YUV levels, with the offsets."""
    red, blue = _LUMA_WEIGHTS.get(matrix, _LUMA_WEIGHTS[BT601])
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    is_full = color_range == FULL_RANGE
    result = np.eye(4)
    result[:3, :3] = rows if is_full else rows * [[219], [224], [224]] / 255
    result[:3, 3] = 0 if is_full else 16, 128, 128
    return result


DRIVER_FORMAT = OutputFormat("i420", get_yuv_matrix(BT601, LIMITED_RANGE)[:3])
"""What `to_i420` gives, for an engine that packs it itself."""
