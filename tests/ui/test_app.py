"""Clicks the real menu and window, on a real running camera, and checks the frames that come out."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from cli import VCAM, run_cli, run_cli_expecting_error
from live_camera import COLOR, FakeSink, wait_until
from PIL import Image
from PIL.ImageQt import fromqpixmap
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QTextDocumentFragment
from PySide6.QtWidgets import QApplication, QFileDialog, QMessageBox, QPushButton, QSystemTrayIcon
from regions import mean_difference
from scenes import EILEEN, GRACE, get_face_position, scene

from vcam.backgrounds.procedural import paint
from vcam.control import client
from vcam.control.session import Session
from vcam.control.settings_file import get_settings_path, read_settings_file
from vcam.doctor.finding import Finding
from vcam.live.messages import OutputConfig
from vcam.live.sinks import virtual_camera
from vcam_ui import desktop
from vcam_ui.app import text
from vcam_ui.app.controller import Controller, NotificationBridge
from vcam_ui.app.diagnostics_dialog import DiagnosticsDialog

ODD_NAME = "R&D <b>\"50%\" 'x' 背景"
HOST, GUEST, SIZE = (EILEEN, 0.36, 1), (GRACE, 0.8, 0.6), (640, 360)
LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def app(qtbot, monkeypatch, tmp_path):
    photo = tmp_path / f"{ODD_NAME} cam.png"
    driver = FakeSink()
    notification_bridge = NotificationBridge()
    stop = Event()
    Image.fromarray(scene(GUEST, HOST)).save(photo)
    monkeypatch.setattr(virtual_camera, "VirtualCamera", lambda *_: driver)
    options = {"camera": str(photo), "background": COLOR, "quality": "fast"}
    with (
        closing(notification_bridge),
        Session(OutputConfig(SIZE, 10, timeout_scale=20), options, stop, has_window=True) as session,
        ThreadPoolExecutor() as pool,
        closing(Controller(session, notification_bridge)) as controller,
    ):
        service_future = pool.submit(session.camera.run)
        controller.start(is_hidden=False)

        def wait(condition):
            wait_until(condition, lambda seconds: qtbot.wait(round(seconds * 1000)))

        def click(label, menu=controller.tray.menu):
            (item,) = (item for item in menu.actions() if item.text().replace("&", "") == label.replace("&", ""))
            menu.popup(QPoint())
            qtbot.mouseClick(menu, LEFT, pos=menu.actionGeometry(item).center())

        try:
            wait(lambda: controller.tray.state == "live" and session.camera.is_showing_camera)
            members = {"camera": session.camera, "driver": driver, "wait": wait, "click": click, "stop": stop}
            yield SimpleNamespace(**members, tray=controller.tray, window=controller.window, controller=controller)
        finally:
            stop.set()
            service_future.result()


def shows(app, person):
    column, row = get_face_position(*person)
    return mean_difference(app.driver.image[row - 9 : row + 9, column - 9 : column + 9], (32, 96, 192)) > 30


def has_background(app, image):
    return mean_difference(app.driver.image[:60, -150:], np.broadcast_to(image, (360, 640, 3))[:60, -150:]) < 4


def previewed(app):
    return np.asarray(fromqpixmap(app.window.preview.grab()).convert("RGB"))


def drop(window, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path) for path in paths])
    event_arguments = Qt.DropAction.CopyAction | Qt.DropAction.MoveAction, data, LEFT, Qt.KeyboardModifier.ShiftModifier
    QApplication.sendEvent(window, QDragEnterEvent(QPointF(9, 9), *event_arguments))
    QApplication.sendEvent(window, event := QDropEvent(QPointF(9, 9), *event_arguments))
    assert event.dropAction() == Qt.DropAction.CopyAction


def test_tray_menu_changes_the_output(app):
    assert shows(app, GUEST)
    app.click("Pose conditioning")
    assert not app.camera.settings.pose
    app.click("Only me")
    app.wait(lambda: shows(app, HOST) and not shows(app, GUEST))
    app.click("Pose conditioning")
    assert app.controller.actions.pose.isChecked()
    assert "tells the presenter" in app.window.notice.text()
    app.click("Hills")
    app.wait(lambda: has_background(app, paint("hills", SIZE)))
    assert [name for name, item in app.tray.backgrounds.items.items() if item.isChecked()] == ["hills"]
    app.click("Best", app.tray.qualities.items["best"].parent())
    app.wait(lambda: "best" in app.window.status.text() and "fps" in app.window.status.text())
    assert "placeholder" not in app.driver.kinds[1:]
    app.click("Be right back")
    app.wait(lambda: app.driver.kinds[-1] == "placeholder" and app.tray.state == "idle")
    app.click("Be right back")
    app.wait(lambda: has_background(app, paint("hills", SIZE)))
    app.click("Start at login")
    assert desktop.starts_at_login()
    app.click("Start at login")
    assert not desktop.starts_at_login()
    app.click("Quit")
    assert app.stop.is_set()
    app.wait(lambda: read_settings_file(get_settings_path()).settings.quality == "best")


def test_window_mirrors_the_preview_and_supports_the_keyboard(app, qtbot):
    window = app.window
    app.wait(lambda: app.controller.diagnostics_dialog.findings)  # the first run
    app.controller.diagnostics_dialog.hide()

    def is_like(image):
        actual = previewed(app)
        tall = round(actual.shape[1] * 9 / 16)
        actual = Image.fromarray(actual[(len(actual) - tall) // 2 :][:tall]).resize((32, 18))
        return mean_difference(np.asarray(actual), np.asarray(Image.fromarray(image).resize((32, 18)))) < 6

    app.wait(lambda: is_like(app.driver.image[:, ::-1]))
    assert not is_like(app.driver.image)
    qtbot.keyClick(window.views, Qt.Key.Key_Down)
    app.wait(lambda: np.ptp(previewed(app), axis=2).mean() < 2)
    qtbot.keyClick(window.views, Qt.Key.Key_Down)
    app.wait(lambda: (np.abs(previewed(app).astype(int) - (60, 230, 130)).max(2) < 30).sum() > 200)
    assert has_background(app, (32, 96, 192))
    assert not (np.abs(app.driver.image.astype(int) - (60, 230, 130)).max(2) < 30).any()

    plain = app.driver.image
    qtbot.keyClick(window.sliders["lift"], Qt.Key.Key_End)
    app.wait(lambda: app.driver.image.mean() > plain.mean() + 8)
    qtbot.keyClick(window.boxes[app.controller.actions.only_me], Qt.Key.Key_Space)
    app.wait(lambda: not shows(app, GUEST))
    assert not window.sliders["blur"].isEnabled()
    for key in (Qt.Key.Key_Home, Qt.Key.Key_Return):
        qtbot.keyClick(window.gallery, key)
    qtbot.keyClick(window.sliders["blur"], Qt.Key.Key_Right)
    assert app.camera.settings.background == "blur:0.25"

    reached, widget = set(), window.gallery
    while (widget := widget.nextInFocusChain()) not in reached:
        reached.add(widget)
    controls = [window.gallery, window.views, *window.sliders.values(), *window.lists.values(), *window.boxes.values()]
    assert all(each in reached and each.focusPolicy() & Qt.FocusPolicy.TabFocus for each in controls)


def test_dropped_and_added_files_join_the_gallery_under_their_own_names(app, qtbot, tmp_path, monkeypatch):
    image, text_file, notified = tmp_path / f"{ODD_NAME}.png", tmp_path / f"{ODD_NAME}.txt", []
    Image.new("RGB", (3000, 2000), (192, 32, 96)).save(image)
    text_file.write_text("no picture")
    monkeypatch.setattr(QSystemTrayIcon, "showMessage", lambda self, title, body, icon: notified.append(body))
    monkeypatch.setattr(app.window, "isActiveWindow", lambda: False)
    drop(app.window, image, text_file)
    app.wait(lambda: has_background(app, (192, 32, 96)) and notified)
    assert "placeholder" not in app.driver.kinds[1:]
    assert text_file.name in app.window.notice.text()
    assert app.window.notice.textFormat() == Qt.TextFormat.PlainText
    assert text_file.name in notified[0]
    assert (
        QTextDocumentFragment.fromHtml(text.escape_for_notification(text_file.name, True)).toPlainText()
        == text_file.name
    )

    item, entry = app.window.gallery.currentItem(), app.tray.backgrounds.items[str(image)]
    assert item.text() == image.name
    assert QTextDocumentFragment.fromHtml(item.toolTip()).toPlainText() == str(image)
    assert entry.text() == image.name.replace("&", "&&")
    assert f"{ODD_NAME} cam.png".replace("&", "&&") in [each.text() for each in app.tray.camera_menu.actions()]
    assert app.window.lists["camera"].currentText() == f"{ODD_NAME} cam.png"
    app.wait(lambda: entry.icon().pixmap(16).toImage().pixelColor(4, 4).getRgb()[:3] == (192, 32, 96))
    app.wait(lambda: read_settings_file(get_settings_path()).settings.background == str(image))

    Image.new("RGB", (8, 8), (20, 160, 20)).save(tmp_path / "green.png")
    app.click("Add…")
    dialog = app.window.findChild(QFileDialog)
    dialog.findChild(object, "fileNameEdit").setText(str(tmp_path / "green.png"))
    dialog.accept()
    app.wait(lambda: has_background(app, (20, 160, 20)))
    app.window.gallery.actions()[0].trigger()
    app.wait(lambda: read_settings_file(get_settings_path()).gallery == [str(image)])
    assert (tmp_path / "green.png").exists()


def test_window_counts_as_a_consumer_and_replaces_a_missing_tray(app):
    def close():
        app.window.closed.emit()  # only a window manager can make the real event

    assert not QSystemTrayIcon.isSystemTrayAvailable()
    close()  # during a call, it must not take the virtual camera away
    assert (app.window.isMinimized(), app.stop.is_set()) == (True, False)
    app.driver.is_consumed = False
    app.wait(lambda: app.tray.state == "idle")
    with ThreadPoolExecutor() as pool:
        pool.submit(client.send_request, "show")
        app.wait(lambda: app.tray.state == "live" and not app.window.isMinimized())
    close()
    assert app.stop.is_set()


def test_fix_runs_as_root_only_after_confirmation(qtbot, tmp_path, monkeypatch):
    (tmp_path / "pkexec").write_text(f'#!/bin/sh\necho "$3" >> {tmp_path}/ran\n')
    (tmp_path / "pkexec").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    qtbot.addWidget(diagnostics_dialog := DiagnosticsDialog(None))
    diagnostics_dialog.show_findings([Finding("Driver", "problem", "Not loaded.", ("first", "second"))])
    (run,) = (button for button in diagnostics_dialog.findChildren(QPushButton) if button.text() == "Run…")
    for answer in (QMessageBox.StandardButton.Cancel, QMessageBox.StandardButton.Yes):
        qtbot.mouseClick(run, LEFT)
        question = diagnostics_dialog.findChildren(QMessageBox)[-1]
        assert "first && second" in question.text()
        qtbot.mouseClick(question.button(answer), LEFT)
    qtbot.waitUntil(lambda: len(diagnostics_dialog.findings) > 1, timeout=60_000)
    assert (tmp_path / "ran").read_text() == "first && second\n"


def test_vcam_starts_the_app_once_installs_a_launcher_and_quits():
    with subprocess.Popen(VCAM, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: subprocess.run([*VCAM, "status"], capture_output=True).returncode == 0)
            run_cli()  # returns, having raised the first one's window
            assert json.loads(run_cli("status", "--json").stdout)["quality"] == "auto"
        finally:
            run_cli("quit")
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
    entry = Path(os.environ["XDG_DATA_HOME"], "applications/vcam.desktop").read_text()
    assert Image.open(entry.partition("Icon=")[2].splitlines()[0]).size == (256, 256)


def test_app_without_a_desktop_suggests_vcam_run(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert "vcam run" in run_cli_expecting_error()
    monkeypatch.setenv("QT_QPA_PLATFORM", "absent")
    assert "vcam run" in run_cli_expecting_error()


@pytest.mark.skipif(not shutil.which("gio") or not shutil.which("desktop-file-validate"), reason="needs GLib's tools")
def test_autostart_entry_survives_any_path(tmp_path, monkeypatch):
    program = tmp_path / f"{ODD_NAME} $HOME `x` \\ %f"
    program.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/started\n')
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
    desktop.set_start_at_login(True)
    entry = Path(os.environ["XDG_CONFIG_HOME"], "autostart/vcam.desktop")
    subprocess.run(["desktop-file-validate", entry], check=True)
    subprocess.run(["gio", "launch", entry], check=True)
    wait_until(lambda: (tmp_path / "started").exists() and (tmp_path / "started").read_text())
    assert (tmp_path / "started").read_text() == "-P -m vcam_ui --hidden\n"
