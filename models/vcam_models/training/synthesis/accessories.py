"""Draws what calls have and the photos lack: loose hair, hats, headsets, odd clothes, raised hands and held things.

They are crude, but their alpha is exact, and they teach that such shapes belong to the person whom they touch.
"""

from collections.abc import Callable

import cv2
import numpy as np

from ...skeleton import ELBOWS, FACE, KNUCKLES, SHOULDERS, WRISTS, face_radius

_BITS = 3


def _fixed(points: np.ndarray) -> np.ndarray:
    return np.rint(np.asarray(points).clip(-8192, 8192) * 2**_BITS).astype(np.int32)


def _get_direction(angle: float | np.ndarray) -> np.ndarray:
    """0 is up, and angles go clockwise."""
    return np.stack([np.sin(angle), -np.cos(angle)], -1)


class AccessoryAugmenter:
    """`canvas` is premultiplied RGBA, and lies `margin` pixels further out than the person's photo on each side."""

    def __init__(
        self,
        rng: np.random.Generator,
        cutout: np.ndarray,
        keypoints: np.ndarray,
        sample_texture: Callable[[], np.ndarray],
    ) -> None:
        """`keypoints` is in the cut-out's pixels, and gets the joints of any new arm."""
        self._rng, self._cutout, self._keypoints, self._sample_texture = rng, cutout, keypoints, sample_texture
        self.margin = cutout.shape[0] // 4
        self.canvas = np.zeros((cutout.shape[0] + 2 * self.margin, cutout.shape[1] + 2 * self.margin, 4), np.uint8)
        self._unit = min(face_radius(keypoints), cutout.shape[0] / 5)
        self._face, self._neck = keypoints[FACE, :2].mean(0), keypoints[SHOULDERS, :2].mean(0)
        dx, up = self._face - self._neck
        self._lean = float(np.arctan2(dx, -up)) / 2

    def add_accessories(self) -> None:
        kinds = (
            self._add_hair,
            self._add_hat,
            self._add_headset,
            self._add_clothes,
            self._add_arm,
            self._add_foreground_object,
        )
        for index in self._rng.choice(6, self._rng.integers(1, 3), p=[0.3, 0.11, 0.07, 0.2, 0.17, 0.15]):
            kinds[index]()

    def _sample(self, points: np.ndarray) -> np.ndarray:
        columns, rows = np.moveaxis(points.astype(int).clip(0, np.array(self._cutout.shape[1::-1]) - 1), -1, 0)
        return self._cutout[rows, columns]

    def _get_scalp(self, angle: float) -> np.ndarray:
        """Where the head ends in that direction."""
        ray = self._face + np.linspace(0, 4 * self._unit, 32)[:, None] * _get_direction(self._lean + angle)
        return ray[np.argmin(np.append(self._sample(ray[1:])[:, 3] > 127, False))]

    def _add_hair(self) -> None:
        rng, unit = self._rng, self._unit
        reach, curl = unit * np.exp(rng.uniform(-1, 1.1)), np.exp(rng.uniform(-2.6, -0.4))
        wind, cover = rng.normal(0, 0.25, 2) + np.array([0, 0.15]), rng.uniform(0.35, 1.4)
        for angle in rng.normal(rng.normal(0, 0.7), rng.uniform(0.4, 1.2), rng.integers(4, 30)).clip(-2, 2):
            count, root = rng.integers(1, 12), self._get_scalp(angle)
            root += (self._face - root) * 0.12
            if (color := self._sample(root))[3] < 200:
                continue
            bends = rng.normal(0, curl, 8) + rng.normal(0, curl / 2 + 0.04, (count, 8))
            steps = _get_direction(self._lean + angle + rng.normal(0, 0.5) + bends.cumsum(1))
            steps += wind * np.arange(8)[:, None] / 3
            lengths = reach / 8 * rng.uniform(0.5, 1.2) * rng.uniform(0.4, 1, (count, 1, 1))
            strands = root + rng.normal(0, 0.08 * unit, (count, 1, 2)) + (steps * lengths).cumsum(1) + self.margin
            shade = np.append((color[:3] * rng.uniform(0.7, 1.4)).clip(0, 255), 255)
            ink = (shade * min(cover * rng.uniform(0.5, 1), 1)).tolist()
            cv2.polylines(self.canvas, list(_fixed(strands)), False, ink, 1, cv2.LINE_AA, _BITS)

    def _add_hat(self) -> None:
        rng, unit, shape = self._rng, self._unit, self._create_mask()
        tilt = self._lean + rng.normal(0, 0.2)
        brow = self._face + _get_direction(tilt) * unit * rng.uniform(0.9, 1.4)
        half_width = unit * rng.uniform(1.5, 2.1)
        self._draw_ellipse(shape, brow, (half_width, unit * rng.uniform(1.4, 2.4)), tilt, start=180)
        peak = brow + _get_direction(tilt + np.pi / 2) * rng.normal(0, 0.6) * unit
        self._draw_ellipse(shape, peak, (half_width * rng.uniform(1, 2), unit * rng.uniform(0.2, 0.7)), tilt)
        self._paint(shape, self._sample_material())

    def _add_headset(self) -> None:
        rng, unit, shape = self._rng, self._unit, self._create_mask()
        band = np.array([self._get_scalp(angle) for angle in np.linspace(-1.55, 1.55, 13)])
        band = self._face + (cv2.blur(band, (1, 3)) - self._face) * rng.uniform(1, 1.12)
        self._draw_stroke(shape, band, unit * rng.uniform(0.12, 0.35))
        for cup in band[[0, -1]]:
            self._draw_ellipse(shape, cup, (unit * rng.uniform(0.35, 0.5), unit * 0.85), self._lean)
        self._paint(shape, np.full((1, 1, 3), rng.choice([20, 35, 60, 220]), np.uint8))

    def _add_clothes(self) -> None:
        """Any pattern at all below the neck, and at times a scarf or collar that changes the outline."""
        rng, unit, shape = self._rng, self._unit, self._create_mask()
        below = self._neck - _get_direction(self._lean) * unit * rng.uniform(3, 6) + rng.normal(0, (2 * unit, 0.1))
        self._draw_ellipse(
            shape, below, (unit * rng.uniform(3, 9), np.hypot(*(below - self._neck)) + unit / 2), self._lean
        )
        person = np.pad(self._cutout[..., 3], self.margin)
        # Only where the person is solid, so that the label's soft edge stays as it is.
        shape = cv2.min(shape, cv2.inRange(person, np.array(240), np.array(255)))
        for _ in range(rng.integers(4, 12) * (rng.random() < 0.35)):
            tuft = self._neck + rng.normal((0, 0.3), (1.7, 0.4)) * unit
            self._draw_ellipse(shape, tuft, unit * rng.uniform(0.6, 1.5, 2), rng.uniform(0, 3))
        self._paint(shape, self._sample_material())

    def _add_arm(self) -> None:
        rng, unit, extent = self._rng, self._unit, self._rng.integers(2)
        shoulder = self._keypoints[SHOULDERS[extent], :2]
        outwards = np.sign(shoulder[0] - self._neck[0])
        elbow = shoulder + _get_direction(outwards * rng.uniform(1.9, 3)) * unit * rng.uniform(3, 4.5)
        heading = outwards * rng.normal(0.1, 0.45)
        wrist = elbow + _get_direction(heading) * unit * rng.uniform(3, 5)
        unit *= rng.uniform(0.8, 1.4)  # nearer to the camera than the face, or not
        sleeve, skin = self._create_mask(), self._create_mask()
        self._draw_stroke(sleeve, [shoulder, elbow], unit * 1.5)
        self._draw_stroke(skin if rng.random() < 0.5 else sleeve, [elbow, wrist], unit * rng.uniform(1, 1.3))
        heading += rng.normal(0, 0.3)
        palm = wrist + _get_direction(heading) * unit
        self._draw_ellipse(skin, palm, (unit * 0.75, unit), heading)
        spread, holds = rng.uniform(0.03, 0.3), rng.random() < 0.45
        for finger in (-1.5, -0.5, 0.5, 1.5, rng.choice([-3.0, 3.0])):
            knuckle = palm + _get_direction(heading + finger * 0.42) * unit * 0.7
            length = unit * (0.4 if rng.random() < (0.7 if holds else 0.2) else rng.uniform(1, 1.4))
            self._draw_stroke(skin, [knuckle, knuckle + _get_direction(heading + finger * spread) * length], unit * 0.3)
        self._paint(sleeve, self._patch(self._neck + np.array([0, self._unit]), self._unit))
        if holds:
            self._draw_object(palm + _get_direction(heading + rng.normal(0, 0.8)) * unit)
        self._paint(skin, self._patch(self._keypoints[[0, 9, 10, 7, 8], :2].mean(0), self._unit * 0.15))
        self._keypoints[[ELBOWS[extent], WRISTS[extent], KNUCKLES[extent]]] = np.column_stack(
            [[elbow, wrist, palm], [1] * 3]
        )

    def _add_foreground_object(self) -> None:
        self._draw_object(self._neck + self._rng.normal((0, 0.5), (2, 1.2)) * self._unit)

    def _draw_object(self, center: np.ndarray) -> None:
        """A card, phone, mug or camera: a few boxes and ovals."""
        rng, shape = self._rng, self._create_mask()
        for shape_index in range(rng.integers(1, 4)):
            lengths = self._unit * np.exp(rng.uniform(-0.2, 1.4, 2)) / (1 + shape_index)
            middle, tilt = center + rng.normal(0, 0.6 * self._unit, 2) * bool(shape_index), rng.normal(0, 0.4)
            if rng.random() < 0.7:
                corners = cv2.boxPoints((middle.tolist(), lengths.tolist(), np.degrees(tilt)))
                cv2.fillConvexPoly(shape, _fixed(corners + self.margin), 255, cv2.LINE_AA, _BITS)
            else:
                self._draw_ellipse(shape, middle, lengths / 2, tilt)
        self._paint(shape, self._sample_material())

    def _create_mask(self) -> np.ndarray:
        return np.zeros(self.canvas.shape[:2], np.uint8)

    def _draw_stroke(self, shape: np.ndarray, points: np.ndarray | list[np.ndarray], width: float) -> None:
        line = _fixed(np.array(points) + self.margin)
        cv2.polylines(shape, [line], False, 255, max(1, round(width)), cv2.LINE_AA, _BITS)

    def _draw_ellipse(
        self,
        shape: np.ndarray,
        center: np.ndarray,
        radii: tuple[float, float] | np.ndarray,
        tilt: float,
        start: int = 0,
    ) -> None:
        middle, axes = _fixed(center + self.margin).tolist(), _fixed(np.array(radii)).tolist()
        cv2.ellipse(shape, middle, axes, np.degrees(tilt), start, 360, 255, -1, cv2.LINE_AA, _BITS)

    def _patch(self, center: np.ndarray, radius: float) -> np.ndarray:
        extent = max(2, round(2 * radius))
        inside = center.clip(0, np.array(self._cutout.shape[1::-1]) - 1)
        return cv2.getRectSubPix(np.ascontiguousarray(self._cutout[..., :3]), (extent, extent), inside.tolist())

    def _sample_material(self) -> np.ndarray:
        if self._rng.random() < 0.3:
            return self._sample_texture()
        color = self._rng.uniform(10, 230) * np.exp(self._rng.normal(0, 0.25, 3))
        return (color * self._rng.normal(1, 0.08, (12, 12, 1))).clip(0, 255).astype(np.uint8)

    def _paint(self, shape: np.ndarray, texture: np.ndarray) -> None:
        """Fills the shape, lit unevenly and darker towards its rim."""
        left, top, width, height = cv2.boundingRect(shape)
        if width:
            box = np.s_[top : top + height, left : left + width]
            cover, rim = shape[box], self._rng.uniform(0, 0.9)
            light = cv2.resize(self._rng.normal(1, 0.18, (3, 3)).astype(np.float32), (width, height))
            window = (max(2, round(self._unit / 2)),) * 2
            light *= 1 - rim + rim / 255 * cv2.blur(cover, window, borderType=cv2.BORDER_CONSTANT)
            color = cv2.multiply(cv2.resize(texture, (width, height)), cv2.merge([light] * 3), dtype=cv2.CV_8U)
            self.canvas[box] = alpha_composite(
                cv2.cvtColor(np.dstack([color, cover]), cv2.COLOR_RGBA2mRGBA), self.canvas[box]
            )


def alpha_composite(front: np.ndarray, back: np.ndarray) -> np.ndarray:
    """Composite premultiplied RGBA images."""
    transmittance = cv2.merge([255 - cv2.extractChannel(front, 3)] * 4)
    return cv2.add(front, cv2.multiply(back, transmittance, scale=1 / 255))
