"""Starts the tray app: Qt on the main thread, and the camera's output loop on another."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from vcam_models.errors import VcamError
from vcam_models.utils.signals import stop_on_signal

_FIX = "On Debian or Ubuntu: `sudo apt install libxcb-cursor0 libegl1`. `vcam run` needs no window."


def run_app(is_hidden: bool) -> None:
    if sys.platform == "linux" and not any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise VcamError("There is no desktop to show the tray app on. Use `vcam run`, or see `vcam --help`.")
    try:
        from PySide6.QtCore import QtMsgType, qInstallMessageHandler
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise VcamError(f"The tray app lacks a system library ({error}). {_FIX}") from error
    from PIL.ImageQt import toqpixmap

    from vcam.control.session import Session
    from vcam.live.messages import OutputConfig

    from .. import desktop
    from ..icon import draw_icon
    from .controller import Controller, NotificationBridge

    def on_message(kind: QtMsgType, *_: object) -> None:
        if kind == QtMsgType.QtFatalMsg:  # Qt would abort
            print(f"vcam: The tray app cannot open this desktop. {_FIX}", file=sys.stderr)
            os._exit(1)

    qInstallMessageHandler(on_message)
    application = QApplication(["vcam"])
    application.setQuitOnLastWindowClosed(False)
    application.setDesktopFileName("vcam")
    qInstallMessageHandler(None)
    application.setWindowIcon(toqpixmap(draw_icon()))
    with (
        closing(NotificationBridge()) as notification_bridge,
        stop_on_signal() as stop,
        Session(OutputConfig(), {}, stop, has_window=True) as session,
        ThreadPoolExecutor(2, "camera") as threads,
        closing(Controller(session, notification_bridge)) as controller,
    ):
        try:
            service_future = threads.submit(session.camera.run)
            # `exit`, since `quit` lets a window refuse.
            service_future.add_done_callback(lambda _: controller.call_soon(application.exit))
            threads.submit(desktop.install_launcher)
            controller.start(is_hidden)
            application.exec()
        finally:
            stop.set()
        service_future.result()
