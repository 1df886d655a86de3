"""The built-in backgrounds, painted from formulas at the size that is asked for."""

from collections.abc import Callable

import cv2
import numpy as np

from vcam_models.manifest import Size

from ..media.image_ops import resize_to_fill

type Color = tuple[int, int, int]

_WIDTH, _HEIGHT = 640, 360  # all of them are smooth, like a background that is out of focus
_Y, _X = np.indices((_HEIGHT, _WIDTH), np.float32)[..., None] / _HEIGHT


def _mix(canvas: np.ndarray, color: Color, opacity: np.ndarray) -> np.ndarray:
    return canvas + opacity.clip(0, 1) * (np.array(color, np.float32) - canvas)


def _glow(x: float, y: float, radius: float) -> np.ndarray:
    return np.exp(-((_X - x) ** 2 + (_Y - y) ** 2) / radius**2)


def _gradient(top: Color, bottom: Color, reach: float = 1) -> np.ndarray:
    return _mix(np.array(top, np.float32), bottom, _Y / reach)


def _studio() -> np.ndarray:
    return _mix(_gradient((44, 52, 66), (24, 28, 36)), (128, 144, 166), _glow(0.89, 0.42, 0.62))


def _daylight() -> np.ndarray:
    """Sun through a window, on a plaster wall."""
    wall = _mix(_gradient((226, 216, 202), (196, 184, 170)), (240, 232, 220), _glow(1.3, 0.3, 0.9))
    dx, dy = _X + 0.35 * _Y - 1.15, _Y - 0.22 * _X + 0.12
    panes = (dx > 0) & (dx < 0.72) & (dy > 0) & (dy < 0.72) & (dx % 0.24 > 0.03) & (dy % 0.36 > 0.03)
    return _mix(wall, (255, 247, 228), 0.85 * cv2.GaussianBlur(panes.astype(np.float32), (0, 0), 5)[..., None])


def _hills() -> np.ndarray:
    canvas = _mix(_gradient((92, 116, 168), (250, 196, 160), 0.6), (255, 236, 200), _glow(1.42, 0.5, 0.3))
    rng = np.random.default_rng(3)
    for depth, color in enumerate([(176, 150, 172), (126, 118, 156), (82, 88, 128), (46, 58, 92)]):
        waves = sum(np.sin(_X[:1] * 2.6 * n + rng.uniform(0, 7)) / n**1.3 for n in (1, 2, 4, 7))
        canvas = _mix(canvas, color, (_Y - 0.56 - 0.11 * depth - 0.04 * waves) * 110)
    return canvas


def _lights() -> np.ndarray:
    """A city at night, out of focus."""
    canvas = _mix(_gradient((12, 20, 42), (34, 26, 48)), (30, 70, 96), _glow(0.9, 0.55, 0.7))
    rng = np.random.default_rng(5)
    lamps = np.array([(255, 180, 90), (255, 130, 90), (110, 190, 255), (255, 220, 160)])
    for _ in range(4):
        discs = np.zeros((_HEIGHT, _WIDTH, 3), np.uint8)
        for _ in range(13):
            center = int(rng.uniform(0, _WIDTH)), int(rng.normal(0.55, 0.24) * _HEIGHT)
            color = rng.choice(lamps) * rng.uniform(0.08, 0.36)
            cv2.circle(discs, center, int(rng.uniform(9, 27)), color.tolist(), -1, cv2.LINE_AA)
        canvas += cv2.GaussianBlur(discs, (0, 0), 1.8)
    return canvas


PAINTERS: dict[str, Callable[[], np.ndarray]] = {
    "studio": _studio,
    "daylight": _daylight,
    "hills": _hills,
    "lights": _lights,
}


def paint(name: str, size: Size) -> np.ndarray:
    canvas = resize_to_fill(PAINTERS[name]().astype(np.float32), size)
    dither = np.random.default_rng(0).random((size[1], size[0], 1), np.float32)  # against banding
    return (canvas + dither).clip(0, 255).astype(np.uint8)
