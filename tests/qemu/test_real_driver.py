"""`vcam run` on real v4l2loopback 0.12.7 and 0.15, seen by v4l2-ctl and by Chromium, in one QEMU guest."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from media import write_video
from PIL import Image
from regions import BACKGROUND, FACE

from vcam.bench.sample_frames import generate_astronaut_frames

GUEST = os.getenv("VCAM_QEMU_GUEST")
COLOR = (0x20, 0x60, 0xC0)
pytestmark = [
    pytest.mark.qemu,
    pytest.mark.skipif(not GUEST, reason="needs QEMU and a guest in VCAM_QEMU_GUEST; .ci/run sets up both"),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("guest")
    write_video(directory / "astronaut.mp4", generate_astronaut_frames(8, (320, 180), sway=0), rate=2)
    command = shlex.join([sys.executable, str(Path(__file__).with_name("guest.py"))])
    environment = "PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run XDG_RUNTIME_DIR=/run TMPDIR=/run"
    environment += f" PYTHONPATH={shlex.quote(':'.join(sys.path))}"
    if sys.pycache_prefix:
        environment += f" PYTHONPYCACHEPREFIX={shlex.quote(sys.pycache_prefix)}"
    (directory / "command").write_text(f"env {environment} {command}\n")
    boot = subprocess.run(
        [
            *shlex.split("qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -nic none -nographic -no-reboot"),
            *("-kernel", f"{GUEST}/kernel", "-initrd", f"{GUEST}/initramfs", "-append", "console=ttyS0 quiet panic=-1"),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-virtfs", f"local,path={directory},mount_tag=results,security_model=none"),
        ],
        stdin=subprocess.DEVNULL,
        timeout=2400,
    )
    assert boot.returncode == 0
    return directory


def outcome(results, name):
    return json.loads((results / "facts.json").read_text())[name]


def seen(results, name):
    assert not (error := results / f"{name}.error").exists(), error.read_text()
    return np.asarray(Image.open(results / f"{name}.png").convert("RGB")).astype(int)


def test_matted_frames_of_the_webcam_reach_chromium(results):
    image = seen(results, "vivid")
    assert image.shape == (180, 320, 3)
    assert (np.abs(image - COLOR).max(2) <= 6).mean() > 0.9  # neither the placeholder nor vivid's color bars
    assert "vid-cap (320x180" in outcome(results, "0.12.7 second")["stderr"]
    assert outcome(results, "0.12.7 second")["status"] == 0


def test_chromium_receives_the_face_and_the_background_color(results):
    image, original = seen(results, "astronaut"), generate_astronaut_frames(1, (320, 180), sway=0)[0]
    assert np.abs(FACE.of(image) - FACE.of(original)).mean() < 10
    assert np.abs(BACKGROUND.of(image) - COLOR).max() <= 6


@pytest.mark.parametrize("version", ["0.12.7", "0.15"])
class TestCallSequence:
    def test_early_consumer_gets_the_composite_and_survives_an_unplugged_webcam(self, results, version):
        assert outcome(results, f"{version} call before") == ["placeholder", "matted", "placeholder", "matted"]
        assert outcome(results, f"{version} unplugged") == "problem"

    def test_consumer_survives_a_restart(self, results, version):
        assert outcome(results, f"{version} restarted") == ["placeholder", "matted"]
        assert [outcome(results, f"{version} {run}")["status"] for run in ("first", "second")] == [0, 0]

    def test_idle_camera_is_listed_and_the_webcam_stays_closed(self, results, version):
        assert outcome(results, f"{version} idle") == [[True, False, "idle"]]

    def test_later_consumer_gets_no_frame_of_the_previous_call(self, results, version):
        assert outcome(results, f"{version} call after") == ["placeholder", "matted"]


def test_doctor_names_the_virtual_camera_and_the_blocking_program(results):
    assert outcome(results, "all is well")["Driver"] == 'ok: In your call app, pick the camera called "vcam".'
    assert outcome(results, "all is well")["Webcam"].startswith("ok")
    assert "in use by v4l2-ctl" in outcome(results, "busy webcam")["Webcam"]


@pytest.mark.parametrize(
    ("name", "cause", "fix"),
    [
        ("no driver", "driver is not loaded", "modprobe v4l2loopback"),
        ("no camera", "No webcam was found", "Plug one in"),
        ("busy virtual camera", "in use by python", "Close that"),
    ],
)
def test_startup_error_names_the_cause_and_the_fix(results, name, cause, fix):
    failure = outcome(results, name)
    assert failure["status"] == 1
    assert len(failure["stderr"].splitlines()) == 1
    assert cause in failure["stderr"]
    assert fix in failure["stderr"]
