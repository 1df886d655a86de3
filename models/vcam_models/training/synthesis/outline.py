"""Augments a cut-out's outline with what the labels lack: translucent hair, fur, and gaps through the body.

A composite is exact for any alpha, so these teach soft edges although no photo's label has them.
Images are premultiplied RGBA, and keypoints are in their pixels.
"""

import cv2
import numpy as np

from ...skeleton import FACE, SHOULDERS, face_radius
from .accessories import alpha_composite

_SUPERSAMPLING, _SUBPIXEL_BITS, _SEGMENT_COUNT, _SHADE_COUNT = 2, 3, 7, 3


def _get_contour(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outline's points and their outward unit normals."""
    contours = cv2.findContours((alpha > 127).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    points = max(contours, key=len, default=np.zeros((0, 1, 2), int))[:, 0]
    tangents = np.roll(points, -6, 0) - np.roll(points, 6, 0)
    return points, tangents[:, ::-1] * (-1, 1) / (np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-6)


def _extrapolate_color(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return the color of the nearest foreground at every pixel."""
    lowres_frame = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA).astype(np.float32)
    sums = (
        cv2.GaussianBlur(lowres_frame, (0, 0), 1)
        + 0.02 * cv2.GaussianBlur(lowres_frame, (0, 0), max(sigma / 4, 1))
        + 1e-4
    )
    color = np.minimum(255 * sums[..., :3] / sums[..., 3:], 255).astype(np.uint8)
    return cv2.resize(color, image.shape[1::-1])


def _draw_strands(
    rng: np.random.Generator, color: np.ndarray, roots: np.ndarray, directions: np.ndarray, length: float
) -> np.ndarray:
    """Return a layer with one strand per root. Strands at adjacent roots curl alike, as a lock of hair does."""
    count, (height, width) = len(roots), color.shape[:2]
    lock_size, curl = int(rng.integers(1, 14)), np.exp(rng.uniform(-2.3, -0.1))
    locks = np.arange(count) // lock_size
    bends = rng.normal(0, curl, (count, _SEGMENT_COUNT))[locks] + rng.normal(0, curl / 2, (count, _SEGMENT_COUNT))
    angles = np.arctan2(directions[:, 1], directions[:, 0]) + rng.normal(0, 0.35, count)[locks]
    angles = angles[:, None] + bends.cumsum(1)
    steps = np.stack([np.cos(angles), np.sin(angles)], -1)
    steps += rng.normal((0, 0.4), 0.35) * np.linspace(0, 1, _SEGMENT_COUNT)[:, None]
    lengths = length * rng.lognormal(0, 0.45, count)[locks] * rng.uniform(0.4, 1, count) / _SEGMENT_COUNT
    paths = roots[:, None] + (steps * lengths[:, None, None]).cumsum(1)
    paths = np.rint(paths * _SUPERSAMPLING * 2**_SUBPIXEL_BITS).astype(np.int32)
    layer, opacity = np.zeros((height, width, 4), np.uint8), rng.uniform(0.5, 1)
    blur, highlight = rng.uniform(0.3, 1), rng.uniform(0, 70) * (rng.random() < 0.3)
    for shade in range(_SHADE_COUNT):
        mask = np.zeros((height * _SUPERSAMPLING, width * _SUPERSAMPLING), np.uint8)
        level = int(255 * opacity * rng.uniform(0.6, 1))
        cv2.polylines(mask, list(paths[shade::_SHADE_COUNT]), False, level, 1, cv2.LINE_8, _SUBPIXEL_BITS)
        alpha = cv2.GaussianBlur(cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA), (0, 0), blur)
        rgba = cv2.cvtColor(
            cv2.convertScaleAbs(color, alpha=rng.uniform(0.8, 1.25), beta=highlight * rng.random()), cv2.COLOR_RGB2RGBA
        )
        rgba[..., 3] = alpha
        layer = alpha_composite(cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA), layer)
    return layer


def _grow_strands(
    rng: np.random.Generator, image: np.ndarray, color: np.ndarray, roots: np.ndarray, normals: np.ndarray, unit: float
) -> np.ndarray:
    """Replace the solid band inside `roots` by dense strands, and add sparse, longer ones."""
    depth = unit * rng.uniform(0.15, 0.48) ** 2
    band: np.ndarray = np.zeros(image.shape[:2], np.uint8)
    cv2.polylines(band, list(np.repeat(roots[::2, None], 2, 1).astype(np.int32)), False, 255, max(1, round(2 * depth)))
    band = cv2.GaussianBlur(band, (0, 0), max(0.5 * depth, 0.5))
    result = cv2.multiply(image, cv2.merge([255 - band] * 4), scale=1 / 255)
    sweep = rng.uniform(0, 1.5)
    for density, length in (
        (rng.uniform(3, 8), 3 * depth + 2),
        (rng.uniform(0.3, 1.3) ** 2, unit * rng.uniform(0.2, 1.1)),
    ):
        chosen = np.sort(rng.integers(len(roots), size=int(density * len(roots)) + 1))
        starts = roots[chosen] - normals[chosen] * depth * rng.uniform(0.3, 2, (len(chosen), 1))
        result = alpha_composite(result, _draw_strands(rng, color, starts, normals[chosen] + (0, sweep), length))
    return result


def add_frizz(rng: np.random.Generator, image: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """Make the hair's outline translucent. Hair is the outline near the head that has the crown's color."""
    (points, normals), unit, face = _get_contour(image[..., 3]), face_radius(keypoints), keypoints[FACE, :2].mean(0)
    color, offsets = _extrapolate_color(image, unit), (points - face) / unit
    colors = color[points[:, 1], points[:, 0]].astype(float)
    is_near = np.linalg.norm(offsets, axis=1) < rng.uniform(4, 6)
    is_crown = is_near & (offsets[:, 1] < -0.8)
    if is_crown.sum() < 10:
        return image
    is_hair = is_crown | is_near & (np.abs(colors - np.median(colors[is_crown], 0)).max(1) < 30) & (
        offsets[:, 1] < rng.uniform(0, 3)
    )
    return _grow_strands(rng, image, color, points[is_hair], normals[is_hair], unit)


def add_fur(rng: np.random.Generator, image: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """Add a fur collar behind the neck."""
    unit, neck = face_radius(keypoints), (2 * keypoints[SHOULDERS, :2].mean(0) + keypoints[FACE, :2].mean(0)) / 3
    alpha = np.zeros(image.shape[:2], np.uint8)
    radii = unit * rng.uniform((2.8, 1.2), (4.2, 2.4))
    cv2.ellipse(alpha, (neck.tolist(), (2 * radii).tolist(), rng.normal(0, 8)), 255, -1)
    points, normals = _get_contour(alpha)
    if len(points) < 10:
        return image
    base_color = rng.uniform(30, 210) * np.array([1, 0.88, 0.72]) ** rng.uniform(0, 2)
    shading = rng.normal(1, 0.22, (image.shape[0] // 12 + 1, image.shape[1] // 12 + 1, 1))
    color = cv2.resize((base_color * shading).clip(0, 255).astype(np.uint8), image.shape[1::-1])
    collar = cv2.cvtColor(np.dstack([color, alpha]), cv2.COLOR_RGBA2mRGBA)
    inner_roots = neck + (points - neck) * rng.uniform(0.4, 1, (len(points), 1))
    collar = alpha_composite(_draw_strands(rng, color, inner_roots, normals, 0.7 * unit), collar)
    return alpha_composite(image, _grow_strands(rng, collar, color, points, normals, 0.8 * unit))


def cut_gap(rng: np.random.Generator, image: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """Remove a sliver below one shoulder, like the gap between an arm and the torso."""
    unit, neck = face_radius(keypoints), keypoints[SHOULDERS, :2].mean(0)
    shoulder = keypoints[SHOULDERS[rng.integers(2)], :2]
    center = neck + (shoulder - neck) * rng.uniform(0.4, 1.05) + (0, unit * rng.uniform(1, 4.5))
    angles = np.sort(rng.uniform(0, 2 * np.pi, 6))
    shape = np.column_stack([np.cos(angles), np.sin(angles)]) * unit * rng.uniform((0.15, 1.2), (1, 3))
    shape[:, 0] += rng.normal(0, 0.35) * shape[:, 1]
    keep: np.ndarray = np.full(image.shape[:2], 255, np.uint8)
    cv2.fillPoly(keep, [np.rint(center + shape).astype(np.int32)], 0)
    keep = cv2.convertScaleAbs(np.maximum(cv2.GaussianBlur(keep, (0, 0), 2.5) * np.float32(3) - 255, 0))
    return cv2.multiply(image, cv2.merge([keep] * 4), scale=1 / 255)
