"""Appearance descriptors (the colors of a few dozen patches of face, hair and clothes) and their distance."""

import math

import cv2
import numpy as np

from vcam_models.skeleton import SHOULDERS

from .person import Person

# Across and down from between the eyes, in face radii.
_SKIN = [(dx, dy) for dy in (0.3, 0.8) for dx in (-0.6, 0, 0.6)]
_HAIR = [(sign * dx, dy) for dx, dy in ((0.9, -1.2), (0.3, -1.4), (0.4, -1.8)) for sign in (-1, 1)]
_HEAD = np.array([*_SKIN, (-0.4, -0.6), (0.4, -0.6), *_HAIR])
# Relative to the neck: x as a fraction of the distance to a shoulder, and y in face radii.
_CHEST = np.array([(dx, dy) for dy in (0.2, 0.9, 1.6, 2.3) for dx in np.linspace(-0.85, 0.85, 5)])
_PATCH_RADIUS = 0.3
_WEIGHTS = np.repeat([2, 1], [len(_HEAD), len(_CHEST)])
_SAMPLE_POINTS = np.vstack([_HEAD, _CHEST * (2.8, 1) + (0, 3.5)])  # on a usual body
_DISPLACEMENT_COSTS = 0.1 * np.linalg.norm(_SAMPLE_POINTS[:, None] - _SAMPLE_POINTS, axis=2)
_WORST_PATCH = 0.35  # so that a hand or a mug in front of a few counts for little


def compute_descriptor(person: Person, frame: np.ndarray) -> np.ndarray:
    """Return each patch's brightness and hues relative to the skin's, which cancels exposure and white balance.

    A patch outside the frame is NaN.
    """
    size, (left, right) = person.size, person.joints[SHOULDERS, :2]
    neck, eyes = (left + right) / 2, person.joints[[2, 5], :2].mean(0)
    dy = (neck - eyes) / max(math.dist(neck, eyes), 1) * size
    dx = np.array([dy[1], -dy[0]])
    to_shoulder = (left - neck) * np.sign((left - neck) @ dx)
    centers = np.vstack([eyes + _HEAD @ [dx, dy], neck + _CHEST @ [to_shoulder, dy]])
    colors = _sample_colors(centers, max(_PATCH_RADIUS * size, 1), frame)
    skin = np.ma.masked_invalid(colors[: len(_SKIN)]).mean(0).filled(np.nan)
    black = 0.35 * skin.mean() + 1e-3  # any darker, and all is noise
    logs = np.log(np.hypot(colors, black) / np.hypot(skin, black)).T
    brightness = logs.mean(0)
    # Hue counts for more than brightness, which changes with every turn towards the window.
    return np.vstack([0.6 * brightness, 0.85 * (logs - brightness)])


def _sample_colors(centers: np.ndarray, radius: float, frame: np.ndarray) -> np.ndarray:
    colors = np.full((len(centers), 3), np.nan)
    boxes = np.hstack([centers - radius, centers + radius]).clip(0).astype(int).tolist()
    for color, (left, top, right, bottom) in zip(colors, boxes, strict=True):
        if (patch := frame[top:bottom, left:right]).size > 6 * radius**2:  # half of it
            color[:] = cv2.mean(patch)[:3]
    return colors


def compute_descriptor_distance(descriptor: np.ndarray, other: np.ndarray) -> float:
    """Return the distance, matching each patch with its most similar neighbor, because keypoints jitter."""
    gaps = np.abs(descriptor[:, :, None] - other[:, None]).sum(0) + _DISPLACEMENT_COSTS
    weights = _WEIGHTS * np.isfinite(gaps.diagonal())
    if not weights.any():
        return math.inf
    gaps = np.fmin(gaps, _WORST_PATCH)
    return float((gaps.min(0) + gaps.min(1)) @ weights / (2 * weights.sum()))
