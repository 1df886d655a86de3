"""Samples what is behind the people: a recolored photo, a wall or a green screen, a chair, and portraits."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from ...manifest import Size
from .camera_noise import sample_color_matrix
from .layer import Layer
from .motion import AffineMotion, CameraShift
from .parameters import ChairParams
from .sprites import Sprite

_NO_CHAIR = ChairParams((0, 0), (1, 1), (0, 2, 0), (0, 0, 0), (0, 0, 0))


def sample_background(
    rng: np.random.Generator,
    sprite: Sprite,
    size: Size,
    length: int,
    speed: float,
    shift: CameraShift,
    person_color: np.ndarray | None,
) -> Layer:
    window, extent = np.array(size), np.array([sprite.width, sprite.height])
    scale = max(window / extent) * np.exp(rng.uniform(0.02, 0.3 if rng.random() < 0.8 else 1.1))
    anchor = extent / 2 + (extent - window / scale) * rng.uniform(-0.5, 0.5, 2)
    shake = speed * 0.5 * (rng.random() < 0.2)
    motion = AffineMotion(rng, anchor, window / 2, scale, rng.normal(0, 0.04), shake, size[1], shift)
    gradient = rng.normal(0, 0.25, 2) * (rng.random() < 0.5) / window
    stride = int(rng.integers(2, 9)) if rng.random() < 0.12 else 1
    return Layer([sprite] * length, motion, _sample_color(rng, sprite, person_color), gradient, stride=stride)


def _sample_color(rng: np.random.Generator, sprite: Sprite, person_color: np.ndarray | None) -> np.ndarray:
    kind = rng.random()
    if kind < 0.12 and person_color is not None:  # color alone must not separate the person
        return np.eye(3, 4) * ((person_color.clip(0, 255) + 8) / (np.array(sprite.color) + 8))[:, None]
    if kind > 0.95:  # a green or blue screen
        paint = np.array([20, 170, 55] if rng.random() < 0.8 else [20, 70, 190]) * rng.uniform(0.6, 1.4)
        return np.column_stack([np.full((3, 3), rng.uniform(0, 0.03)), (paint + rng.normal(0, 12, 3)).clip(0, 255)])
    if kind > 0.85:  # a bare wall, often skin-colored
        paint = rng.uniform(120, 250) * np.array([1, 0.85, 0.7]) ** rng.uniform(-0.6, 1.4) + rng.normal(0, 6, 3)
        return np.column_stack([np.full((3, 3), rng.uniform(0, 0.05)), paint - 10])
    return sample_color_matrix(rng, 4 if rng.random() < 0.1 else 1.3)


def sample_chair(rng: np.random.Generator, size: Size, seat_positions: Sequence[float]) -> ChairParams:
    """`seat_positions` are the people's x coordinates in pixels."""
    if rng.random() > 0.3:
        return _NO_CHAIR
    x, rise = rng.uniform(0, size[0] / size[1]), rng.uniform(0.2, 0.6)
    if seat_positions and rng.random() < 0.5:  # a headrest
        x = seat_positions[int(rng.integers(len(seat_positions)))] / size[1] + rng.normal(0, 0.1)
        rise = rng.uniform(0.5, 1)
    return ChairParams(
        (x, rng.uniform(1, 1.15)),
        (rng.uniform(0.15, 0.45), rise),
        (rng.normal(0, 0.12), rng.uniform(2, 5), rng.uniform(0.1, 0.4)),
        rng.normal((0, 0, 0.1), (0.25, 0.25, 0.4)),
        rng.uniform(15, 170) * np.exp(rng.normal(0, 0.3, 3)),
    )


def sample_wall_portrait(
    rng: np.random.Generator, sprite: Sprite, size: Size, length: int, shift: CameraShift
) -> list[Layer]:
    """A photo of a person on a wall or a screen. It is background in every mode, even if the tracker finds it."""
    height = rng.uniform(0.12, 0.52) * size[1]
    position = np.array([rng.uniform(0.03, 0.97) * size[0], rng.uniform(0.4 * height, 0.85 * size[1] - 0.55 * height)])
    center = np.array([sprite.width, sprite.height]) / 2
    motion = AffineMotion(rng, center, position, height / sprite.height, rng.normal(0, 0.03), 0, size[1], shift)
    image = Layer(
        [sprite] * length,
        motion,
        sample_color_matrix(rng, 1.5),
        keeps_background=True,
        is_hidden=True,
        is_person=False,
        has_keypoints=rng.random() < 0.6,
    )
    if rng.random() < 0.25:
        return [image]
    border_motion = copy(motion)
    border_motion.scale *= rng.uniform(1.04, 1.3)
    color = np.full(3, 240) if rng.random() < 0.3 else rng.uniform(0, 11) ** 2 * np.array([1, 0.8, 0.6]) ** rng.random()
    border_color = np.column_stack([np.zeros((3, 3)), color])
    return [replace(image, motion=border_motion, color_matrix=border_color, has_keypoints=False), image]
