"""Between RGB arrays and PyAV's 8-bit YUV frames.

FFmpeg's quick way to RGB comes out a level too dark, and its exact ways take five times as long as this.
"""

import av
import cv2
import numpy as np

from .image_ops import get_yuv_matrix


def planar_format(width: int, height: int) -> str:
    return "yuv444p" if width % 2 or height % 2 else "yuv420p"


def to_rgb(frame: av.VideoFrame, matrix: int, color_range: int) -> np.ndarray:
    planes = [_upsample_plane(plane, frame) for plane in _planes(frame)]
    return cv2.transform(cv2.merge(planes), np.linalg.inv(get_yuv_matrix(matrix, color_range))[:3])


def to_frame(pixels: np.ndarray, pixel_format: str, matrix: int, color_range: int) -> av.VideoFrame:
    """Convert RGB, or RGBA to a format with alpha."""
    frame = av.VideoFrame(pixels.shape[1], pixels.shape[0], pixel_format)
    frame.colorspace, frame.color_range = matrix, color_range
    rgb, *alpha = (pixels,) if pixels.shape[2] == 3 else (cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), pixels[..., 3])
    planes = *cv2.split(cv2.transform(rgb, get_yuv_matrix(matrix, color_range)[:3])), *alpha
    for destination, plane in zip(_planes(frame), planes, strict=True):
        destination[:] = cv2.resize(plane, destination.shape[::-1], interpolation=cv2.INTER_AREA)
    return frame


def _planes(frame: av.VideoFrame) -> list[np.ndarray]:
    return [np.ndarray((each.height, each.width), np.uint8, each, 0, (each.line_size, 1)) for each in frame.planes]


def _upsample_plane(plane: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Upsample by repetition, which `to_frame` inverts exactly."""
    is_aligned = plane.shape == (frame.height, frame.width)
    return plane if is_aligned else cv2.resize(plane, (frame.width, frame.height), interpolation=cv2.INTER_NEAREST)
