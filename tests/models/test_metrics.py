import numpy as np
import pytest
import torch

from vcam_models.metrics import score_clip
from vcam_models.training.losses import compute_temporal_loss, edge_map, laplacian


def square():
    matte = np.zeros((100, 100), np.uint8)
    matte[20:60, 20:60] = 255
    return matte


def test_perfect_matte_scores_zero():
    assert score_clip([(square(), square())] * 2) == {"MAD": 0, "MSE": 0, "Grad": 0, "Conn": 0, "dtSSD": 0}


def test_metrics_score_a_single_frame_false_positive():
    with_island = square()
    with_island[80:90, 80:90] = 102  # alpha 0.4 on 1% of the frame
    scores = score_clip([(square(), square()), (with_island, square())])
    assert scores.pop("Grad") > 0
    assert scores == pytest.approx({"MAD": 2, "MSE": 0.8, "Conn": 0.02, "dtSSD": 4})


def test_grad_and_dtssd_ignore_a_constant_error():
    scores = score_clip([(square() // 2 + 51, square() // 2)] * 2)
    assert (scores["MAD"], scores["Grad"], scores["dtSSD"]) == pytest.approx((200, 0, 0), abs=1e-3)


def test_edge_map_is_dilation_minus_erosion():
    alpha = torch.zeros(1, 1, 5, 9)
    alpha[..., 4:] = 0.75
    assert edge_map(alpha)[0, 0].tolist() == [[0, 0.75, 0, 0]] * 2


def test_losses_penalize_detail_and_temporal_errors_but_not_a_constant():
    constant, stripes = torch.full((4, 1, 32, 32), 0.3), torch.tensor([0.3, -0.3]).repeat(4, 1, 32, 16)
    assert laplacian(constant) == 0
    assert laplacian(stripes) == pytest.approx(0.3 / 5)
    two_clips = torch.tensor([0.1, 0.5, 0.4, 0.5]).view(4, 1, 1, 1)  # the first moves by 0.3, the second not at all
    assert compute_temporal_loss(two_clips, torch.tensor([0, 1, 0, 1])) == pytest.approx(0.15, abs=1e-3)
