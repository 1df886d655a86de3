import os

import numpy as np
import pytest
from media import read_video, tone_start, write_video
from PIL import Image
from regions import BACKGROUND, FACE, mean_difference

from vcam import Processor, VcamError
from vcam.bench.sample_frames import generate_astronaut_frames, read_clip_frames
from vcam.media.file_io import atomic_output_file
from vcam.offline import convert as conversion
from vcam.offline.cutout import cutout
from vcam.settings import Settings

COLOR = (32, 96, 192)


def convert(source, target, alpha=None, overwrite=False, background="#2060c0"):
    conversion.convert(source, target, Settings(background, "fast"), alpha, overwrite)
    return target


def assert_is_matted(image, original):
    assert mean_difference(FACE.of(image).mean((0, 1)), FACE.of(original).mean((0, 1))) < 3
    assert mean_difference(BACKGROUND.of(image), COLOR) < 3


@pytest.mark.parametrize(
    ("source", "audio", "target"),
    [
        ("in.mp4", "aac", "out.mp4"),
        ("in.mov", "pcm_s16le", "OUT.MP4"),
        ("in.mp4", "aac", "out.webm"),
        ("in.mkv", "libopus", "out.mkv"),
        ("in.ts", "aac", "out.mov"),
    ],
)
def test_convert_keeps_every_frame_and_audio_sync(tmp_path, frames, source, audio, target):
    source = write_video(tmp_path / source, frames, rate=12, audio_codecs=audio)
    target = convert(source, tmp_path / target)
    images, times = read_video(target)
    assert np.subtract(times, times[0]) == pytest.approx(np.arange(12) / 12, abs=2e-3)
    assert_is_matted(images[0], frames[0])
    assert tone_start(target) == pytest.approx(tone_start(source), abs=0.01)


def test_variable_rate_is_kept(tmp_path, frames):
    times = [0, 0.02, 0.1, 0.11, 0.9, 1.0]
    source = write_video(tmp_path / "in.mp4", frames[:6], times=times)
    assert read_video(convert(source, tmp_path / "out.mp4"))[1] == pytest.approx(times)


@pytest.mark.parametrize(
    "options", [{"matrix": 1}, {"pixels": "yuvj420p"}, {"pixels": "yuv420p10le"}, {"rotation": 90}]
)
def test_phone_recordings_keep_orientation_and_color(tmp_path, frames, options):
    stored = [np.rot90(frame, -options.get("rotation", 0) // 90).copy() for frame in frames[:2]]
    source = write_video(tmp_path / "in.mp4", stored, **options)
    assert_is_matted(read_video(convert(source, tmp_path / "out.mp4"))[0][0], frames[0])


def test_odd_size_is_kept(tmp_path):
    source = write_video(tmp_path / "in.mkv", generate_astronaut_frames(2, (321, 181)), pixels="yuv444p")
    assert read_video(convert(source, tmp_path / "out.mp4"))[0][0].shape == (181, 321, 3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_alpha_file_is_the_matte_itself(tmp_path, frames, suffix):
    source = write_video(tmp_path / "in.mp4", frames[:4])
    convert(source, tmp_path / "out.mp4", alpha=tmp_path / f"alpha{suffix}")
    processor = Processor(quality="fast")
    expected = [processor.process(frame).alpha for frame in read_clip_frames(source, 4, (640, 360))]
    assert np.array_equal(read_video(tmp_path / f"alpha{suffix}", "gray")[0], expected)


def test_photo_converts_and_cuts_out(tmp_path, frames):
    exif = Image.Exif()
    exif[0x010E] = "taken at home"
    Image.fromarray(frames[0]).save(tmp_path / "in.png", exif=exif)
    convert(tmp_path / "in.png", tmp_path / "out.jpg", alpha=tmp_path / "alpha.png")
    assert_is_matted(np.asarray(Image.open(tmp_path / "out.jpg")), frames[0])
    cutout(tmp_path / "in.png", tmp_path / "cut.png", Settings("black", "fast"), False)
    cut, alpha = np.asarray(Image.open(tmp_path / "cut.png")), np.asarray(Image.open(tmp_path / "alpha.png"))
    assert np.array_equal(cut[..., 3], np.where(alpha > 5, alpha, 0))
    assert not cut[cut[..., 3] == 0].any()
    assert np.array_equal(FACE.of(cut)[..., :3], FACE.of(frames[0]))
    assert b"taken at home" not in (tmp_path / "cut.png").read_bytes()


@pytest.mark.parametrize(("name", "options"), [("in.mp4", {"movflags": "faststart"}), ("in.mkv", {})])
def test_truncated_video_is_reported_and_leaves_the_output_intact(tmp_path, name, options):
    source = write_video(tmp_path / name, generate_astronaut_frames(40, (320, 180)), rate=10, **options)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 2 // 3])
    (tmp_path / "out.mp4").write_bytes(b"old")
    with pytest.raises(VcamError, match="cut short"):
        convert(source, tmp_path / "out.mp4", overwrite=True)
    assert (tmp_path / "out.mp4").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == [name, "out.mp4"]


def test_outputs_never_overwrite_inputs_or_existing_files(tmp_path, frames):
    source, background, old = tmp_path / "in.png", tmp_path / "backdrop.png", tmp_path / "old.png"
    for path in (source, background, old):
        Image.fromarray(frames[0]).save(path)
    (tmp_path / "soft.png").symlink_to(source)
    (tmp_path / "hard.png").hardlink_to(source)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for target in (source, background, tmp_path / "soft.png", tmp_path / "hard.png"):
        with pytest.raises(VcamError, match="also used"):
            convert(source, target, overwrite=True, background=str(background))
    for target, alpha, cause in [
        (old, None, "--overwrite"),
        (tmp_path / "new.png", old, "--overwrite"),
        (tmp_path / "new.png", tmp_path / "new.png", "also used"),
        (tmp_path / "new.doc", None, "not a format"),
        (tmp_path / "absent/new.png", None, "Cannot write"),
    ]:
        with pytest.raises(VcamError, match=cause):
            convert(source, target, alpha)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert convert(source, old, overwrite=True).read_bytes() != before[old]


def test_output_keeps_the_old_permissions_and_takes_another_name_if_its_own_is_taken(tmp_path):
    (path := tmp_path / "out.png").touch(0o600)
    with atomic_output_file(path, (), (), overwrite=True) as temp_path:
        assert temp_path.stat().st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == 0o600
    path.unlink()
    with atomic_output_file(path, (), (), overwrite=False) as temp_path:
        temp_path.write_text("ours")
        path.write_text("theirs")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"out.png": "theirs", "out-2.png": "ours"}
