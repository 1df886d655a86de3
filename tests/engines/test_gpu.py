"""The tests that need an NVIDIA GPU. Each skips if the host lacks a library that it needs."""

import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
import torch
from regions import CONTROLS, mean_difference

from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.media import gpu_codecs
from vcam.media.image_ops import DRIVER_FORMAT, resize_to_fill, to_i420
from vcam_engines.auto import AutoEngine
from vcam_engines.base import DeviceFrame
from vcam_engines.nvidia import system
from vcam_engines.registry import open_on_gpu
from vcam_engines.torch_engine import TorchEngine
from vcam_models.blur import Blur

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not system.has_gpu(), reason="needs an NVIDIA GPU")]


@pytest.fixture(params=["torch", "tensorrt"])
def engine_name(request):
    if request.param == "tensorrt":
        pytest.importorskip(system.require_gpu().tensorrt_module)
    elif not torch.cuda.is_available():
        pytest.skip("needs a build of torch with CUDA")
    return request.param


@pytest.fixture
def engine(engine_name, model):
    with closing(open_on_gpu(engine_name, model, "balanced")) as engine:
        yield engine


@pytest.fixture
def video(tmp_path):
    pytest.importorskip("av")
    if not gpu_codecs.load_library():
        pytest.skip("needs PyNvVideoCodec and the driver's video libraries")
    from media import write_video

    return write_video(tmp_path / "in.mp4", generate_astronaut_frames(40), matrix=1)


@pytest.mark.parametrize(("quality", "frame_count"), [("balanced", 100), ("ultra", 10)])
def test_engine_matches_the_fp32_reference(request, engine_name, quality, frame_count):
    model = request.getfixturevalue("large_model" if quality == "ultra" else "model")
    frames = generate_astronaut_frames(frame_count)
    reference, layer, differences = TorchEngine(model, quality), frames[0][::-1].copy(), []
    with closing(open_on_gpu(engine_name, model, quality)) as engine:
        for index, frame in enumerate(frames):
            render_options = layer if index % 2 else Blur(), CONTROLS[10 * index // frame_count % 3], index // 50 / 2
            actual, expected = (each.render(frame, *render_options) for each in (engine, reference))
            differences.append([mean_difference(getattr(actual, n), getattr(expected, n)) for n in ("image", "alpha")])
    print(f"mean difference of the picture and the matte: {np.mean(differences, 0)}")
    assert np.mean(differences, 0).max() < 1


def test_reset_or_new_size_clears_the_state(engine, frames):
    first = engine.render(frames[0], Blur())
    for clear in (engine.reset, lambda: engine.render(frames[0][:180, :321].copy(), Blur())):
        engine.render(frames[8], Blur())
        clear()
        assert mean_difference(engine.render(frames[0], Blur()).alpha, first.alpha) < 0.02


def test_results_stay_valid_after_later_frames_and_close(engine, frames):
    expected = [(each.image.copy(), each.alpha.copy()) for each in (engine.render(f, Blur()) for f in frames)]
    engine.reset()
    renderings = [engine.render(frame, Blur()) for frame in frames]
    engine.close()
    for rendering, (image, alpha) in zip(renderings, expected, strict=True):
        assert max(mean_difference(rendering.image, image), mean_difference(rendering.alpha, alpha)) < 0.02


def test_graph_packs_the_driver_format(engine, frames):
    rendering = engine.render(frames[0], Blur(), output_format=DRIVER_FORMAT)
    actual, expected = (each.reshape(-1, 640) for each in (rendering.i420, to_i420(rendering.image)))
    assert cv2.absdiff(actual[:360], expected[:360]).max() <= 1
    assert mean_difference(actual[360:], expected[360:]) < 1


def test_cuda_graph_replays_its_program():
    from vcam_engines.nvidia.cuda_runtime import CudaGraph, Port, Stream, allocate_arrays

    stream, port = Stream(), Port((4,), np.dtype(np.uint8))
    source, destination = allocate_arrays({"source": port, "destination": port}, stream)[1].values()
    graph = CudaGraph(lambda each: each.copy(destination.address, source.address, 4))
    stream.upload(source, np.arange(4))
    graph(stream)
    assert stream.download(destination).tolist() == [0, 1, 2, 3]


def test_auto_takes_the_gpu(model, frames):
    pytest.importorskip("openvino_telemetry")  # not OpenVINO itself, which vcam imports with its reporting off
    with closing(AutoEngine(model, "balanced")) as engine:
        engine.render(frames[0], Blur())
        assert engine.name != "openvino", engine.reason


def test_nvdec_matches_ffmpeg_on_every_loop(video):
    from vcam.media.video_reader import VideoReader

    with VideoReader(video) as software, VideoReader(video, use_gpu=True) as hardware:
        expected = list(software.read_frames())
        for _ in range(2):
            for actual, image in zip(hardware.read_frames_from(0), expected, strict=True):
                assert isinstance(actual.frame, DeviceFrame)
                assert (actual.time, actual.end) == (image.time, image.end)
                assert np.array_equal(actual.rgb, image.rgb)


def test_engine_reads_nvdec_frames_and_backgrounds(engine, video, tmp_path):
    from media import write_video

    from vcam.media.video_reader import VideoReader

    background = write_video(tmp_path / "background.mp4", generate_astronaut_frames(2, (960, 720)))
    with VideoReader(video, use_gpu=True) as frames, VideoReader(background, (640, 360), use_gpu=True) as backgrounds:
        frame, layer = (next(reader.read_frames()) for reader in (frames, backgrounds))
        actual = engine.render(frame.frame, layer.frame)
        engine.reset()
        expected = engine.render(frame.rgb, resize_to_fill(layer.rgb, (640, 360)))
    assert mean_difference(actual.image, expected.image) < 1.5


def test_convert_on_the_gpu_matches_the_cpu(engine_name, video, tmp_path):
    pytest.importorskip("openvino_telemetry")
    from media import read_video

    for name in (engine_name, "openvino"):
        command = [sys.executable, "-m", "vcam_ui", "convert", video, tmp_path / f"{name}.mp4", "--engine", name]
        subprocess.run([*command, "--background", "hills"], check=True)
    (actual, times), (expected, expected_times) = (read_video(tmp_path / f"{n}.mp4") for n in (engine_name, "openvino"))
    assert times == expected_times
    assert mean_difference(actual, expected) < 2
