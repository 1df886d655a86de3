"""What lies within the stated limits works, and what lies past them is refused, under caps on memory and CPU time."""

import os
import re
import resource
import signal
import struct
import subprocess
import sys
import zlib
from functools import partial

import cv2
import pytest
from cli import VCAM
from media import write_video
from PIL import Image
from regions import BACKGROUND, FACE

from vcam.bench.sample_frames import generate_astronaut_frames

QUICK = ["--quality", "fast", "--no-pose"]


def capped(directory, *arguments, gigabytes=2, seconds=30, file_bytes=resource.RLIM_INFINITY):
    def cap():
        caps = {
            resource.RLIMIT_DATA: gigabytes * 2**30,
            resource.RLIMIT_CPU: seconds,
            resource.RLIMIT_FSIZE: file_bytes,
        }
        for kind, limit in caps.items():
            resource.setrlimit(kind, (limit, limit))

    return subprocess.run([*VCAM, *arguments, *QUICK], cwd=directory, capture_output=True, text=True, preexec_fn=cap)


def make_png_with_size(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


def test_200_megapixel_photo_works_as_input_and_as_background(tmp_path, frames):
    cv2.imwrite(str(tmp_path / "phone.jpg"), cv2.resize(frames[0][..., ::-1], (18880, 10620)))
    arguments = "convert", "phone.jpg", "out.jpg", "--background", "phone.jpg", "--alpha", "alpha.png"
    assert (done := capped(tmp_path, *arguments, gigabytes=6, seconds=300)).returncode == 0, done.stderr
    alpha = cv2.imread(str(tmp_path / "alpha.png"), cv2.IMREAD_GRAYSCALE)
    assert (alpha.shape, FACE.of(alpha).min(), BACKGROUND.of(alpha).max()) == ((10620, 18880), 255, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cutout huge.png out.png", "over 250 megapixels"),
        ("convert photo.png out.png --background vast.png", "over 250 megapixels"),
        ("convert photo.png out.png --background long.gif", "add up to over 200 megapixels"),
        ("convert photo.png out.png --background many.gif", "over 10000 frames"),
        ("convert huge.y4m out.mp4", "over 67 megapixels"),
        ("cutout wide.png out.webp", "16383 pixels a side"),
    ],
)
def test_input_past_a_limit_is_rejected(tmp_path, frames, arguments, cause):
    def gif(path, length, count):
        first, *remaining = (Image.new("L", (length, length), 255 * (index % 2)) for index in range(2))
        first.save(path, save_all=True, append_images=[*remaining, first] * (count // 2))

    makers = {
        "huge.png": lambda path: path.write_bytes(make_png_with_size(17000, 17000)),
        "vast.png": lambda path: path.write_bytes(make_png_with_size(10**6, 10**6)),
        "long.gif": lambda path: gif(path, 3000, 24),
        "many.gif": lambda path: gif(path, 1, 10002),
        "huge.y4m": lambda path: path.write_bytes(b"YUV4MPEG2 W10000 H10000 F30:1\nFRAME\n"),
        "wide.png": Image.new("RGB", (17000, 10)).save,
        "photo.png": Image.fromarray(frames[0]).save,
    }
    for name in (names := sorted(makers.keys() & arguments.split())):
        makers[name](tmp_path / name)
    done = capped(tmp_path, *arguments.split())
    assert (done.returncode, cause in done.stderr, sorted(os.listdir(tmp_path))) == (1, True, names), done.stderr


def test_long_video_background_streams(tmp_path, frames):
    """Decoded, it would take twice the cap."""
    write_video(tmp_path / "long.mp4", generate_astronaut_frames(1, (1280, 720)) * 1600, rate=800)
    write_video(tmp_path / "in.mp4", frames[:8], rate=4)
    done = capped(tmp_path, "convert", "in.mp4", "out.mp4", "--background", "long.mp4", seconds=200)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("arguments", ["convert in.mp4 old.mp4", "cutout in.mp4 old.mov", "cutout in.png old.png"])
def test_full_disk_leaves_existing_files_intact(tmp_path, frames, arguments):
    write_video(tmp_path / "in.mp4", frames)
    Image.fromarray(frames[0]).save(tmp_path / "in.png")
    (old := tmp_path / arguments.split()[-1]).write_bytes(b"old")
    done = capped(tmp_path, *arguments.split(), "--overwrite", file_bytes=9000)
    assert (done.returncode, "Traceback" in done.stderr, "File too large" in done.stderr) == (1, False, True), (
        done.stderr
    )
    assert (old.read_bytes(), len(os.listdir(tmp_path))) == (b"old", 3)


@pytest.mark.parametrize(
    ("command", "name", "number"), [("convert", "old.mp4", signal.SIGINT), ("cutout", "frames", signal.SIGHUP)]
)
def test_signal_leaves_no_partial_file(tmp_path, frames, command, name, number):
    write_video(tmp_path / "in.mp4", frames * 50)
    (tmp_path / "old.mp4").write_bytes(b"old")
    restore_default = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background job inherits it ignored
    arguments = [*VCAM, command, "in.mp4", name, "--overwrite"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=restore_default) as process:
        progress = b""
        while not re.search(rb" [1-9]\d*/\d+", progress):  # until the progress bar counts a frame
            chunk = process.stderr.read1()
            assert chunk
            progress += chunk
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, sorted(os.listdir(tmp_path))) == (130, ["in.mp4", "old.mp4"])
    assert (tmp_path / "old.mp4").read_bytes() == b"old"


@pytest.mark.parametrize(
    "allocation", ["numpy.empty(2**50)", "cv2.resize(numpy.zeros((2, 2, 4)), (10**7, 10**7))"], ids=["numpy", "opencv"]
)
def test_failed_allocation_gets_a_short_message(allocation):
    script = f"import cv2, numpy; from vcam_ui import cli; cli.vcam = lambda **_: {allocation}; cli.main()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "not enough memory" in done.stderr) == (1, 1, True)
