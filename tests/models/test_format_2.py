"""A model that release 0.2.0 wrote still opens. Its graph does not name its context."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx

from vcam_engines.registry import open_engine
from vcam_models.blur import Blur
from vcam_models.manifest import BUILT_IN, MANIFEST, NETWORK_GRAPH, open_model, sha256


def test_model_runs_its_deep_stages_on_every_frame(model, frames, tmp_path):
    """The old files are too large to keep here. Today's, less that output, have their names and shapes."""
    directory = shutil.copytree(BUILT_IN, tmp_path / "old")
    graph = onnx.load(directory / NETWORK_GRAPH)
    assert graph.graph.output.pop().name == "context"
    onnx.save(graph, directory / NETWORK_GRAPH)
    released = json.loads(Path(__file__).with_name("format-2-manifest.json").read_text())
    hashes = {name: sha256(directory / name) for name in released["hashes"]}
    (directory / MANIFEST).write_text(json.dumps(released | {"hashes": hashes}))
    old = open_model(directory)
    assert (old.manifest.architecture, old.manifest.state) == (model.manifest.architecture, model.manifest.state)
    old_engine, new_engine = (open_engine("openvino", each, "balanced", full_precision=True) for each in (old, model))
    old_engine.prepare((640, 360))
    old_engine.warm_up(False)
    for frame in frames[:3]:
        actual, expected = old_engine.render(frame, Blur(), is_low_motion=True), new_engine.render(frame, Blur())
        assert np.abs(actual.alpha.astype(int) - expected.alpha).max() <= 1
