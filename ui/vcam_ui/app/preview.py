"""The live preview in the window. It is mirrored here, and only here."""

import cv2
import numpy as np
from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from .thumbnails import to_image


class Preview(QWidget):
    def __init__(self) -> None:
        super().__init__(accessibleName="Preview")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(320, 180)
        self._image = QImage()
        self._shown: np.ndarray | None = None

    def show_frame(self, i420: np.ndarray | None, is_mirrored: bool) -> None:
        if i420 is None or i420 is self._shown:
            return
        rgb = cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420)
        fitted = QSize(*rgb.shape[1::-1]).scaled(
            self.size() * self.devicePixelRatio(), Qt.AspectRatioMode.KeepAspectRatio
        )
        rgb = cv2.resize(rgb, (max(fitted.width(), 1), max(fitted.height(), 1)))
        self._shown, self._image = i420, to_image(cv2.flip(rgb, 1) if is_mirrored else rgb)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._image.isNull():
            target_rectangle = QRect(
                self.rect().topLeft(), self._image.size().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)
            )
            target_rectangle.moveCenter(self.rect().center())
            with QPainter(self) as painter:
                painter.drawImage(target_rectangle, self._image)
