"""Listens on the control socket. Holding it is also what makes one camera the running one."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client, Connection, Listener
from threading import Thread
from typing import Any

from filelock import FileLock, Timeout

from vcam_models.errors import VcamError

from .client import MAX_MESSAGE_BYTES, address

type Handler = Callable[[dict[str, Any]], dict[str, Any]]

_REQUEST_SECONDS = 5


class AlreadyRunning(VcamError):
    """Another process holds the control socket."""


class Server:
    """The control socket's listener. Requests queue between construction and `start`."""

    def __init__(self) -> None:
        self._address, self._is_closed = address(), False
        self._thread: Thread | None = None
        self._answering: list[Thread] = []
        with ExitStack() as cleanup:
            try:
                if sys.platform != "win32":
                    # A lock dies with its process, which a socket's file does not.
                    cleanup.enter_context(FileLock(f"{self._address}.lock", timeout=0, thread_local=False))
                    with suppress(FileNotFoundError):
                        os.unlink(self._address)
                self._listener = cleanup.enter_context(Listener(self._address, backlog=16))
            except (Timeout, PermissionError) as error:
                raise AlreadyRunning("vcam is already running. Stop it with `vcam quit`.") from error
            if sys.platform != "win32":
                os.chmod(self._address, 0o600)
            self._cleanup = cleanup.pop_all()

    def start(self, handle: Handler) -> None:
        self._thread = Thread(target=self._accept, args=(handle,), name="control", daemon=True)
        self._thread.start()

    def _accept(self, handle: Handler) -> None:
        while not self._is_closed:
            with suppress(OSError):
                thread = Thread(target=_handle_connection, args=(self._listener.accept(), handle), daemon=True)
                thread.start()
                self._answering = [thread, *(other for other in self._answering if other.is_alive())]

    def close(self) -> None:
        self._is_closed = True
        if self._thread:
            with suppress(OSError):
                Client(self._address).close()  # wakes the thread that accepts
            self._thread.join(1)
        self._cleanup.close()
        for thread in self._answering:  # `vcam quit` is waiting for its reply
            thread.join(1)


def _handle_connection(connection: Connection, handle: Handler) -> None:
    with connection, suppress(OSError, EOFError):
        if connection.poll(_REQUEST_SECONDS):
            message = connection.recv_bytes(MAX_MESSAGE_BYTES)
            connection.send_bytes(json.dumps(reply_to(message, handle)).encode())


def reply_to(message: bytes, handle: Handler) -> dict[str, Any]:
    try:
        request = json.loads(message)
    except (ValueError, RecursionError):
        request = None
    try:
        if not isinstance(request, dict):
            raise VcamError("A request is one JSON object.")
        return handle(request)
    except VcamError as error:
        return {"error": str(error)}
