"""Test footage made from scikit-image's astronaut (NASA, public domain)."""

from typing import NamedTuple

import numpy as np

from vcam.bench.sample_frames import get_astronaut_keypoints
from vcam_models.skeleton import Control


class Region(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def of(self, image):
        height, width = image.shape[:2]
        rows = slice(round(self.top * height), round(self.bottom * height))
        return image[rows, round(self.left * width) : round(self.right * width)]


FACE = Region(0.40, 0.32, 0.48, 0.52)
BACKGROUND = Region(0.72, 0.05, 0.95, 0.5)
KEYPOINTS = get_astronaut_keypoints()
CONTROLS = (None, Control([KEYPOINTS]), Control([KEYPOINTS], [], False))


def mean_difference(first, second):
    return np.abs(np.asarray(first, float) - second).mean()
