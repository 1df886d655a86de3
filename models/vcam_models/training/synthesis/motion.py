"""The motion of a person or a background from frame to frame."""

from typing import NamedTuple

import numpy as np


class CameraShift(NamedTuple):
    """The laptop is turned."""

    frame: int
    pixels: float


class AffineMotion:
    """Affine maps that put `anchor` near `position`: moving sideways, up and down, turning, nearing and leaning."""

    def __init__(
        self,
        rng: np.random.Generator,
        anchor: np.ndarray,
        position: np.ndarray,
        scale: float,
        tilt: float,
        pace: float,
        height: float,
        shift: CameraShift,
    ) -> None:
        self._anchor, self.position, self.scale, self._tilt, self._shift = anchor, position, scale, tilt, shift
        self._stretch = np.diag([(1 if rng.random() < 0.5 else -1) * np.exp(rng.normal(0, 0.08)), 1])
        self._shear = rng.normal(0, 0.04)
        self._reach = pace * np.array([0.04 * height, 0.008 * height, 0.025, 0.012, 0.015])
        self._phase, self._speed = rng.uniform(0, 7, 5), rng.uniform(0.1, 0.4, 5)

    def get_transform(self, index: int) -> np.ndarray:
        """From source to frame. An index below 0 is the past, where a late pose comes from."""
        right, dy, turn, near, lean = self._reach * (np.sin(self._phase + self._speed * index) - np.sin(self._phase))
        cosine, sine = np.cos(self._tilt + turn), np.sin(self._tilt + turn)
        linear = self.scale * (1 + near) * np.array([[cosine, self._shear + lean - sine], [sine, cosine]])
        linear = linear @ self._stretch
        right += self._shift.pixels if index >= self._shift.frame else 0
        return np.column_stack([linear, self.position + np.array([right, dy]) - linear @ self._anchor])
