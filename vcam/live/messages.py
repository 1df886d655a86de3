"""The messages between the main process and its worker."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from vcam_models.errors import VcamError
from vcam_models.manifest import Size

from ..settings import FRAME_RATE, LIVE_SIZE, Settings

if TYPE_CHECKING:
    from vcam_engines.pose.presenter import AppearanceModel

MAX_DIMENSION, MAX_RATE = 4096, 120

type View = Literal["picture", "matte", "skeleton"]


class StartupError(VcamError):
    """The camera failed before its first composite while `fail_fast` was set."""


class DriverHangError(VcamError):
    """A thread is blocked in a driver, and only a new process can recover."""


@dataclass(frozen=True)
class OutputConfig:
    """The output parameters, which are constant while the camera runs."""

    size: Size = LIVE_SIZE
    rate: int = FRAME_RATE
    timeout_scale: float = 1
    """The factor for every timeout."""

    def __post_init__(self) -> None:
        if any(length % 2 or not 32 <= length <= MAX_DIMENSION for length in self.size):
            width, height = self.size
            raise VcamError(
                f"Call apps refuse {width}x{height}. Use even sides from 32 to {MAX_DIMENSION}, such as 1280x720."
            )
        if not 1 <= self.rate <= MAX_RATE:
            raise VcamError(f"The frame rate must be from 1 to {MAX_RATE}, not {self.rate}.")


@dataclass(frozen=True)
class WorkerConfig:
    """The worker's complete configuration, so that only the newest one matters."""

    settings: Settings
    serial: int = 0
    has_consumers: bool = False
    """If False, the worker closes the capture device and skips inference."""
    view: View | None = None
    """What the window previews, if it is open."""
    own_device: str | None = None
    """The virtual camera's, which must not be taken for a webcam."""
    presenter_epoch: int = 0
    """It counts changes of `people`, so that two which coalesce still choose the presenter again."""


@dataclass(frozen=True)
class RecoveryState:
    """The state that a restarted worker needs to keep the same webcam and the same presenter."""

    camera: tuple[str | None, str] | None = None
    """The setting, and the identity of the camera that it led to."""
    presenter: "AppearanceModel | None" = None
    crashes: int = 0
    """The number of worker crashes and hangs."""


@dataclass(frozen=True)
class WorkerStatus:
    engine: str = ""
    engine_reason: str = ""
    quality: str = ""
    presenter: str = ""
    """Under `presenter`: "shown", or "absent"."""
    problem: str = ""
    """The reason that there is no composite."""
    warning: str = ""
    """How the output differs from the requested settings."""


@dataclass(frozen=True)
class FrameReady:
    """The shared frame buffer has a new composite."""

    captured_at: float


@dataclass(frozen=True)
class Heartbeat:
    is_busy: bool = False
    """If True, the start timeout applies until the next message."""


@dataclass(frozen=True)
class WorkerIdle:
    """The worker sends no heartbeat until it receives a config with a later serial."""

    serial: int


@dataclass(frozen=True)
class ConfigApplied:
    """The worker has applied the config of this serial, except for values that it has rejected."""

    serial: int


@dataclass(frozen=True)
class ConfigRejected:
    """A resource for these requested values failed to load."""

    values: dict[str, Any]
    cause: str
    is_reported: bool
    """Whether the worker's `WorkerStatus` also gives the cause."""


@dataclass(frozen=True)
class LogMessage:
    level: int
    text: str


@dataclass(frozen=True)
class Failure:
    cause: str


type Message = (
    FrameReady
    | Heartbeat
    | WorkerIdle
    | ConfigApplied
    | ConfigRejected
    | LogMessage
    | RecoveryState
    | WorkerStatus
    | Failure
)
