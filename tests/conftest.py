import os
import shutil
from dataclasses import replace
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

from vcam.bench.sample_frames import generate_astronaut_frames
from vcam_engines.pose import model_files
from vcam_models.manifest import open_model

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """It starts with the pose models alone, which are fetched once into the user's own cache."""
    cache = tmp_path_factory.mktemp("cache")
    if find_spec("openvino"):  # a GPU host has no tracker
        shutil.copytree(model_files.locate(None), cache / "vcam/pose")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        yield


@pytest.fixture(autouse=True)
def private_home(monkeypatch):
    """No test reads the user's settings, or reaches their running camera."""
    with TemporaryDirectory() as home:  # a socket's path must be short
        for name in ("CONFIG_HOME", "DATA_HOME", "RUNTIME_DIR", "STATE_HOME"):
            os.mkdir(f"{home}/{name}", 0o700)
            monkeypatch.setenv(f"XDG_{name}", f"{home}/{name}")
        yield


@pytest.fixture(scope="session")
def model():
    return open_model()


@pytest.fixture(scope="session")
def large_model(model, tmp_path_factory):
    """The built-in model with a random ViT adapter, whose small output changes the matte."""
    pytest.importorskip("onnxscript")
    import torch

    from vcam_models.export import export_model
    from vcam_models.network.matting import MattingNetwork

    torch.manual_seed(0)
    network = MattingNetwork.load(model).extend_architecture(replace(model.manifest.architecture, vit_adapter=True))
    for level in network.adapter.levels:
        torch.nn.init.normal_(level.output.weight, std=0.003)
    directory = tmp_path_factory.mktemp("large")
    export_model(network, model.manifest.progress, directory)
    return open_model(directory)


@pytest.fixture(scope="session")
def frames():
    return generate_astronaut_frames(12)


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path_factory):
    from fake_gpu import FakeGpu  # here, since a GPU host may lack TensorRT

    cache = tmp_path_factory.mktemp("plans")  # of its own, since its plans are not TensorRT's
    shutil.copytree(model_files.get_cache_directory(), cache / "vcam/pose")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    return FakeGpu(monkeypatch)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.getenv("VCAM_FORBID_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report
