"""One running camera with its output, its saved settings and its control socket."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import Any, Self

from vcam_models.errors import VcamError

from ..live.messages import OutputConfig
from ..live.service import CameraService
from ..live.sinks.base import ReconnectingSink, Sink
from ..media.file_io import is_same_file
from ..settings import Settings
from .server import AlreadyRunning, Server
from .settings_store import SettingsStore
from .value_parser import resolve_value

_LOAD_SECONDS = 30


class Session:
    """A context manager. `options` override the saved settings, and are not saved themselves."""

    def __init__(
        self,
        output_config: OutputConfig,
        options: dict[str, Any],
        stop: Event,
        output: Path | None = None,
        overwrite: bool = False,
        has_window: bool = False,
    ) -> None:
        self.show_window: Callable[[], None] | None = None
        self._output, self._setting, self._ended = output, Lock(), Event()
        introduction = []
        with ExitStack() as stack:
            try:
                self._server: Server | None = stack.enter_context(closing(Server()))
            except (VcamError, OSError) as error:
                if isinstance(error, AlreadyRunning) and not output:
                    raise
                cause = "another vcam is running" if isinstance(error, AlreadyRunning) else error
                self._server = None
                introduction.append(f"`vcam set` will not reach this camera: {cause}.")
            stack.callback(self._ended.set)
            self.saved = stack.enter_context(closing(SettingsStore()))
            settings = self.saved.settings.with_changes(**options)
            sink = stack.enter_context(
                closing(_open_sink(output_config, settings, output, overwrite, has_window, stop, stack))
            )
            self.sink = sink
            if not output and not has_window:
                introduction.append(f'In your call app, pick the camera called "{sink.name}". Ctrl-C stops it.')
            self.camera = CameraService(
                output_config,
                settings,
                sink,
                stop,
                self.saved.save_changes,
                not has_window,
                "background" in options,
                introduction,
            )
            self.camera.get_settings_warning = lambda: self.saved.warning
            if self._server:
                self._server.start(self.handle)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def handle(self, request: dict[str, Any]) -> dict[str, Any]:
        match request:
            case {"command": "status"}:
                return self.camera.get_status()
            case {"command": "set", "key": str(key), "value": str(text), "directory": str(directory)}:
                return {"value": self._set(key, text, Path(directory))}
            case {"command": "quit"}:
                self.camera.stop.set()
                self._ended.wait(_LOAD_SECONDS)  # so that a recording is whole when the command returns
                return {}
            case {"command": "show"} if self.show_window:
                self.show_window()
                return {}
            case {"command": "show"}:
                raise VcamError("`vcam run` is running, and it has no window. Stop it with `vcam quit` first.")
        raise VcamError("That is not a request that this vcam knows.")

    def _set(self, key: str, text: str, directory: Path) -> Any:
        with self._setting:  # two quick toggles must not both read the same value
            value = resolve_value(key, text, self.camera.settings, self.saved.gallery, directory)
            if (
                self._output
                and isinstance(value, str)
                and "\0" not in value
                and is_same_file(Path(value), self._output)
            ):
                raise VcamError(f"{value} is about to be replaced by this recording. Choose another file.")
            outcome = self.camera.update_settings(**{key: value})
            requested = self.camera.settings.to_dict()[key]
        try:
            outcome.result(_LOAD_SECONDS)
        except TimeoutError as error:
            raise VcamError(
                f"{key} has not taken effect after {_LOAD_SECONDS} s. vcam keeps trying, and saves it if it does."
            ) from error
        except CancelledError as error:
            raise VcamError(f"A later change replaced {key} before it had loaded.") from error
        return requested


def _open_sink(
    output_config: OutputConfig,
    settings: Settings,
    output: Path | None,
    overwrite: bool,
    reconnects: bool,
    stop: Event,
    stack: ExitStack,
) -> Sink:
    if output:
        from ..live.sinks.recording import Recording, open_recording_file

        path = stack.enter_context(open_recording_file(output, settings.inputs, overwrite))
        return Recording(path, output_config.size, output_config.rate, stop)
    from ..live.sinks.virtual_camera import VirtualCamera

    open_camera = partial(VirtualCamera, output_config.size, output_config.rate)
    return ReconnectingSink(open_camera) if reconnects else open_camera()
