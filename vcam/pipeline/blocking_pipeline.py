"""A pipeline with its loader, for callers that can wait: `Processor` and the file commands."""

import logging
from contextlib import ExitStack

import numpy as np

from vcam_engines.base import RGB_OUTPUT, Engine, ExecutionMode, Frame, OutputFormat, RenderResult, get_size
from vcam_engines.pose import model_files
from vcam_models.manifest import Size

from ..settings import Settings
from .frame_pipeline import FramePipeline
from .loaders import ResourceLoader

_logger = logging.getLogger(__name__)
_STILL_IMAGE_PASSES = 4
_ULTRA_STILL_IMAGE_PASSES = 1  # a pass takes a second on a CPU


class BlockingPipeline:
    def __init__(
        self,
        settings: Settings,
        frame_size: Size,
        mode: ExecutionMode = "video",
        output_format: OutputFormat = RGB_OUTPUT,
    ) -> None:
        self.pipeline = FramePipeline(settings, output_format)
        self._loader = ResourceLoader(settings.get_rotated_size(frame_size), mode)
        with ExitStack() as on_error:
            on_error.callback(self.close)
            self.apply_settings(settings)
            on_error.pop_all()

    @property
    def engine(self) -> Engine:
        return self._resources.engine

    def apply_settings(self, settings: Settings) -> None:
        """Load and apply all of `settings`, or else raise and apply none."""
        if settings.pose and not settings.pose_models and not self._loader.tracker.value:
            model_files.locate(None)  # a download belongs on this thread, where Ctrl-C stops it
        self._loader.request_settings(settings)
        if errors := [error for resource in self._loader.all if (error := resource.error())]:
            for resource in self._loader.all:
                resource.cancel_load()
            raise errors[0]
        for resource in self._loader.all:
            resource.activate_loaded()
        resources = self._loader.get_resources()
        assert resources
        self._resources = resources
        self.pipeline.apply_settings(settings)

    def process_frame(self, frame: Frame, time: float) -> RenderResult:
        self._loader.frame_size = self.pipeline.settings.get_rotated_size(get_size(frame))
        return self.pipeline.process_frame(frame, time, self._resources)

    def process_still_image(self, photo: np.ndarray) -> RenderResult:
        """Process `photo` repeatedly from a reset, so that the recurrent state converges."""
        self.pipeline.reset()
        is_large = "ultra" in self.engine.model.manifest.input_sizes
        for _ in range((_ULTRA_STILL_IMAGE_PASSES if is_large else _STILL_IMAGE_PASSES) - 1):
            self.process_frame(photo, 0)
        return self.process_frame(photo, 0)

    def log_engine(self) -> None:
        _logger.info("Engine: %s (%s)", self.engine.name, self.engine.reason)

    def close(self) -> None:
        self._loader.close()
