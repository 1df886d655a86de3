"""The control socket's address and messages, and its client. It imports little, so that a hotkey is quick.

A request and its reply are each one JSON object. Nothing is unpickled.
"""

import getpass
import json
import os
import sys
import warnings
from multiprocessing.connection import Client
from typing import Any

import platformdirs

from vcam_models.errors import VcamError

MAX_MESSAGE_BYTES = 65536
_REPLY_SECONDS = 40


class NotRunning(VcamError):
    """No camera is listening."""


def address() -> str:
    """Return a Unix socket path in an owner-only directory. On Windows, a pipe that only its owner may write to."""
    if sys.platform == "win32":
        return rf"\\.\pipe\vcam-{getpass.getuser()}"
    with warnings.catch_warnings(action="ignore"):  # it warns when it falls back to a temporary directory
        directory = platformdirs.user_runtime_path("vcam")
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if directory.lstat().st_uid != os.getuid() or directory.is_symlink():
        raise VcamError(f"{directory} belongs to someone else, so the control socket cannot go there. Remove it.")
    directory.chmod(0o700)
    return str(directory / "control")


def send_request(command: str, **fields: Any) -> dict[str, Any]:
    request = json.dumps({"command": command, **fields}).encode()
    if len(request) > MAX_MESSAGE_BYTES:
        raise VcamError(f"That value is too long: a message may have {MAX_MESSAGE_BYTES} bytes.")
    try:
        with Client(address()) as connection:
            connection.send_bytes(request)
            if not connection.poll(_REPLY_SECONDS):
                raise VcamError("vcam is running, but does not answer. End its process, and start it again.")
            reply = json.loads(connection.recv_bytes())
    except (OSError, EOFError) as error:
        raise NotRunning("vcam is not running. Start it with `vcam`, or with `vcam run`.") from error
    if "error" in reply:
        raise VcamError(reply["error"])
    return reply
