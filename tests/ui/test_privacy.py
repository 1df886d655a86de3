"""Nothing goes to the network, and nothing from a file is run."""

import os
import re
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from cli import VCAM, run_cli_expecting_error
from media import write_video
from PIL import Image

ISOLATED = ["unshare", "--net", "--map-root-user"]
SOURCES = [Path(__file__).parents[2] / layer for layer in ("vcam", "ui", "engines", "models")]


def network_calls(directory, *command):
    if not shutil.which("strace") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, and leave to make a network namespace")
    # A new home has no opt-outs, and some libraries stay quiet where they see CI.
    names = "PATH", "PYTHONPATH", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "QT_QPA_PLATFORM"
    environment = {name: os.environ[name] for name in names if name in os.environ} | {"HOME": str(directory)}
    traced = [*ISOLATED, "strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", "calls"]
    done = subprocess.run([*traced, *command], cwd=directory, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return re.findall(r".*AF_INET.*", (directory / "calls").read_text())


def test_strace_detects_a_connection(tmp_path):
    assert network_calls(tmp_path, VCAM[0], "-c", "import socket; socket.socket().connect_ex(('127.0.0.1', 9))")


@pytest.mark.parametrize(
    "arguments",
    [
        "demo",
        "convert in.mp4 out.mp4 --background in.mp4",
        "cutout in.png out.png --engine torch",
        "run --camera in.mp4 --output out.mp4 --size 320x180 --seconds 6",
        "engine build --output out.plan --quality fast",
    ],
)
def test_no_command_accesses_the_network(tmp_path, frames, arguments):
    write_video(tmp_path / "in.mp4", frames[:3])
    Image.fromarray(frames[0]).save(tmp_path / "in.png")
    assert network_calls(tmp_path, *VCAM, *arguments.split()) == []


@pytest.fixture
def server():
    class Counter(BaseHTTPRequestHandler):
        def do_GET(self):
            listening.asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Counter) as listening:
        listening.asked, listening.url = [], f"http://127.0.0.1:{listening.server_port}/a.ts"
        Thread(target=listening.serve_forever).start()
        yield listening
        listening.shutdown()


def test_urls_and_playlists_are_not_followed(tmp_path, frames, server):
    write_video(tmp_path / "in.mp4", frames[:2])
    (tmp_path / "list.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{server.url}\n#EXT-X-ENDLIST\n")
    (tmp_path / "joined.mp4").write_text(f"ffconcat version 1.0\nfile '{server.url}'\n")
    for source in (server.url, "list.m3u8", "joined.mp4"):
        run_cli_expecting_error("convert", source, "out.mp4", cwd=tmp_path)
        run_cli_expecting_error("convert", "in.mp4", "out.mp4", "--background", source, cwd=tmp_path)
        run_cli_expecting_error("run", "--camera", source, "--output", "out.mp4", cwd=tmp_path)
    assert "Cannot write" in run_cli_expecting_error(
        "convert", "in.mp4", server.url.replace(".ts", ".mp4"), cwd=tmp_path
    )
    assert server.asked == []


def test_no_source_unpickles_a_file():
    pattern = re.compile(r"import pickle|torch\.(jit\.)?load\(|allow_pickle|joblib|shelve|marshal")
    files = [path for layer in SOURCES for path in layer.rglob("*.py")]
    assert len(files) > 100
    assert [path for path in files if pattern.search(path.read_text("utf-8"))] == []
