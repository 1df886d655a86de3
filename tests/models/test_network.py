import copy
from dataclasses import replace

import pytest
import torch

from vcam_models import compositor
from vcam_models.network.matting import MattingNetwork
from vcam_models.network.refiner import FilterStage
from vcam_models.training.fused_ops import fuse_conv_bn_for_training


@pytest.fixture
def network(model):
    return MattingNetwork.load(model)


@pytest.fixture
def clip(frames):
    return torch.cat([compositor.downscale(compositor.to_planes(torch.tensor(f)), 96, 160) for f in frames[:4]])


@torch.no_grad()
def test_batched_clip_equals_sequential_frames(network, clip):
    together = network(clip, network.initial_state(clip)).coefficients
    state = network.initial_state(clip)
    for frame, expected in zip(clip.split(1), together.split(1), strict=True):
        coefficients, state, *_ = network(frame, state)
        assert (coefficients - expected).abs().mean() < 1e-4


@torch.no_grad()
def test_earlier_frames_change_the_result(network, clip):
    stateful = network(clip, network.initial_state(clip)).coefficients[-1]
    stateless = network(clip[-1:], network.initial_state(clip)).coefficients[0]
    assert (stateful - stateless).abs().max() > 0.01


@torch.no_grad()
def test_untrained_control_branch_or_sobe_block_changes_nothing(network, clip):
    network.control = None
    controlled = network.extend_architecture(replace(network.architecture, sobe=True)).eval()
    state, control = network.initial_state(clip), torch.rand_like(clip)
    expected = network(clip, state).coefficients
    assert torch.allclose(controlled(clip, state, control).coefficients, expected, atol=1e-4)
    torch.nn.init.normal_(controlled.control.selectors[1].weight)
    assert not torch.allclose(controlled(clip, state, control).coefficients, expected, atol=1e-2)


@torch.no_grad()
def test_pose_off_bypasses_the_branch(network, clip):
    state, control = network.initial_state(clip), torch.rand_like(clip)
    bypassed, switched_off = network(clip, state), network(clip, state, control, torch.tensor([False]))
    assert torch.allclose(bypassed.coefficients, switched_off.coefficients, atol=1e-4)
    assert not torch.allclose(bypassed.coefficients, network(clip, state, control).coefficients, atol=1e-2)


@torch.no_grad()
def test_filter_changes_only_what_the_coarser_alpha_left_uncertain():
    torch.manual_seed(0)
    stage = FilterStage(16, 16).eval()
    torch.nn.init.normal_(stage.head.weight)
    alpha = torch.zeros(1, 1, 16, 32)
    alpha[..., 16:] = 1
    refined = stage(torch.randn(1, 16, 16, 32), torch.rand(1, 3, 16, 32), alpha).alpha_at_double_size(
        torch.rand(1, 3, 32, 64)
    )
    assert (refined[..., :26] == 0).all()
    assert (refined[..., 38:] == 1).all()
    assert refined[..., 28:30].std() > 0.01


def test_fused_operations_match_in_result_and_gradient(network, clip):
    quick = copy.deepcopy(network)
    fuse_conv_bn_for_training(quick, fix_depthwise=True)
    results = [each(clip, each.initial_state(clip)).logits[-1] for each in (network, quick)]
    for logits in results:
        logits.square().mean().backward()
    assert torch.allclose(*results, atol=1e-2)
    for name in ("encoder.stem.0.weight", "encoder.blocks.2.0.depthwise.1.bias"):
        expected, actual = (each.get_parameter(name).grad for each in (network, quick))
        assert (actual - expected).norm() < 0.01 * expected.norm()
