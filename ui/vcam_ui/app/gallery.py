"""The row of backgrounds in the window."""

from collections.abc import Sequence

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QListWidget, QListWidgetItem

from .text import escape_for_tooltip, get_background_name
from .thumbnails import SIZE, Thumbnails

_CHOICE = Qt.ItemDataRole.UserRole


class Gallery(QListWidget):
    chosen = Signal(str)
    removed = Signal(str)

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__()
        self._thumbnails = thumbnails
        self._shown: tuple[list[str], str] = [], ""
        self.setAccessibleName("Backgrounds")
        self.setViewMode(self.ViewMode.IconMode)
        self.setMovement(self.Movement.Static)
        self.setResizeMode(self.ResizeMode.Adjust)
        self.setIconSize(QSize(*SIZE) / 2)
        cell = self.iconSize() + QSize(12, self.fontMetrics().height() + 14)
        self.setGridSize(cell)
        self.setFixedHeight(2 * cell.height() + 8)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        remove = QAction("Remove from the gallery", self, shortcut=QKeySequence(QKeySequence.StandardKey.Delete))
        remove.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        remove.triggered.connect(self._remove_current)
        self.addAction(remove)
        for signal in (self.itemClicked, self.itemActivated):
            signal.connect(lambda item: self.chosen.emit(item.data(_CHOICE)))
        thumbnails.changed.connect(self._show_thumbnails)

    def show_choices(self, choices: Sequence[str], current: str) -> None:
        if (list(choices), current) == self._shown:
            return
        if list(choices) != self._shown[0]:
            self.clear()
            for choice in choices:
                item = QListWidgetItem(get_background_name(choice), self)
                item.setData(_CHOICE, choice)
                item.setToolTip(escape_for_tooltip(choice))
                item.setSizeHint(self.gridSize())
            self._show_thumbnails()
        self._shown = list(choices), current
        self.setCurrentRow(choices.index(current) if current in choices else -1)

    def _remove_current(self) -> None:
        if item := self.currentItem():
            self.removed.emit(item.data(_CHOICE))

    def _show_thumbnails(self) -> None:
        for item in map(self.item, range(self.count())):
            item.setIcon(self._thumbnails.icon(item.data(_CHOICE)))
