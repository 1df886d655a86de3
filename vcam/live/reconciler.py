"""Brings the worker's pipeline in line with the requested settings, and reports the result. It never rolls back."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from vcam_engines.nvidia import system
from vcam_models.errors import VcamError

from ..media.image_ops import DRIVER_FORMAT
from ..pipeline.async_resource import AsyncResource
from ..pipeline.frame_pipeline import BackgroundError, FramePipeline
from ..pipeline.loaders import ResourceLoader
from ..settings import OPAQUE_BACKGROUND, Settings
from .messages import ConfigApplied, ConfigRejected, Message, OutputConfig, WorkerConfig
from .quality_controller import LoadSample, QualityController
from .sources.capture import check_camera


class SettingsReconciler:
    def __init__(
        self,
        output_config: OutputConfig,
        config: WorkerConfig,
        avoids_gpu: bool,
        send_message: Callable[[Message], None],
    ) -> None:
        self._output_config, self._send_message = output_config, send_message
        self._quality_controller = QualityController()
        self._avoids_gpu = avoids_gpu and system.has_gpu()
        self.config = config
        self._applied_serial = -1
        self.camera = config.settings.camera
        """The last requested camera that was not rejected."""
        self._background_error: tuple[object, str] | None = None
        self._pose_error = ""
        self.pipeline = FramePipeline(self._resolve_settings(config.settings), DRIVER_FORMAT, output_config.size)
        self.loader = ResourceLoader(output_config.size, "live")
        try:
            self.loader.request_settings(self.pipeline.settings)
        except VcamError as error:
            self._reject(["people", "model"], error, is_reported=True)
            raise

    @property
    def is_loading(self) -> bool:
        return any(resource.is_loading for resource in self.loader.all)

    @property
    def warning(self) -> str:
        settings, warnings = self.config.settings, []
        if self._background_error:
            warnings.append(f"{self._background_error[1]} The {OPAQUE_BACKGROUND} background stands in.")
        if settings.pose and self._pose_error and not self.loader.tracker.value:
            effect = "Nobody is shown" if settings.people == "presenter" else "Running with pose off"
            warnings.append(f"{effect}. {self._pose_error}")
        if self._avoids_gpu and settings.engine == "auto":
            warnings.append("The matting crashed twice, so the GPU is left alone until vcam starts again.")
        return " ".join(warnings)

    def reconcile(self, config: WorkerConfig | None) -> None:
        """Accept `config`, if there is one, and activate the resources that have finished loading."""
        if config:
            self._accept_config(config)
        for resource in self.loader.all:
            try:
                resource.activate_loaded()
            except VcamError as error:
                self._handle_load_error(resource, error)
        # The tracker does not count: its download can take minutes, and frames flow meanwhile.
        is_loading = self.loader.background.is_loading or self.loader.engine.is_loading
        if self._applied_serial != self.config.serial and not is_loading:
            self._applied_serial = self.config.serial
            self._send_message(ConfigApplied(self._applied_serial))

    def reload(self, error: Exception) -> None:
        """Reset the pipeline after `error`, and load again whatever is missing or has failed."""
        self.pipeline.reset(keep_presenter=True)
        if isinstance(error, BackgroundError):
            self.loader.background.discard()
        self.loader.engine.clear_failure()
        self.loader.request_settings(self.pipeline.settings)

    def update_quality(self, load: LoadSample) -> None:
        if self.config.settings.quality == "auto":
            self._quality_controller.observe(load)
            self._request_settings()

    def _accept_config(self, config: WorkerConfig) -> None:
        previous, self.config = self.config, config
        if config.presenter_epoch != previous.presenter_epoch:
            self.pipeline.presenter.reset()
        if self._background_error and self._background_error[0] != config.settings.background:
            self._background_error = None
        if config.settings.camera != self.camera:
            try:
                check_camera(config.settings.camera, self._output_config, config.own_device)
                self.camera = config.settings.camera
            except VcamError as error:
                self._reject(["camera"], error)
        self._request_settings()

    def _handle_load_error(self, resource: AsyncResource[Any], error: VcamError) -> None:
        if resource is self.loader.tracker and not resource.value:
            self._pose_error = str(error)
            return
        self._reject(resource.keys, error, is_reported=not resource.loaded_for)
        if resource.loaded_for:  # the previous one stays active
            return
        if resource is self.loader.engine:
            raise error
        self._background_error = self.config.settings.background, str(error)
        self._request_settings()

    def _reject(self, keys: Iterable[str], error: VcamError, is_reported: bool = False) -> None:
        values = {key: getattr(self.config.settings, key) for key in keys}
        self._send_message(ConfigRejected(values, str(error), is_reported))

    def _request_settings(self) -> None:
        try:
            self.loader.request_settings(settings := self._resolve_settings(self.config.settings))
            self.pipeline.apply_settings(settings)
        except VcamError as error:
            self._reject(["people", "model"], error)

    def _resolve_settings(self, settings: Settings) -> Settings:
        return replace(
            settings,
            quality=self._quality_controller.quality if settings.quality == "auto" else settings.quality,
            engine="openvino" if self._avoids_gpu and settings.engine == "auto" else settings.engine,
            background=OPAQUE_BACKGROUND if self._background_error else settings.background,
        )
