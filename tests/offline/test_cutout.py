"""Transparent output contains no pixel of the camera background."""

import os

import av
import numpy as np
import pytest
from fault_injection import POSTER, generate_marked_frames
from media import tone_start, write_video
from PIL import Image
from regions import FACE, mean_difference

from vcam import VcamError
from vcam.offline.cutout import cutout
from vcam.settings import Settings

QUICK = Settings("black", "fast", pose=False)


@pytest.fixture(scope="module")
def frames():
    return generate_marked_frames((640, 360))[:6]


@pytest.fixture
def clip(tmp_path, frames):
    return write_video(tmp_path / "in.mp4", frames, rate=6, audio_codecs="aac")


def rgba_frames(path):
    if path.is_dir():
        return [np.asarray(Image.open(each)) for each in sorted(path.iterdir())]
    with av.open(str(path)) as container:  # FFmpeg's own VP9 decoder leaves out the alpha
        decoder = av.Codec("libvpx-vp9").create() if path.suffix == ".webm" else container.streams.video[0]
        decoded = (frame for packet in container.demux(video=0) for frame in decoder.decode(packet))
        return [frame.to_ndarray(format="rgba") for frame in decoded]


@pytest.mark.parametrize("name", ["out.MOV", "out.webm", "frames"])
def test_video_becomes_transparent(clip, frames, name):
    cutout(clip, target := clip.with_name(name), QUICK, False)
    for image, original in zip(rgba_frames(target), frames, strict=True):
        assert not POSTER.of(image).any()
        assert FACE.of(image)[..., 3].min() == 255
        assert mean_difference(FACE.of(image)[..., :3], FACE.of(original)) < 4
    if target.is_file():
        assert tone_start(target) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["out.mov", "out.webm"])
def test_odd_size_is_kept(tmp_path, frames, name):
    source = write_video(tmp_path / "in.mkv", [frame[:359, :639].copy() for frame in frames[:2]], pixels="yuv444p")
    cutout(source, tmp_path / name, QUICK, False)
    assert rgba_frames(tmp_path / name)[1].shape == (359, 639, 4)


@pytest.mark.parametrize("name", ["out.png", "out.webp"])
def test_transparent_pixels_have_one_color(tmp_path, frames, name):
    Image.fromarray(frames[0]).save(tmp_path / "in.png")
    cutout(tmp_path / "in.png", tmp_path / name, QUICK, False)
    image = np.asarray(Image.open(tmp_path / name))
    assert not image[image[..., 3] < 6].any()
    assert (POSTER.of(image).max(), FACE.of(image)[..., 3].min()) == (0, 255)


def test_non_empty_directory_is_never_replaced(clip):
    with pytest.raises(VcamError, match="new or empty folder"):
        cutout(clip, clip.parent, QUICK, True)
    assert os.listdir(clip.parent) == [clip.name]
