"""What the compositor's reference and its CPU kernel must agree on about the blur."""

import math
from dataclasses import dataclass

from .manifest import Size

PERSON_WEIGHT = 1e-3
"""Relative to the background's weight of 1. It is above 0 so that the blur is defined far behind the person."""


@dataclass(frozen=True)
class Blur:
    """Selects a blur of the camera background."""

    strength: float = 0.5

    def sigma(self, grid: Size) -> float:
        """Return sigma in cells of `grid`: 0.8% to 6.4% of the frame's mean dimension, at any quality."""
        return 0.008 * 8**self.strength * math.sqrt(math.prod(grid))
