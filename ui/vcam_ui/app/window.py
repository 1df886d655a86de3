"""The main window. It has every control of the tray's menu, for desktops with no tray."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QEvent, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFormLayout,
    QGridLayout,
    QHBoxLayout,
    QPushButton,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from vcam.settings import CHOICES, RANGES
from vcam_models.blur import Blur

from .actions import Actions, get_quality_names
from .gallery import Gallery
from .preview import Preview
from .text import create_plain_label, format_status_line
from .thumbnails import Thumbnails

_STEPS = 20  # of a slider, per unit of its setting
_SLIDERS = {"blur": "&Blur strength", "edge": "&Edge tightness", "lift": "Lo&w-light lift", "zoom": "&Zoom"}
_VIEWS = {"picture": "Picture", "matte": "Matte", "skeleton": "Skeleton"}


class Window(QWidget):
    dropped = Signal(list)
    closed = Signal()
    preview_visibility_changed = Signal()

    def __init__(self, actions: Actions, thumbnails: Thumbnails) -> None:
        super().__init__(windowTitle="vcam", acceptDrops=True)
        self._actions = actions
        self.preview, self.gallery = Preview(), Gallery(thumbnails)
        self.gallery.chosen.connect(lambda choice: actions.change_requested.emit("background", choice))
        self.status, self.notice, self._hint = create_plain_label(), create_plain_label(), create_plain_label()
        self.notice.setFrameShape(self.notice.Shape.StyledPanel)
        self.notice.setMargin(6)
        self.notice.hide()
        self._hint.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.boxes = {
            action: _check_box(action) for action in (actions.pose, actions.only_me, actions.framing, actions.away)
        }
        self.sliders = {key: self._slider(key) for key in _SLIDERS}
        self.lists = {key: self._list(key) for key in ("camera", "quality", "rotation")}
        self.views = QComboBox()
        _fill(self.views, _VIEWS, "picture")
        self.views.activated.connect(self.preview_visibility_changed)
        self.addAction(actions.quit)
        self._lay_out()
        self.resize(QSize(990, 620).boundedTo(self.screen().availableSize()))

    def _lay_out(self) -> None:
        actions, form = self._actions, QFormLayout()
        for box in self.boxes.values():
            form.addRow(box)
        for key, label in _SLIDERS.items():
            form.addRow(label, self.sliders[key])
        for key, label in (("camera", "&Camera"), ("quality", "Qua&lity"), ("rotation", "Ro&tation")):
            form.addRow(label, self.lists[key])
        form.addRow("Pre&view", self.views)
        form.setVerticalSpacing(10)
        sidebar, buttons, footer = QVBoxLayout(), QHBoxLayout(), QHBoxLayout()
        sidebar.addLayout(form)
        sidebar.addStretch()
        sidebar.addWidget(_check_box(actions.at_login))
        sidebar.addLayout(buttons)
        for action in (actions.add, actions.check, actions.quit):
            buttons.addWidget(button := QPushButton(action.text()))
            button.clicked.connect(action.trigger)
        footer.addWidget(self.status, 1)
        footer.addWidget(self._hint, 1)
        grid = QGridLayout(self)
        grid.setSpacing(12)
        grid.addWidget(self.preview, 0, 0)
        grid.addWidget(self.gallery, 1, 0)
        grid.addLayout(sidebar, 0, 1, 2, 1)
        grid.addWidget(self.notice, 2, 0, 1, 2)
        grid.addLayout(footer, 3, 0, 1, 2)
        grid.setColumnStretch(0, 1)
        grid.setRowStretch(0, 1)

    def _slider(self, key: str) -> QSlider:
        lowest, highest = RANGES.get(key, (0, 1))
        slider = QSlider(Qt.Orientation.Horizontal)
        slider.setRange(lowest * _STEPS, highest * _STEPS)
        slider.setPageStep(4)

        def request_change(position: int) -> None:
            value = position / _STEPS
            self._actions.change_requested.emit(*(("background", f"blur:{value:g}") if key == "blur" else (key, value)))

        slider.valueChanged.connect(request_change)
        return slider

    def _list(self, key: str) -> QComboBox:
        box = QComboBox(
            minimumContentsLength=12, sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        box.activated.connect(lambda index: self._actions.change_requested.emit(key, box.itemData(index)))
        return box

    @property
    def view(self) -> Any:
        """The view to preview, or None while the window is hidden or minimized."""
        return self.views.currentData() if self.isVisible() and not self.isMinimized() else None

    def show_status(self, status: dict[str, Any], backgrounds: Sequence[str], cameras: dict[str | None, str]) -> None:
        self.gallery.show_choices(backgrounds, status["background"])
        kind, _, strength = status["background"].strip().lower().partition(":")
        self.sliders["blur"].setEnabled(kind == "blur")
        values = status | {"blur": _number(strength) if kind == "blur" else Blur.strength}
        for key, slider in self.sliders.items():
            with QSignalBlocker(slider):
                slider.setValue(round(values[key] * _STEPS))
        qualities = get_quality_names(status["quality"])
        rotations = {degrees: f"{degrees}°" for degrees in CHOICES["rotation"]}
        for key, names in (("camera", cameras), ("quality", qualities), ("rotation", rotations)):
            _fill(self.lists[key], names, status[key])
        self.status.setText(format_status_line(status))
        name = status["virtual_camera"]
        self._hint.setText(f"In your call app, pick “{name}”" if name else "")

    def show_notice(self, text: str) -> None:
        self.notice.setText(text)
        self.notice.setVisible(bool(text))

    def event(self, event: QEvent) -> bool:
        handled = super().event(event)
        if event.type() in (QEvent.Type.Show, QEvent.Type.Hide, QEvent.Type.WindowStateChange):
            self.preview_visibility_changed.emit()
        return handled

    def closeEvent(self, event: QCloseEvent) -> None:
        if event.spontaneous() and not _is_logging_out():  # a logout must not be refused
            event.ignore()
            self.closed.emit()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        self.dropped.emit([url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()])
        event.setDropAction(Qt.DropAction.CopyAction)  # after a move, a file manager would delete the original
        event.accept()


def _is_logging_out() -> bool:
    application = QGuiApplication.instance()
    return isinstance(application, QGuiApplication) and application.isSavingSession()


def _check_box(action: QAction) -> QCheckBox:
    box = QCheckBox(action.text())
    box.setChecked(action.isChecked())
    box.clicked.connect(action.trigger)
    action.toggled.connect(box.setChecked)
    return box


def _fill(box: QComboBox, names: dict[Any, str], current: Any) -> None:
    if [(box.itemData(index), box.itemText(index)) for index in range(box.count())] != list(names.items()):
        box.clear()
        for value, name in names.items():
            box.addItem(name, value)
    if not box.view().isVisible():
        box.setCurrentIndex(list(names).index(current))


def _number(strength: str) -> float:
    try:
        return min(max(0, float(strength)), 1)
    except ValueError:  # plain "blur", or a mistake that the camera is about to refuse
        return Blur.strength
