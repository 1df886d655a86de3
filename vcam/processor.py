"""The Python interface."""

import inspect
import math
import os
from pathlib import Path
from typing import Any, Self

import numpy as np

from vcam_engines.base import RenderResult
from vcam_engines.pose.person import Person
from vcam_models.errors import VcamError

from .pipeline.blocking_pipeline import BlockingPipeline
from .settings import FRAME_RATE, LIVE_SIZE, Settings


class Result:
    """The result for one frame. It stays valid after later calls."""

    def __init__(self, rendering: RenderResult, people: tuple[Person, ...]) -> None:
        self._rendering = rendering
        self.image = rendering.image
        """The composite: height x width x 3, uint8 RGB."""
        self.people = people
        """Those whom the tracker follows; empty with pose off."""

    @property
    def alpha(self) -> np.ndarray:
        """The matte that made it: height x width, uint8. A GPU engine downloads it when it is first read."""
        return self._rendering.alpha


class Processor:
    """Replaces the background in a sequence of frames. The constructor loads everything, or raises `VcamError`.

    It holds recurrent state, so use one per video, and call it from one thread at a time.
    """

    def __init__(
        self,
        *,
        background: str | Path = Settings.background,
        pose: bool = Settings.pose,
        people: str = Settings.people,
        quality: str = Settings.quality,
        engine: str = Settings.engine,
        model: str | os.PathLike[str] | None = None,
        pose_models: str | os.PathLike[str] | None = None,
        edge: float = Settings.edge,
        lift: float = Settings.lift,
        zoom: float = Settings.zoom,
        framing: bool = Settings.framing,
        rotation: int = Settings.rotation,
    ) -> None:
        settings = Settings(background, quality, engine, edge=edge, lift=lift, zoom=zoom, rotation=rotation)
        settings = settings.with_changes(pose=pose, people=people, framing=framing)
        self._runner = BlockingPipeline(settings.with_changes(model=model, pose_models=pose_models), LIVE_SIZE)
        self._is_closed = False
        self.reset()

    @property
    def engine(self) -> str:
        """The engine that runs."""
        return self._runner.engine.name

    @property
    def engine_reason(self) -> str:
        return self._runner.engine.reason

    def process(self, frame: np.ndarray, time: float | None = None) -> Result:
        """`frame` is height x width x 3 uint8 RGB. `time` is in seconds; without it, frames are 1/30 s apart."""
        self._require_open()
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
            actual = f"{frame.dtype} of shape {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
            raise VcamError(f"A frame must be a uint8 RGB array of shape (height, width, 3), not {actual}.")
        if time is not None:
            if not math.isfinite(time):
                raise VcamError(f"A frame's time must be a number of seconds, not {time}.")
            self._known_time, self._frames_since = float(time), 0
        time = self._known_time + self._frames_since / FRAME_RATE
        self._frames_since += 1
        rendering = self._runner.process_frame(np.ascontiguousarray(frame), time)
        return Result(rendering, self._runner.pipeline.people)

    def change(self, **options: Any) -> None:
        """Apply the constructor's options from the next frame on. If it raises, nothing has changed."""
        self._require_open()
        if unknown := options.keys() - inspect.signature(Processor).parameters.keys():
            raise VcamError(f"A Processor has no option called {unknown.pop()!r}.")
        self._runner.apply_settings(self._runner.pipeline.settings.with_changes(**options))

    def _require_open(self) -> None:
        if self._is_closed:
            raise VcamError("This Processor is closed. Make a new one.")

    def reset(self) -> None:
        """Start a new scene: clear the recurrent state and the presenter, and return the time to 0."""
        self._runner.pipeline.reset()
        self._known_time, self._frames_since = 0.0, 0

    def close(self) -> None:
        self._is_closed = True
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
