"""`engine=auto`: the CPU, until a GPU engine has matched its output and beaten its time, and again if that fails."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from statistics import median_low
from typing import NamedTuple

import numpy as np

from vcam_models.blur import Blur
from vcam_models.manifest import Model, Size
from vcam_models.skeleton import Control

from . import registry
from .base import Engine, EngineError, Frame, RenderParams, RenderResult

_SAMPLE_COUNT, _TIMING_ROUNDS = 4, 3
_TOLERANCE = 2.0  # mean levels of 255; half precision differs by about a tenth of this


class _Sample(NamedTuple):
    frame: np.ndarray
    control: Control | None


class AutoEngine(Engine):
    """For files, the GPU is validated on the first frame, so that one engine makes the whole result.

    Live, it is validated on another thread while the CPU runs, on the first frames that hold a person.
    """

    def __init__(self, model: Model, quality: str, previous: Engine | None = None) -> None:
        """If `previous` is a validated GPU engine at another quality, this one starts on the GPU."""
        super().__init__(model, quality)
        self._cpu = registry.open_engine("openvino", model, quality)
        self._samples: list[_Sample] = []
        self._candidates: list[str] = []
        self._validator = ThreadPoolExecutor(1, "validate")
        self._validation: Future[tuple[Engine, str]] | None = None
        self._activate(self._cpu, "a GPU engine has yet to be validated")
        if isinstance(previous, AutoEngine) and previous.is_on_gpu:
            self._samples = previous._samples
            if previous.model == model:
                self._activate(registry.open_on_gpu(previous.name, model, quality), previous.reason)
                return
        try:
            self._candidates = registry.list_gpu_engines()
        except EngineError as error:
            self.reason = str(error)

    def _activate(self, engine: Engine, reason: str) -> None:
        self._active, self.name, self.reason, self.is_on_gpu = engine, engine.name, reason, engine.is_on_gpu
        engine.mode = self.mode
        engine.reset()

    def _prepare(self, frame_size: Size) -> None:
        self._cpu.prepare(frame_size)

    def warm_up(self, conditioned: bool) -> None:
        assert self._frame_size
        self._cpu.mode = self._active.mode = self.mode
        self._cpu.warm_up(conditioned)
        if self._candidates and self.mode == "photo":
            self._candidates, self.reason = [], "one photo takes less time on the CPU than a GPU engine needs to start"
        if self._candidates and len(self._samples) == _SAMPLE_COUNT:
            self._activate(*self._start_validation().result())
        self._active.prepare(self._frame_size)

    def reset(self) -> None:
        self._active.reset()

    def close(self) -> None:
        self._validator.shutdown()
        if self._validation and not self._validation.exception():
            self._validation.result()[0].close()
        self._active.close()
        self._cpu.close()

    def _render(self, frame: Frame, params: RenderParams) -> RenderResult:
        if self._candidates and self.mode != "live":
            self._samples = [_Sample(np.array(frame), params.control)] * _SAMPLE_COUNT
            self._activate(*self._start_validation().result())
        if self._validation and self._validation.done():
            validation, self._validation = self._validation, None
            self._activate(*validation.result())
        if self._active is not self._cpu:
            try:
                return self._active.render(frame, *params)
            except Exception as error:  # a GPU library can raise anything, and the CPU engine replaces it
                self._active.close()
                self._activate(self._cpu, f"{self.name} failed: {error}")
        rendering = self._cpu.render(frame, *params)
        if self._candidates and rendering.alpha.any():
            self._samples = [*self._samples, _Sample(np.array(frame), params.control)]
            if len(self._samples) == _SAMPLE_COUNT:
                self._validation = self._start_validation()
        return rendering

    def _start_validation(self) -> Future[tuple[Engine, str]]:
        names, self._candidates = self._candidates, []
        return self._validator.submit(self._validate_gpu_engines, names, self._samples)

    def _validate_gpu_engines(self, names: Sequence[str], samples: Sequence[_Sample]) -> tuple[Engine, str]:
        with closing(registry.open_engine("openvino", self.model, self.quality, full_precision=True)) as reference:
            expected = [reference.render(frame, Blur(), control) for frame, control in samples]
        with closing(registry.open_engine("openvino", self.model, self.quality)) as cpu:
            cpu_milliseconds = _measure_milliseconds(cpu, samples[:2])
        rejections = []
        for name in names:
            candidate = None
            try:
                candidate = registry.open_on_gpu(name, self.model, self.quality)
                for (frame, control), rendering in zip(samples, expected, strict=True):
                    _require_match(candidate.render(frame, Blur(), control), rendering)
                milliseconds = _measure_milliseconds(candidate, [*samples] * _TIMING_ROUNDS)
                timing = f"{milliseconds:.1f} ms a frame against {cpu_milliseconds:.1f} ms on the CPU"
                if milliseconds >= cpu_milliseconds:
                    raise EngineError(f"it took {timing}")
            except Exception as error:  # as above
                rejections.append(f"{name} was rejected: {error}")
                if candidate:
                    candidate.close()
            else:
                return candidate, f"it matched the CPU's result, and took {timing}"
        return self._cpu, "; ".join(rejections)


def _measure_milliseconds(engine: Engine, samples: Sequence[_Sample]) -> float:
    """Return the lower median of a frame's time. An untimed pass over the first sample compiles."""
    times = []
    for frame, control in (samples[0], *samples):
        started = time.perf_counter()
        engine.render(frame, Blur(), control)
        times.append(1000 * (time.perf_counter() - started))
    return median_low(times[1:])


def _require_match(actual: RenderResult, expected: RenderResult) -> None:
    for actual_array, expected_array in ((actual.alpha, expected.alpha), (actual.image, expected.image)):
        difference = np.abs(actual_array.astype(np.int16) - expected_array).mean()
        if difference > _TOLERANCE:
            raise EngineError(f"its result is {difference:.1f}/255 away from the CPU's")
