"""Schedules the pose tracker and marks the presenter."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from vcam_engines.base import DeviceFrame, ExecutionMode, Frame
from vcam_engines.pose.person import Person
from vcam_engines.pose.portrait_filter import PortraitFilter
from vcam_engines.pose.presenter import PresenterSelector

from .scene_detector import SceneDetector

if TYPE_CHECKING:
    from vcam_engines.pose.tracker import Tracker

_MOVING_SECONDS, _STILL_SECONDS, _SEARCH_SECONDS = 0.2, 1.0, 0.55
_RESPONSE_TIMEOUT_SECONDS = 0.06
_HELD_SECONDS = 0.45  # one missed run must not make the presenter blink


class PoseScheduler:
    """The tracker runs beside the frames. Live, its answer is taken when it is ready.

    Otherwise it is taken a fixed time later, and at once for a new scene, so that results can be repeated.
    """

    def __init__(self, tracker: "Tracker", mode: ExecutionMode) -> None:
        self._tracker = tracker
        self._is_live, self._is_photo = mode == "live", mode == "photo"
        self._portrait_filter = PortraitFilter()
        self._thread = ThreadPoolExecutor(1, "pose")
        self.restart()

    def restart(self) -> None:
        """Discard the tracking state, because the next frame is unrelated to the previous ones."""
        self.has_result = False
        self._detected: tuple[Person, ...] = ()
        self._tracked_frame: np.ndarray | None = None
        self._marked: tuple[bool, tuple[Person, ...]] | None = None
        self._held: tuple[Person, float] | None = None
        self._running: Future[tuple[list[Person], np.ndarray]] | None = None
        self._last_run: tuple[float, np.ndarray] | None = None
        self._searched_at = self._last_time = -math.inf

    def update(
        self, frame: Frame, time: float, scene: SceneDetector, presenter: PresenterSelector | None
    ) -> tuple[Person, ...]:
        """Return the tracked people. It is the same tuple until the result changes."""
        self._collect_result(time)
        if self._running is None and self._is_due(time, scene):
            search, is_first = time - self._searched_at > _SEARCH_SECONDS, self._last_run is None
            self._searched_at, self._last_run = time if search else self._searched_at, (time, scene.pattern)
            stable = frame if self._is_live or isinstance(frame, DeviceFrame) else frame.copy()
            self._running = self._thread.submit(self._run, stable, time, search, is_first)
        self._last_time = time
        self._collect_result(time)
        self._held = self._held if presenter else None
        is_held_too_long = self._held and time - self._held[1] > _HELD_SECONDS and self._is_holding()
        if self._marked is None or self._marked[0] != bool(presenter) or is_held_too_long:
            self._marked = (
                bool(presenter),
                self._mark_presenter(presenter, time) if presenter else self._detected,
            )
        return self._marked[1]

    def _collect_result(self, time: float) -> None:
        if self._running and (self._running.done() if self._is_live else self._is_result_due(time)):
            running, self._running = self._running, None
            people, self._tracked_frame = running.result()
            self._detected, self._marked, self.has_result = tuple(people), None, True

    def _is_result_due(self, time: float) -> bool:
        return not (self.has_result and self._last_run) or time - self._last_run[0] > _RESPONSE_TIMEOUT_SECONDS

    def _is_due(self, time: float, scene: SceneDetector) -> bool:
        if self._last_run is None:
            return True
        # By the next frame, so that five runs a second is a floor at any frame rate.
        waited = time - self._last_run[0] + (time - self._last_time) - 1e-4
        is_moving = self._is_holding() or scene.has_moved_since(self._last_run[1])
        return waited > (_MOVING_SECONDS if is_moving else _STILL_SECONDS)

    def _run(self, frame: Frame, time: float, search: bool, is_first: bool) -> tuple[list[Person], np.ndarray]:
        if is_first:
            self._tracker.reset()
            self._portrait_filter = PortraitFilter()
        people = self._tracker.run(pixels := np.asarray(frame), time, search)
        return people if self._is_photo else self._portrait_filter.select_real_people(people, pixels), pixels

    def _is_holding(self) -> bool:
        return self._held is not None and all(person.id != self._held[0].id for person in self._detected)

    def _mark_presenter(self, presenter: PresenterSelector, time: float) -> tuple[Person, ...]:
        # Colors are sampled from the frame that the keypoints belong to, since the person may have moved on.
        if self._tracked_frame is None:
            return ()
        if match := presenter.find(self._detected, self._tracked_frame):
            self._held = replace(match, is_presenter=True), time
        elif self._held and (time - self._held[1] > _HELD_SECONDS or self._is_occupied(self._held[0])):
            self._held = None
        others = tuple(person for person in self._detected if person is not match)
        return (self._held[0], *others) if self._held else others

    def _is_occupied(self, previous: Person) -> bool:
        return any(math.dist(person.head, previous.head) < 4 * previous.size for person in self._detected)

    def close(self) -> None:
        self._thread.shutdown()
