"""Bayesian matting (Chuang et al., CVPR 2001): alpha and the foreground's color, from a photo and a trimap."""

import cv2
import numpy as np

from vcam_engines.base import get_size
from vcam_models.errors import VcamError

from .bayesian_kernel import TILE, compiled

_SURE_WITHIN = 24  # levels, for a trimap that was saved as JPEG
_BAND = 0.012  # of the mean side, each way from a matte's edge


def compute_trimap(alpha: np.ndarray) -> np.ndarray:
    reach = max(2, round(_BAND * np.sqrt(alpha.size)))
    trimap = np.full_like(alpha, 128)
    for level, region in ((0, alpha < 8), (255, alpha > 247)):
        trimap[cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3) > reach] = level
    return trimap


def bayesian_matte(photo: np.ndarray, trimap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the foreground and alpha. In `trimap`, white is foreground, black background, and gray unknown."""
    if get_size(trimap) != get_size(photo):
        sizes = ("{}x{}".format(*get_size(each)) for each in (trimap, photo))
        raise VcamError("The trimap is {}, but the photo is {}. Draw it at the photo's size.".format(*sizes))
    is_back, is_front = trimap < _SURE_WITHIN, trimap > 255 - _SURE_WITHIN
    for region, name, color in ((is_front, "foreground", "white"), (is_back, "background", "black")):
        if not region.any():
            raise VcamError(f"The trimap has no {name}. Paint some of it {color}.")
    is_known = is_back | is_front
    corners = np.argwhere(_find_tiles(~is_known)) * TILE
    (front_distance, nearest_front), (back_distance, nearest_back) = (
        _find_nearest(r, corners) for r in (is_front, is_back)
    )
    # From the known regions inwards, so that solved pixels become samples.
    tiles = np.hstack([corners, nearest_front, nearest_back])[np.argsort(np.minimum(front_distance, back_distance))]
    colors, alpha = np.stack([photo, photo]), is_front.astype(np.float32)
    compiled()(np.ascontiguousarray(photo), tiles, is_known, colors, alpha)
    return colors[0], cv2.convertScaleAbs(alpha, alpha=255)


def _find_tiles(region: np.ndarray) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), np.ones((TILE, TILE), np.uint8), anchor=(0, 0))[::TILE, ::TILE]


def _find_nearest(region: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each position, the distance to the region and its nearest point, at tile resolution."""
    is_inside = _find_tiles(region) > 0
    distances, labels = cv2.distanceTransformWithLabels(
        (~is_inside).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    at = tuple(positions.T // TILE)
    return distances[at], np.argwhere(is_inside)[labels[at] - 1] * TILE
