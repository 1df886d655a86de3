"""The scene generator."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from training_data import draw_red_person, write_training_data

from vcam_models.errors import VcamError
from vcam_models.training.dataset import cut_out
from vcam_models.training.synthesis import outline
from vcam_models.training.synthesis.atlas import load_atlas
from vcam_models.training.synthesis.renderer import Renderer
from vcam_models.training.synthesis.sampler import SampleSpec, SceneSampler


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    return load_atlas([write_training_data(tmp_path_factory.mktemp("data"))], tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def renderer(atlas):
    return Renderer(np, atlas.map_pixels())


def sample_scenes(atlas, seed, *arguments):
    return SceneSampler(atlas).sample_batch(np.random.default_rng(seed), *arguments)


def test_cut_out_loses_the_old_background_at_its_edge():
    person = draw_red_person()
    edge = (person[..., 3] > 60) & (person[..., 3] < 200)
    green = cut_out(person)[edge][:, 1] / person[edge][:, 3] * 255
    assert person[edge][:, 1].mean() > 100
    assert green.mean() < 55


@given(st.integers(0, 2**32), st.sampled_from([(64, 64), (96, 32)]), st.integers(1, 4), st.sampled_from([1, 1.5, 2]))
def test_scenes_are_repeatable_and_the_same_in_torch_and_numpy(atlas, renderer, seed, size, length, detail):
    spec = SampleSpec(size, length, 1 + seed % 3 / 4, detail)
    first, second = (sample_scenes(atlas, seed, spec, 2, 0.7, 0.4) for _ in range(2))
    assert first.controls.shape == (2 * length, 3, size[1], size[0])
    assert (first.context_rows <= np.arange(2 * length)).all()
    assert (first.context_rows % 2 == first.previous_rows % 2).all()
    expected, actual = renderer.render(first), Renderer(torch, torch.from_numpy(atlas.map_pixels())).render(second)
    assert expected.frames.shape == (2 * length, 3, size[1] * detail, size[0] * detail)
    for array, tensor in zip(expected, actual, strict=True):
        assert np.abs(array - tensor.numpy().astype(int)).mean() < 0.01


def test_solid_foreground_has_the_color_of_the_frame_and_only_photo_edges_lose_weight(atlas, renderer):
    scenes = sample_scenes(atlas, 0, SampleSpec((160, 96)), 60)
    scenes.cameras[:, 3:6] = 0  # no blur and no noise
    frames, targets = renderer.render(scenes)
    error = np.abs(frames.astype(int) - targets[:, :3]).max(1)
    assert error[targets[:, 3] == 255].mean() < 1
    has_photo = np.zeros(60, bool)
    for layer in scenes.layers:
        has_photo[layer.frame_indices[layer.sources[:, 0] != layer.sources[:, 1]]] = True
    assert targets[~has_photo, 4].min() >= 253
    assert targets[has_photo, 4].min() < 40


def test_wall_portraits_are_visible_but_not_in_the_target(atlas, renderer):
    scenes = sample_scenes(atlas, 1, SampleSpec((160, 96)), 120)
    people = {row for layer in scenes.layers for row in layer.frame_indices[layer.params[:, -2] > 0]}
    rows = sorted(set(scenes.layers[0].frame_indices) - people)
    (frames, targets), (bare, _) = renderer.render(scenes), renderer.render(scenes._replace(layers=[]))
    assert rows
    assert all((frames[row] != bare[row]).any() for row in rows)
    assert targets[rows, 3].max() == 0


def test_presenter_target_holds_only_the_person_with_keep_keypoints(atlas, renderer):
    scenes, keeps, hides = sample_scenes(atlas, 0, SampleSpec((160, 96)), 60, 1, 1), [], []
    for (keep, hide, keeps_unknown), target in zip(scenes.controls > 127, renderer.render(scenes).targets, strict=True):
        if not keeps_unknown.any() and keep.any():
            keeps.append(target[3][keep].mean() / 255)
            hides += [target[3][hide].mean() / 255] if hide.any() else []
    assert 0.3 < len(hides) / len(keeps) < 0.8  # the rest have a second person with no keypoints, or none
    assert np.mean(hides) < 0.4 < 0.75 < np.mean(keeps)


@given(st.integers(0, 2**32), st.sampled_from([outline.add_frizz, outline.add_fur, outline.cut_gap]))
def test_outline_augmentations_stay_premultiplied(atlas, seed, augment):
    image = np.pad(cut_out(draw_red_person()), ((24, 24), (24, 24), (0, 0)))
    keypoints = atlas.people["figures"][0].keypoints[0] + (24, 24, 0)
    result = augment(np.random.default_rng(seed), image, keypoints)
    assert (result[..., :3] <= result[..., 3:].astype(int) + 2).all()
    assert not np.array_equal(result, image)


def test_atlas_decodes_only_new_files_and_survives_a_truncated_index(tmp_path):
    data, cache = write_training_data(tmp_path), tmp_path / "cache"
    size = load_atlas([data], cache).path.stat().st_size
    with (cache / "atlas.jsonl").open("a") as file:
        file.write('{"truncated": {"variants": [{"width": 1}')
    Image.new("RGB", (8, 4), (1, 2, 3)).save(data / "rooms/new.png")
    for _ in range(2):
        atlas = load_atlas([data], cache)
        assert atlas.path.stat().st_size == size + 8 * 4 * 4
    assert atlas.map_pixels()[atlas.backgrounds[1].offset :][:1].view(np.uint8).tolist() == [1, 2, 3, 255]


def test_backgrounds_with_errors_are_sampled_more_often(tmp_path):
    data = write_training_data(tmp_path)
    (data / "rooms/same.jpg").write_bytes((data / "rooms/dark.jpg").read_bytes())
    atlas = load_atlas([data], tmp_path / "cache")
    scenes = SceneSampler(atlas, [0, 0.02]).sample_batch(np.random.default_rng(0), SampleSpec((32, 32)), 200)
    assert np.mean(scenes.backgrounds.sources[:, 0] == atlas.backgrounds[1].offset) == pytest.approx(7 / 8, abs=0.07)


def test_data_in_the_wrong_layout_is_named(tmp_path):
    with pytest.raises(VcamError, match="people/"):
        load_atlas([tmp_path], tmp_path / "cache")
    data = write_training_data(tmp_path)
    (data / "people/figures/dark.jpg").write_bytes((data / "rooms/dark.jpg").read_bytes())
    with pytest.raises(VcamError, match=r"dark\.jpg is not an 8-bit RGBA"):
        load_atlas([data], tmp_path / "cache")
