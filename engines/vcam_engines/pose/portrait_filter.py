"""Rejects portraits on a wall or a shelf: tracks that have never moved and are not where a caller sits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vcam_models.skeleton import HIPS, SHOULDERS

from .person import Person

# A caller's position, in fractions of the frame.
_MIN_HIP_Y, _MIN_SHOULDER_Y, _MAX_CENTER_OFFSET = 0.8, 0.55, 0.25
_THUMBNAIL_WIDTH = 160
_MIN_DISPLACEMENT_RADII, _PATCH_RADII = 0.35, 2.5
# Mean and median absolute differences, in standard deviations of the frame.
_MIN_PATCH_CHANGE, _MIN_CAMERA_CHANGE = 0.2, 0.1


class _Anchor(NamedTuple):
    person: Person
    thumbnail: np.ndarray


class PortraitFilter:
    def __init__(self) -> None:
        self._anchors: dict[int, _Anchor] = {}
        self._real_ids: set[int] = set()

    def select_real_people(self, people: Sequence[Person], frame: np.ndarray) -> list[Person]:
        """Return those of `people` who have ever moved relative to the background, or been in a caller's position."""
        self._real_ids |= {person.id for person in people if _is_in_caller_position(person.get_keypoints(frame))}
        unverified = [person for person in people if person.id not in self._real_ids]
        previous, self._anchors = self._anchors, {}
        if not unverified:
            return list(people)
        thumbnail = _make_thumbnail(frame)
        for person in unverified:
            anchor = previous.get(person.id)
            if anchor is None or np.median(change := np.abs(thumbnail - anchor.thumbnail)) > _MIN_CAMERA_CHANGE:
                self._anchors[person.id] = _Anchor(person, thumbnail)
            elif _has_moved(anchor.person, person, change, _THUMBNAIL_WIDTH / frame.shape[1]):
                self._real_ids.add(person.id)
            else:
                self._anchors[person.id] = anchor
        return [person for person in people if person.id in self._real_ids]


def _is_in_caller_position(keypoints: np.ndarray) -> bool:
    """Return whether the body reaches the frame's bottom. The tracker also extrapolates a portrait's hips that far."""
    x, shoulder_y = keypoints[SHOULDERS, :2].mean(0)
    is_low_or_central = shoulder_y > _MIN_SHOULDER_Y or abs(x - 0.5) < _MAX_CENTER_OFFSET
    return bool(keypoints[HIPS, 1].mean() > _MIN_HIP_Y and is_low_or_central)


def _make_thumbnail(frame: np.ndarray) -> np.ndarray:
    """Return gray levels with a mean of 0 and a deviation of 1, so that a change of exposure is not motion."""
    size = _THUMBNAIL_WIDTH, max(1, round(_THUMBNAIL_WIDTH * frame.shape[0] / frame.shape[1]))
    gray = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA).astype(np.float32)
    return (gray - gray.mean()) / (gray.std() + 1)


def _has_moved(before: Person, after: Person, change: np.ndarray, scale: float) -> bool:
    """Require both signs: keypoints alone jitter, and pixels alone change when someone passes in front."""
    reach = _PATCH_RADII * before.size
    left, top, right, bottom = (np.hstack([before.head - reach, before.head + reach]) * scale).clip(0).astype(int)
    patch = change[top : bottom + 1, left : right + 1]
    is_displaced = math.dist(before.head, after.head) > _MIN_DISPLACEMENT_RADII * before.size
    return bool(is_displaced and patch.size and patch.mean() > _MIN_PATCH_CHANGE)
