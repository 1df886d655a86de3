import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cli import run_cli, run_cli_expecting_error
from PIL import Image
from scenes import GRACE, scene, shown
from training_data import write_training_data

from vcam import Processor
from vcam.backgrounds.procedural import paint
from vcam.datasets.prepare import find_photo_keypoints
from vcam_models import export
from vcam_models.manifest import ARCHITECTURES, BUILT_IN, Architecture, Progress, open_model
from vcam_models.network.matting import MattingNetwork
from vcam_models.training.batches import BatchSource
from vcam_models.training.checkpoint import Checkpoint
from vcam_models.training.dataset import read_image
from vcam_models.training.distillation import distill
from vcam_models.training.inference import measure_background_errors
from vcam_models.training.recipe import Stage
from vcam_models.training.synthesis.atlas import load_atlas
from vcam_models.training.synthesis.sampler import SampleSpec
from vcam_models.training.trainer import train

PERSON = GRACE, 0.45, 1
TINY = Stage("stills", 16, {SampleSpec((64, 64), 2): 1}, (0.5, 0.5), batch=4, conditioned=0.5, learns_statistics=True)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_training_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/calls").mkdir(parents=True)
    Image.fromarray(scene(PERSON)).save(tmp_path / "photos/calls/person é.jpg", quality=95)
    Image.fromarray(paint("hills", (320, 180))).save(tmp_path / "photos/calls/empty.png")
    return tmp_path / "photos"


@pytest.fixture
def no_export(monkeypatch):
    monkeypatch.setattr(export, "export_model", lambda *arguments: None)


@pytest.mark.usefixtures("no_export")
def test_untrained_network_learns(data, tmp_path):
    torch.manual_seed(0)
    Checkpoint(MattingNetwork(Architecture()), Progress()).save(tmp_path / "checkpoint.safetensors")
    train([data], tmp_path, recipe=[TINY, replace(TINY, name="more", images=160), replace(TINY, name="last")])
    first, *_, last = map(json.loads, (tmp_path / "losses.jsonl").read_text().splitlines())
    assert last["segmentation"] < 0.75 * first["segmentation"]


@pytest.mark.usefixtures("no_export")
def test_hurry_reaches_the_last_stage_in_any_time(data, tmp_path):
    endless = replace(TINY, images=10**9)
    train([data], tmp_path, BUILT_IN, 1e-9, "stills", [endless, replace(endless, name="last")], hurry=True)
    assert Checkpoint.load(tmp_path / "checkpoint.safetensors").progress.stage == "last"


@pytest.mark.parametrize(
    ("name", "millions"), [("controlmatting", (17.54, 32.78)), ("pobevm", (3.1, 3.2)), ("guided", (3.1, 3.2))]
)
def test_papers_architectures_have_their_size_learn_run_and_build_a_plan(data, frames, tmp_path, name, millions):
    torch.manual_seed(0)
    networks = [MattingNetwork(each) for each in (ARCHITECTURES[name], ARCHITECTURES[name].with_control())]
    assert [sum(map(torch.numel, each.parameters())) / 1e6 for each in networks] == pytest.approx(millions, rel=0.1)
    Checkpoint(networks[0], Progress()).save(tmp_path / "checkpoint.safetensors")
    first, more = replace(TINY, images=8, conditioned=0), replace(TINY, name="more", images=80, conditioned=0)
    train([data], tmp_path, recipe=[first, more, replace(TINY, name="control", rates=(0.1, 0.1))])
    before, *_, after = map(json.loads, (tmp_path / "losses.jsonl").read_text().splitlines())
    assert after["segmentation"] < 0.9 * before["segmentation"]
    with Processor(model=tmp_path / "model", quality="fast", pose=False) as processor:
        assert [processor.process(frame).alpha.shape for frame in frames[:2]] == [(360, 640)] * 2
    run_cli("engine", "build", "--model", tmp_path / "model", "--quality", "fast", "--output", tmp_path / "plan")
    assert (tmp_path / "plan").stat().st_size > 1.5e6 * millions[1]


@pytest.mark.usefixtures("no_export")
def test_resumed_run_equals_an_uninterrupted_run(data, tmp_path):
    train([data], tmp_path / "whole", BUILT_IN, first_stage="stills", recipe=[TINY])
    train([data], tmp_path / "broken", BUILT_IN, minutes=1e-9, first_stage="stills", recipe=[TINY])
    assert Checkpoint.load(tmp_path / "broken/checkpoint.safetensors").progress.stage_images == 4
    train([data], tmp_path / "broken", BUILT_IN, first_stage="stills", recipe=[TINY])
    uninterrupted, broken = (
        Checkpoint.load(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "broken")
    )
    assert uninterrupted.progress == broken.progress
    torch.testing.assert_close(uninterrupted.network.state_dict(), broken.network.state_dict())


def test_train_on_packed_data_with_two_processes_exports_a_model_that_evaluates(data, model, tmp_path):
    run_cli("pack", data, tmp_path / "packed")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    options = ["--from", "builtin", "--stage", "detail", "--length", "1e-9"]
    command = [*torchrun, "-m", "vcam_ui", "train", tmp_path / "packed", tmp_path / "run", *options]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    assert "detail: 100%" in done.stderr
    seen = open_model(tmp_path / "run/model").manifest.progress.images_seen - model.manifest.progress.images_seen
    assert seen == 2 * 12
    assert all(Image.open(tmp_path / "run" / name).width > 100 for name in ("losses.png", "samples.png"))
    scores = json.loads(run_cli("evaluate", data, "--model", tmp_path / "run/model", "--scenes", "2", "--json").stdout)
    assert list(scores) == ["photos", "clips", "scenes"]
    assert list(scores["clips"]) == ["MAD", "MSE", "Grad", "Conn", "dtSSD"]


def test_background_errors_single_out_the_background_with_a_person(frames, model, tmp_path):
    data = write_training_data(tmp_path)
    Image.fromarray(frames[0]).save(data / "rooms/person.png")
    source = BatchSource(load_atlas([data], tmp_path / "cache"), torch.device("cpu"))
    empty, occupied = measure_background_errors(MattingNetwork.load(model), source)
    assert empty < 0.01 < 0.2 < occupied


def test_label_keeps_the_photo_with_a_person_and_resumes(photos, tmp_path):
    output = run_cli("label", photos, tmp_path / "labels").stdout
    assert sorted(output.splitlines()) == ["      1  accepted", "      1  no match with the tracker"]
    (path,) = (tmp_path / "labels/people").rglob("*.png")
    rgba, modified = read_image(path, 4), path.stat().st_mtime_ns
    assert np.array_equal(rgba[..., :3], read_image(photos / "calls/person é.jpg", 3))
    assert shown(SimpleNamespace(alpha=rgba[..., 3]), *PERSON) > 0.99
    assert rgba[:100, -100:, 3].max() == 0
    assert (run_cli("label", photos, tmp_path / "labels").stdout, path.stat().st_mtime_ns) == (output, modified)
    assert "outside PHOTOS" in run_cli_expecting_error("label", photos, photos / "labels")
    assert "holds no photos" in run_cli_expecting_error("label", tmp_path / "labels/cache", tmp_path / "other")


def test_distill_trains_both_networks_on_the_labels_and_resumes(data, photos, large_model, tmp_path, monkeypatch):
    exported, run = {}, tmp_path / "run"
    monkeypatch.setattr(export, "export_model", lambda net, progress, path: exported.update({path: (net, progress)}))
    base = replace(TINY, images=4, rates=(0.01, 0.01), learns_statistics=False, mines_backgrounds=True)
    stages = [replace(base, name=name) for name in ("teacher", "student", "ultra")]
    keypoints = find_photo_keypoints(photos, tmp_path / "keypoints", None)
    for _ in range(2):
        distill([data], photos, keypoints, run, None, stages, large_model.directory)
        for name, stage, image_count in (("small", "student", 4), ("large", "ultra", 8)):
            network, progress = exported[run / name / "model"]
            assert progress == Progress(stage, 4, large_model.manifest.progress.images_seen + image_count)
    assert "calls" in load_atlas([data, run / "labelled"], run / "cache").people
    before = MattingNetwork.load(large_model).adapter
    assert torch.equal(network.adapter.vit.blocks[0].qkv.weight, before.vit.blocks[0].qkv.weight)  # frozen on a CPU
    assert not torch.equal(network.adapter.levels[0].conv1.weight, before.levels[0].conv1.weight)


def test_train_refuses_to_replace_a_model_that_is_not_its_own(data, tmp_path):
    shutil.copytree(BUILT_IN, tmp_path / "model")
    assert "already exists" in run_cli_expecting_error("train", data, tmp_path, "--from", "builtin")
