"""The edge setting, as arithmetic on the coefficients that every engine can do."""

import numpy as np

_MAX_CUTOFF = 0.8


def compute_edge_transform(tightness: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a factor and an addend per plane that map faint alpha to 0 and keep opaque pixels opaque."""
    cut = _MAX_CUTOFF * tightness
    factor, addend = np.ones((1, 8, 1, 1), np.float32), np.zeros((1, 8, 1, 1), np.float32)
    factor[0, :4], addend[0, 3] = 1 / (1 - cut), -cut / (1 - cut)
    return factor, addend
