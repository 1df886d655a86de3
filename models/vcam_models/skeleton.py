"""Draws ball-and-stick skeletons into the three control planes.

Keypoints are BlazePose's 33 joints, each as x, y and visibility. x and y are fractions of the frame's size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .manifest import Size

JOINTS = 33
FACE, EARS, SHOULDERS, ELBOWS, WRISTS, HIPS = slice(0, 11), [7, 8], [11, 12], [13, 14], [15, 16], [23, 24]
KNUCKLES = [19, 20]
# The torso is drawn even if the hips are extrapolated below the frame: it assigns the body to the person.
_TORSO = ((11, 12), (11, 23), (12, 24), (23, 24))
_LIMBS = ((11, 13), (13, 15), (15, 19), (12, 14), (14, 16), (16, 20), (23, 25), (25, 27), (24, 26), (26, 28))
_SUBPIXEL_BITS = 4


class Control(NamedTuple):
    keep: Sequence[np.ndarray] = ()
    hide: Sequence[np.ndarray] = ()
    keeps_unknown: bool = True
    """Whether a person with no keypoints is kept."""

    def draw(self, size: Size) -> np.ndarray:
        """Return the control planes as 3 x height x width bytes."""
        planes = np.zeros((3, size[1], size[0]), np.uint8)
        for plane, keypoint_sets in zip(planes, (self.keep, self.hide), strict=False):
            for keypoints in keypoint_sets:
                draw_skeleton(plane, keypoints)
        planes[2] = 255 * self.keeps_unknown
        return planes


def face_radius(points: np.ndarray) -> float:
    """Return the unit of a skeleton's size: about a third of the head's width, at any head orientation."""
    face, (left, right) = points[FACE, :2], points[SHOULDERS, :2]
    neck_length = math.dist(face.mean(0), (left + right) / 2)
    return max(math.sqrt(face.var(0).sum()), neck_length / 3, math.dist(left, right) / 6, 1e-3)


def draw_skeleton(
    canvas: np.ndarray, keypoints: np.ndarray, color: Sequence[int] = (255,), thickness_scale: float = 1
) -> None:
    points = keypoints[:, :2] * canvas.shape[1::-1] - 0.5
    is_seen = (keypoints[:, 2] > 0.5) & (np.abs(keypoints[:, :2] - 0.5) < 0.6).all(1)
    unit = min(face_radius(points), canvas.shape[0]) * thickness_scale
    head, neck = points[FACE].mean(0), points[SHOULDERS].mean(0)
    limbs = [pair for pair in _LIMBS if is_seen[list(pair)].all()]

    def fixed(values: np.ndarray) -> np.ndarray:  # rounding to integer pixels would make a static skeleton jitter
        return np.rint(values.clip(-8192, 8192) * 2**_SUBPIXEL_BITS).astype(np.int32)

    sticks = fixed(np.concatenate([points[np.array([*_TORSO, *limbs])], [[head, neck]]]))
    cv2.polylines(canvas, list(sticks), False, color, max(1, round(0.5 * unit)), cv2.LINE_AA, _SUBPIXEL_BITS)
    balls = [(head, 1.3), *((points[joint], 0.5) for joint in {*SHOULDERS, *np.ravel(limbs).tolist()})]
    for center, radius in balls:
        size = round(radius * unit * 2**_SUBPIXEL_BITS)
        cv2.circle(canvas, fixed(center).tolist(), size, color, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
