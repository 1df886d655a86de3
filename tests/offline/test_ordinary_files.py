"""Files as people really bring them, as a background and as input."""

import io
from contextlib import closing

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import read_video, tone_start, write_video
from PIL import Image, ImageCms
from regions import BACKGROUND, FACE, mean_difference

from vcam import VcamError
from vcam.backgrounds.factory import open_background
from vcam.media import yuv
from vcam.offline.convert import convert
from vcam.settings import Settings

QUICK = Settings("#2060c0", "fast", pose=False)
COLORS = np.uint8([(200, 40, 40), (30, 180, 60), (40, 60, 210), (235, 200, 170), (8, 8, 8), (250, 250, 250)])


def make_swapped_profile():
    """sRGB with its red and blue exchanged, so that ignoring it cannot pass."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")


def make_exif_rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif.tobytes(), quality=95)


def make_16_bit_png(image, path):
    frame = av.VideoFrame.from_ndarray(np.asarray(image).astype(np.uint16) * 257, "rgb48be")
    encoder = av.Codec("png", "w").create("video")
    encoder.width, encoder.height, encoder.pix_fmt = *image.size, "rgb48be"
    path.write_bytes(b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)])))


SAVERS = {
    "TURNED.JPG": make_exif_rotated,
    "turned.heic": make_exif_rotated,
    "turned.avif": make_exif_rotated,
    "profile.jpg": lambda image, path: Image.merge("RGB", image.split()[::-1]).save(
        path, icc_profile=make_swapped_profile(), quality=95
    ),
    "print.jpg": lambda image, path: image.convert("CMYK").save(path, quality=95),
    "16 bits.png": make_16_bit_png,
    "opaque alpha.webp": lambda image, path: image.convert("RGBA").save(path, lossless=True),
    "phone.jpg": lambda image, path: image.save(
        path, "MPO", save_all=True, append_images=[Image.new("RGB", (64, 36))], quality=95
    ),
    "Ünï 写真 100%d.tiff": lambda image, path: image.save(path),
    "really a png.jpg": lambda image, path: image.save(path, "PNG"),
    "broken profile.png": lambda image, path: image.save(path, icc_profile=b"no profile"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_photo_formats_convert_as_still_images_with_the_same_appearance(tmp_path, frames, name):
    SAVERS[name](Image.fromarray(frames[0]), source := tmp_path / name)
    with closing(open_background(source)) as background:
        assert mean_difference(background.get_frame(0, (640, 360)), frames[0]) < 3
        assert background.get_frame(0.15, (640, 360)) is background.get_frame(0, (640, 360))
    convert(source, tmp_path / "出力.PNG", QUICK, None, False)
    result = np.asarray(Image.open(tmp_path / "出力.PNG"))
    assert mean_difference(FACE.of(result), FACE.of(frames[0])) < 3
    assert (BACKGROUND.of(result) == (32, 96, 192)).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"matrix": 1}, {"pixels": "yuvj420p"}, {"pixels": "yuv420p10le", "matrix": 1}, {"pixels": "yuv444p"}],
    ids=["BT.601", "BT.709", "full range", "10 bits", "4:4:4"],
)
def test_recording_keeps_its_colors_within_a_few_levels(tmp_path, options):
    bars = COLORS[None].repeat(64, 0).repeat(32, 1)
    source = write_video(tmp_path / "Écran.MOV", [bars] * 2, **options)
    convert(source, tmp_path / "out.mp4", QUICK.with_changes(background=str(source)), None, False)
    with closing(open_background(source)) as background:
        for image in (background.get_frame(0, (192, 64)), read_video(tmp_path / "out.mp4")[0][0]):
            errors = image[32, 16::32].astype(int) - COLORS
            assert np.abs(errors).max() <= 3
            assert abs(errors.mean()) < 0.7


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 2, 6, 9]), st.sampled_from([1, 2]))
def test_yuv_conversion_round_trips(width, height, matrix, color_range):
    color = np.random.default_rng([width, height]).integers(0, 256, 3, np.uint8)
    frame = yuv.to_frame(np.tile(color, (height, width, 1)), yuv.planar_format(width, height), matrix, color_range)
    assert np.abs(yuv.to_rgb(frame, matrix, color_range).astype(int) - color).max() <= 2


@pytest.mark.parametrize("target", ["out.mp4", "out.webm"])
def test_audio_tracks_stay_in_sync_and_location_metadata_is_removed(tmp_path, frames, target):
    source = write_video(tmp_path / "in.mov", frames, rate=12, audio_codecs="aac pcm_s16le")
    convert(source, target := tmp_path / target, QUICK, None, False)
    assert [tone_start(target, track) for track in (0, 1)] == pytest.approx([0.5, 0.5], abs=0.01)
    with av.open(str(source)) as before, av.open(str(target)) as after:
        assert ("48.85" in str(before.metadata), "48.85" in str(after.metadata)) == (True, False)


def test_photo_location_metadata_is_removed(tmp_path, frames):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[27] = "at home"
    Image.fromarray(frames[0]).save(tmp_path / "in.jpg", exif=exif, xmp=b"at home")
    for name in ("out.jpg", "out.png", "out.webp"):
        convert(tmp_path / "in.jpg", tmp_path / name, QUICK, None, False)
        assert b"at home" not in (tmp_path / name).read_bytes()


def test_animation_as_input_keeps_its_frames_and_timing(tmp_path, frames):
    first, *remaining = map(Image.fromarray, frames[:6:2])
    for name in ("in.gif", "in.png", "in.webp"):
        first.save(tmp_path / name, save_all=True, append_images=remaining, duration=[100, 300, 100])
        convert(tmp_path / name, tmp_path / "out.mp4", QUICK, None, True)
        images, times = read_video(tmp_path / "out.mp4")
        assert times == pytest.approx([0, 0.1, 0.4])
        assert mean_difference(BACKGROUND.of(images[2]), (32, 96, 192)) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF"])
def test_truncated_photo_is_rejected(tmp_path, frames, kind):
    Image.fromarray(frames[0]).save(complete := io.BytesIO(), kind)
    (tmp_path / "cut").write_bytes(complete.getvalue()[: complete.tell() * 2 // 3])
    with pytest.raises(VcamError, match=r"cut short|not a picture"):
        convert(tmp_path / "cut", tmp_path / "out.png", QUICK, None, False)
