"""Bayesian matting, motion segmentation, and compression that favours the foreground."""

import av
import cv2
import numpy as np
import pytest
from cli import run_cli
from hypothesis import given
from hypothesis import strategies as st
from media import read_video, tone_start, write_video
from PIL import Image
from regions import BACKGROUND, FACE, mean_difference

from vcam import VcamError
from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.classical.bayesian import bayesian_matte
from vcam.classical.motion import find_moving_blocks
from vcam.offline.convert import convert
from vcam.offline.cutout import cutout
from vcam.settings import Settings

QUICK = Settings("none", "fast", pose=False)


def texture(rng, size, color=128, contrast=60):
    layers = (cv2.resize(rng.normal(0, 1, (size[1] // n + 2, size[0] // n + 2, 3)), size) for n in (4, 16, 64))
    return (color + contrast / 2 * sum(layers)).clip(0, 255)


def soft_disc():
    """A photo, its true alpha and foreground, and a trimap."""
    rng, radius = np.random.default_rng(0), np.hypot(*(np.indices((150, 200)) - [[[75]], [[100]]]))
    alpha = ((55 - radius) / 12).clip(0, 1)[..., None]
    front, back = texture(rng, (200, 150), (200, 70, 40), 12), texture(rng, (200, 150), (40, 150, 190), 12)
    trimap = np.select([radius < 35, radius > 65], [255, 0], 128).astype(np.uint8)
    return (alpha * front + (1 - alpha) * back).round().astype(np.uint8), alpha[..., 0] * 255, front, trimap


def test_cutout_recovers_alpha_and_foreground_from_common_trimap_formats(tmp_path):
    photo, alpha, front, trimap = soft_disc()
    Image.fromarray(photo).save(tmp_path / "in.png")
    Image.fromarray(trimap).convert("RGB").save(tmp_path / "trimap.jpg", quality=90)
    run_cli("cutout", "in.png", "out.png", "--method", "bayesian", "--trimap", "trimap.jpg", cwd=tmp_path)
    result, is_edge = np.asarray(Image.open(tmp_path / "out.png")), (alpha > 50) & (alpha < 200)
    assert mean_difference(result[..., 3][trimap == 128], alpha[trimap == 128]) < 8
    assert mean_difference(result[is_edge][:, :3], front[is_edge]) < 0.2 * mean_difference(
        photo[is_edge], front[is_edge]
    )
    assert not result[trimap == 0].any()


@given(st.integers(1, 60), st.integers(2, 60), st.integers(0, 2**32))
def test_bayesian_matte_needs_one_known_pixel_per_class(height, width, seed):
    rng = np.random.default_rng(seed)
    is_front = rng.random((height, width)) < 0.5
    is_front.flat[:2] = True, False
    trimap = np.full((height, width), 128, np.uint8)
    trimap.flat[:2] = 255, 0
    _, alpha = bayesian_matte(np.uint8([(0, 0, 200), (250, 200, 0)])[is_front.astype(int)], trimap)
    assert np.array_equal(alpha, is_front * 255)


def test_invalid_trimap_error_names_the_cause():
    photo, *_, trimap = soft_disc()
    cases = {
        "199x150, but the photo is 200x150": trimap[:, 1:],
        "no foreground": trimap // 2,
        "no background": trimap | 64,
    }
    for cause, bad in cases.items():
        with pytest.raises(VcamError, match=cause):
            bayesian_matte(photo, bad)


def test_trimap_defaults_to_the_network_matte(tmp_path, frames):
    Image.fromarray(frames[0]).save(tmp_path / "in.png")
    for method in ("network", "bayesian"):
        cutout(tmp_path / "in.png", tmp_path / f"{method}.png", QUICK, False, method)
    plain, refined = (np.asarray(Image.open(tmp_path / f"{name}.png")) for name in ("network", "bayesian"))
    assert (FACE.of(refined)[..., 3].min(), BACKGROUND.of(refined).max()) == (255, 0)
    assert 0 < mean_difference(plain[..., 3], refined[..., 3]) < 15


def mover(seed, pan, size=(640, 360), count=10):
    """Frames of an oval that crosses a background, with sensor noise, and its true blocks."""
    rng = np.random.default_rng(seed)
    back, front = texture(rng, (size[0] + 200, size[1])), texture(rng, size)
    radii, heading = rng.uniform(0.15, 0.3, 2) * size[1], rng.uniform(0, 7)
    oval = cv2.ellipse(np.zeros(size[::-1]), (np.divide(size, 2).tolist(), (2 * radii).tolist(), 0), 1, -1)
    speed = rng.uniform(3, 8) * np.array([np.cos(heading), np.sin(heading)]) - (pan, 0)
    for index in range(count):
        move = np.column_stack([np.eye(2), index * speed])
        cover = cv2.warpAffine(oval, move, size)[..., None]
        frame = cover * cv2.warpAffine(front, move, size) + (1 - cover) * back[:, pan * index :][:, : size[0]]
        blocks = cv2.resize(cover, [-(-length // 16) for length in size], interpolation=cv2.INTER_AREA) > 0.5
        yield (frame + rng.normal(0, 4, frame.shape)).clip(0, 255).astype(np.uint8), blocks


@pytest.mark.parametrize("pan", [0, 5], ids=["fixed", "panning"])
@pytest.mark.parametrize("seed", range(3))
def test_motion_detects_the_moving_blocks(seed, pan):
    pairs = [(target, actual) for (_, target), actual in find_moving_blocks(mover(seed, pan), lambda each: each[0])]
    assert len(pairs) == 10
    assert np.mean([(target & actual).sum() / (target | actual).sum() for target, actual in pairs]) > 0.7


@pytest.mark.parametrize(("count", "size"), [(1, (64, 48)), (2, (1, 1)), (5, (333, 17))])
def test_motion_matte_of_a_static_scene_is_empty(count, size):
    masks = [
        mask for _, mask in find_moving_blocks(generate_astronaut_frames(count, size, sway=0), lambda frame: frame)
    ]
    assert (len(masks), np.any(masks)) == (count, False)


def test_convert_by_motion_keeps_the_moving_object_and_audio(tmp_path):
    frames = [frame for frame, _ in mover(0, 0)]
    write_video(tmp_path / "in.mp4", frames, rate=10, audio_codecs="aac")
    options = "--matte", "motion", "--background", "red", "--compress-background", "0.5"
    run_cli("convert", "in.mp4", "out.mp4", *options, cwd=tmp_path)
    images, _ = read_video(tmp_path / "out.mp4")
    assert mean_difference(images[1][160:200, 300:340], frames[1][160:200, 300:340]) < 10
    assert (len(images), mean_difference(images[1][:40], (255, 0, 0)) < 3) == (10, True)
    assert tone_start(tmp_path / "out.mp4") == pytest.approx(0.5, abs=0.01)


def test_roi_encoding_lowers_only_the_background_quality(tmp_path, frames):
    source, errors = write_video(tmp_path / "in.mp4", frames), []
    for name, strength in (("least.mp4", 0.05), ("much.mp4", 0.7)):
        convert(source, tmp_path / name, QUICK, None, False, compression=strength)
        pairs = list(zip(read_video(tmp_path / name, "gray")[0], read_video(source, "gray")[0], strict=True))
        errors.append(
            [np.mean([mean_difference(*map(region.of, pair)) for pair in pairs]) for region in (FACE, BACKGROUND)]
        )
    on_face, on_background = np.divide(errors[1], errors[0])
    assert on_face < 1.1 < 1.5 < on_background
    assert (tmp_path / "much.mp4").stat().st_size < 0.9 * (tmp_path / "least.mp4").stat().st_size


def test_passthrough_keeps_out_of_range_levels(tmp_path):
    planes = np.full((96, 64), 128, np.uint8)
    planes[:64] = np.linspace(0, 255, 64)
    (tmp_path / "in.y4m").write_bytes(b"YUV4MPEG2 W64 H64 F30:1 C420\nFRAME\n" + planes.tobytes())
    convert(tmp_path / "in.y4m", tmp_path / "out.mp4", QUICK, None, False)
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert np.abs(next(container.decode()).to_ndarray().astype(int) - planes).max() < 8  # clipped, it would be 20
