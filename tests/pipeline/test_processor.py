import subprocess
import sys

import numpy as np
import pytest
from regions import BACKGROUND, FACE, mean_difference

import vcam
from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.pipeline.scene_detector import SceneDetector


@pytest.fixture(scope="module")
def green():
    with vcam.Processor(background="#00ff00") as processor:
        yield processor


@pytest.mark.parametrize("quality", ["fast", "balanced", "best"])
def test_background_is_replaced_from_the_first_frame(frames, quality):
    with vcam.Processor(background="#00ff00", quality=quality) as processor:
        for frame in frames[:3]:
            result = processor.process(frame)
            assert np.array_equal(FACE.of(result.image), FACE.of(frame))
            assert (BACKGROUND.of(result.image) == (0, 255, 0)).all()
            assert (FACE.of(result.alpha).min(), BACKGROUND.of(result.alpha).max()) == (255, 0)


def test_alpha_is_the_matte_of_the_composite(frames):
    dark, light = (vcam.Processor(background=color).process(frames[0]) for color in ("black", "white"))
    assert np.abs(255 - (light.image.astype(int) - dark.image) - dark.alpha[..., None]).max() <= 1


def test_default_blurs_the_background_and_none_keeps_it(frames):
    blurred, kept = vcam.Processor().process(frames[0]), vcam.Processor(background="none").process(frames[0])
    assert np.abs(np.diff(BACKGROUND.of(blurred.image).astype(int), axis=1)).max() <= 10
    assert np.array_equal(kept.image, frames[0])
    assert not np.shares_memory(kept.image, frames[0])


def test_results_stay_valid_after_later_calls_and_reset_clears_the_state(green, frames):
    green.reset()
    first = green.process(frames[0])
    kept = first.image.copy(), first.alpha.copy()
    green.process(frames[3])
    assert not np.array_equal(green.process(frames[0]).alpha, first.alpha)
    green.reset()
    for result in (green.process(frames[0]), first, green.process(frames[0], time=60)):
        assert np.array_equal(result.image, kept[0])
        assert np.array_equal(result.alpha, kept[1])


def test_matte_of_a_still_scene_does_not_drift(green, frames):
    green.reset()
    mattes = [green.process(frames[0]).alpha for _ in range(200)]
    assert mean_difference(mattes[-1], mattes[5]) < 2


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (333, 517), (2000, 9)])
def test_any_size_and_layout_works(green, size):
    frame = generate_astronaut_frames(1, size)[0][:, ::-1]
    frame.flags.writeable = False
    result = green.process(frame)
    assert (result.image.shape, result.alpha.shape) == (frame.shape, frame.shape[:2])


@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_frame_gives_the_background_alone(green, frames, level):
    green.process(frames[0])
    result = green.process(np.full_like(frames[0], level))
    assert (result.image == (0, 255, 0)).all()
    assert not result.alpha.any()
    result.image[:] = 9  # the caller's to change
    assert (green.process(np.zeros_like(frames[0])).image == (0, 255, 0)).all()


def test_only_a_cut_or_a_long_gap_is_a_new_scene(frames):
    detector = SceneDetector()
    steps = [(frames[0], 0), (frames[4], 0.3), (frames[4] // 5, 0.4), (frames[4], 9), (frames[4][::-1, ::-1], 9.1)]
    assert [detector.update(frame.copy(), time) for frame, time in steps] == [True, False, False, True, True]


@pytest.mark.parametrize(
    "frame", [None, np.zeros((4, 4)), np.zeros((4, 4, 3)), np.zeros((4, 4, 4), "u1"), np.zeros((0, 4, 3), "u1")]
)
def test_bad_frame_is_rejected(green, frame):
    with pytest.raises(vcam.VcamError, match="uint8 RGB"):
        green.process(frame)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quality": "great"}, "balanced, fast, best"),
        ({"quality": "auto"}, "Only the live camera"),
        ({"pose": "off"}, "on or off"),
        ({"people": "presenter", "pose": False}, "tells the presenter"),
        ({"pose_models": "nowhere"}, "--no-pose"),
        ({"engine": "cuda"}, "auto, tensorrt"),
        ({"model": "nowhere"}, "not a model folder"),
        ({"background": None}, "string or a path"),
    ],
)
def test_bad_option_is_rejected_by_the_constructor(options, cause):
    with pytest.raises(vcam.VcamError, match=cause):
        vcam.Processor(**options)


def test_importing_is_light_and_the_cpu_path_needs_no_torch():
    script = """
import sys, vcam, vcam_ui.cli
assert "numpy" not in sys.modules
vcam.Processor(engine="openvino")
assert not {"torch", "onnx", "tensorrt_rtx"} & set(sys.modules)
import vcam.live.worker
assert not [name for name in sys.modules if "classical" in name or "rvm" in name]
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
