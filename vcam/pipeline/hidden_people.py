"""Removes hidden people from a blurred background, in which they would still be recognizable as figures."""

from collections.abc import Sequence

import cv2
import numpy as np

from vcam_engines.base import get_size
from vcam_models.blur import Blur
from vcam_models.skeleton import FACE, HIPS, SHOULDERS, face_radius

_GRID_HEIGHT = 54
_MARGIN_RADII = 3  # covers hair, clothes, and the motion since the tracker's last run


def blur_without_people(
    frame: np.ndarray, blur: Blur, hidden: Sequence[np.ndarray], presenter_alpha: np.ndarray | None
) -> np.ndarray:
    """Return the blur of `frame`, with the `hidden` keypoint sets and the presenter inpainted from around them."""
    width, height = get_size(frame)
    grid = max(2, round(_GRID_HEIGHT * width / height)), _GRID_HEIGHT
    image = cv2.resize(cv2.resize(frame, (4 * grid[0], 4 * grid[1])), grid, interpolation=cv2.INTER_AREA)
    mask = np.zeros(grid[::-1], np.uint8) if presenter_alpha is None else cv2.resize(presenter_alpha, grid)
    mask = cv2.dilate(mask, np.ones((3, 3), np.uint8))
    for keypoints in hidden:
        points = keypoints[:, :2] * grid
        body = np.vstack([points[keypoints[:, 2] > 0.5], points[FACE], points[SHOULDERS], points[HIPS]])
        hull = cv2.convexHull(body.clip(-1000, 1000).astype(np.int32))
        cv2.fillConvexPoly(mask, hull, 255)
        cv2.polylines(mask, [hull], True, 255, min(round(2 * _MARGIN_RADII * face_radius(points)) + 1, _GRID_HEIGHT))
    if mask.all():
        return np.full_like(frame, cv2.mean(image)[:3])
    image = cv2.GaussianBlur(cv2.inpaint(image, mask, 2, cv2.INPAINT_TELEA), (0, 0), blur.sigma(grid))
    return cv2.resize(image, (width, height))
