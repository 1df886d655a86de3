"""Wires the tray and the window to the camera. Nothing slow happens on the GUI thread."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from PySide6.QtCore import QObject, QStandardPaths, Qt, QTimer, Signal
from PySide6.QtWidgets import QFileDialog

from vcam.backgrounds.factory import BUILT_IN_CHOICES, check_file
from vcam.control.session import Session
from vcam.live.sinks import v4l2
from vcam.live.sources import webcam
from vcam.log_setup import CallbackHandler, add_log_handler
from vcam_models.errors import VcamError

from .. import desktop
from .actions import Actions
from .diagnostics_dialog import DiagnosticsDialog
from .thumbnails import Thumbnails
from .tray import Tray
from .window import Window

_STATUS_MS, _PREVIEW_MS, _NOTICE_MS = 1000, 33, 12_000
_PANEL_WAIT_MS = 20_000  # at login, the panel may come up after us
_logger = logging.getLogger(__name__)


class NotificationBridge(QObject):
    """Delivers the warnings that any thread logs to the GUI thread, once its event loop runs."""

    warning_logged = Signal(str)
    _posted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._posted.connect(self.warning_logged, Qt.ConnectionType.QueuedConnection)
        self._handler = add_log_handler(CallbackHandler(lambda _, text: self._posted.emit(text)), logging.WARNING)

    def close(self) -> None:
        self._handler.close()


class Controller(QObject):
    _called = Signal(object)

    def __init__(self, session: Session, notification_bridge: NotificationBridge) -> None:
        super().__init__()
        self._camera, self._saved = session.camera, session.saved
        self._helper = ThreadPoolExecutor(1, "app")
        self._called.connect(self._call, Qt.ConnectionType.QueuedConnection)
        self._cameras: dict[str | None, str] = {}
        self._notifications, self._drawn = "", ()
        self.actions, self._thumbnails = Actions(), Thumbnails()
        self.actions.at_login.setChecked(desktop.starts_at_login())
        self.tray, self.window = Tray(self.actions, self._thumbnails), Window(self.actions, self._thumbnails)
        self.diagnostics_dialog = DiagnosticsDialog(self.window)
        self._status_timer = QTimer(self, interval=_STATUS_MS)
        self._status_timer.timeout.connect(self.refresh)
        self._preview_timer = QTimer(self, interval=_PREVIEW_MS)
        self._preview_timer.timeout.connect(self._show_preview)
        self._notification_timer = QTimer(self, interval=_NOTICE_MS, singleShot=True)
        self._notification_timer.timeout.connect(lambda: self._show_notifications(""))

        notification_bridge.warning_logged.connect(self._announce)
        session.show_window = lambda: self.call_soon(self.show_window)
        self.actions.change_requested.connect(self.change)
        self.actions.add.triggered.connect(self._browse)
        self.actions.show_window.triggered.connect(self.show_window)
        self.actions.at_login.triggered.connect(self._set_start_at_login)
        self.actions.check.triggered.connect(self.diagnostics_dialog.run_checks)
        self.actions.quit.triggered.connect(self._camera.stop.set)
        self.tray.menu.aboutToShow.connect(self._enumerate_cameras)
        self.tray.messageClicked.connect(self.show_window)
        self.window.dropped.connect(self.add_backgrounds)
        self.window.gallery.removed.connect(self._remove_background)
        self.window.preview_visibility_changed.connect(self._follow_window)
        self.window.closed.connect(self._close_window)

    def start(self, is_hidden: bool) -> None:
        self._enumerate_cameras()
        self.refresh()
        self._status_timer.start()
        self.tray.show()
        if self._saved.is_new:
            self._saved.save_changes({})
            self.show_window()
            self.diagnostics_dialog.run_checks()
        elif not is_hidden:
            self.show_window()
        else:
            QTimer.singleShot(_PANEL_WAIT_MS, self, self._show_window_if_no_tray)

    def close(self) -> None:
        self._status_timer.stop()
        for widget in (self.tray, self.diagnostics_dialog, self.window):
            widget.hide()
        self._thumbnails.close()
        self._helper.shutdown(cancel_futures=True)

    def call_soon(self, function: Callable[[], None]) -> None:
        """Schedule `function` on the GUI thread, from any thread."""
        self._called.emit(function)

    def change(self, key: str, value: Any) -> None:
        try:
            self._camera.update_settings(**{key: value}).add_done_callback(self._when_settled)
        except VcamError as error:
            self._announce(str(error))
        self.refresh(force=True)

    def add_backgrounds(self, paths: list[str]) -> None:
        """Add the valid files to the gallery, and select the last one."""

        def check() -> None:
            usable = []
            for path in map(os.path.abspath, paths):
                try:
                    check_file(path)
                    usable.append(path)
                except VcamError as error:
                    _logger.warning(error)
            if usable:
                self._saved.save_changes({"gallery": list(dict.fromkeys([*self._saved.gallery, *usable]))})
                self.call_soon(lambda: self.change("background", usable[-1]))

        self._helper.submit(check)

    def show_window(self) -> None:
        self._enumerate_cameras()
        self.window.showNormal()
        self.window.raise_()
        self.window.activateWindow()

    def refresh(self, force: bool = False) -> None:
        status = self._camera.get_status()
        if self.window.view is None:
            status["fps"] = status["delay_ms"] = status["dropped"] = 0
        drawn = status, self._saved.gallery, self._cameras, self._notifications
        if drawn == self._drawn and not force:  # an idle app must cost next to nothing
            return
        self._drawn = drawn  # type: ignore[assignment]
        backgrounds = [*BUILT_IN_CHOICES, *self._saved.gallery]
        cameras = {None: "The first webcam"} | self._cameras
        cameras.setdefault(status["camera"], os.path.basename(status["camera"] or ""))
        self.actions.show(status)
        self.tray.show_status(status, backgrounds, cameras)
        self.window.show_status(status, backgrounds, cameras)
        notices = dict.fromkeys(filter(None, (status["problem"], status["warning"], self._notifications)))
        self.window.show_notice("\n".join(notices))

    def _call(self, function: Callable[[], None]) -> None:
        function()

    def _when_settled(self, outcome: Future[None]) -> None:
        if not outcome.cancelled() and (error := outcome.exception()):
            _logger.warning(error)

    def _announce(self, text: str) -> None:
        self._notification_timer.start()
        self._show_notifications(text)
        if not self.window.isActiveWindow():
            self.tray.notify(text)

    def _show_notifications(self, text: str) -> None:
        self._notifications = text
        self.refresh()

    def _show_preview(self) -> None:
        self.window.preview.show_frame(self._camera.take_preview(), is_mirrored=self._camera.is_showing_camera)

    def _follow_window(self) -> None:
        self._camera.preview(self.window.view)
        if self.window.view:
            self._preview_timer.start()
        else:
            self._preview_timer.stop()

    def _close_window(self) -> None:
        if self.tray.isSystemTrayAvailable():
            self.window.hide()
        elif self._camera.has_viewers:  # if the virtual camera vanished, the call would fall back to the webcam
            self.window.showMinimized()
        else:
            self._camera.stop.set()

    def _show_window_if_no_tray(self) -> None:
        if self.tray.isSystemTrayAvailable():
            self.tray.hide()  # shown again, so that a panel that came late takes it in
            self.tray.show()
        elif not self.window.isVisible():
            self.window.showMinimized()

    def _enumerate_cameras(self) -> None:
        def enumerate_cameras() -> None:
            cameras = webcam.list_webcams(v4l2.find_own_loopback())
            names = {webcam.identity(camera, cameras): camera.name for camera in cameras}
            self._cameras = {key: name if key == name else f"{name} ({key})" for key, name in names.items()}
            self.call_soon(self.refresh)

        self._helper.submit(enumerate_cameras)

    def _browse(self) -> None:
        images = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.PicturesLocation)
        dialog = QFileDialog(self.window, "Add pictures or videos", images)
        dialog.setFileMode(QFileDialog.FileMode.ExistingFiles)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.filesSelected.connect(self.add_backgrounds)
        dialog.open()

    def _remove_background(self, choice: str) -> None:
        self._saved.save_changes({"gallery": [path for path in self._saved.gallery if path != choice]})
        self.refresh()

    def _set_start_at_login(self, starts: bool) -> None:
        try:
            desktop.set_start_at_login(starts)
        except OSError as error:
            self._announce(f"Start at login could not be changed: {error}")
        self.actions.at_login.setChecked(desktop.starts_at_login())
