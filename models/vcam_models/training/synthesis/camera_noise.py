"""Samples what a webcam does to a clean frame: poor light, blur, chroma subsampling and noise."""

import cv2
import numpy as np

from .parameters import NOISE_BANK_SIZE, CameraParams, pack_params

LUMA = np.array([0.299, 0.587, 0.114])


def sample_color_matrix(rng: np.random.Generator, strength: float = 1) -> np.ndarray:
    """Return a 3x4 matrix that changes exposure, white balance, saturation and hue."""
    saturation = 0 if rng.random() < 0.02 else np.exp(rng.normal(0, 0.25 * strength))
    matrix = saturation * np.eye(3) + (1 - saturation) * LUMA
    mixing = rng.normal(0, 0.07 * strength * saturation, (3, 3))
    matrix += mixing - mixing.sum(1, keepdims=True) / 3
    return matrix @ np.eye(3, 4) * np.exp(rng.normal(-0.05, 0.2 * strength) + rng.normal(0, 0.06 * strength, (3, 1)))


def apply_motion_blur(image: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    extent = np.rint(displacement / 2).astype(int).clip(-5, 5)
    radius = int(np.abs(extent).max())
    if radius == 0:
        return image
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    cv2.line(kernel, (radius - extent).tolist(), (radius + extent).tolist(), 1)
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def sample_camera(rng: np.random.Generator, length: int, detail: float, is_monochrome: bool) -> list[np.ndarray]:
    """Return packed `CameraParams` per frame. `detail` is the frame's size over the network's input size."""
    is_dim = rng.random() < 0.22
    gains = np.full(length, rng.uniform(0.15, 0.5) if is_dim else rng.uniform(0.8, 1.15))
    if rng.random() < 0.08:  # a lamp is switched
        gains[rng.integers(length) :] = rng.uniform(0.15, 1.2)
    gains *= 1 + rng.normal(0, 0.008, length)
    gamma, haze = np.exp(rng.normal(0, 0.18)), rng.uniform(0, 0.2) * (rng.random() < 0.15)
    luma_blur = rng.uniform(0.3, 1) * (rng.random() < 0.15)
    blur = luma_blur, max(luma_blur, min(rng.uniform(0, 1.5), 1))
    deviation = (rng.uniform(0.5, 3.2) if is_dim else min(rng.exponential(0.9), 4)) * detail
    luma_fraction = 1 if is_monochrome else rng.random()
    return [
        pack_params(CameraParams((gain, gamma, haze), blur, (deviation, luma_fraction, rng.integers(NOISE_BANK_SIZE))))
        for gain in gains
    ]
