from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from regions import CONTROLS, mean_difference

from vcam.bench.sample_frames import generate_astronaut_frames
from vcam_engines.base import EngineError
from vcam_engines.cpu import kernel, resampling
from vcam_engines.registry import open_engine
from vcam_engines.torch_engine import TorchEngine
from vcam_models import compositor
from vcam_models.blur import Blur


def reference(frame, lowres_frame, coefficients, background, sigma):
    frame, lowres_frame, background = (
        compositor.to_planes(torch.tensor(pixels)) for pixels in (frame, lowres_frame, background)
    )
    planes = compositor.composite(frame, lowres_frame, torch.tensor(coefficients), background, torch.tensor([sigma]))
    image, alpha = (compositor.to_bytes(each).numpy().astype(int) for each in planes)
    return image, alpha[..., 0]


def patchy_coefficients(rng, rows, columns):
    """Return coefficients with background, foreground and edge regions, as a real matte has."""
    kinds = rng.integers(0, 3, (rows, columns)).repeat(3, 0).repeat(3, 1)[:rows, :columns]
    cells = rng.normal(0, 1, (1, 8, rows, columns)).astype(np.float32)
    cells[0, :4] = np.where(kinds == 2, cells[0, :4], 0)
    cells[0, 3] += kinds == 1
    return cells


@given(st.integers(1, 90), st.integers(1, 90), st.integers(2, 20), st.integers(2, 20), st.integers(0, 2**32))
def test_kernel_matches_the_reference(height, width, rows, columns, seed):
    rng = np.random.default_rng(seed)
    frame, background = rng.integers(0, 256, (2, height, width, 3), np.uint8)
    coefficients = patchy_coefficients(rng, rows, columns)
    expected = reference(frame, np.zeros((2 * rows, 2 * columns, 3), np.uint8), coefficients, background, 0.0)
    for tested, baseline in zip(kernel.blend(frame, coefficients, background), expected, strict=True):
        assert np.abs(tested - baseline).max() <= 1


@pytest.mark.parametrize("size", [(640, 360), (1280, 720), (333, 517), (20, 10)])
def test_downscale_matches_the_reference(size):
    frame = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    expected = compositor.to_bytes(compositor.downscale(compositor.to_planes(torch.tensor(frame)), 192, 320))
    assert np.abs(resampling.downscale(frame, (320, 192)) - expected.numpy().astype(int)).max() <= 1


@pytest.mark.parametrize("strength", [0, 0.5, 1])
def test_blur_matches_the_reference_and_has_no_halo(strength):
    frame = np.full((192, 320, 3), (0, 90, 200), np.uint8)
    frame[::16] = 0, 250, 0
    frame[60:, 120:200] = 255, 0, 0  # the only red is the person's
    coefficients = np.zeros((1, 8, 96, 160), np.float32)
    coefficients[0, 3, 30:, 60:100] = 1
    sigma = Blur(strength).sigma((160, 96))
    image, alpha = kernel.blend(frame, coefficients, resampling.blur_background(frame, coefficients, sigma, (320, 192)))
    assert mean_difference(image, reference(frame, frame, coefficients, frame, sigma)[0]) < 0.5
    assert image[alpha == 0][:, 0].max() <= 2
    assert image[8:-8, :100, 1].max() < 140  # the stripes are blurred even at the weakest


def test_openvino_agrees_with_torch_over_100_frames(model):
    tested = open_engine("openvino", model, "balanced", full_precision=True)
    usual, baseline = open_engine("openvino", model, "balanced"), TorchEngine(model, "balanced")
    background = cv2.flip(generate_astronaut_frames(1)[0], 0)
    differences = []
    for index, frame in enumerate(generate_astronaut_frames(100)):
        *actual, expected = (
            engine.render(frame, background if index % 2 else Blur(), CONTROLS[index // 10 % 3], index // 50 / 2)
            for engine in (tested, usual, baseline)
        )
        differences.append(
            [
                mean_difference(getattr(each, name), getattr(expected, name))
                for each in actual
                for name in ("image", "alpha")
            ]
        )
    assert np.mean(differences, 0).max() < 1


def test_nan_state_is_reset_and_nan_weights_raise(model, frames):
    engine = TorchEngine(model, "fast")
    first = engine.render(frames[0], Blur())
    engine._state[1].fill_(float("nan"))
    assert np.array_equal(engine.render(frames[0], Blur()).image, first.image)
    engine._network.half_filter.head.bias.data.fill_(float("nan"))
    with pytest.raises(EngineError, match="NaN or Inf"):
        engine.render(frames[0], Blur())


def test_render_blocks_on_compilation_only_if_a_person_must_be_hidden(model, frames):
    engine = open_engine("openvino", model, "fast")
    engine.mode, released = "live", Event()
    expected = engine.render(frames[0], Blur())
    engine.reset()
    engine._compiler.submit(released.wait, 60)
    with ThreadPoolExecutor() as pool:
        assert np.array_equal(engine.render(frames[0], Blur(), CONTROLS[1]).alpha, expected.alpha)
        hiding = pool.submit(engine.render, frames[0], Blur(), CONTROLS[2])
        assert not wait([hiding], 0.3).done
        released.set()
    assert hiding.result().alpha.any()


@pytest.mark.parametrize("control", CONTROLS[:2], ids=["pose off", "pose on"])
def test_deep_features_are_reused_for_two_low_motion_frames(model, frames, control):
    reusing_engine, working = (open_engine("openvino", model, "balanced", full_precision=True) for _ in range(2))
    is_deep = []
    for index, frame in enumerate(frames):
        tested = reusing_engine.render(frame, Blur(), control, is_low_motion=index != 7)
        assert mean_difference(tested.alpha, working.render(frame, Blur(), control).alpha) < (2 if index else 1e-9)
        is_deep.append(reusing_engine._reuses == 0)
    assert np.flatnonzero(is_deep).tolist() == [0, 3, 6, 7, 10]
