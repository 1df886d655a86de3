"""Runs inside the guest: uses vcam as a user would, and writes the results to /mnt for the tests."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from vcam.control.client import send_request

RESULTS = Path("/mnt")
VCAM = [sys.executable, "-m", "vcam_ui", "run", "--size", "320x180", "--fps", "2", "--patience", "100"]
VCAM += ["--background", "#2060c0", "--quality", "fast", "--no-pose"]
LOOPBACK, TIMEOUT = "/dev/video9", 400
LUMAS = {"placeholder": range(44, 48), "matted": range(89, 94)}
results = {}


def record(name, value):
    results[name] = value
    print(f"{time.monotonic():.0f} s: {name}: {value}", flush=True)
    (RESULTS / "facts.json").write_text(json.dumps(results))


def get_failure(name, **environment):
    done = subprocess.run(VCAM, env=os.environ | environment, capture_output=True, text=True, timeout=TIMEOUT)
    record(name, {"status": done.returncode, "stderr": done.stderr})


@contextmanager
def is_process_running(name):
    process, stderr = subprocess.Popen(VCAM, stderr=subprocess.PIPE, text=True), ""
    for line in process.stderr:
        stderr += line
        print(f"{time.monotonic():.0f} s: {name}: {line}", end="", flush=True)
        if line.startswith("Engine"):
            break
    try:
        yield
    finally:
        process.send_signal(signal.SIGTERM)
        stderr += process.stderr.read()
        record(name, {"status": process.wait(), "stderr": stderr})


def capture_with_chromium(name):
    posts = queue.Queue()

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(Path(__file__).with_name("viewer.html").read_bytes())

        def do_POST(self):
            posts.put((self.path, self.rfile.read(int(self.headers["Content-Length"]))))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--no-sandbox --disable-gpu --disable-background-networking --disable-component-update"
        flags += f" --use-fake-ui-for-media-stream --remote-debugging-port=0 --user-data-dir=/run/{name}"
        command = ["chromium-headless-shell", *flags.split(), f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as browser:
            try:
                path, body = posts.get(timeout=TIMEOUT)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()
    (RESULTS / f"{name}.{path.strip('/')}").write_bytes(body)


class Call(threading.Thread):
    """A consumer that retries opening the camera. `seen` lists each kind of frame that it received, in order."""

    def __init__(self):
        super().__init__(daemon=True)
        self.seen, self.is_over, self.reader = [], False, None

    def run(self):
        while not self.is_over:
            command = ["v4l2-ctl", "-d", LOOPBACK, "--stream-mmap=2", "--stream-to=-"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as self.reader:
                while len(frame := self.reader.stdout.read(320 * 270)) == 320 * 270 and not self.is_over:
                    luma = frame[: 320 * 180]
                    fractions = {kind: sum(map(luma.count, levels)) / len(luma) for kind, levels in LUMAS.items()}
                    kind = next((kind for kind, fraction in fractions.items() if fraction > 0.85), "something else")
                    self.seen += [kind] * (self.seen[-1:] != [kind])
                self.reader.kill()
            time.sleep(0.5)

    def wait_for(self, kind):
        wait_until(lambda: self.seen[-1:] == [kind])

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.is_over = True
        self.reader.kill()
        self.join()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def webcam_is_open():
    return Path("/sys/module/vivid/refcnt").read_text() != "0\n"


def listing():
    """What a call app does to list cameras."""
    return subprocess.run(["v4l2-ctl", "-d", LOOPBACK, "--info"], capture_output=True, text=True).stdout


def doctor(name):
    from vcam.doctor.checks import run_checks

    record(name, {finding.topic: f"{finding.level}: {finding.text}" for finding in run_checks(is_running=False)})


def run_call_sequence(version):
    with Call() as call, is_process_running(f"{version} first"):  # the call is there before vcam
        call.wait_for("matted")
        Path("/sys/bus/platform/drivers/vivid/unbind").write_text("vivid.0")
        call.wait_for("placeholder")
        record(f"{version} unplugged", send_request("status")["state"])
        Path("/sys/bus/platform/drivers/vivid/bind").write_text("vivid.0")
        call.wait_for("matted")
        record(f"{version} call before", call.seen)
        call.seen = []
        send_request("set", key="away", value="on", directory="/")
        call.wait_for("placeholder")
        send_request("quit")
        with is_process_running(f"{version} second"):  # under a call that still holds the device
            call.wait_for("matted")
            record(f"{version} restarted", call.seen[-2:])
            call.__exit__()
            wait_until(lambda: not webcam_is_open())
            states = {
                ("Video Capture" in listing(), webcam_is_open(), send_request("status")["state"]) for _ in range(8)
            }
            record(f"{version} idle", list(states))
            with Call() as later:
                later.wait_for("matted")
            record(f"{version} call after", later.seen)
            wait_until(lambda: not webcam_is_open())
            if version.startswith("0.12"):
                get_failure("busy virtual camera", XDG_RUNTIME_DIR="/run/another")
            else:
                send_request("set", key="camera", value="astronaut.mp4", directory=str(RESULTS))
            capture_with_chromium("vivid" if version.startswith("0.12") else "astronaut")


def load_loopback(module):
    subprocess.run(["insmod", module, "video_nr=9", "exclusive_caps=1", "card_label=vcam"], check=True)


older, newer = sorted(Path("/run").glob("v4l2loopback-*.ko"))
get_failure("no driver")
load_loopback(older)
get_failure("no camera")
subprocess.run(["insmod", "/run/vivid.ko", "node_types=1", "num_inputs=1", "input_types=0", "vid_cap_nr=0"], check=True)
with subprocess.Popen(["v4l2-ctl", "-d0", "--stream-mmap"], stderr=subprocess.PIPE) as other_program:
    other_program.stderr.read(1)
    doctor("busy webcam")
    other_program.kill()
doctor("all is well")
run_call_sequence("0.12.7")
subprocess.run(["rmmod", "v4l2loopback"], check=True)
load_loopback(newer)
run_call_sequence("0.15")
