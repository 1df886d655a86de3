import json
import os
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from regions import mean_difference

from vcam_engines.cpu.runtime import ov
from vcam_engines.registry import open_engine
from vcam_models.blur import Blur
from vcam_models.errors import VcamError
from vcam_models.export import export_compositor, export_model
from vcam_models.manifest import (
    BUILT_IN,
    FORMAT_VERSION,
    GRAPH_DIRECTORY,
    MANIFEST,
    NETWORK_GRAPH,
    WEIGHTS,
    open_model,
)
from vcam_models.network.matting import MattingNetwork


def test_fresh_export_matches_the_shipped_network(model, frames, tmp_path):
    export_model(MattingNetwork.load(model), model.manifest.progress, tmp_path)
    fresh = open_model(tmp_path)
    assert fresh.manifest.hashes[WEIGHTS] == model.manifest.hashes[WEIGHTS]
    engines = [open_engine("openvino", each, "fast", full_precision=True) for each in (model, fresh)]
    for frame in frames[:4]:
        assert mean_difference(*(engine.render(frame, Blur()).coefficients for engine in engines)) < 1e-5


def test_fresh_export_matches_the_shipped_compositor(frames, tmp_path):
    export_compositor(tmp_path)
    rng = np.random.default_rng(0)
    lowres_frame, coefficients = rng.random((1, 3, 64, 96), np.float32), rng.random((1, 8, 32, 48), np.float32) - 0.4
    matrix, nv12 = rng.random((3, 4), np.float32), [frames[0][..., 0], frames[0][::2, ::2, 1:]]
    cases = [("downscale", [frames[0], lowres_frame[0, 0]]), ("pack_i420", [np.float32(frames[0]), matrix])]
    cases += [("compositor", [frames[0], lowres_frame, coefficients, frames[9], np.float32([s])]) for s in (0, 2)]
    cases += [("unpack_nv12", [*nv12, matrix]), ("unpack_nv12_resized", [*nv12, matrix, lowres_frame[0, 0]])]
    assert {name for name, _ in cases} == {path.stem for path in GRAPH_DIRECTORY.iterdir()}
    for name, inputs in cases:
        paths = (directory / f"{name}.onnx" for directory in (GRAPH_DIRECTORY, tmp_path))
        shipped, fresh = (ov.Core().compile_model(path, "CPU")(inputs) for path in paths)
        assert all(np.array_equal(*pair) for pair in zip(shipped.values(), fresh.values(), strict=True))


def test_built_in_model_stores_its_weights_once_and_holds_no_paths():
    assert sum(path.stat().st_size for path in BUILT_IN.iterdir()) < 7.5e6
    for graph in (BUILT_IN / NETWORK_GRAPH, *GRAPH_DIRECTORY.iterdir()):
        assert os.fsencode("site-packages") not in graph.read_bytes()


def test_damaged_weights_are_rejected_by_an_engine_that_reads_them_through_the_graph(frames, tmp_path):
    directory = shutil.copytree(BUILT_IN, tmp_path / "model")
    with (directory / WEIGHTS).open("r+b") as file:
        file.seek(-1000, os.SEEK_END)
        file.write(bytes(range(100)))
    with pytest.raises(VcamError, match="missing or damaged"):
        open_engine("openvino", open_model(directory), "fast").render(frames[0], Blur())


def test_large_model_matches_torch_and_only_it_has_an_ultra_size(model, large_model, frames):
    frame = cv2.resize(frames[0], (224, 128)).repeat(2, 0).repeat(2, 1)  # both engines downscale it without rounding
    assert [each.manifest.input_size("ultra", (1280, 720)) for each in (large_model, model)] == [(768, 448), (576, 320)]
    assert sum(path.stat().st_size for path in large_model.directory.iterdir()) < 55e6
    actual, expected, small = (
        open_engine(name, each, "fast", full_precision=True).render(frame, Blur()).coefficients
        for name, each in (("openvino", large_model), ("torch", large_model), ("torch", model))
    )
    assert mean_difference(actual, expected) < 1e-4 < mean_difference(expected, small)


def test_damaged_or_newer_model_is_rejected(tmp_path):
    directory = shutil.copytree(BUILT_IN, tmp_path / "model")
    (directory / NETWORK_GRAPH).write_bytes(b"cut short")
    with pytest.raises(VcamError, match="missing or damaged"):
        open_model(directory).file(NETWORK_GRAPH)
    (directory / MANIFEST).write_text(json.dumps({"format": FORMAT_VERSION + 1}))
    with pytest.raises(VcamError, match="newer vcam"):
        open_model(directory)
    with pytest.raises(VcamError, match="not a model folder"):
        open_model(tmp_path)


@given(st.integers(1, 20000), st.integers(1, 20000), st.sampled_from(["fast", "balanced", "best"]))
def test_any_frame_gets_an_input_of_about_the_same_area(model, width, height, quality):
    wide, tall = model.manifest.input_size(quality, (width, height))
    assert wide % 32 == tall % 32 == 0
    assert 0.85 < wide * tall / np.prod(model.manifest.input_sizes[quality]) < 1.15
    assert model.manifest.input_size(quality, (1280, 720)) == model.manifest.input_sizes[quality]
