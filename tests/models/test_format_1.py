"""What release 0.1.0 wrote still opens: a model with no control branch, and a checkpoint."""

import hashlib
import json
from pathlib import Path

import pytest
from regions import BACKGROUND, FACE
from safetensors.torch import save_file

import vcam
from vcam_models.export import export_model
from vcam_models.manifest import MANIFEST, Progress, open_model
from vcam_models.network.matting import MattingNetwork
from vcam_models.training.checkpoint import Checkpoint

RELEASED = json.loads(Path(__file__).with_name("format-1-manifest.json").read_text())
NAMES_AND_SHAPES = "b027801bd29a70fdfa430291f586199d3eee96cf82daa5b9f86dec3aa457166d"  # of that release's weights
CARRIED_ON = Progress("control", 0, RELEASED["progress"]["images_seen"])


@pytest.fixture
def network(model):
    """The old weights are too large to keep here. Today's, less the control branch, have their names and shapes."""
    network = MattingNetwork.load(model)
    network.control = None
    listing = json.dumps(sorted((name, list(value.shape)) for name, value in network.state_dict().items()))
    assert hashlib.sha256(listing.encode()).hexdigest() == NAMES_AND_SHAPES
    return network


def test_model_runs_at_its_own_sizes_and_rejects_presenter(network, frames, tmp_path):
    (tmp_path / MANIFEST).write_text(json.dumps(RELEASED))
    network.architecture = open_model(tmp_path).manifest.architecture
    export_model(network, Progress(), tmp_path)
    hashes = open_model(tmp_path).manifest.hashes
    (tmp_path / MANIFEST).write_text(json.dumps(RELEASED | {"hashes": hashes}))
    manifest = open_model(tmp_path).manifest
    assert (manifest.progress, manifest.input_size("balanced", (1280, 720))) == (CARRIED_ON, (320, 192))
    for engine in ("openvino", "torch"):
        with vcam.Processor(model=tmp_path, engine=engine) as processor:
            result = processor.process(frames[0])
            assert (FACE.of(result.alpha).min(), BACKGROUND.of(result.alpha).max(), len(result.people)) == (255, 0, 1)
            with pytest.raises(vcam.VcamError, match="takes no poses"):
                processor.change(people="presenter")


def test_checkpoint_resumes_at_the_control_stage(network, tmp_path):
    metadata = {key: RELEASED[key] for key in ("architecture", "progress")}
    save_file(network.state_dict(), tmp_path / "checkpoint", {"vcam": json.dumps(metadata)})
    assert Checkpoint.load(tmp_path / "checkpoint").progress == CARRIED_ON
