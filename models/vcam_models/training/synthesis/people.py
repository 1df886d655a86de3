"""Samples who is in a scene, and where."""

from dataclasses import replace

import numpy as np

from ..dataset import get_subset_config
from .atlas import Atlas
from .camera_noise import sample_color_matrix
from .layer import Layer
from .motion import AffineMotion, CameraShift
from .sprites import Sprite

_FULL_WEIGHT_HEIGHT = 400  # a shorter image has too few pixels to teach edges, and is drawn less often


def sample_index(rng: np.random.Generator, cumulative_weights: np.ndarray) -> int:
    """Much faster than `rng.choice`, which normalizes its weights on every call."""
    return int(np.searchsorted(cumulative_weights[:-1], rng.random() * cumulative_weights[-1]))


class SpritePool:
    """The atlas's people, with their sampling weights as whole photos, as cut-outs, and in groups."""

    def __init__(self, atlas: Atlas) -> None:
        self._clips = atlas.clips
        pairs = [(sprite, get_subset_config(name)) for name, sprites in atlas.people.items() for sprite in sprites]
        self._sprites = [sprite for sprite, _ in pairs]
        heights = np.array([sprite.height for sprite in self._sprites])
        weight, is_coarse, has_bystanders, is_full_length = np.array([config for _, config in pairs], float).T
        resolution = np.minimum(heights / _FULL_WEIGHT_HEIGHT, 1)
        cutouts = weight * resolution**1.5 * (1 + 1e-9 - is_coarse)
        self._photo_weights = np.cumsum(weight * resolution**0.5 * (1 - 0.85 * has_bystanders))
        self._cutout_weights, self._group_weights = np.cumsum(cutouts), np.cumsum(cutouts * (1 + 4 * is_full_length))
        is_single = np.array([len(sprite.keypoints) == 1 for sprite in self._sprites])
        self._presenter_weights = np.cumsum(cutouts * (1e-9 + is_single))

    def sample_photo(self, rng: np.random.Generator) -> Sprite:
        return self._sprites[sample_index(rng, self._photo_weights)]

    def sample_sprites(
        self, rng: np.random.Generator, length: int, keeps_background: bool, is_presenter: bool, is_group: bool
    ) -> list[Sprite]:
        """Return one sprite per frame."""
        if self._clips and rng.random() < (0.02 if length == 1 else 0.1):
            clip = self._clips[rng.integers(len(self._clips))]
            start = int(rng.integers(max(len(clip) - length, 0) + 1))
            sprites = [clip[min(start + step, len(clip) - 1)] for step in range(length)]
            if not is_presenter or all(len(sprite.keypoints) == 1 for sprite in sprites):
                return sprites[:: 1 if rng.random() < 0.5 else -1]
        if keeps_background and not is_presenter:
            return [self.sample_photo(rng)] * length
        weights = self._presenter_weights if is_presenter else self._group_weights if is_group else self._cutout_weights
        sprite = self._sprites[sample_index(rng, weights)]
        if not keeps_background and sprite.variants and rng.random() < 0.55:
            sprite = sprite.variants[rng.integers(len(sprite.variants))]
        return [sprite] * length


class PeopleSampler:
    """For one clip. The visible window, of `size`, is part of a frame that is `zoom` times as large."""

    def __init__(
        self,
        pool: SpritePool,
        rng: np.random.Generator,
        size: tuple[int, int],
        zoom: float,
        length: int,
        speed: float,
        shift: CameraShift,
    ) -> None:
        self._pool, self._rng, self._length, self._speed, self._shift = pool, rng, length, speed, shift
        self._frame_size = np.array(size) * zoom
        self._window_origin = (self._frame_size - size) * (rng.beta(2, 2), rng.beta(1, 1.4))
        self._is_group = False

    def sample_everyone(self) -> list[Layer]:
        rng, kind = self._rng, self._rng.random()
        is_wide = self._frame_size[0] > 1.3 * self._frame_size[1]
        count = 0 if kind < 0.07 else 1 + sample_index(rng, np.cumsum([0.47, 0.45, 0.08] if is_wide else [0.7, 0.3]))
        keeps_background = kind > 0.64
        positions = rng.permutation((np.arange(count) + 0.5 + rng.normal(0, 0.14, count)) / max(count, 1))
        self._is_group = count > 1 and not keeps_background and rng.random() < 0.3
        if self._is_group:  # shoulder to shoulder, with narrow gaps between them
            positions = rng.uniform(0.35, 0.65) + (positions - 0.5) * rng.uniform(0.3, 0.7)
        # A cut-out can stand in another's photo, whose background is more varied than a room.
        return [
            self.sample_person(position, count, keeps_background and (index == 0 or rng.random() < 0.4))
            for index, position in enumerate(positions)
        ]

    def sample_presenter_scene(self) -> list[Layer]:
        rng = self._rng
        position_index = 0.5 + rng.normal(0, 0.13)
        presenter = self.sample_person(position_index, 1, rng.random() < 0.25, is_presenter=True)
        if any(len(sprite.keypoints) != 1 for sprite in presenter.sprites):  # no keypoints identify the presenter
            return [replace(presenter, is_hidden=True)]
        others: list[Layer] = []
        for _ in range(sample_index(rng, np.cumsum([0.1, 0.72, 0.18]))):
            # Some are as large as the presenter, so that only the keypoints separate them.
            scale = 1 if rng.random() < 0.25 else rng.uniform(0.45, 0.9)
            distance = rng.uniform(0.12, 0.7) * self._frame_size[1] / self._frame_size[0]
            keeps_background = not others and not presenter.keeps_background and rng.random() < 0.2
            other = self.sample_person(position_index + distance * (-1) ** rng.integers(2), 2, keeps_background, scale)
            others.append(replace(other, is_hidden=True))
        if others and rng.random() < 0.07 and not others[0].keeps_background:  # passing in front
            return [presenter, *others]
        if not presenter.keeps_background:
            return [*others, presenter]
        # The others pass between the presenter and the background of the presenter's own photo.
        photo = replace(presenter, is_person=False, has_keypoints=False)
        return [photo, *others, replace(presenter, keeps_background=False)] if others else [presenter]

    def sample_person(
        self, position: float, count: int, keeps_background: bool, relative_scale: float = 1, is_presenter: bool = False
    ) -> Layer:
        """`position` is a fraction of the frame's width, and `count` the number of people who share it."""
        rng = self._rng
        sprites = self._pool.sample_sprites(rng, self._length, keeps_background, is_presenter, self._is_group)
        anchor, target, scale = self._sample_framing(sprites[0], position, count, keeps_background, relative_scale)
        tilt = rng.normal(0, 0.25 if rng.random() < 0.12 else 0.06)
        speed = self._speed * rng.uniform(0.3, 1.3) + (relative_scale < 1) * rng.uniform(0, 3)
        motion = AffineMotion(
            rng, anchor, target - self._window_origin, scale, tilt, speed, self._frame_size[1], self._shift
        )
        height = sprites[0].photo_box[3]
        wobble = (
            rng.uniform(0, 0.018, 2) * height * (rng.random() < 0.5),
            rng.uniform(4, 14, 2) / height,
            rng.uniform(0, 7, 2),
            rng.normal(0, 0.12, 2) * min(self._speed, 1.5),
        )
        color_matrix = sample_color_matrix(rng, 2.5 if rng.random() < 0.12 else 1)
        if rng.random() < 0.06:  # backlight
            color_matrix *= rng.uniform(0.3, 0.7)
        gradient = rng.normal(0, 0.4, 2) * (rng.random() < 0.4) / self._frame_size
        return Layer(sprites, motion, color_matrix, gradient, np.array(wobble), keeps_background=keeps_background)

    def _sample_framing(
        self, sprite: Sprite, position: float, count: int, keeps_background: bool, relative_scale: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return a point of the sprite, its position in the whole frame, and the scale."""
        rng, (frame_width, frame_height) = self._rng, self._frame_size
        (left, top, width, height) = sprite.person_box
        (photo_left, photo_top, photo_width, photo_height) = sprite.photo_box
        center, bottom = left + width / 2 if width else photo_left + photo_width / 2, photo_top + photo_height
        is_standing = height > 2 * width and top + height < bottom - 4
        if is_standing and rng.random() < (0.3 if self._is_group else 0.7):  # framed from the hips or the chest up
            scale = frame_height * rng.uniform(0.75, 1) / (height * rng.uniform(0.3, 0.7)) * relative_scale
            anchor, x, y = (center, top), position * frame_width, frame_height * rng.uniform(0, 0.22)
        else:
            min_height = 0.85 if keeps_background or is_standing else 0.6
            scale = frame_height / photo_height * rng.uniform(min_height, 1.3 if count == 1 else 1.15) * relative_scale
            if relative_scale == 1 and rng.random() < 0.04:  # a face close to the lens
                scale *= rng.uniform(1.3, 2.2)
            overflow = max(scale * photo_height - frame_height, 0) * rng.random()
            anchor, x = (center, bottom), position * frame_width
            y = frame_height * rng.uniform(1.02, 1.08) + overflow
        if (framing := rng.random()) < 0.03:  # half outside the frame
            x = frame_width * (0.03, 0.97)[rng.integers(2)]
        elif framing < 0.06:  # little but the head; any lower, and a scalp teaches that chair backs are people
            y += scale * height * rng.uniform(0.1, 0.3)
        return np.array(anchor), np.array([x, y]), scale
