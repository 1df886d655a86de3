"""The commands that the tray's menu and the window share."""

from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QAction, QKeySequence


def get_quality_names(current: str) -> dict[str, str]:
    """Return the qualities to offer. `ultra` needs a large model, so it is listed only while it is set."""
    return {"auto": "Automatic"} | {
        name: name.title() for name in ("fast", "balanced", "best", current) if name != "auto"
    }


class Actions(QObject):
    change_requested = Signal(str, object)
    """A setting's key, and its new value."""

    def __init__(self) -> None:
        super().__init__()
        self._switches: dict[str, tuple[QAction, Any]] = {}
        self.pose = self._switch("&Pose conditioning", "pose", False, True)
        self.only_me = self._switch("&Only me", "people", "everyone", "presenter")
        self.framing = self._switch("Auto-&framing", "framing", False, True)
        self.away = self._switch("Be &right back", "away", False, True)
        self.add = QAction("&Add…", self)
        self.show_window = QAction("Open &window", self)
        self.at_login = QAction("Start at lo&gin", self, checkable=True)
        self.check = QAction("Check &set-up…", self)
        self.quit = QAction("&Quit", self, shortcut=QKeySequence("Ctrl+Q"))

    def _switch(self, text: str, key: str, off: Any, on: Any) -> QAction:
        action = QAction(text, self, checkable=True)
        action.triggered.connect(lambda is_on: self.change_requested.emit(key, on if is_on else off))
        self._switches[key] = action, on
        return action

    def show(self, status: dict[str, Any]) -> None:
        for key, (action, on) in self._switches.items():
            action.setChecked(status[key] == on)
