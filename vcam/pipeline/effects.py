"""Zoom, auto-framing, and brightening for a person in poor light."""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from vcam_engines.base import Frame, get_size
from vcam_engines.pose.person import Person

_FULL_VIEW = np.array([0.5, 0.5, 1.0])
_MIN_VIEW_SIZE = 1 / 2
# The margin around a head, in face radii.
_ABOVE, _BELOW, _BESIDE = 4, 6.5, 5
_DEAD_ZONE = np.array([0.08, 0.08, 0.18])  # of the view's size
_EASING_SECONDS, _ABSENCE_TIMEOUT_SECONDS = 0.35, 2.0


class AutoFramer:
    """The visible region: its center and its size, as fractions of the frame."""

    def __init__(self) -> None:
        self._target = self._halfway = self._view = _FULL_VIEW
        self._time = self._seen_at = -math.inf
        self._shown = _FULL_VIEW

    def update(self, frame: Frame, time: float, people: Sequence[Person] | None, zoom: float) -> None:
        """Advance the view towards `people`, which is None if auto-framing is off."""
        seconds, self._time = min(max(time - self._time, 0), 0.1), time
        if people:
            target, self._seen_at = _compute_view(people, frame), time
            if (np.abs(target - self._target) > _DEAD_ZONE * self._target[2]).any():
                self._target = target
        elif people is None or not 0 <= time - self._seen_at <= _ABSENCE_TIMEOUT_SECONDS:
            self._target = _FULL_VIEW
        # Two lags in a row start a move gently, as well as ending it so.
        weight = 1 - math.exp(-seconds / _EASING_SECONDS)
        self._halfway = self._halfway + weight * (self._target - self._halfway)
        self._view = self._view + weight * (self._halfway - self._view)
        if np.abs(self._view - self._target).max() < 3e-4:
            self._view = self._halfway = self._target
        self._shown = _clamp_view(self._view / (1, 1, zoom))

    def crop(self, frame: Frame) -> Frame:
        if (length := self._shown[2]) == 1:
            return frame
        size = get_size(frame)
        to_frame = np.column_stack([np.eye(2) * length, (self._shown[:2] - length / 2) * size + (length - 1) / 2])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(np.asarray(frame), to_frame, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def transform_keypoints(self, keypoints: np.ndarray) -> np.ndarray:
        return np.column_stack([(keypoints[:, :2] - self._shown[:2]) / self._shown[2] + 0.5, keypoints[:, 2]])

    @property
    def view(self) -> tuple[float, ...]:
        return tuple(self._shown)


def _compute_view(people: Sequence[Person], frame: Frame) -> np.ndarray:
    lows = np.min([person.head - person.size * np.array([_BESIDE, _ABOVE]) for person in people], 0) / get_size(frame)
    highs = np.max([person.head + person.size * np.array([_BESIDE, _BELOW]) for person in people], 0) / get_size(frame)
    length = min(max(*(highs - lows), _MIN_VIEW_SIZE), 1)
    return _clamp_view(np.array([(lows[0] + highs[0]) / 2, lows[1] + length / 2, length]))


def _clamp_view(view: np.ndarray) -> np.ndarray:
    return np.array([*view[:2].clip(view[2] / 2, 1 - view[2] / 2), view[2]])


def brighten_foreground(image: np.ndarray, alpha: np.ndarray, strength: float) -> None:
    """Brighten the shadows of the foreground only, in place."""
    left, top, width, height = cv2.boundingRect(alpha)
    if width:
        box = np.s_[top : top + height, left : left + width]
        gain = cv2.multiply(
            cv2.LUT(image[box], _compute_gain_table(strength)), cv2.merge([alpha[box]] * 3), scale=1 / 255
        )
        image[box] += gain


@lru_cache(1)
def _compute_gain_table(strength: float) -> np.ndarray:
    """Up to two stops in the shadows. Black and white stay, so noise in the dark is not turned to gray."""
    levels, gain = np.linspace(0, 1, 256), 4**strength
    return (255 * (gain * levels / (1 + (gain - 1) * levels) - levels)).astype(np.uint8)
