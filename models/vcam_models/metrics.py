"""The papers' metrics, scaled as their tables are. Grad and Conn are those of Rhemann et al. (2009)."""

from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

_GRADIENT_SIGMA, _GRADIENT_RADIUS = 1.4, 4
_CONNECTIVITY_LEVELS, _CONNECTIVITY_SLACK = 10, 0.15


def score_clip(mattes: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """Return mean scores over (predicted, true) uint8 mattes. dtSSD needs two frames or more."""
    scores: dict[str, list[float]] = defaultdict(list)
    last_error = None
    for pair in mattes:
        predicted, target = (matte.astype(np.float32) / 255 for matte in pair)
        error = predicted - target
        scores["MAD"].append(1e3 * np.abs(error).mean())
        scores["MSE"].append(1e3 * np.square(error).mean())
        scores["Grad"].append(np.square(_gradient(predicted) - _gradient(target)).sum() / 1e3)
        scores["Conn"].append(_connectivity_error(predicted, target) / 1e3)
        if last_error is not None:
            scores["dtSSD"].append(1e2 * np.sqrt(np.square(error - last_error).mean()))
        last_error = error
    return {name: float(np.mean(values)) for name, values in scores.items()}


def _gradient(alpha: np.ndarray) -> np.ndarray:
    """Return the magnitude of the response to a Gaussian derivative with unit energy."""
    offsets = np.arange(-_GRADIENT_RADIUS, _GRADIENT_RADIUS + 1)
    bell = np.exp(-(offsets**2) / (2 * _GRADIENT_SIGMA**2))
    smooth, slope = (taps / np.linalg.norm(taps) for taps in (bell, offsets * bell))
    dx, dy = (
        cv2.sepFilter2D(alpha, -1, *taps, borderType=cv2.BORDER_REPLICATE)
        for taps in ((slope, smooth), (smooth, slope))
    )
    return np.hypot(dx, dy)


def _connectivity_error(predicted: np.ndarray, target: np.ndarray) -> float:
    # Per pixel: the highest level up to which it stays in the largest region that both mattes share.
    level, is_connected = np.zeros_like(target), np.ones(target.shape, bool)
    for threshold in np.arange(1, _CONNECTIVITY_LEVELS + 1) / _CONNECTIVITY_LEVELS:
        shared = (np.minimum(predicted, target) >= threshold).astype(np.uint8)
        count, regions, statistics, _ = cv2.connectedComponentsWithStats(shared, connectivity=4)
        if count == 1:
            break
        is_connected &= regions == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
        level[is_connected] = threshold
    predicted_excess, target_excess = (
        (alpha - level) * (alpha - level >= _CONNECTIVITY_SLACK) for alpha in (predicted, target)
    )
    return float(np.abs(predicted_excess - target_excess).sum())
