"""Scenes with two real people: scikit-image's Eileen Collins and matplotlib's Grace Hopper (both public domain)."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage.data import astronaut, brick

EILEEN, GRACE = "Eileen", "Grace"
_FACES = {EILEEN: (225, 120), GRACE: (190, 140)}


@cache
def _cut_out(name):
    """RGBA, 340 pixels tall. The outline is model-labelled, and stored so that new weights do not change the scenes."""
    with get_sample_data("grace_hopper.jpg") as file:
        photo = astronaut()[:340, :375] if name == EILEEN else np.asarray(Image.open(file).resize((375, 440)))[:340]
    with Image.open(Path(__file__).with_name("outlines") / f"{name.lower()}.png") as outline:
        return np.dstack([photo, outline])


def get_face_position(name, dx, scale, size=(640, 360)):
    return round(dx * size[0]), round(size[1] * (1 - scale * (340 - _FACES[name][1]) / 360))


def scene(*people, size=(640, 360)):
    """Each person is a name, an x position and a scale. Later ones are in front."""
    frame = (cv2.resize(brick(), size)[..., None] * [1.1, 1.2, 1.3]).clip(0, 255).astype(np.uint8)
    for name, dx, scale in people:
        zoom = scale * size[1] / 360
        move = np.column_stack(
            [np.eye(2) * zoom, get_face_position(name, dx, scale, size) - zoom * np.array(_FACES[name])]
        )
        layer = cv2.warpAffine(_cut_out(name), move, size)
        cover = layer[..., 3] / np.float32(255)
        frame = cv2.blendLinear(layer[..., :3].copy(), frame, cover, 1 - cover)
    return frame


def shown(result, *person):
    """How much of that person's face the matte holds, from 0 to 1."""
    column, row = get_face_position(*person)
    return result.alpha[row - 12 : row + 12, max(column - 12, 0) : column + 12].mean() / 255
