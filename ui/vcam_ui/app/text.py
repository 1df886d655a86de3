"""Users' text stays text: Qt reads `&` in a menu, and HTML in a tooltip or a label."""

import html
import sys
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

_BLURS = {"blur:0.2": "Light blur", "blur": "Blur", "blur:0.9": "Strong blur"}
_STATES = {"idle": "Idle: nobody is watching, and the webcam is off", "away": "Be right back", "starting": "Starting…"}


def get_background_name(choice: str) -> str:
    return Path(choice).name if Path(choice).is_absolute() else _BLURS.get(choice, choice.capitalize())


def escape_for_menu(text: str) -> str:
    return text.replace("&", "&&").replace("\t", " ")  # a tab starts the shortcut's column


def escape_for_tooltip(text: str) -> str:
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>"


def escape_for_notification(text: str, is_markup: bool) -> str:
    return html.escape(text, quote=False) if is_markup else text


def notifications_take_markup() -> bool:
    """Return whether notifications are parsed as HTML, as Linux's servers do and Qt's own balloon does not."""
    if sys.platform != "linux":
        return False
    from PySide6.QtDBus import QDBusConnection

    bus = QDBusConnection.sessionBus()
    return bus.isConnected() and bool(bus.interface().isServiceRegistered("org.kde.StatusNotifierWatcher").value())


def create_plain_label(text: str = "") -> QLabel:
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return label


def format_status_line(status: dict[str, Any]) -> str:
    if not status["fps"]:
        return _STATES.get(status["state"], "No picture" if status["problem"] else "Starting…")
    pace = f"{status['fps']:.0f} fps · {status['delay_ms']:.0f} ms delay"
    return f"{status['active_engine']} · {status['active_quality']} · {pace}"
