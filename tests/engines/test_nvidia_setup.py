"""Diagnostics for an unusable GPU, and the command that fixes it."""

import json
import shlex
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from vcam.doctor.checks import run_checks
from vcam_engines import registry
from vcam_engines.auto import AutoEngine
from vcam_engines.nvidia import system
from vcam_models.utils.installation import get_install_command


def make_driver(capability=(8, 6), cuda_version=13000, init_status=0):
    def write(pointer, value):
        pointer[0] = value
        return 0

    return SimpleNamespace(
        cuInit=lambda flags: init_status,
        cuDriverGetVersion=lambda pointer: write(pointer, cuda_version),
        cuDeviceGet=lambda pointer, index: write(pointer, index),
        cuDeviceGetName=lambda buffer, size, device: setattr(buffer, "value", b"Test GPU") or 0,
        cuDeviceGetAttribute=lambda pointer, attribute, device: write(pointer, capability[attribute - 75]),
    )


@pytest.mark.parametrize(
    ("driver", "installed", "level", "text"),
    [
        (make_driver(), ["tensorrt_rtx"], "ok", "TensorRT on the Test GPU"),
        (make_driver((9, 0)), ["tensorrt"], "ok", "TensorRT on the Test GPU"),
        (make_driver(init_status=100), [], "ok", "no NVIDIA GPU"),
        (make_driver(), [], "note", "[nvidia]"),
        (make_driver((9, 0)), ["tensorrt_rtx"], "note", "tensorrt-cu13"),
        (make_driver((6, 1)), ["tensorrt_rtx"], "note", "too old: its compute capability is 6.1"),
        (make_driver(cuda_version=12040), ["tensorrt_rtx"], "note", "CUDA 12.4, and vcam needs 13. Install driver 580"),
        (make_driver(init_status=803), ["tensorrt_rtx"], "note", "CUDA error 803"),
    ],
)
def test_doctor_and_auto_name_the_cause(monkeypatch, model, driver, installed, level, text):
    monkeypatch.setattr(system, "_load_driver", lambda: driver)
    monkeypatch.setattr(system, "query_gpu", system.query_gpu.__wrapped__)
    for module in (system, registry):
        monkeypatch.setattr(module, "find_spec", installed.__contains__)
    (finding,) = (each for each in run_checks(is_running=True) if each.topic == "GPU")
    assert finding.level == level
    assert text in finding.text
    assert level == "ok" or text in AutoEngine(model, "fast").reason


CHECKOUT, GIT = {"url": "file:///home/a%20b/vcam"}, {"url": "file:///srv/vcam", "vcs_info": {"vcs": "git"}}
EDITABLE = CHECKOUT | {"dir_info": {"editable": True}}
RECEIPT = '[tool]\nrequirements = [{ name = "vcam", extras = ["demo"], directory = "/home/a b/vcam" }]'
TOOL = "uv tool install --python 3.14 --compile-bytecode"


@pytest.mark.parametrize(
    ("installer", "origin", "receipt", "expected"),
    [
        ("uv", CHECKOUT, RECEIPT, f"{TOOL} --with=more '/home/a b/vcam[demo,nvidia]'"),
        ("uv", EDITABLE, None, "uv pip install --python PYTHON --editable '/home/a b/vcam[nvidia]' more"),
        ("pip", GIT, None, "PYTHON -m pip install 'vcam[nvidia] @ git+file:///srv/vcam' more"),
        ("pip", None, None, "PYTHON -m pip install '.[nvidia]' more"),
    ],
)
def test_install_command_fits_the_installation(monkeypatch, tmp_path, installer, origin, receipt, expected):
    (tmp_path / "INSTALLER").write_text(installer + "\n")
    for name, text in (("direct_url.json", origin and json.dumps(origin)), ("uv-receipt.toml", receipt)):
        if text:
            (tmp_path / name).write_text(text)
    monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.PathDistribution(tmp_path)])
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert get_install_command("nvidia", "more") == expected.replace("PYTHON", shlex.quote(sys.executable))
