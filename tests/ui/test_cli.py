import json
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from cli import VCAM, run_cli, run_cli_expecting_error
from live_camera import wait_until
from media import read_video, write_video
from PIL import Image
from regions import BACKGROUND, FACE, mean_difference

from vcam.control.settings_file import get_settings_path
from vcam.live.placeholder import PLACEHOLDER_COLOR

RUN = ["run", "--size", "320x180", "--fps", "10", "--background", "#2060c0", "--quality", "fast"]


@pytest.fixture
def clip(tmp_path, frames):
    return write_video(tmp_path / "camera.mp4", frames[:5], rate=10)


def start(*arguments):
    """Returns once the first composite has been made."""
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)  # a background job inherits it ignored, and vcam would respect that
    process = subprocess.Popen([*VCAM, *map(str, arguments)], stderr=subprocess.PIPE, text=True, start_new_session=True)
    assert any(line.startswith("Engine") for line in process.stderr)
    return process


def test_demo_writes_a_new_contact_sheet_each_time(tmp_path):
    assert "vcam-demo.png" in run_cli("demo", cwd=tmp_path).stdout
    assert "vcam-demo-2.png" in run_cli("demo", "--background", "red", cwd=tmp_path).stdout
    camera, replaced, _, matte = np.hsplit(np.asarray(Image.open(tmp_path / "vcam-demo-2.png")), 4)
    assert np.array_equal(replaced[90:150, 200:250], camera[90:150, 200:250])
    assert (replaced[20:150, 380:] == (255, 0, 0)).all()
    assert (matte[90:150, 200:250] == 255).all()


def test_run_records_the_placeholder_and_then_the_person_for_the_requested_seconds(clip, frames, tmp_path):
    done = run_cli(*RUN, "--camera", clip, "--output", tmp_path / "out.mp4", "--seconds", "10")
    images, times = read_video(tmp_path / "out.mp4")
    assert times == pytest.approx(np.arange(100) / 10)
    assert mean_difference(BACKGROUND.of(images[0])[:30], PLACEHOLDER_COLOR) < 3
    assert mean_difference(BACKGROUND.of(images[-1]), (32, 96, 192)) < 3
    assert mean_difference(FACE.of(images[-1]).mean((0, 1)), FACE.of(frames[2]).mean((0, 1))) < 12
    assert "Sent 100 frames" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT])
def test_signal_finishes_the_recording(clip, tmp_path, number):
    with start(*RUN, "--camera", clip, "--output", tmp_path / "out.mkv") as process:
        os.killpg(process.pid, number)
        stderr = process.stderr.read()
    assert process.returncode == 0
    assert f"Sent {len(read_video(tmp_path / 'out.mkv')[0])} frames" in stderr
    assert "Traceback" not in stderr


def test_no_worker_outlives_a_killed_camera(clip, tmp_path):
    with start(*RUN, "--camera", clip, "--output", tmp_path / "out.mkv") as process:
        children = psutil.Process(process.pid).children()
        process.kill()
        process.stderr.read()  # ends when the last process that holds the pipe has gone
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 3)[1])


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_killed_recording_plays_under_a_visible_name(tmp_path, suffix):
    script = """if True:
        import os, sys, threading, pathlib, numpy
        from vcam.live.sinks.recording import Recording, open_recording_file
        with open_recording_file(pathlib.Path(sys.argv[1]), [], False) as path:
            recording = Recording(path, (64, 32), 10, threading.Event())
            for index in range(50):
                recording.send(numpy.full((48, 64), 50 + index, numpy.uint8))
            os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / f"talk{suffix}"]).returncode == -signal.SIGKILL
    assert len(read_video(tmp_path / f"talk-unfinished{suffix}")[0]) >= 40


def test_recording_survives_a_closed_stderr_and_a_name_that_is_taken_meanwhile(clip, tmp_path):
    with start(*RUN, "--camera", clip, "--output", tmp_path / "out.mp4") as process:
        process.stderr.close()
        (tmp_path / "out.mp4").write_bytes(b"other")
        run_cli("set", "quality", "balanced")
        run_cli("quit")
    assert sorted(os.listdir(tmp_path)) == [clip.name, "out-2.mp4", "out.mp4"]
    assert ((tmp_path / "out.mp4").read_bytes(), len(read_video(tmp_path / "out-2.mp4")[0]) > 1) == (b"other", True)


def test_run_falls_back_for_a_missing_saved_background_and_reports_a_mistyped_key(clip, tmp_path):
    get_settings_path().parent.mkdir()
    get_settings_path().write_text(f'background = "{tmp_path}/deleted.jpg"\nzom = 2')
    with start("run", "--camera", clip, "--output", tmp_path / "out.mkv", "--size", "320x180", "--patience", "20"):
        wait_until(lambda: json.loads(run_cli("status", "--json").stdout)["state"] == "live")
        warning = json.loads(run_cli("status", "--json").stdout)["warning"]
        run_cli("quit")
    assert "'zom'" in warning
    assert "studio background stands in" in warning


def test_convert_shows_progress_and_the_engine(clip, tmp_path):
    stderr = run_cli("convert", clip, tmp_path / "out.mp4", "--engine", "openvino").stderr
    assert "5/5" in stderr
    assert "Engine: openvino" in stderr


def test_bench_reports_each_stage_of_each_case():
    options = "bench", "--quality", "fast", "--height", "180", "--frames", "8"
    blur, video = json.loads(run_cli(*options, "--background", "blur", "--background", "video", "--json").stdout)
    assert (blur["engine"], blur["height"], video["background"]) == ("openvino", 180, "video")
    assert blur["milliseconds"].keys() - video["milliseconds"].keys() == {"blur"}
    total = blur["milliseconds"]["total"]["wall"]["mean"]
    assert 0 < blur["milliseconds"]["network"]["wall"]["mean"] < total
    assert 50 < blur["peak_megabytes"] < 2000
    assert "network" in run_cli(*options, "--background", "colour", "--no-pose").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --output out.mp4 --camera absent.mp4", "no webcam or file called 'absent.mp4'"),
        ("run --output out.mp4 --camera notes.mp4", "notes.mp4 is not a picture or video"),
        ("run --output out.mp4 --camera camera.mp4 --background absent.jpg", "'absent.jpg' is not a file"),
        ("run --output camera.mp4 --camera camera.mp4 --overwrite", "cannot be the output"),
        ("run --size 641x480", "even sides"),
        ("run --zoom 9", "from 1 to 3"),
        ("convert camera.mp4 out.mp4 --people presenter --no-pose", "tells the presenter"),
        ("convert camera.mp4 out.mp4 --pose-models .", "--no-pose"),
        ("set pose off", "not running"),
        ("status", "not running"),
        ("quit", "not running"),
        ("run --size big", "such as 1280x720"),
        ("run --seconds nan", "above 0"),
        ("convert absent.mp4 out.mp4", "does not exist"),
        ("convert notes.mp4 out.mp4", "not a picture or video"),
        ("convert camera.mp4", "Missing argument 'OUT'"),
        ("cutout camera.mp4 out.png", ".mov, .webm, or a folder"),
        ("cutout notes.mp4 frames", "not a picture or video"),
        ("cutout camera.mp4 .", "new or empty folder"),
        ("cutout camera.mp4 out.mov --method bayesian", "is for photos"),
        ("convert camera.mp4 out.webm --compress-background 0.5", "writes H.264"),
        ("convert camera.mp4 out.mp4 --compress-background nan", "from 0 to 1"),
        ("convert camera.mp4 out.mp4 --matte motion --people presenter", "knows no people"),
        ("bench --clip notes.mp4", "not a picture or video"),
        ("evaluate .", "no RGBA photos"),
    ],
)
def test_invalid_input_gets_a_short_error_and_leaves_no_files(clip, tmp_path, arguments, cause):
    (tmp_path / "notes.mp4").write_text("not a video")
    assert cause in run_cli_expecting_error(*arguments.split(), cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == [clip.name, "notes.mp4"]


def test_set_status_and_quit_control_a_running_camera_and_changes_are_saved(clip, tmp_path):
    image = tmp_path / "R&D <b>'50%' 背景.png"
    Image.new("RGB", (8, 8), (200, 40, 40)).save(image)
    with start(*RUN, "--camera", clip, "--output", tmp_path / "out.mkv") as process:
        assert run_cli("set", "people", "toggle").stdout == "people: presenter\n"
        assert "tells the presenter" in run_cli_expecting_error("set", "pose", "off")
        assert "'absent.png' is not a file" in run_cli_expecting_error("set", "background", "absent.png")
        assert "no setting called 'colour'" in run_cli_expecting_error("set", "colour", "red")
        assert "from 0 to 1" in run_cli_expecting_error("set", "edge", "-1")
        assert "already running" in run_cli_expecting_error("run")
        assert "has no window" in run_cli_expecting_error()
        run_cli("set", "background", image.name, cwd=tmp_path)
        status = json.loads(run_cli("status", "--json").stdout)
        assert (status["pose"], status["background"], status["quality"]) == (True, str(image), "fast")
        assert "state: live" in run_cli("status").stdout
        run_cli("quit")
        assert mean_difference(BACKGROUND.of(read_video(tmp_path / "out.mkv")[0][-1]), (200, 40, 40)) < 4
    assert process.returncode == 0
    with start("run", "--camera", clip, "--output", tmp_path / "again.mkv", "--size", "320x180", "--zoom", "2"):
        status = json.loads(run_cli("status", "--json").stdout)
        run_cli("quit")
    kept = {"background": str(image), "people": "presenter", "quality": "auto", "zoom": 2}
    assert {key: status[key] for key in kept} == kept
