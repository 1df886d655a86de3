"""One moving image of a scene: a background, a person, or a portrait on the wall."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from .motion import AffineMotion
from .parameters import LayerParams, pack_params
from .sprites import Sprite


@dataclass(frozen=True)
class Layer:
    sprites: list[Sprite]
    """One per frame."""
    motion: AffineMotion
    color_matrix: np.ndarray
    light_gradient: np.ndarray = field(default_factory=lambda: np.zeros(2))
    """The change in gain per pixel."""
    wobble: np.ndarray = field(default_factory=lambda: np.zeros((4, 2)))
    """The amplitude, frequency, phase and speed of a sinusoidal warp, which makes the motion non-rigid."""
    stride: int = 1
    keeps_background: bool = False
    is_hidden: bool = False
    """Whether it is background under `people=presenter`."""
    is_person: bool = True
    has_keypoints: bool = True

    def get_keypoints(self, index: int) -> np.ndarray:
        """Return each person's keypoints in pixels of frame `index`, which is negative for a late pose."""
        keypoints, transform = self.sprites[max(index, 0)].keypoints.copy(), self.motion.get_transform(index)
        keypoints[..., :2] = keypoints[..., :2] @ transform[:, :2].T + transform[:, 2]
        return keypoints if self.has_keypoints else keypoints[:0]

    def pack_frame(self, index: int, is_hiding: bool) -> tuple[tuple[int, ...], np.ndarray]:
        """Return this layer's rows of `LayerBatch.sources` and `LayerBatch.params`."""
        sprite, (amplitude, frequency, phase, speed) = self.sprites[index], self.wobble
        params = LayerParams(
            cv2.invertAffineTransform(self.motion.get_transform(index)),
            self.color_matrix,
            self.light_gradient,
            (amplitude, frequency, phase + speed * index),
            (self.keeps_background, self.is_person and not (self.is_hidden and is_hiding), self.stride),
        )
        visible_offset = sprite.photo_offset if self.keeps_background else sprite.offset
        return (sprite.offset, visible_offset, sprite.width, sprite.height), pack_params(params)
