"""What release 0.3.3 wrote still opens. Its graph holds its own fp32 copy of the weights."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
from regions import BACKGROUND, FACE
from safetensors.torch import save_file

import vcam
from vcam_engines.nvidia.graph import inline_weights
from vcam_models.manifest import BUILT_IN, MANIFEST, NETWORK_GRAPH, Progress, sha256
from vcam_models.network.matting import MattingNetwork
from vcam_models.training.checkpoint import Checkpoint

RELEASED = json.loads(Path(__file__).with_name("format-3-manifest.json").read_text())


@pytest.mark.usefixtures("fake_gpu")
@pytest.mark.parametrize("engine", ["openvino", "torch", "tensorrt"])
def test_model_runs_on_every_engine(frames, tmp_path, engine):
    """The old files are too large to keep here. Today's have their names and shapes."""
    directory = shutil.copytree(BUILT_IN, tmp_path / "old")
    onnx.save(inline_weights(onnx.load(directory / NETWORK_GRAPH)), directory / NETWORK_GRAPH)
    hashes = {name: sha256(directory / name) for name in RELEASED["hashes"]}
    (directory / MANIFEST).write_text(json.dumps(RELEASED | {"hashes": hashes}))
    with vcam.Processor(model=directory, engine=engine, quality="ultra", people="presenter") as processor:
        alpha = processor.process(frames[0]).alpha
    assert (FACE.of(alpha).min(), BACKGROUND.of(alpha).max()) == (255, 0)


def test_checkpoint_keeps_its_progress(model, tmp_path):
    metadata = {key: RELEASED[key] for key in ("format", "architecture", "progress")}
    save_file(MattingNetwork.load(model).state_dict(), tmp_path / "checkpoint", {"vcam": json.dumps(metadata)})
    assert Checkpoint.load(tmp_path / "checkpoint").progress == Progress(**RELEASED["progress"])
