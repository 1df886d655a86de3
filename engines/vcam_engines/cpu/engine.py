"""The network on OpenVINO, with the compositor's CPU kernel."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

import numpy as np

from vcam_models.blur import Blur
from vcam_models.edge import compute_edge_transform
from vcam_models.manifest import Model, Size
from vcam_models.skeleton import Control
from vcam_models.utils.profiling import mark_stage

from ..base import Engine, Frame, RenderParams, RenderResult, get_size
from . import kernel, resampling
from .graphs import CONTEXT, Variant, build_variant_graph
from .runtime import compile_graph, ov

_MAX_REUSES = 2
# Below this, a second thread saves a tenth of the time for a third more CPU, which a call cannot spare.
_ONE_THREAD_PIXELS = 100_000


class OpenVinoEngine(Engine):
    """Compiles each variant of the network separately, so that a frame runs only the subgraphs that it needs."""

    name = "openvino"

    def __init__(self, model: Model, quality: str, full_precision: bool = False) -> None:
        super().__init__(model, quality, full_precision)
        self._requests: dict[Variant, Future[ov.InferRequest | None]] = {}
        self._compiler, self._lock = ThreadPoolExecutor(1, "compile"), Lock()
        self._states: dict[str, list[ov.Tensor]] = {}
        self._context: ov.Tensor | None = None
        self._reuses = 0

    def _prepare(self, frame_size: Size) -> None:
        with self._lock:
            self._requests = {key: request for key, request in self._requests.items() if key.size == self.input_size}
        # Two of each take turns, so that the network writes the next state where it will read it.
        self._states = {
            tensor.name: [ov.Tensor(ov.Type.f32, tensor.shape(self.input_size)) for _ in range(2)]
            for tensor in self.model.manifest.state
        }

    def warm_up(self, conditioned: bool) -> None:
        deep = Variant(self.input_size, conditioned and self.model.manifest.has_control)
        requests = [self._request(deep)]
        if self.mode == "video":
            requests.append(self._request(deep._replace(is_deep=False)))
        kernel.compiled()
        for request in requests:
            request.result()
        if self.mode == "live":  # so that toggling pose is instant
            self._request(deep._replace(conditioned=not deep.conditioned and self.model.manifest.has_control))

    def _request(self, variant: Variant) -> Future[ov.InferRequest | None]:
        with self._lock:
            if variant not in self._requests:
                self._requests[variant] = self._compiler.submit(self._compile, variant)
            return self._requests[variant]

    def _compile(self, variant: Variant) -> ov.InferRequest | None:
        graph = build_variant_graph(self.model, variant)
        is_light = self.model.manifest.architecture and math.prod(variant.size) < _ONE_THREAD_PIXELS
        threads = 1 if is_light else 2
        return compile_graph(graph, threads, self.full_precision).create_infer_request() if graph else None

    def reset(self) -> None:
        self._context = None
        for current, _ in self._states.values():
            current.data[:] = 0

    def close(self) -> None:
        self._compiler.shutdown(cancel_futures=True)

    def _render(self, frame: Frame, params: RenderParams) -> RenderResult:
        frame = np.asarray(frame)
        params = self._select_compiled_variant(params) if self.mode == "live" else params
        lowres_frame = resampling.downscale(frame, self.input_size)
        mark_stage("downscale")
        coefficients, background = self._infer(lowres_frame, params), params.background
        mark_stage("network")
        with np.errstate(all="ignore"):  # `render` deals with values that are not numbers
            if params.tightness:
                factor, addend = compute_edge_transform(params.tightness)
                coefficients = coefficients * factor + addend
            if isinstance(background, Blur):
                background = resampling.blur_background(
                    lowres_frame, coefficients, background.sigma(self.grid), get_size(frame)
                )
                mark_stage("blur")
            rendering = RenderResult(*kernel.blend(frame, coefficients, np.asarray(background)), coefficients)
        mark_stage("composite")
        return rendering

    def _select_compiled_variant(self, params: RenderParams) -> RenderParams:
        """Substitute the compiled variant for one that is still compiling, unless a person must be hidden."""
        requested = Variant(self.input_size, params.control is not None)
        other = self._requests.get(requested._replace(conditioned=not requested.conditioned))
        if self._request(requested).done() or not (other and other.done()):
            return params
        if params.control is None:
            return params._replace(control=Control(), is_low_motion=False)
        return params._replace(control=None, is_low_motion=False) if params.control.keeps_unknown else params

    def _infer(self, lowres_frame: np.ndarray, params: RenderParams) -> np.ndarray:
        variant, planes = self._variant(params), self._draw_control_planes(params)
        request = self._request(variant).result()
        assert request
        request.get_tensor("small").data[0] = lowres_frame.transpose(2, 0, 1)
        if planes is not None:
            request.get_tensor("control").data[0] = planes
        if not variant.is_deep:
            request.set_tensor(CONTEXT, self._context)
        for tensor in variant.states(self.model):
            pair = self._states[tensor.name]
            request.set_tensor(tensor.name, pair[0])
            request.set_tensor(tensor.next_name, pair[1])
            pair.reverse()
        request.infer(share_outputs=True)
        self._reuses = 0 if variant.is_deep else self._reuses + 1
        if variant.is_deep and request.model_outputs[-1].any_name == CONTEXT:
            self._context = request.get_tensor(CONTEXT)
        return request.get_tensor("coefficients").data.copy()

    def _variant(self, params: RenderParams) -> Variant:
        variant = Variant(self.input_size, params.control is not None, is_deep=False)
        is_fresh = params.is_low_motion and self._context is not None and self._reuses < _MAX_REUSES
        if is_fresh and self.mode != "photo" and (self._request(variant).done() or self.mode == "video"):
            return variant
        return variant._replace(is_deep=True)
