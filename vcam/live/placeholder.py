"""Draws the placeholder that is sent when there is no composite. Nothing in it comes from the camera."""

import numpy as np
from PIL import Image, ImageDraw

from vcam_models.manifest import Size

PLACEHOLDER_COLOR = (30, 34, 44)
WAITING, AWAY = "One moment…", "Be right back"


def draw_placeholder(size: Size, text: str) -> np.ndarray:
    placeholder = Image.new("RGB", size, PLACEHOLDER_COLOR)
    center, text_size = (size[0] / 2, size[1] / 2), max(min(size) // 16, 4)
    ImageDraw.Draw(placeholder).text(center, text, (200, 205, 216), anchor="mm", font_size=text_size)
    return np.asarray(placeholder)
