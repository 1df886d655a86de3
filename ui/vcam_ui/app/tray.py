"""The tray's icon and menu."""

from collections.abc import Sequence
from typing import Any

from PIL.ImageQt import toqpixmap
from PySide6.QtGui import QAction, QIcon
from PySide6.QtWidgets import QMenu, QSystemTrayIcon

from ..icon import draw_icon
from .actions import Actions, get_quality_names
from .text import escape_for_menu, escape_for_notification, get_background_name, notifications_take_markup
from .thumbnails import Thumbnails

_ICON_STATES = {"live": "live", "starting": "live", "problem": "problem"}
_SUMMARIES = {"live": "live", "starting": "starting", "away": "be right back", "idle": "idle"}


class Choices:
    """A run of menu items for one setting, of which the one in use is ticked."""

    def __init__(self, menu: QMenu, key: str, actions: Actions, before: QAction | None = None) -> None:
        self._menu, self._key, self._actions, self._before = menu, key, actions, before
        self._names: dict[Any, str] = {}
        self.items: dict[Any, QAction] = {}

    def show(self, names: dict[Any, str], current: Any) -> bool:
        """Update the items, and return whether they were recreated."""
        if is_new := names != self._names:
            for item in self.items.values():
                self._menu.removeAction(item)
                item.deleteLater()
            self._names, self.items = names, {value: self._item(value, name) for value, name in names.items()}
        for value, item in self.items.items():
            item.setChecked(value == current)
            # Where a thumbnail replaces the check mark, the bold font still marks the active item.
            if (font := item.font()).bold() != (value == current):
                font.setBold(value == current)
                item.setFont(font)
        return is_new

    def _item(self, value: Any, name: str) -> QAction:
        item = QAction(escape_for_menu(name), self._menu, checkable=True, iconVisibleInMenu=True)
        item.triggered.connect(lambda: self._actions.change_requested.emit(self._key, value))
        self._menu.insertAction(self._before, item)  # type: ignore[arg-type]
        return item


class Tray(QSystemTrayIcon):
    def __init__(self, actions: Actions, thumbnails: Thumbnails) -> None:
        super().__init__()
        self._thumbnails, self.state = thumbnails, ""
        self.menu = menu = QMenu()
        menu.addAction(actions.add)
        self.backgrounds = Choices(menu, "background", actions, before=actions.add)
        menu.addSeparator()
        menu.addActions([actions.pose, actions.only_me, actions.away])
        self.camera_menu = menu.addMenu("&Camera")
        self.cameras = Choices(self.camera_menu, "camera", actions)
        self.qualities = Choices(menu.addMenu("Qua&lity"), "quality", actions)
        menu.addSeparator()
        menu.addActions([actions.show_window, actions.check, actions.at_login, actions.quit])
        self.setContextMenu(menu)
        self.activated.connect(
            lambda why: actions.show_window.trigger() if why == self.ActivationReason.Trigger else None
        )
        thumbnails.changed.connect(self._show_thumbnails)

    def show_status(self, status: dict[str, Any], backgrounds: Sequence[str], cameras: dict[str | None, str]) -> None:
        if self.backgrounds.show({choice: get_background_name(choice) for choice in backgrounds}, status["background"]):
            self._show_thumbnails()
        self.cameras.show(cameras, status["camera"])
        self.qualities.show(get_quality_names(status["quality"]), status["quality"])
        # A lost background or pose model needs the user as a fault does.
        state = "problem" if status["warning"] else _ICON_STATES.get(status["state"], "idle")
        if state != self.state:
            self.state = state
            self.setIcon(QIcon(toqpixmap(draw_icon(state, 64))))
        # No names in it: each desktop has its own idea of whether a tray's tooltip is HTML.
        summary = "needs attention; open the window" if state == "problem" else _SUMMARIES[status["state"]]
        if self.toolTip() != f"vcam: {summary}":
            self.setToolTip(f"vcam: {summary}")

    def notify(self, text: str) -> None:
        self.showMessage("vcam", escape_for_notification(text, notifications_take_markup()), self.icon())

    def _show_thumbnails(self) -> None:
        for choice, item in self.backgrounds.items.items():
            item.setIcon(self._thumbnails.icon(choice))
