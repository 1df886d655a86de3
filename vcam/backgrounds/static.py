"""Backgrounds that do not move."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from vcam_engines.base import RenderBackground
from vcam_models.blur import Blur
from vcam_models.manifest import Size


class Background(ABC):
    @abstractmethod
    def get_frame(self, time: float, size: Size) -> RenderBackground:
        """Return the frame for `time` and `size`. The caller must not mutate it."""

    def close(self) -> None:  # noqa: B027 - only a video holds anything
        """Release files and threads."""


class BlurBackground(Background):
    def __init__(self, blur: Blur) -> None:
        self._blur = blur

    def get_frame(self, time: float, size: Size) -> RenderBackground:
        return self._blur


class StaticBackground(Background):
    def __init__(self, draw: Callable[[Size], np.ndarray]) -> None:
        self._draw = lru_cache(1)(draw)

    def get_frame(self, time: float, size: Size) -> RenderBackground:
        return self._draw(size)
