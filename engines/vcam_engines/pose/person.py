"""What the tracker reports."""

from dataclasses import dataclass

import numpy as np

from vcam_models.skeleton import FACE, face_radius

from ..base import Frame


@dataclass(frozen=True, eq=False)
class Person:
    """A tracked person."""

    id: int
    """The same for as long as they stay in view."""
    joints: np.ndarray
    """33 x 3, in BlazePose's order: x and y in pixels of the frame, and visibility from 0 to 1."""
    is_presenter: bool = False

    @property
    def head(self) -> np.ndarray:
        return self.joints[FACE, :2].mean(0)

    @property
    def size(self) -> float:
        return face_radius(self.joints)

    def get_keypoints(self, frame: Frame) -> np.ndarray:
        return self.joints / (*frame.shape[1::-1], 1)
