"""Detects when the recurrent state no longer describes the camera's scene."""

import cv2
import numpy as np

from vcam_engines.base import DeviceFrame, Frame

_LONG_GAP_SECONDS = 2.0
_BLANK_LEVELS = 4
_CUT_CORRELATION = 0.5
_MOTION, _LARGE_MOTION = 0.004, 0.02  # in any one cell of the pattern, whose cells are 0.024 on average


class SceneDetector:
    def __init__(self) -> None:
        self.is_blank = False
        self.is_low_motion = False
        """Whether no region of the last frame differs much from the frame before."""
        self._last: tuple[np.ndarray, float, tuple[int, ...]] | None = None

    @property
    def pattern(self) -> np.ndarray:
        """Of the last frame, which must not be blank."""
        assert self._last
        return self._last[0]

    def has_moved_since(self, pattern: np.ndarray, beyond: float = _MOTION) -> bool:
        return bool(np.abs(self.pattern - pattern).max() > beyond)

    def update(self, frame: Frame, time: float) -> bool:
        """Record `frame`, and return True after a cut, a long gap, a step back in time, a new size or a blank frame."""
        pixels = frame.sample_rows(72) if isinstance(frame, DeviceFrame) else frame
        thumbnail = cv2.resize(cv2.resize(pixels, (128, 72)), (32, 18), interpolation=cv2.INTER_AREA)
        planes = np.array(cv2.split(thumbnail), np.float32).reshape(3, -1)
        self.is_blank = bool(np.ptp(planes, axis=1).max() <= _BLANK_LEVELS)
        last, self._last = self._last, None
        if self.is_blank:
            return True
        # Correlation ignores exposure, so a lamp going on is no cut.
        pattern = (planes - planes.mean(1, keepdims=True)).ravel()
        pattern /= np.linalg.norm(pattern)
        self._last = pattern, time, frame.shape
        self.is_low_motion = last is not None and not self.has_moved_since(last[0], _LARGE_MOTION)
        if last is None or frame.shape != last[2]:
            return True
        return not 0 <= time - last[1] <= _LONG_GAP_SECONDS or pattern @ last[0] < _CUT_CORRELATION
