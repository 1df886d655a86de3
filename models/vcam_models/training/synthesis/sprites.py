"""Decodes one training image into the RGBA images that the atlas stores for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ...skeleton import face_radius
from ..dataset import cut_out, get_subset_config, limit_size, read_image
from . import outline
from .accessories import AccessoryAugmenter, alpha_composite
from .camera_noise import apply_motion_blur

MAX_DIMENSION = 640
_EDGE_LOSS_WEIGHT = 0.1
_FINE_EDGE_RADIUS, _COARSE_EDGE_RADIUS = 0.005, 0.012  # fractions of the longer side


@dataclass
class Sprite:
    """An image in the atlas. Offsets count pixels, and boxes are left, top, width and height."""

    width: int
    height: int
    offset: int = 0
    """Of a background, or of a person's premultiplied cut-out."""
    photo_offset: int = 0
    """Of the whole photo, whose fourth channel is each pixel's loss weight."""
    person_box: Sequence[float] = (0, 0, 0, 0)
    photo_box: Sequence[float] = (0, 0, 0, 0)
    """The photo's extent, which in a variant differs from the sprite's."""
    keypoints: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Per person, in pixels."""
    color: Sequence[float] = (128, 128, 128)
    """A background's mean, or one of the person's."""
    edge_density: float = 0
    variants: list["Sprite"] = field(default_factory=list)
    """Augmented copies of the cut-out."""


type Store = Callable[[np.ndarray], int]
"""Adds an RGBA image to the atlas, and returns its offset."""


def load_background(path: Path, store: Store) -> Sprite:
    image = limit_size(read_image(path, 3), MAX_DIMENSION)
    thumbnail = cv2.resize(image, (128, 96), interpolation=cv2.INTER_AREA)
    offset = store(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA))
    edge_density = cv2.mean(cv2.Canny(thumbnail, 200, 400))[0]
    return Sprite(
        image.shape[1], image.shape[0], offset, offset, color=cv2.mean(thumbnail)[:3], edge_density=edge_density
    )


def load_person(
    path: Path, keypoints: np.ndarray, texture_paths: Sequence[Path], rng: np.random.Generator, store: Store
) -> Sprite:
    """`keypoints` are in fractions of the image. With no `texture_paths` there are no variants."""
    photo, is_coarse = limit_size(read_image(path, 4), MAX_DIMENSION), get_subset_config(path.parent.name).is_coarse
    height, width = photo.shape[:2]
    cutout, box = cut_out(photo), cv2.boundingRect((photo[..., 3] > 127).astype(np.uint8))
    photo[..., 3] = _compute_loss_weight(cutout[..., 3], is_coarse)
    sprite = Sprite(width, height, store(cutout), store(photo), box, (0, 0, width, height))
    sprite.keypoints, samples = keypoints * (width, height, 1), cutout[::12, ::12]
    if len(solid := samples[samples[..., 3] > 250]):
        sprite.color = solid[rng.integers(len(solid)), :3].tolist()
    if texture_paths and len(keypoints) == 1 and box[2] and not is_coarse:
        sprite.variants = [_make_variant(sprite, cutout, texture_paths, rng, store) for _ in range(1 + (height > 400))]
    return sprite


def _compute_loss_weight(alpha: np.ndarray, is_coarse: bool) -> np.ndarray:
    """A label is unreliable near its edge. Composites are exact there, so they supervise edges instead."""
    size = 2 * round(max(alpha.shape) * (_COARSE_EDGE_RADIUS if is_coarse else _FINE_EDGE_RADIUS)) + 1
    is_edge = cv2.morphologyEx(alpha, cv2.MORPH_GRADIENT, np.ones((size, size), np.uint8)) > 96
    is_edge |= (alpha > 32) & (alpha < 224)
    return np.where(is_edge, np.uint8(0 if is_coarse else 255 * _EDGE_LOSS_WEIGHT), np.uint8(255))


def _make_variant(
    sprite: Sprite, cutout: np.ndarray, texture_paths: Sequence[Path], rng: np.random.Generator, store: Store
) -> Sprite:
    keypoints = sprite.keypoints[0].copy()
    accessories = AccessoryAugmenter(
        rng,
        cutout,
        keypoints,
        lambda: limit_size(read_image(texture_paths[int(rng.integers(len(texture_paths)))], 3), 256),
    )
    if rng.random() < 0.55:
        accessories.add_accessories()
    margin = accessories.margin
    padded = cv2.copyMakeBorder(cutout, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    keypoints += (margin, margin, 0)
    if face_radius(keypoints) < sprite.height / 3:
        for augment, probability in ((outline.cut_gap, 0.2), (outline.add_frizz, 0.65), (outline.add_fur, 0.05)):
            if rng.random() < probability:
                padded = augment(rng, padded, keypoints)
    image = alpha_composite(accessories.canvas, padded)
    if rng.random() < 0.12:
        image = apply_motion_blur(image, rng.normal(0, (7, 3)))
    left, top, width, height = cv2.boundingRect(image[..., 3].copy())
    if not width:
        return Sprite(**vars(sprite))
    offset, x, y = store(image[top : top + height, left : left + width]), margin - left, margin - top
    boxes = [(box[0] + x, box[1] + y, *box[2:]) for box in (sprite.person_box, sprite.photo_box)]
    return Sprite(width, height, offset, offset, boxes[0], boxes[1], (keypoints - (left, top, 0))[None], sprite.color)
