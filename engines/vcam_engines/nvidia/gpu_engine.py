"""What the two GPU engines share: device memory, input updates and transfers. They differ in their compiler."""

from abc import abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from vcam_models.blur import Blur
from vcam_models.edge import compute_edge_transform
from vcam_models.manifest import Model, Size
from vcam_models.utils.profiling import mark_stage

from ..base import DeviceFrame, Engine, Frame, RenderParams, RenderResult, get_size
from .cuda_runtime import DeviceArray, Memory, Program, Stream, allocate_arrays
from .ports import get_step_ports, get_unpack_ports
from .system import require_gpu
from .transfer import FrameUploader, ResultDownloader

type Arrays = dict[str, DeviceArray]


class _Step(NamedTuple):
    """Everything that depends on the frame's size."""

    program: Program
    inputs: Arrays
    state: Memory
    uploader: FrameUploader
    downloader: ResultDownloader
    unpackers: dict[Size, Future[tuple[Program, Arrays]]]
    """By the size of the decoder's frames."""
    cached_inputs: dict[str, object]


class GpuEngine(Engine):
    is_on_gpu = True

    def __init__(self, model: Model, quality: str, full_precision: bool = False) -> None:
        super().__init__(model, quality, full_precision)
        self.gpu = require_gpu()
        self._stream, self._compiler = Stream(), ThreadPoolExecutor(1, "compile")
        self._step: _Step | None = None

    @abstractmethod
    def _compile_step(self, frame_size: Size, arrays: Arrays, state: Memory) -> Program:
        """Return a warmed-up program over `get_step_ports`' arrays. It updates `state` in place."""

    @abstractmethod
    def _compile_unpack(self, arrays: Arrays) -> Program:
        """Return a warmed-up program over `get_unpack_ports`' arrays."""

    def _prepare(self, frame_size: Size) -> None:
        self._release_step()
        stream, ports = self._stream, get_step_ports(self.model, frame_size, self.input_size, not self.full_precision)
        (_, inputs), (state_memory, state), (output_memory, outputs) = (allocate_arrays(p, stream) for p in ports)
        stream.synchronize()
        program = self._compile_step(frame_size, inputs | state | outputs, state_memory)
        transfers = FrameUploader(inputs["frame"], stream), ResultDownloader(output_memory, outputs, stream)
        self._step = _Step(program, inputs, state_memory, *transfers, {}, {})

    def reset(self) -> None:
        if self._step:
            self._stream.zero(self._step.state)

    def close(self) -> None:
        self._compiler.shutdown(cancel_futures=True)
        self._release_step()

    def _release_step(self) -> None:
        if self._step:
            self._step.uploader.close()
        self._frame_size, self._step = None, None

    def _render(self, frame: Frame, params: RenderParams) -> RenderResult:
        step = self._step
        assert step
        self._update_inputs(step, params)
        if not self._try_unpack(step, frame, "frame"):
            step.uploader.upload(np.asarray(frame))
        mark_stage("upload")
        step.program(self._stream)
        rendering = step.downloader.download(params.output_format)
        mark_stage("graph and download")
        return rendering

    def _update_inputs(self, step: _Step, params: RenderParams) -> None:
        def has_changed(name: str, value: object) -> bool:
            previous, step.cached_inputs[name] = step.cached_inputs.get(name), value
            return previous != value if isinstance(value, int | float) else previous is not value

        background = params.background
        if not isinstance(background, Blur) and has_changed("backdrop", background):  # noqa: SIM102
            if not self._try_unpack(step, background, "backdrop"):
                self._stream.upload(step.inputs["backdrop"], np.asarray(background))
        if has_changed("tightness", params.tightness):
            for name, values in zip(
                ("edge_factor", "edge_addend"), compute_edge_transform(params.tightness), strict=True
            ):
                self._stream.upload(step.inputs[name], values)
        for name, value in (
            ("sigma", background.sigma(self.grid) if isinstance(background, Blur) else 0),
            ("conditioned", params.control is not None),
            ("control", self._draw_control_planes(params)),
            ("yuv_matrix", params.output_format.yuv_matrix),
        ):
            if name in step.inputs and value is not None and has_changed(name, value):
                self._stream.upload(step.inputs[name], value)

    def _try_unpack(self, step: _Step, frame: Frame, name: str) -> bool:
        """Convert a decoder's frame into input `name` on the device. Live, that starts once it is compiled."""
        if not isinstance(frame, DeviceFrame):
            return False
        if frame.source_size not in step.unpackers:
            step.unpackers[frame.source_size] = self._compiler.submit(self._load_unpacker, frame)
        if self.mode == "live" and not step.unpackers[frame.source_size].done():
            return False
        program, arrays = step.unpackers[frame.source_size].result()
        luma, chroma, rgb = arrays["luma"], arrays["chroma"], arrays["rgb"]
        self._stream.copy(luma.address, frame.address, luma.port.nbytes)
        self._stream.copy(chroma.address, frame.address + luma.port.nbytes, chroma.port.nbytes)
        self._stream.upload(arrays["rgb_matrix"], frame.rgb_matrix)
        program(self._stream)
        self._stream.copy(step.inputs[name].address, rgb.address, rgb.port.nbytes)
        return True

    def _load_unpacker(self, frame: DeviceFrame) -> tuple[Program, Arrays]:
        stream = Stream()
        _, arrays = allocate_arrays(get_unpack_ports(frame.source_size, get_size(frame)), stream)
        stream.synchronize()
        return self._compile_unpack(arrays), arrays
