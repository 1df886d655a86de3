"""Loads the pipeline's engine, background and tracker, each on its own thread."""

from contextlib import ExitStack
from threading import Event

from vcam_engines.auto import AutoEngine
from vcam_engines.base import Engine, ExecutionMode
from vcam_engines.pose import model_files
from vcam_engines.registry import open_engine
from vcam_models.errors import VcamError
from vcam_models.manifest import Size, open_model

from ..backgrounds.factory import open_background
from ..backgrounds.static import Background
from ..settings import QUALITIES, Settings
from .async_resource import AsyncResource
from .frame_pipeline import Resources
from .pose_scheduler import PoseScheduler
from .thread_priority import lower_thread_priority


class ResourceLoader:
    """`BlockingPipeline` waits for its resources, and the live worker polls them."""

    def __init__(self, frame_size: Size, mode: ExecutionMode) -> None:
        self.frame_size = frame_size
        self._mode, self._is_live = mode, mode == "live"
        self._engine_attempted = Event()
        self._is_pose_on = False
        self.background = AsyncResource(("background",), self._load_background)
        self.engine: AsyncResource[Engine] = AsyncResource(("quality", "engine", "model"), self._load_engine)
        self.tracker = AsyncResource(("pose_models",), self._load_tracker)
        self.all = self.background, self.engine, self.tracker

    def request_settings(self, settings: Settings) -> None:
        """Start loading whatever `settings` need, and return at once."""
        if settings.quality not in QUALITIES:
            raise VcamError(f"Only the live camera has quality=auto. Choose one of: {', '.join(QUALITIES)}.")
        if settings.people == "presenter" and not open_model(settings.model).manifest.has_control:
            raise VcamError(f"The model {settings.model} takes no poses, so it cannot show only the presenter.")
        self.background.request_load(settings)
        self.engine.request_load(settings)
        if settings.pose and not self._is_pose_on and not self.tracker.is_loading:
            self.tracker.cancel_load()  # turning pose on again retries a failed download
        self._is_pose_on = settings.pose
        # Live, it is preloaded if it needs no download, so that turning pose on is instant.
        if settings.pose or (self._is_live and (model_files.get_cache_directory() / model_files.LANDMARKS).exists()):
            self.tracker.request_load(settings)

    def get_resources(self) -> Resources | None:
        """Return the active resources, or None until an engine and a background have loaded."""
        if not (self.engine.value and self.background.loaded_for):
            return None
        return Resources(self.engine.value, self.background.value, self.tracker.value, self.tracker.is_loading)

    def close(self) -> None:
        for resource in self.all:
            resource.close()

    def _load_background(self, settings: Settings) -> Background | None:
        if self._is_live:
            lower_thread_priority()
        background = open_background(settings.background, self.frame_size if self._is_live else None)
        if background:
            background.get_frame(0, self.frame_size)
        return background

    def _load_engine(self, settings: Settings) -> Engine:
        with ExitStack() as always, ExitStack() as on_error:
            always.callback(self._engine_attempted.set)
            model = open_model(settings.model)
            if settings.engine == "auto":
                engine: Engine = AutoEngine(model, settings.quality, self.engine.value)
            else:
                engine = open_engine(settings.engine, model, settings.quality)
            on_error.callback(engine.close)
            engine.mode = self._mode
            engine.prepare(self.frame_size)
            engine.warm_up(settings.pose)
            on_error.pop_all()
        return engine

    def _load_tracker(self, settings: Settings) -> PoseScheduler:
        directory = model_files.locate(settings.pose_models)
        if self._is_live:  # the engine is needed first, and its compiler uses every core
            self._engine_attempted.wait()
        try:
            from vcam_engines.pose import blazepose, tracker
        except ModuleNotFoundError as error:  # a GPU host that runs the source uninstalled
            raise model_files.PoseUnavailable(f"Pose needs {error.name}. Install it, or use --no-pose.") from error
        return PoseScheduler(tracker.Tracker(blazepose.BlazePose(directory)), self._mode)
