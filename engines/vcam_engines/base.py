"""The interface that every engine implements."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np

from vcam_models.blur import Blur
from vcam_models.errors import VcamError
from vcam_models.manifest import Model, Size
from vcam_models.skeleton import Control


class DeviceFrame(ABC):
    """A decoded frame in GPU memory, as contiguous NV12. `np.asarray` downloads it as RGB bytes of `shape`."""

    address: int
    source_size: Size
    """Of the NV12, which is resized to `shape`."""
    shape: tuple[int, int, int]
    rgb_matrix: np.ndarray

    @abstractmethod
    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray: ...

    @abstractmethod
    def sample_rows(self, row_count: int) -> np.ndarray:
        """Return about `row_count` evenly spaced rows as gray RGB, without downloading the rest."""


type Frame = np.ndarray | DeviceFrame
type RenderBackground = Frame | Blur
"""An image of the frame's size, or a blur of the camera background. An image must not be mutated after `render`."""
type ExecutionMode = Literal["photo", "video", "live"]
"""Live, no frame may wait for the compiler."""


class EngineError(VcamError):
    """The engine has no valid matte for a frame."""


class OutputFormat(NamedTuple):
    """What the caller reads from each `RenderResult`. A GPU engine downloads anything else only when it is read."""

    download: Literal["picture", "i420", None] = "picture"
    yuv_matrix: np.ndarray | None = None
    """3x4, from RGB levels. With it, a GPU engine also packs the composite as I420."""

    @property
    def has_i420(self) -> bool:
        return self.yuv_matrix is not None


RGB_OUTPUT = OutputFormat()


class RenderParams(NamedTuple):
    """The parameters for rendering one frame."""

    background: RenderBackground
    control: Control | None = None
    """None for pose off."""
    tightness: float = 0
    is_low_motion: bool = False
    """True if motion is low and `control` is unchanged; the engine may then reuse the cached deep features."""
    output_format: OutputFormat = RGB_OUTPUT


class RenderResult:
    """The results for one frame. They stay valid after later frames, and belong to the caller."""

    def __init__(self, image: np.ndarray, alpha: np.ndarray, coefficients: np.ndarray) -> None:
        self.image, self.alpha, self.coefficients = image, alpha, coefficients

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.coefficients).all())

    @property
    def i420(self) -> np.ndarray | None:
        """The composite as flat planes, if the engine packed it by `OutputFormat.yuv_matrix`."""
        return None


def get_size(frame: Frame) -> Size:
    return frame.shape[1], frame.shape[0]


class Engine(ABC):
    """Turns frames into composites, and keeps the recurrent state between them. Not for two threads at once."""

    name: str
    reason = "as asked"
    """Why this engine is the one that runs."""
    is_on_gpu = False
    mode: ExecutionMode = "video"
    """Set before `warm_up`."""

    def __init__(self, model: Model, quality: str, full_precision: bool = False) -> None:
        self.model, self.quality, self.full_precision = model, quality, full_precision
        self._frame_size: Size | None = None
        self._drawn: tuple[Control, np.ndarray] | None = None

    def prepare(self, frame_size: Size) -> None:
        """Compile and allocate for frames of this size. A size change resets the recurrent state."""
        if frame_size != self._frame_size:
            self._frame_size, self._drawn = None, None
            self.input_size = self.model.manifest.input_size(self.quality, frame_size)
            self.grid = self.model.manifest.grid(self.input_size)
            self._prepare(frame_size)
            self._frame_size = frame_size
            self.reset()

    def warm_up(self, conditioned: bool) -> None:  # noqa: B027 - a GPU engine uses one compiled graph for both
        """Compile what frames with pose on (`conditioned`) or off need. Call it after `prepare`, on any thread."""

    def render(
        self,
        frame: Frame,
        background: RenderBackground,
        control: Control | None = None,
        tightness: float = 0,
        is_low_motion: bool = False,
        output_format: OutputFormat = RGB_OUTPUT,
    ) -> RenderResult:
        """Composite `frame`, which is contiguous RGB bytes. A result that is not finite is never returned."""
        self.prepare(get_size(frame))
        if not isinstance(background, Blur) and background.shape != frame.shape:  # no kernel checks its bounds
            raise ValueError(f"The background is {background.shape}, but the frame is {frame.shape}.")
        params = RenderParams(
            background, control if self.model.manifest.has_control else None, tightness, is_low_motion, output_format
        )
        for _ in range(2):  # the NaN may come from the recurrent state
            rendering = self._render(frame, params)
            if rendering.is_finite:
                return rendering
            self.reset()
        raise EngineError(
            f"Engine {self.name!r} returned NaN or Inf coefficients after a state reset (quality={self.quality}). "
            "Try another --engine or --model."
        )

    @abstractmethod
    def reset(self) -> None:
        """Reset the recurrent state."""

    def close(self) -> None:  # noqa: B027 - most engines hold nothing that Python does not free
        """Release the device's memory."""

    def _draw_control_planes(self, params: RenderParams) -> np.ndarray | None:
        """Return the control planes, cached for as long as the control is the same object."""
        if params.control is None:
            return None
        if self._drawn is None or self._drawn[0] is not params.control:
            self._drawn = params.control, params.control.draw(self.input_size)
        return self._drawn[1]

    @abstractmethod
    def _prepare(self, frame_size: Size) -> None: ...

    @abstractmethod
    def _render(self, frame: Frame, params: RenderParams) -> RenderResult: ...
