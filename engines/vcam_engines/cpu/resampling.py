"""The compositor's low-resolution steps on OpenCV, held to `vcam_models.compositor` by a test."""

import cv2
import numpy as np

from vcam_models.blur import PERSON_WEIGHT
from vcam_models.manifest import Size


def downscale(frame: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(cv2.resize(frame, (2 * size[0], 2 * size[1])), size, interpolation=cv2.INTER_AREA)


def blur_background(lowres_frame: np.ndarray, coefficients: np.ndarray, sigma: float, size: Size) -> np.ndarray:
    cells = coefficients[0]
    planes = np.array(cv2.split(cv2.resize(lowres_frame, cells.shape[:0:-1], interpolation=cv2.INTER_AREA)), np.float32)
    alpha = ((cells[:3] * planes).sum(0) / 255 + cells[3]).clip(0, 1)
    weight = 1 + PERSON_WEIGHT - cv2.dilate(alpha, np.ones((3, 3), np.uint8))
    *sums, total = cv2.split(
        cv2.GaussianBlur(cv2.merge([*planes * weight, weight]), (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
    )
    return cv2.resize(cv2.convertScaleAbs(cv2.merge([cv2.divide(plane, total) for plane in sums])), size)
