"""Times the running tray app: how soon a change shows, what a large file disturbs, what idling costs, and waking.

The app is the real one, on Qt's offscreen platform, with a swaying photo as its webcam and a fake sink.
Its one argument is the quality.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event

import av
import cv2
import numpy as np
from PIL import Image
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication
from skimage.data import astronaut
from usage import cpu_seconds

from vcam.control.session import Session
from vcam.live.messages import OutputConfig
from vcam.live.sinks import virtual_camera
from vcam.live.sinks.base import Sink
from vcam_ui.app.controller import Controller, NotificationBridge

ROUNDS, IDLE_SECONDS = 10, 30
# Luma, at one point of the background and at the faces of two people.
BACKGROUND, HOST, GUEST = (40, 1240), (370, 330), (505, 990)


class FakeSink(Sink):
    def __init__(self) -> None:
        self.is_consumed = False
        self.frames: list[tuple[float, list[int]]] = []

    def send(self, i420: np.ndarray) -> None:
        self.frames.append((time.monotonic(), [int(i420[point]) for point in (BACKGROUND, HOST, GUEST)]))

    def has_consumers(self) -> bool:
        return self.is_consumed

    def close(self) -> None:
        pass


def write_video(path: Path, frames: list[np.ndarray]) -> str:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast", "crf": "20"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            container.mux(stream.encode(frame))
    return str(path)


def two_people() -> list[np.ndarray]:
    photo = np.full((720, 1280, 3), 170, np.uint8)
    photo[80:, :750] = cv2.resize(astronaut()[:320, 50:425], (750, 640))
    photo[380:, 840:1215] = astronaut()[:340, :375][:, ::-1]
    return [np.roll(photo, round(6 * np.sin(index * np.pi / 15)), 1) for index in range(60)]


def spin(seconds: float) -> None:
    loop = QEventLoop()
    QTimer.singleShot(round(seconds * 1000), loop.quit)
    loop.exec()


def measure(directory: Path, session: Session, app: Controller, driver: FakeSink) -> None:
    def milliseconds_until(act: Callable[[], object], shows: Callable[[list[int]], bool]) -> float:
        start, first = time.monotonic(), len(driver.frames)
        act()
        while not (times := [when for when, levels in driver.frames[first:] if shows(levels)]):
            spin(0.05)
        return 1000 * (times[0] - start)

    def report(name: str, times: list[float]) -> None:
        print(f"{name}: median {median(times):.0f} ms, worst {max(times):.0f} ms", flush=True)

    def losses() -> np.ndarray:
        stats = session.camera.stats
        return np.array([stats.dropped, stats.repeats, stats.placeholders])

    spin(6)
    used = cpu_seconds()
    spin(IDLE_SECONDS)
    used = cpu_seconds() - used
    print(f"idle: {100 * used / IDLE_SECONDS:.2f}% of a core")

    wakes = []
    for _ in range(5):
        driver.is_consumed = False
        spin(1)
        wakes.append(milliseconds_until(lambda: setattr(driver, "is_consumed", True), lambda levels: levels[1] > 100))
    report("a new viewer sees the person", wakes)

    spin(1)
    before, times = losses(), {"background": [], "people": [], "pose": []}
    for index in range(2 * ROUNDS):
        is_on = index % 2 == 0
        change = partial(app.change, "background", "white" if is_on else "black")
        times["background"].append(milliseconds_until(change, lambda levels, on=is_on: (levels[0] > 200) == on))
        spin(0.21)
    for index in range(2 * ROUNDS):
        is_on = index % 2 == 0
        change = partial(app.change, "people", "presenter" if is_on else "everyone")
        times["people"].append(milliseconds_until(change, lambda at, on=is_on: at[2] < 30 if on else at[2] > 100))
        spin(0.21)
    for _ in range(ROUNDS):  # pose affects the output only through people=presenter
        app.change("people", "everyone")
        app.change("pose", False)
        spin(0.31)
        times["pose"].append(milliseconds_until(lambda: app.change("people", "presenter"), lambda at: at[2] < 30))
    report("background", times["background"])
    report("people", times["people"])
    report("pose off to presenter", times["pose"])
    print(f"frames dropped, repeated and replaced by the placeholder meanwhile: {losses() - before}")

    for command in (["--help"], ["status"], ["set", "edge", "0"]):
        starts = [time.monotonic()]
        for _ in range(5):
            subprocess.run([sys.executable, "-m", "vcam_ui", *command], check=True, capture_output=True)
            starts.append(time.monotonic())
        report(f"vcam {command[0]}", list(1000 * np.diff(starts)))

    app.show_window()
    spin(2)
    print(f"with the window open: {app.window.status.text()}")
    for name, level in (("large.jpg", 126), ("large.mp4", 71)):
        before, beats, first = losses(), [], len(driver.frames)
        heart = QTimer(interval=10)
        heart.timeout.connect(lambda beats=beats: beats.append(time.monotonic()))
        heart.start()
        add = partial(app.add_backgrounds, [str(directory / name)])
        took = milliseconds_until(add, lambda levels, level=level: abs(levels[0] - level) < 8)
        spin(2)
        heart.stop()
        gaps = [1000 * np.diff(each).max() for each in ([when for when, _ in driver.frames[first:]], beats)]
        print(f"{name}: shown after {took:.0f} ms; longest gap {gaps[0]:.0f} ms in the output and {gaps[1]:.0f} ms")
        print(f"    in the window; dropped, repeated, placeholders: {losses() - before}")


def main() -> None:
    with TemporaryDirectory() as name:
        directory = Path(name)
        os.environ.update(QT_QPA_PLATFORM="offscreen", XDG_CONFIG_HOME=name, XDG_RUNTIME_DIR=name)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        Image.new("RGB", (8000, 6000), (128,) * 3).save(directory / "large.jpg")
        write_video(directory / "large.mp4", [np.full((2160, 3840, 3), 64, np.uint8)] * 30)
        options = {"camera": write_video(directory / "camera.mp4", two_people()), "background": "black"}
        options["quality"] = sys.argv[1] if len(sys.argv) > 1 else "balanced"
        application, driver, notification_bridge, stop = QApplication([]), FakeSink(), NotificationBridge(), Event()
        virtual_camera.VirtualCamera = lambda *_: driver
        with (
            Session(OutputConfig(), options, stop, has_window=True) as session,
            ThreadPoolExecutor() as pool,
            closing(Controller(session, notification_bridge)) as app,
        ):
            session.saved.is_new = False
            pool.submit(session.camera.run)
            app.start(is_hidden=True)
            try:
                measure(directory, session, app, driver)
            finally:
                stop.set()
        application.shutdown()


if __name__ == "__main__":
    main()
