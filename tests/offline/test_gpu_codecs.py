"""NVDEC and NVENC, on a fake GPU."""

from contextlib import closing

import av
import numpy as np
import pytest
from media import read_video, tone_start, write_video
from regions import mean_difference

from vcam import Processor
from vcam.backgrounds.factory import open_background
from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.media import gpu_codecs
from vcam.media.video_reader import VideoReader
from vcam.offline.convert import convert
from vcam.settings import Settings
from vcam_engines.base import DeviceFrame
from vcam_engines.nvidia import system


def convert_video(source, target, engine="tensorrt", pose=False):
    convert(source, target, Settings("#2060c0", "fast", engine, pose=pose), None, False)
    return target


def read_tags(path):
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
        return frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range


@pytest.mark.parametrize(
    ("source", "target", "has_encoder"),
    [
        ("in.mp4", "out.mp4", True),
        ("in.ts", "out.mkv", True),
        ("in.mkv", "out.mov", True),
        ("in.mp4", "out.mp4", False),
    ],
)
def test_convert_keeps_pixels_times_tags_and_audio(
    fake_gpu, frames, tmp_path, monkeypatch, source, target, has_encoder
):
    fake_gpu.has_encoder, times = has_encoder, [0.1 * index + 0.03 * (index % 2) for index in range(12)]
    source = write_video(tmp_path / source, frames, rate=10, times=times, audio_codecs="aac", matrix=1)
    actual = convert_video(source, tmp_path / target, pose=True)
    assert (fake_gpu.decoded_count, fake_gpu.encoded_count) == (12, 13 * has_encoder)
    monkeypatch.setattr(gpu_codecs, "load_library", lambda: None)
    expected = convert_video(source, tmp_path / f"cpu-{target}", "openvino", pose=True)
    assert mean_difference(read_video(actual)[0], read_video(expected)[0]) < 1.5
    assert np.diff(read_video(actual)[1]) == pytest.approx(np.diff(times), abs=2e-3)
    assert read_tags(actual) == read_tags(expected)
    assert tone_start(actual) == pytest.approx(tone_start(source), abs=0.01)
    with av.open(str(actual)) as container:
        assert [packet.is_keyframe for packet in container.demux(video=0) if packet.size] == [True] + [False] * 11


def test_frames_pass_from_decoder_to_encoder_without_visiting_the_host(fake_gpu, tmp_path):
    totals = []
    for count in (4, 14):
        fake_gpu.cuda.transfers.clear()
        convert_video(
            write_video(tmp_path / f"{count}.mp4", generate_astronaut_frames(count)), tmp_path / f"out{count}.mp4"
        )
        totals.append(fake_gpu.cuda.count_transferred_bytes())
    rows_for_scene_detection, finite_flag, matrix = 72 * 640, 1, 48
    assert totals[1] - totals[0] == {"down": 10 * (rows_for_scene_detection + finite_flag), "up": 10 * matrix}


def fail_at(index):
    def corrupt_frame(count, pixels):
        if count == index:
            raise RuntimeError("CUDA_ERROR_LAUNCH_FAILED")
        return pixels

    return corrupt_frame


@pytest.mark.parametrize(
    ("corrupt_frame", "gpu_frame_count"),
    [
        (lambda count, pixels: pixels, 12),
        (fail_at(1), 0),
        (fail_at(6), 5),
        (lambda count, pixels: 255 - pixels, 0),
        (lambda count, pixels: None if count == 4 else pixels, 3),
        (lambda count, pixels: pixels[:-6] if count == 4 else pixels, 3),
    ],
)
def test_decoder_fault_loses_and_repeats_no_frame(fake_gpu, frames, tmp_path, corrupt_frame, gpu_frame_count):
    fake_gpu.corrupt_frame, path = corrupt_frame, write_video(tmp_path / "in.mp4", frames, matrix=1)
    with VideoReader(path, use_gpu=True) as hardware, VideoReader(path) as software:
        pairs = list(zip(hardware.read_frames(), software.read_frames(), strict=True))
    assert sum(isinstance(actual.frame, DeviceFrame) for actual, _ in pairs) == gpu_frame_count
    for actual, expected in pairs:
        assert (actual.time, actual.end) == (expected.time, expected.end)
        assert np.array_equal(actual.rgb, expected.rgb)


@pytest.mark.parametrize("options", [{"rotation": 90}, {"pixels": "yuv444p"}, {"pixels": "yuv420p10le"}])
def test_unsupported_video_is_decoded_by_ffmpeg(fake_gpu, frames, tmp_path, options):
    target = convert_video(write_video(tmp_path / "in.mp4", frames[:3], **options), tmp_path / "out.mp4")
    assert (len(read_video(target)[0]), fake_gpu.decoded_count) == (3, 0)


@pytest.mark.parametrize("size", [(640, 360), (960, 720), (320, 180)])
def test_video_background_is_cropped_and_resized_on_the_gpu(fake_gpu, frames, tmp_path, monkeypatch, size):
    path = write_video(
        tmp_path / "background.mp4", [frame[::-1].copy() for frame in generate_astronaut_frames(4, size, 0.2)]
    )
    options = {"background": path, "quality": "fast", "pose": False}
    with Processor(engine="tensorrt", **options) as processor:
        actual = [processor.process(frame).image for frame in frames[:10]]
    with closing(open_background(path)) as background:
        assert isinstance(background.get_frame(0.3, (640, 360)), DeviceFrame)
    monkeypatch.setattr(gpu_codecs, "load_library", lambda: None)
    with Processor(engine="openvino", **options) as processor:
        assert max(map(mean_difference, actual, [processor.process(frame).image for frame in frames[:10]])) < 1.5


def test_driver_without_video_libraries_leaves_the_codecs_to_ffmpeg(frames, tmp_path, monkeypatch):
    monkeypatch.setattr(system, "has_gpu", lambda: True)
    monkeypatch.setattr(gpu_codecs, "load_library", gpu_codecs.load_library.__wrapped__)
    target = convert_video(write_video(tmp_path / "in.mp4", frames[:4]), tmp_path / "out.mp4", "auto")
    assert len(read_video(target)[0]) == 4
