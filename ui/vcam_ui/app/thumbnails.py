"""Renders thumbnails of the backgrounds off the GUI thread."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import cv2
import numpy as np
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QIcon, QImage, QPixmap

from vcam.backgrounds.factory import open_background
from vcam.backgrounds.procedural import paint
from vcam.pipeline.thread_priority import lower_thread_priority
from vcam_models.blur import Blur
from vcam_models.errors import VcamError

SIZE = (224, 126)  # twice the size shown, for dense screens


def to_image(rgb: np.ndarray) -> QImage:
    return QImage(rgb.data, rgb.shape[1], rgb.shape[0], rgb.strides[0], QImage.Format.Format_RGB888).copy()


def _draw(choice: str) -> np.ndarray:
    with suppress(VcamError):
        if background := open_background(choice, SIZE):
            with closing(background):
                image = background.get_frame(0, SIZE)
            if isinstance(image, Blur):  # a sample background: no thumbnail is ever made from the camera
                return cv2.GaussianBlur(_draw_sample_background(), (0, 0), image.sigma(SIZE) * 0.75)
            return np.asarray(image)
    return np.full((SIZE[1], SIZE[0], 3), 128, np.uint8)


def _draw_sample_background() -> np.ndarray:
    background = paint("daylight", SIZE).copy()
    for index, color in enumerate([(170, 70, 60), (60, 100, 150), (220, 180, 80), (70, 130, 90)] * 2):
        cv2.rectangle(background, (24 + 22 * index, 34 + index % 3 * 8), (39 + 22 * index, 88), color, -1)
    return cv2.rectangle(background, (14, 89), (210, 96), (110, 80, 55), -1)


class Thumbnails(QObject):
    changed = Signal(str)
    _drawn = Signal(str, QImage)

    def __init__(self) -> None:
        super().__init__()
        self._icons: dict[str, QIcon] = {}
        self._painter = ThreadPoolExecutor(1, "thumbnails", lower_thread_priority)
        self._drawn.connect(self._keep)

    def icon(self, choice: str) -> QIcon:
        """Return the thumbnail, or a blank icon until `changed` is emitted for it."""
        if choice not in self._icons:
            blank = QPixmap(*SIZE)
            blank.fill("gray")
            self._icons[choice] = QIcon(blank)
            self._painter.submit(lambda: self._drawn.emit(choice, to_image(np.ascontiguousarray(_draw(choice)))))
        return self._icons[choice]

    def _keep(self, choice: str, image: QImage) -> None:
        pixmap = QPixmap.fromImage(image)
        self._icons[choice] = QIcon(pixmap)
        self._icons[choice].addPixmap(pixmap, QIcon.Mode.Selected)  # or Qt tints the chosen one
        self.changed.emit(choice)

    def close(self) -> None:
        self._painter.shutdown(cancel_futures=True)
