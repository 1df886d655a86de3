import subprocess
from contextlib import closing

import numpy as np
import pytest
from cli import VCAM, run_cli
from live_camera import wait_until
from media import read_video, write_video
from PIL import Image
from regions import BACKGROUND, FACE, mean_difference
from scenes import EILEEN, scene

from vcam import Processor
from vcam.log_setup import get_log_path
from vcam.pipeline.blocking_pipeline import BlockingPipeline
from vcam.pipeline.effects import AutoFramer
from vcam.settings import Settings
from vcam_engines.pose.person import Person

PLAIN = Settings("#0000ff", "fast")


@pytest.fixture(scope="module")
def rendered():
    with closing(BlockingPipeline(PLAIN, (640, 360))) as step:

        def render(frame, seconds=0, **effects):
            step.apply_settings(PLAIN.with_changes(**effects))
            step.pipeline.reset()
            return [step.process_frame(frame, index / 10) for index in range(1 + 10 * seconds)][-1]

        yield render


def test_edge_only_lowers_alpha_and_keeps_opaque_pixels(rendered, frames):
    loose, tight = (rendered(frames[0], edge=edge).alpha.astype(int) for edge in (0, 1))
    assert (tight <= loose + 1).all()
    assert not tight[loose < 195].any()
    assert FACE.of(tight).min() == 255


def test_lift_brightens_the_person_and_not_the_background(rendered, frames):
    dim = frames[0] // 4
    plain, lifted = (rendered(dim, lift=lift, background="#202020").image for lift in (0, 1))
    assert FACE.of(lifted).mean() > 2 * FACE.of(plain).mean()
    assert np.array_equal(BACKGROUND.of(lifted), BACKGROUND.of(plain))


def test_rotation_rotates_and_zoom_enlarges_the_center(rendered, frames):
    upright = rendered(frames[0]).image
    assert mean_difference(rendered(frames[0][::-1, ::-1].copy(), rotation=180).image, upright) < 0.5
    corner = np.zeros_like(frames[0])
    corner[180:, :320] = 255
    assert np.array_equal(rendered(corner, rotation=90, background="none").image, np.rot90(corner, -1))
    zoomed = rendered(frames[0], zoom=2, background="none").image
    assert mean_difference(zoomed[::2, ::2], frames[0][90:270, 160:480]) < 4


def test_framing_centers_a_small_person(rendered):
    frame = scene((EILEEN, 0.3, 0.5))
    complete, framed = rendered(frame).alpha, rendered(frame, seconds=3, framing=True).alpha
    assert framed.mean() > 2.5 * complete.mean()
    assert np.nonzero(framed[:180])[1].mean() == pytest.approx(320, abs=40)


def test_framer_ignores_jitter_and_follows_motion_smoothly():
    frame, finder, views = np.zeros((360, 640, 3)), AutoFramer(), []
    joints = np.column_stack([np.random.default_rng(0).normal(0, 10, (33, 2)), np.ones(33)])
    for index in range(450):
        head = 250 + (8 * np.sin(index / 4) if index < 300 else 150)
        finder.update(frame, index / 30, [Person(1, joints + np.array([head, 150, 0]))], 1)
        views.append(finder.view)
    dx = np.array(views)[:, 0] * 640
    assert np.ptp(dx[150:300]) == 0
    assert dx[-1] == pytest.approx(400, abs=5)
    assert 0 <= np.diff(dx[299:]).min() <= np.diff(dx[299:]).max() < 7


def test_effects_work_in_the_api_and_in_convert(frames, tmp_path):
    options = {"edge": 0.5, "lift": 0.5, "zoom": 1.2, "rotation": 270}
    sideways = [np.rot90(frame, -1).copy() for frame in frames[:2]]
    with Processor(background="navy", quality="fast", **options) as processor:
        expected = [processor.process(frame).image for frame in sideways]
    flags = [f"--{key}={value}" for key, value in options.items()]
    source = write_video(tmp_path / "in.mp4", sideways)
    run_cli("convert", source, tmp_path / "out.mp4", "--background=navy", "--quality=fast", *flags)
    assert expected[0].shape == frames[0].shape
    assert mean_difference(read_video(tmp_path / "out.mp4")[0], expected) < 4


def test_live_rotation_into_a_portrait_size_crops_nothing(tmp_path):
    corner = np.full((180, 320, 3), 40, np.uint8)
    corner[150:, :30] = 255
    Image.fromarray(corner).save(tmp_path / "camera.png")
    options = "--size 180x320 --rotation 90 --background none --no-pose --quality fast --fps 5 --patience 20"
    arguments = ["run", "--camera", "camera.png", "--output", "out.mp4", *options.split()]
    with subprocess.Popen([*VCAM, "--verbose", *arguments], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: b"state: live" in subprocess.run([*VCAM, "status"], capture_output=True).stdout)
        run_cli("quit")
        assert "Worker status" in process.stderr.read()
    assert mean_difference(read_video(tmp_path / "out.mp4")[0][-1], np.rot90(corner, -1)) < 3
    assert "Engine: openvino" in get_log_path().read_text()
