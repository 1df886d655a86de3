"""Processes frames with resources that are already loaded. The live camera, `Processor` and file commands share it."""

from typing import NamedTuple

import numpy as np

from vcam_engines.base import RGB_OUTPUT, Engine, Frame, OutputFormat, RenderBackground, RenderResult, get_size
from vcam_engines.cpu.masks import render_mask
from vcam_engines.pose.person import Person
from vcam_engines.pose.presenter import PresenterSelector
from vcam_models.blur import Blur
from vcam_models.errors import VcamError
from vcam_models.manifest import Size
from vcam_models.skeleton import Control
from vcam_models.utils.profiling import mark_stage

from ..backgrounds.static import Background
from ..media.image_ops import resize_to_fill, rotate_image
from ..settings import Settings
from . import effects
from .hidden_people import blur_without_people
from .pose_scheduler import PoseScheduler
from .scene_detector import SceneDetector


class BackgroundError(VcamError):
    """A background that had loaded failed to give a frame."""


class Resources(NamedTuple):
    engine: Engine
    background: Background | None
    """None if the loaded background is `none`."""
    tracker: PoseScheduler | None
    is_tracker_loading: bool


class FramePipeline:
    def __init__(self, settings: Settings, output_format: OutputFormat = RGB_OUTPUT, size: Size | None = None) -> None:
        """If there is a `size`, each frame is cropped and resized to it after its rotation."""
        self.settings = settings
        self.presenter = PresenterSelector()
        self.people: tuple[Person, ...] = ()
        self.control: Control | None = None
        self._output_format, self._size = output_format, size
        self._control_key: tuple[object, ...] = ()
        self._framer = effects.AutoFramer()
        self._scene = SceneDetector()
        self._is_tracker_stale = False
        self._previous: RenderResult | None = None

    def apply_settings(self, settings: Settings) -> None:
        previous, self.settings = self.settings, settings
        if settings.people != previous.people:
            self.presenter.reset()
        self._is_tracker_stale |= (settings.pose, settings.rotation) != (previous.pose, previous.rotation)

    def reset(self, keep_presenter: bool = False) -> None:
        """Treat the next frame as the start of a new scene."""
        self._scene = SceneDetector()
        if not keep_presenter:
            self.presenter.reset()

    def process_frame(self, frame: Frame, time: float, resources: Resources) -> RenderResult:
        settings, engine = self.settings, resources.engine
        if settings.rotation or self._size not in (None, get_size(frame)):
            rotated = rotate_image(np.asarray(frame), settings.rotation)
            frame = resize_to_fill(rotated, self._size or get_size(rotated))
        if is_new_scene := self._scene.update(frame, time):
            engine.reset()
        if resources.tracker and (is_new_scene or self._is_tracker_stale):
            resources.tracker.restart()
        self._is_tracker_stale = False
        mark_stage("scene")
        is_control_unchanged = self._update_pose_control(frame, time, resources)
        mark_stage("pose")
        frame = self._framer.crop(frame)
        background = self._get_background(frame, time, resources.background)
        previous, self._previous = self._previous, None
        if isinstance(background, Blur) and self.control and self.control.hide:
            alpha = previous.alpha if previous and not is_new_scene else None
            background = blur_without_people(np.asarray(frame), background, self.control.hide, alpha)
        mark_stage("background")
        is_presenter_absent = settings.people == "presenter" and not any(each.is_presenter for each in self.people)
        if self._scene.is_blank or is_presenter_absent:
            engine.reset()
            return _render_background_only(frame, background, self._scene.is_blank)
        is_low_motion = self._scene.is_low_motion and is_control_unchanged
        arguments = self.control, settings.edge, is_low_motion, self._output_format
        rendering = engine.render(frame, Blur() if background is frame else background, *arguments)
        self._previous = rendering if settings.people == "presenter" else None
        if background is not frame and not settings.lift:
            return rendering
        image = np.array(frame) if background is frame else rendering.image
        if settings.lift:
            effects.brighten_foreground(image, rendering.alpha, settings.lift)
        return RenderResult(image, rendering.alpha, rendering.coefficients)

    def _get_background(self, frame: Frame, time: float, background: Background | None) -> RenderBackground:
        if background is None:  # passthrough ends when it is deselected, not when its replacement has loaded
            return frame if self.settings.is_passthrough else Blur()
        try:
            return background.get_frame(time, get_size(frame))
        except VcamError as error:
            raise BackgroundError(str(error)) from error

    def _update_pose_control(self, frame: Frame, time: float, resources: Resources) -> bool:
        """Update `people`, the framing and `control`. Return whether `control` is unchanged."""
        settings, is_hiding = self.settings, self.settings.people == "presenter"
        self.people = ()
        if settings.pose and resources.tracker and not self._scene.is_blank:
            self.people = resources.tracker.update(frame, time, self._scene, self.presenter if is_hiding else None)
        kept = [person for person in self.people if person.is_presenter or not is_hiding]
        self._framer.update(frame, time, kept if settings.framing else None, settings.zoom)
        has_pose = settings.pose and (resources.tracker is not None or resources.is_tracker_loading)
        if (key := (self.people, is_hiding, has_pose, self._framer.view)) == self._control_key:
            return True
        hidden = [person for person in self.people if person not in kept]
        keep, hide = (
            [self._framer.transform_keypoints(person.get_keypoints(frame)) for person in group]
            for group in (kept, hidden)
        )
        self.control = Control(keep, hide, not is_hiding) if has_pose else None
        self._control_key = key
        return False


def _render_background_only(frame: Frame, background: RenderBackground, is_blank: bool) -> RenderResult:
    if is_blank and isinstance(background, Blur):
        background = np.full(frame.shape, np.asarray(frame)[::8, ::8].mean((0, 1)).round(), np.uint8)
    return render_mask(frame, np.zeros((48, 80)), background)
