"""After any fault, the output continues, the leak marker never appears, and the composite resumes."""

import os
import random
import shutil
import signal
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from fault_injection import advance_clock, fault, get_worker_pid, run_faulty_camera
from live_camera import COLOR, SIZE, wait_until
from media import write_video

from vcam import VcamError
from vcam.live import worker
from vcam.live.messages import OutputConfig, RecoveryState, WorkerConfig
from vcam.settings import Settings
from vcam_models.manifest import BUILT_IN, NETWORK_GRAPH


@contextmanager
def run_checked_camera(*standing, **options):
    with run_faulty_camera(*standing, **options) as (camera, driver):
        wait_until(lambda: camera.get_status()["state"] == "live")
        yield camera, driver
    assert driver.leaks == 0


def wait_for(driver, kind):
    wait_until(lambda: driver.kinds[-1] == kind)
    driver.wait_for_frames(3)


@pytest.fixture(scope="class")
def shared():
    with run_checked_camera(timeout_scale=3) as running:
        yield running


class TestOneCameraThroughManyFaults:
    @pytest.mark.parametrize(
        ("name", "report"),
        [("exception", "failed with RuntimeError"), ("not finite", "NaN or Inf"), ("unplugged", "webcam stopped")],
    )
    def test_fault_shows_the_placeholder_is_logged_once_and_keeps_the_worker(self, shared, name, report):
        (camera, driver), first = shared, get_worker_pid()
        for _ in range(2):
            with fault(name):
                wait_for(driver, "placeholder")
                driver.wait_for_frames(10)
                assert report in camera.get_status()["problem"]
            wait_for(driver, COLOR)
        assert (sum(report in text for text in driver.log_messages), get_worker_pid(), driver.leaks) == (1, first, 0)
        assert not any("[" in text for text in driver.log_messages)  # the error quotes pixels

    @pytest.mark.parametrize("name", ["stalled", "hang"])
    def test_stall_shows_the_placeholder_until_it_ends(self, shared, name):
        with fault(name):
            wait_for(shared[1], "placeholder")
        wait_for(shared[1], COLOR)
        assert shared[1].leaks == 0

    def test_webcam_size_change_keeps_the_output_size(self, shared):
        camera, driver = shared
        with fault("resized"):
            fresh = camera.stats.fresh
            wait_until(lambda: camera.stats.fresh > fresh + 10)
            assert (driver.image.shape, driver.kinds[-1], driver.leaks) == ((180, 320, 3), COLOR, 0)

    def test_output_recovers_from_suspend_and_a_clock_jump(self, shared):
        camera, driver = shared
        os.kill(stopped_pid := get_worker_pid(), signal.SIGSTOP)
        driver.wait_for_frames(2)
        advance_clock()
        driver.wait_for_frames(2)
        os.kill(stopped_pid, signal.SIGCONT)
        fresh = camera.stats.fresh
        wait_until(lambda: camera.stats.fresh > fresh + 10)
        assert (driver.kinds[-1], driver.leaks, get_worker_pid()) == (COLOR, 0, stopped_pid)
        assert camera.stats.sent < 3600  # the missed hour is not made up for

    def test_rapid_changes_converge_on_the_last(self, shared):
        (camera, driver), rng = shared, random.Random(0)
        choices = {
            "background": ["blur:0", "hills", "absent.png", "navy"],
            "quality": ["fast", "balanced"],
            "people": ["everyone", "presenter"],
            "edge": [0, 1],
            "away": [False, False, False, True],
        }
        for key in rng.choices(list(choices), k=600):
            camera.update_settings(**{key: rng.choice(choices[key])})
            time.sleep(rng.random() / 100)
        camera.update_settings(background="#c02060", quality="fast", people="everyone", away=False).result(60)
        wait_for(driver, "#c02060")
        assert driver.leaks == 0

    def test_leak_marker_is_detected_in_passthrough(self, shared):
        camera, driver = shared
        camera.update_settings(background="none").result(60)
        wait_until(lambda: driver.leaks)
        camera.update_settings(background=COLOR).result(60)
        wait_for(driver, COLOR)
        driver.leaks = 0  # the camera is shared with the other tests


def test_crashing_worker_restarts_with_backoff_and_is_logged_once():
    with run_checked_camera(timeout_scale=3) as (camera, driver):
        delays, last = [], None
        for death in (signal.SIGKILL, signal.SIGSEGV, signal.SIGKILL):
            wait_until(lambda last=last: get_worker_pid() not in (None, last))
            os.kill(last := get_worker_pid(), death)
            wait_until(lambda last=last: get_worker_pid() not in (None, last))
            delays.append(camera._supervisor._delay)
        wait_for(driver, COLOR)
    assert delays == [0.2, 0.4, 0.8]
    assert [sum(word in text for text in driver.log_messages) for word in ("crashed", "Engine", "Camera")] == [1, 1, 1]


def test_persistent_fault_backs_off_and_then_restarts_the_worker(monkeypatch):
    clock, error, pauses = [0.0], VcamError("broken"), []
    monkeypatch.setattr(worker.time, "monotonic", lambda: clock[0])
    tested_worker = worker.Worker(
        OutputConfig(SIZE), WorkerConfig(Settings(quality="fast", pose=False)), RecoveryState(), (None,) * 2, print
    )
    with closing(tested_worker._loader), pytest.raises(VcamError, match="broken"):  # noqa: PT012 - until it gives up
        while True:
            tested_worker._recover(error)
            pauses.append(tested_worker._get_retry_delay())
            clock[0] += pauses[-1]
    assert pauses[:6] == pytest.approx([0.05, 0.05, 0.1, 0.2, 0.4, 0.8])
    assert (max(pauses), round(clock[0])) == (0.8, 12)


def test_lost_gpu_falls_back_to_the_cpu_without_a_placeholder():
    with run_checked_camera("gpu") as (camera, driver):
        wait_until(lambda: camera.get_status()["active_engine"] == "gpu")
        with fault("lost gpu"):
            wait_until(lambda: camera.get_status()["active_engine"] == "openvino")
            driver.wait_for_frames(3)
    assert driver.kinds == ["placeholder", COLOR]


def test_gpu_is_disabled_after_two_worker_crashes():
    with run_faulty_camera("gpu", "gpu segfaults") as (camera, driver):
        wait_until(lambda: "GPU is left alone" in camera.get_status()["warning"])
        wait_for(driver, COLOR)
    assert driver.leaks == 0


def test_video_background_survives_deletion_and_falls_back_if_damaged(tmp_path):
    noise = np.random.default_rng(0).integers(0, 90, (20, *SIZE[::-1], 3), np.uint8)
    deleted, damaged = (write_video(tmp_path / name, list(noise), rate=20) for name in ("a.mp4", "b.mp4"))
    with run_checked_camera(background=str(deleted)) as (camera, driver):
        deleted.unlink()
        driver.wait_for_frames(25)
        assert (camera.get_status()["state"], camera.get_status()["warning"]) == ("live", "")
        camera.update_settings(background=str(damaged)).result(60)
        damaged.write_bytes(b"spoilt")
        wait_until(lambda: "stands in" in camera.get_status()["warning"] and camera.get_status()["state"] == "live")


def test_invalid_model_shows_the_placeholder_until_repaired(tmp_path):
    model = shutil.copytree(BUILT_IN, tmp_path / "model")
    (model / NETWORK_GRAPH).write_bytes(b"cut short")
    with run_faulty_camera(model=model) as (camera, driver):
        wait_until(lambda: "missing or damaged" in camera.get_status()["problem"])
        driver.wait_for_frames(15)
        shutil.copy(BUILT_IN / NETWORK_GRAPH, model)
        wait_for(driver, COLOR)
    assert (driver.kinds, sum("damaged" in text for text in driver.log_messages), driver.leaks) == (
        ["placeholder", COLOR],
        1,
        0,
    )


def test_camera_starts_on_a_full_disk():
    with run_checked_camera("full disk") as (_, driver):
        wait_for(driver, COLOR)
    assert driver.kinds == ["placeholder", COLOR]
