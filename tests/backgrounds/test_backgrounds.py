from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import write_video
from PIL import Image, ImageCms
from regions import mean_difference

from vcam import VcamError
from vcam.backgrounds import animated
from vcam.backgrounds.factory import open_background
from vcam.backgrounds.procedural import PAINTERS
from vcam.media import images
from vcam.media.image_ops import UNDER_TRANSPARENCY, resize_to_fill

SIZE = (64, 36)


def shown(choice, size=SIZE):
    with closing(open_background(choice)) as background:
        return background.get_frame(0, size)


@pytest.mark.parametrize(
    ("choice", "rgb"), [("#3366AA", (51, 102, 170)), (" Navy ", (0, 0, 128)), ("#f00", (255, 0, 0))]
)
def test_color_names_and_hex_values_parse(choice, rgb):
    assert (shown(choice) == rgb).all()


@pytest.mark.parametrize("name", PAINTERS)
def test_builtin_backgrounds_are_static(name):
    assert shown(name, (90, 160)).shape == (160, 90, 3)
    assert shown(name).std() > 8
    assert np.array_equal(shown(name), shown(name))


@pytest.mark.parametrize(
    "choice",
    [
        "blur:2",
        "blur:-0.1",
        "blur:nan",
        "blur:",
        "#12345",
        "",
        "missing.png",
        "~nobody/x",
        "a\0b",
        "http://127.0.0.1:9/a.mp4",
    ],
)
def test_invalid_background_is_rejected(choice):
    with pytest.raises(VcamError, match=r"strength|not a file"):
        open_background(choice)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 300), st.integers(1, 300))
def test_resize_to_fill_returns_the_requested_size(width, height, wide, tall):
    assert resize_to_fill(np.zeros((height, width, 3), np.uint8), (wide, tall)).shape == (tall, wide, 3)


def test_resize_to_fill_crops_without_stretching():
    stripes = np.repeat(np.uint8([10, 120, 240]), 50)[None, :, None].repeat(50, 0).repeat(3, 2)
    assert (resize_to_fill(stripes, (20, 20)) == 120).all()


@pytest.mark.parametrize("name", ["a.JPG", "b.png", "c.webp", "d.avif", "e.heic", "f.tif", "g.bmp", "背景 & 100%d.png"])
def test_common_image_formats_load(tmp_path, name):
    Image.new("RGB", (80, 60), (200, 100, 30)).save(tmp_path / name)
    assert mean_difference(shown(str(tmp_path / name)), (200, 100, 30)) < 3


def test_image_loading_applies_rotation_depth_transparency_cmyk_and_profiles(tmp_path, frames):
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(np.rot90(frames[0])).save(tmp_path / "turned.jpg", exif=exif, icc_profile=profile, quality=95)
    assert mean_difference(shown(tmp_path / "turned.jpg", (640, 360)), frames[0]) < 3
    Image.fromarray(np.full((8, 8), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert (shown(tmp_path / "deep.png") == 128).all()
    Image.new("RGBA", (8, 8), (255, 0, 0, 0)).save(tmp_path / "clear.png")
    assert (shown(tmp_path / "clear.png") == UNDER_TRANSPARENCY).all()
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "print.jpg")
    assert mean_difference(shown(tmp_path / "print.jpg"), (0, 255, 255)) < 3


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_animation_follows_its_timestamps_and_loops(tmp_path, suffix):
    first, *remaining = (Image.new("RGB", (16, 16), (level,) * 3) for level in (0, 100, 200))
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=remaining, duration=[100, 300, 100], lossless=True)
    background = open_background(tmp_path / f"a{suffix}")
    times = [0, 0.09, 0.1, 0.39, 0.45, 0.5, 1000.2, 0.05]
    assert [background.get_frame(time, SIZE).max() for time in times] == [0, 0, 100, 100, 200, 0, 100, 0]


@pytest.fixture(scope="module", params=[".mp4", ".mkv", ".ts"])
def counting_video(request, tmp_path_factory):
    frames = [np.full((36, 64, 3), 8 * index, np.uint8) for index in range(30)]
    path = write_video(tmp_path_factory.mktemp("video") / f"count{request.param}", frames, rate=10, audio_codecs="aac")
    with closing(open_background(path)) as background:
        yield background


@given(st.lists(st.integers(-40, 200), min_size=1, max_size=6))
def test_video_frame_depends_only_on_the_time(counting_video, tenths):
    for tenth in tenths:
        assert round(counting_video.get_frame(tenth / 10 + 0.05, SIZE).mean() / 8) == tenth % 30


def test_damaged_and_oversized_file_errors_name_the_cause(tmp_path, frames, monkeypatch):
    Image.fromarray(frames[0]).save(tmp_path / "whole.jpg")
    Image.fromarray(frames[0]).save(tmp_path / "two.gif", save_all=True, append_images=[Image.fromarray(frames[5])])
    cases = {"cut.jpg": (tmp_path / "whole.jpg").read_bytes()[:9000], "empty.png": b"", "notes.txt": b"words " * 900}
    for (name, content), cause in zip(cases.items(), ["cut short", "is empty", "not a picture or video"], strict=True):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(VcamError, match=cause):
            open_background(tmp_path / name)
    monkeypatch.setattr(animated, "MAX_ANIMATION_PIXELS", 300_000)
    with pytest.raises(VcamError, match="Save it as a video"):
        open_background(tmp_path / "two.gif")
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(VcamError, match="Scale it down"):
        open_background(tmp_path / "whole.jpg")
