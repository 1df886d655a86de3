"""TensorRT as far as a CPU allows: real plans are built, and the engine runs on a fake GPU."""

import gc
import pickle
import sys
from contextlib import closing
from types import ModuleType

import cv2
import numpy as np
import onnx
import platformdirs
import pytest
import tensorrt_rtx as trt
from cli import run_cli, run_cli_expecting_error
from cuda.bindings import driver, runtime
from fake_gpu import H100, FakeCuda
from regions import CONTROLS, mean_difference

from vcam import Processor
from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.media.image_ops import DRIVER_FORMAT, to_i420
from vcam_engines.auto import AutoEngine
from vcam_engines.base import EngineError
from vcam_engines.nvidia import system
from vcam_engines.nvidia.graph import build_step_graph, build_unpack_graph
from vcam_engines.nvidia.plan import TensorRt
from vcam_engines.nvidia.ports import get_step_ports, get_unpack_ports
from vcam_engines.nvidia.tensorrt_engine import TensorRtEngine
from vcam_engines.torch_engine import TorchEngine
from vcam_models.blur import Blur


def parse_ports(graph):
    onnx.checker.check_model(graph, full_check=True)
    logger = TensorRt().logger
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(graph.SerializeToString())
    tensors = [*map(network.get_input, range(network.num_inputs)), *map(network.get_output, range(network.num_outputs))]
    return {tensor.name: (tuple(tensor.shape), trt.nptype(tensor.dtype)) for tensor in tensors}


@pytest.mark.parametrize(("quality", "min_bytes"), [("balanced", 5e6), ("ultra", 45e6)])
def test_engine_build_needs_no_gpu_and_caches_its_plan(tmp_path, model, large_model, quality, min_bytes):
    directory = (large_model if quality == "ultra" else model).directory
    for name, options in (("first", ()), ("again", ()), ("turing", ("--turing",))):
        run_cli("engine", "build", "--model", directory, "--quality", quality, "--output", tmp_path / name, *options)
    first, again, turing = ((tmp_path / name).read_bytes() for name in ("first", "again", "turing"))
    assert min(len(first), len(turing)) > min_bytes
    assert first == again != turing
    assert "already exists" in run_cli_expecting_error("engine", "build", "--output", tmp_path / "first")


@pytest.mark.parametrize(("frame_size", "half"), [((333, 517), True), ((334, 518), True), ((334, 518), False)])
def test_step_graph_has_the_ports_that_the_engine_binds(model, frame_size, half):
    inputs, state, outputs = get_step_ports(model, frame_size, (192, 320), half)
    next_state = {tensor.next_name: state[tensor.name] for tensor in model.manifest.state}
    assert parse_ports(build_step_graph(model, frame_size, (192, 320), half)) == inputs | state | outputs | next_state


@pytest.mark.parametrize("frame_size", [(640, 360), (333, 187)])
@pytest.mark.parametrize("target", ["", "turing"])
def test_unpack_graph_has_its_ports_and_builds(frame_size, target):
    ports = get_unpack_ports((640, 360), frame_size)
    assert parse_ports(build_unpack_graph(ports)) == ports
    assert TensorRt(target=target).ensure_plan(build_unpack_graph(ports)).stat().st_size > 1000


def test_parse_failure_carries_tensorrt_error_text():
    graph = build_unpack_graph(get_unpack_ports((64, 32), (64, 32)))
    graph.graph.node[-1].op_type = "NoSuchOperator"
    with pytest.raises(EngineError, match=r"failed to parse the model: .*(NoSuchOperator|[Pp]lugin)"):
        TensorRt().ensure_plan(graph)


def test_every_faked_call_exists():
    assert all(hasattr(runtime, name) or hasattr(driver, name) for name in dir(FakeCuda) if name.startswith("cu"))
    for owner, names in {
        trt.Runtime: ["deserialize_cuda_engine"],
        trt.ICudaEngine: ["create_runtime_config", "create_execution_context"],
        trt.IRuntimeConfig: ["create_runtime_cache", "set_runtime_cache", "cuda_graph_strategy"],
        trt.IRuntimeCache: ["serialize", "deserialize"],
        trt.IExecutionContext: ["set_tensor_address", "execute_async_v3"],
    }.items():
        assert all(hasattr(owner, name) for name in names)


def assert_matches_reference(engine, model, frames):
    reference, presenter = TorchEngine(model, "fast"), CONTROLS[2]
    backgrounds = [Blur(), frames[0], frames[0], Blur(1), frames[5], frames[5]]
    option_sets = [(None, 0), (presenter, 0), *[(presenter, 0.5)] * 4]
    results = [
        [each.render(frame, background, *render_options) for each in (engine, reference)]
        for frame, background, render_options in zip(frames, backgrounds, option_sets, strict=False)
    ]
    for actual, expected in results:
        assert mean_difference(actual.image, expected.image) < 0.1
        assert mean_difference(actual.alpha, expected.alpha) < 0.1
    engine.reset()
    assert np.array_equal(engine.render(frames[0], Blur()).coefficients, results[0][0].coefficients)


def test_engine_matches_the_reference_and_frees_its_memory(fake_gpu, model, frames):
    with closing(TensorRtEngine(model, "fast")) as engine:
        assert_matches_reference(engine, model, frames)
        assert engine.render(frames[0][:301, :200].copy(), Blur()).alpha.shape == (301, 200)
    assert not fake_gpu.cuda.device_blocks
    assert not fake_gpu.cuda.pinned_blocks


def test_plain_tensorrt_runs_where_tensorrt_rtx_does_not(fake_gpu, model, frames, monkeypatch):
    fake_gpu.info = H100
    with pytest.raises(EngineError, match=r"RTX does not support the NVIDIA H100 .* install .*tensorrt-cu13"):
        TensorRtEngine(model, "fast")
    plain = ModuleType("tensorrt")
    vars(plain).update({name: getattr(trt, name) for name in ("ILogger", "Runtime", "__version__", "__spec__")})
    monkeypatch.setitem(sys.modules, "tensorrt", plain)
    assert_matches_reference(TensorRtEngine(model, "fast"), model, frames)
    assert [path.name.endswith("-NVIDIA_H100.plan") for path in platformdirs.user_cache_path("vcam").glob("*.*")] == [1]


def test_frame_costs_one_upload_and_one_download_and_the_matte_none_until_read(fake_gpu, model):
    engine, frames = TensorRtEngine(model, "fast"), generate_astronaut_frames(2, (1920, 1080))
    for frame in frames:
        fake_gpu.cuda.transfers.clear()
        rendering = engine.render(frame, frames[0], CONTROLS[1], output_format=DRIVER_FORMAT)
    assert fake_gpu.cuda.locate(rendering.i420.ctypes.data, rendering.i420.nbytes) == "pinned"
    assert [size for kind, size in fake_gpu.cuda.transfers if kind == "down"] == [256 + frame.nbytes // 2]
    assert fake_gpu.cuda.count_transferred_bytes()["up"] == frame.nbytes
    assert rendering.alpha is rendering.alpha
    assert fake_gpu.cuda.transfers[-1] == ("down", 1920 * 1080)
    actual, expected = (
        cv2.cvtColor(each.reshape(-1, 1920), cv2.COLOR_YUV2RGB_I420)
        for each in (rendering.i420, to_i420(rendering.image))
    )
    assert mean_difference(actual, expected) < 1


def test_retained_results_stay_valid_in_bounded_gpu_memory(fake_gpu, frames):
    options, block_counts = {"engine": "tensorrt", "quality": "fast", "pose": False}, []
    with Processor(**options) as eager, Processor(**options) as lazy:
        expected, actual = [eager.process(frame).alpha for frame in frames * 2], []
        for frame in frames * 2:
            actual.append(lazy.process(frame))
            block_counts.append(len(fake_gpu.cuda.device_blocks) + len(fake_gpu.cuda.pinned_blocks))
    assert block_counts[-1] == block_counts[12]
    assert all(np.array_equal(result.alpha, alpha) for result, alpha in zip(actual, expected, strict=True))
    assert np.array_equal(pickle.loads(pickle.dumps(actual[-1])).image, actual[-1].image)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_coefficients_are_detected_on_the_device(fake_gpu, model, frames, value):
    engine = TensorRtEngine(model, "fast")
    engine.render(frames[0], Blur())
    engine._stream.upload(engine._step.inputs["edge_addend"], np.array([0] * 7 + [value]))
    with pytest.raises(EngineError, match="NaN or Inf"):
        engine.render(frames[0], Blur())


def test_kernel_cache_is_saved_after_warm_up_and_a_damaged_plan_is_rebuilt(fake_gpu, model):
    cache = platformdirs.user_cache_path("vcam")
    TensorRtEngine(model, "fast").prepare((64, 36))
    assert int(next(cache.glob("*.kernels")).read_bytes()) == fake_gpu.execution_count > 0
    TensorRtEngine(model, "fast").prepare((64, 36))
    assert fake_gpu.build_count == 1
    next(cache.glob("*.plan")).write_bytes(b"truncated")
    TensorRtEngine(model, "fast").prepare((64, 36))
    assert fake_gpu.build_count == 2
    fake_gpu.load_error = "Error Code 6: incompatible device"
    with pytest.raises(EngineError, match=r"load its plan: .*Error Code 6: incompatible device"):
        TensorRtEngine(model, "fast").prepare((64, 36))
    assert any(cache.glob("*.plan"))


def test_auto_takes_a_valid_gpu_and_leaves_a_lost_one(fake_gpu, model, frames):
    engine = AutoEngine(model, "fast")
    alpha = engine.render(frames[0], Blur()).alpha
    assert engine.name == "tensorrt"
    assert "matched the CPU's result" in engine.reason
    fake_gpu.cuda.is_lost = True
    assert mean_difference(engine.render(frames[0], Blur()).alpha, alpha) < 1
    assert engine.name == "openvino"
    assert "tensorrt failed: CUDA failed with cudaErrorLaunchFailure" in engine.reason


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"is_wrong": True}, "away from the CPU's"),
        ({"delay_seconds": 0.5, "cpu_penalty_milliseconds": 0}, "ms on the CPU"),
    ],
)
def test_auto_rejects_a_wrong_or_slow_gpu(fake_gpu, model, frames, fault, reason):
    vars(fake_gpu).update(fault)
    engine = AutoEngine(model, "fast")
    assert engine.render(frames[0], Blur()).alpha[:50, -100:].max() == 0
    assert engine.name == "openvino"
    assert reason in engine.reason
    gc.collect()
    assert not fake_gpu.cuda.device_blocks


def test_live_auto_runs_on_the_cpu_until_validated_and_validates_the_large_network_too(
    fake_gpu, model, large_model, frames
):
    engine, names = AutoEngine(model, "fast"), []
    engine.mode = "live"
    while "tensorrt" not in names and len(names) < 5000:
        engine.render(frames[0], Blur())
        names.append(engine.name)
    assert names[:4] == ["openvino"] * 4
    assert names[-1] == AutoEngine(model, "best", engine).name == "tensorrt"
    large = AutoEngine(large_model, "fast", engine)
    large.mode = "live"
    large.prepare((640, 360))
    assert large.name == "openvino"
    large.warm_up(False)
    assert large.name == "tensorrt"


def test_auto_leaves_one_photo_to_the_cpu(fake_gpu, model, frames):
    engine = AutoEngine(model, "fast")
    engine.mode = "photo"
    engine.prepare((640, 360))
    engine.warm_up(False)
    engine.render(frames[0], Blur())
    assert (engine.name, fake_gpu.build_count) == ("openvino", 0)


def test_missing_gpu_is_named(model, monkeypatch):
    monkeypatch.setattr(system, "query_gpu", lambda: None)
    with pytest.raises(EngineError, match="No NVIDIA GPU"):
        TensorRtEngine(model, "fast")
