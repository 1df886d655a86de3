"""The real loop and worker process, with a file as the camera and a list as the driver."""

import math
import multiprocessing
import os
import shutil
import signal
from contextlib import closing
from threading import Event
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from live_camera import COLOR, SIZE, run_live_camera, wait_until
from media import read_video, write_video
from PIL import Image
from regions import mean_difference
from scenes import GRACE, scene

from vcam import VcamError
from vcam.backgrounds.factory import open_background
from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.control.session import Session
from vcam.live import supervisor
from vcam.live.mailbox import Mailbox, SharedFrameBuffer
from vcam.live.messages import OutputConfig
from vcam.live.sinks.base import ReconnectingSink
from vcam.live.sinks.consumer_detection import Debouncer
from vcam.live.sources import webcam


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "camera.mp4", generate_astronaut_frames(5, SIZE), rate=10)


def worker():
    (process,) = multiprocessing.active_children()
    return process.pid


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSEGV, signal.SIGSTOP], ids=["killed", "crashed", "hung"])
def test_failed_worker_shows_the_placeholder_and_is_replaced(clip, fault):
    with run_live_camera(clip, timeout_scale=3) as (camera, driver):
        wait_until(lambda: driver.kinds == ["placeholder", COLOR])
        os.kill(worker(), fault)
        for edge in np.linspace(0, 0.01, 500):  # more configs than a stopped worker's pipe buffers
            camera.update_settings(edge=float(edge))
        wait_until(lambda: len(driver.kinds) == 4)
    assert driver.kinds == ["placeholder", COLOR, "placeholder", COLOR]
    assert sum("starts again" in text for text in driver.log_messages) == 1


def test_settings_apply_without_a_placeholder_and_invalid_ones_roll_back(clip, tmp_path):
    (tmp_path / "cut.png").write_bytes(cv2.imencode(".png", generate_astronaut_frames(1)[0])[1][:5000])
    with run_live_camera(clip, people="presenter") as (camera, driver):
        wait_until(lambda: driver.kinds[-1] == COLOR)  # so the tracker has loaded
        camera.update_settings(people="everyone").result(60)
        driver.kinds, driver.saved_changes[:] = [COLOR], []
        for key, value in (("background", str(tmp_path / "cut.png")), ("camera", "absent"), ("model", "nowhere")):
            before = camera.settings
            assert isinstance(camera.update_settings(**{key: value}).exception(60), VcamError)
            assert camera.settings == before
        for changes in ({"pose": False}, {"people": "presenter"}, {"quality": "balanced"}, {"background": "#c02060"}):
            camera.update_settings(**changes).result(60)
            driver.wait_for_frames(3)
        wait_until(lambda: driver.kinds[-1] == "#c02060")
        assert (camera.get_status()["active_quality"], camera.get_status()["presenter"]) == ("balanced", "shown")
    # From pose off to `presenter`, nobody is shown until the tracker's first result.
    assert driver.kinds in ([COLOR, "#c02060"], [COLOR, "nobody", COLOR, "#c02060"])
    assert driver.saved_changes[:2] == [{"pose": False}, {"pose": True, "people": "presenter"}]


def test_rejected_background_rolls_back_to_the_last_requested_one_and_never_to_passthrough(clip, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"not a picture")
    with run_live_camera(clip, background="none") as (camera, driver):
        wait_until(lambda: camera.get_status()["state"] == "live")
        with camera._lock:  # so that neither is confirmed before both are requested
            good, bad = (camera.update_settings(background=each) for each in (COLOR, str(tmp_path / "bad.png")))
        assert isinstance(bad.exception(60), VcamError)
        good.result(60)
        wait_until(lambda: driver.kinds[-1] == COLOR)
    assert (camera.settings.background, driver.saved_changes) == (COLOR, [{"background": COLOR}])


def test_change_is_saved_only_once_a_worker_has_confirmed_it(clip, tmp_path):
    with run_live_camera(clip) as (camera, driver):
        wait_until(lambda: driver.kinds[-1] == COLOR)
        os.kill(first := worker(), signal.SIGSTOP)
        bad, good = camera.update_settings(background=str(tmp_path / "absent.png")), camera.update_settings(edge=0.5)
        os.kill(first, signal.SIGKILL)
        assert isinstance(bad.exception(60), VcamError)
        good.result(60)
        os.kill(worker(), signal.SIGSTOP)
        unconfirmed = camera.update_settings(zoom=2)
    assert "stopped before" in str(unconfirmed.exception(0))
    assert (driver.saved_changes, camera.settings.background) == ([{"edge": 0.5}], COLOR)


def test_only_me_off_and_on_chooses_again_even_if_the_two_changes_coalesce(clip, tmp_path):
    Image.fromarray(scene((GRACE, 0.45, 1), size=SIZE)).save(tmp_path / "stranger.png")
    with run_live_camera(clip, people="presenter") as (camera, driver):
        wait_until(lambda: driver.kinds[-1] == COLOR)
        camera.update_settings(camera=str(tmp_path / "stranger.png"))
        wait_until(lambda: camera.get_status()["presenter"] == "absent")
        os.kill(worker(), signal.SIGSTOP)
        for people in ("everyone", "presenter"):
            camera.update_settings(people=people)
        os.kill(worker(), signal.SIGCONT)
        wait_until(lambda: camera.get_status()["presenter"] == "shown")


def test_no_exception_in_the_main_process_ends_the_output(clip, monkeypatch):
    def fail_once(owner, name):
        def fail(*arguments, **keywords):
            patch.undo()
            failed.append(name)
            raise OSError(f"injected into {name}")

        patch, count = pytest.MonkeyPatch(), len(failed)
        patch.setattr(owner, name, fail)
        return lambda: len(failed) > count

    failed = []
    with run_live_camera(clip) as (camera, driver):
        wait_until(lambda: driver.kinds[-1] == COLOR)
        for target in (
            (driver, "send"),
            (driver, "has_consumers"),
            (SharedFrameBuffer, "take"),
            (camera._supervisor, "_handle_message"),
        ):
            wait_until(fail_once(*target))
            driver.wait_for_frames(3)
            wait_until(lambda: camera.get_status()["state"] == "live")
        monkeypatch.setattr(camera._announce, "_log", lambda level, text: 1 / 0)
        has_failed = fail_once(supervisor, "_Worker")
        os.kill(worker(), signal.SIGKILL)
        wait_until(has_failed)
        wait_until(lambda: camera.get_status()["state"] == "live")
    assert any("injected into send" in text for text in driver.log_messages)


def test_webcam_is_open_only_with_consumers_and_not_while_away(clip):
    def is_open():
        return str(clip) in map(os.path.realpath, (entry.path for entry in os.scandir(f"/proc/{worker()}/fd")))

    with run_live_camera(clip, has_consumers=False, timeout_scale=3) as (camera, driver):
        wait_until(lambda: camera.get_status()["active_engine"])
        assert (camera.get_status()["state"], is_open(), driver.kinds) == ("idle", False, ["placeholder"])
        driver.is_consumed = True
        wait_until(lambda: camera.get_status()["state"] == "live")
        assert is_open()
        camera.update_settings(away=True)
        wait_until(lambda: not is_open() and driver.kinds[-1] == "placeholder")
        assert camera.get_status()["state"] == "away"
        camera.update_settings(away=False)
        wait_until(lambda: camera.get_status()["state"] == "live")
        driver.is_consumed = False
        wait_until(lambda: not is_open() and driver.kinds[-1] == "placeholder")
        wait_until(lambda: camera._supervisor._worker.deadline == math.inf)  # an idle worker is never timed out
    assert driver.kinds == ["placeholder", COLOR, "placeholder", COLOR, "placeholder"]


def test_missing_camera_or_background_is_logged_once_and_falls_back(clip, tmp_path):
    with run_live_camera(tmp_path / "later.mp4", background=str(tmp_path / "deleted.jpg")) as (camera, driver):
        wait_until(lambda: camera.get_status()["problem"] and camera.get_status()["warning"])
        clip.rename(tmp_path / "later.mp4")
        wait_until(lambda: camera.get_status()["state"] == "live")
        assert "studio background stands in" in camera.get_status()["warning"]
    assert (
        sum("later.mp4'" in text for text in driver.log_messages)
        == sum("deleted.jpg" in text for text in driver.log_messages)
        == 1
    )


def test_missing_pose_models_disable_pose_or_hide_everyone(clip, tmp_path):
    with run_live_camera(clip, pose_models=tmp_path) as (camera, driver):
        wait_until(
            lambda: driver.kinds == ["placeholder", COLOR] and "Running with pose off" in camera.get_status()["warning"]
        )
        camera.update_settings(people="presenter")
        wait_until(lambda: "Nobody is shown" in camera.get_status()["warning"])
        wait_until(lambda: len(driver.kinds) == 3)
    assert driver.kinds == ["placeholder", COLOR, "nobody"]


def test_restarted_worker_keeps_the_presenter_selection(clip, tmp_path):
    Image.fromarray(scene((GRACE, 0.45, 1), size=SIZE)).save(tmp_path / "stranger.png")
    with run_live_camera(clip, people="presenter") as (camera, driver):
        wait_until(lambda: driver.kinds[-1] == COLOR)
        camera.update_settings(camera=str(tmp_path / "stranger.png"))
        wait_until(lambda: driver.kinds[-1] == "nobody" and camera.get_status()["presenter"] == "absent")
        os.kill(worker(), signal.SIGKILL)
        wait_until(lambda: driver.kinds[-1] == "placeholder")
        wait_until(lambda: camera.get_status()["state"] == "live")
        driver.wait_for_frames(20)
    assert driver.kinds[-3:] == ["nobody", "placeholder", "nobody"]
    assert any("nobody is shown" in text for text in driver.log_messages)


def test_recording_is_finalized_before_the_disk_fills(clip, tmp_path, monkeypatch):
    free = iter([10**9, 10**9, 10**6])
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: SimpleNamespace(free=next(free)))
    with Session(OutputConfig(SIZE, 10), {"camera": str(clip)}, Event(), tmp_path / "out.mp4") as session:
        session.camera.run()
    assert len(read_video(tmp_path / "out.mp4")[0]) == 21
    assert "nearly full" in session.sink.problem


def test_live_video_background_starts_when_shown_and_keeps_its_frame_rate(tmp_path):
    path = write_video(tmp_path / "steps.mp4", [np.full((36, 64, 3), 20 * n, np.uint8) for n in range(10)], rate=10)
    with closing(open_background(path, (64, 36))) as video:
        video.get_frame(0, (64, 36))
        shown = []
        for index in range(24):
            video._pending.result()  # on a busy machine it would rightly slow down
            shown.append(round(video.get_frame(500 + index / 20, (64, 36)).mean() / 20))
    assert shown == [index // 2 % 10 for index in range(24)]


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_large_photo_is_downscaled_on_decode_with_the_same_result(tmp_path, suffix):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(generate_astronaut_frames(1, (3000, 1600))[0]).save(
        path := tmp_path / f"large{suffix}", exif=sideways
    )
    assert mean_difference(*(open_background(path, size).get_frame(0, SIZE) for size in (SIZE, None))) < 3


def test_debouncer_ignores_short_open_and_short_gap():
    polls, clock = iter("..#..###...#" + "." * 14), iter(np.arange(99) / 4)
    debouncer = Debouncer(lambda: next(polls) == "#", lambda: next(clock))
    assert "".join(".#"[bool(debouncer.has_consumers())] for _ in range(26)) == "......" + "#" * 17 + "..."


def test_sink_connects_to_a_driver_that_appears_later(monkeypatch):
    sent = []
    drivers = [None, SimpleNamespace(send=sent.append, name="vcam", device="/dev/video9")]

    def open_driver():
        if (driver := drivers.pop(0)) is None:
            raise VcamError("not loaded")
        return driver

    monkeypatch.setattr("vcam.live.sinks.base._RETRY_SECONDS", -1)
    sink = ReconnectingSink(open_driver)
    sink.send(1)
    assert (sink.problem, sink.has_consumers()) == ("not loaded", False)
    sink.send(2)
    assert (sink.problem, sink.name, sent) == ("", "vcam", [2])


def test_mailbox_keeps_only_the_newest_item():
    local, shared = Mailbox(), SharedFrameBuffer(multiprocessing.get_context("spawn"), (2, 2))
    for number in (1, 2, 3):
        local.put(number)
        shared.put(number, np.full((2, 2), number))
    number, pixels = shared.take()
    assert (local.take(0), number, pixels.min()) == (3, 3, 3)
    assert local.take(0) is None
    assert shared.take() is None


class FakeVideoCapture:
    """Grants its one mode per format, whatever is asked."""

    def __init__(self, **modes):
        self.modes, self.format = {cv2.VideoWriter.fourcc(*name): mode for name, mode in modes.items()}, None

    def set(self, key, value):
        if key == cv2.CAP_PROP_FOURCC:
            self.format = value if value in self.modes else next(iter(self.modes))

    def get(self, key):
        keys = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS, cv2.CAP_PROP_FOURCC
        return (*self.modes[self.format], self.format)[keys.index(key)]


@pytest.mark.parametrize(
    ("modes", "best"),
    [
        ({"YUYV": (1280, 720, 10), "MJPG": (1280, 720, 30)}, "1280x720 at 30 fps, MJPG"),
        ({"MJPG": (640, 480, 30), "YUYV": (1280, 720, 30)}, "1280x720 at 30 fps, YUYV"),
        ({"YUYV": (1280, 720, 10), "MJPG": (640, 480, 30)}, "640x480 at 30 fps, MJPG"),
    ],
)
def test_webcam_selects_the_best_granted_mode(modes, best):
    assert str(webcam.choose_mode(FakeVideoCapture(**modes), OutputConfig())) == best


def test_find_webcam_matches_name_index_or_path_and_skips_the_virtual_camera(monkeypatch):
    names = ["OBS Virtual Camera", "Dummy video device", "Integrated Camera", "Logitech C920"]
    cameras = [SimpleNamespace(index=n, name=name, path=f"/dev/video{n}") for n, name in enumerate(names)]
    monkeypatch.setattr(webcam, "enumerate_cameras", lambda backend: cameras[::-1])

    def actual(choice):
        return webcam.find_webcam(choice, webcam.list_webcams(own_device="/dev/video1")).index

    assert [actual(choice) for choice in (None, "logitech", "3", "/dev/video3", "2")] == [2, 3, 3, 3, 2]
    with pytest.raises(VcamError, match="The webcams here: Integrated Camera, Logitech C920"):
        actual("obs")
