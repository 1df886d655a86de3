"""What the sampler passes to the renderer. Each tuple is packed into one row of floats per frame."""

from typing import Any, NamedTuple

import numpy as np

NOISE_BANK_SIZE = 2**22


class LayerParams(NamedTuple):
    inverse_affine: Any
    """2x3, from the frame to the sprite."""
    color_matrix: Any
    """3x4; the last column is an offset."""
    light_gradient: Any
    wobble: Any
    """The amplitude, frequency and phase of a sinusoidal warp, each for x and y."""
    options: Any
    """Whether it keeps its photo's background, whether it is in the target, and the sampling stride that blurs it."""


class ChairParams(NamedTuple):
    """A shaded superellipse that rises from the lower edge, as a shoulder does. Lengths are in frame heights."""

    center: Any
    radii: Any
    shape: Any
    """Skew, exponent, and the sharpness of its edge."""
    light: Any
    """Gradients in x and y, and the rim's gain."""
    color: Any


class CameraParams(NamedTuple):
    tone: Any
    """Gain, gamma and haze."""
    blur: Any
    """The weights of a 3x3 blur on luma and on chroma."""
    noise: Any
    """Its deviation in levels, the luma's fraction of it, and an offset into the noise bank."""


LAYER_SIZES, CHAIR_SIZES, CAMERA_SIZES = (6, 12, 2, 6, 3), (2, 2, 3, 3, 3), (3, 2, 3)


class LayerBatch(NamedTuple):
    """The layers at one depth."""

    frame_indices: Any
    sources: Any
    """Per layer: the offsets of its cut-out and of what the camera sees, and their width and height."""
    params: Any


class SceneBatch(NamedTuple):
    """One row per frame, time-major: frame t of clip b is row t * clip_count + b."""

    frame_size: tuple[int, int]
    backgrounds: LayerBatch
    chairs: Any
    layers: list[LayerBatch]
    """From back to front."""
    cameras: Any
    controls: Any
    """The three control planes, as bytes at the network's input size."""
    conditioned: Any
    context_rows: Any
    """The row whose deep features each frame uses: its own, or an earlier one while motion is low."""
    previous_rows: Any
    """The row of the clip's previous frame; a first frame's is its own."""


def pack_params(params: tuple[Any, ...]) -> np.ndarray:
    return np.concatenate(params, None, dtype=np.float32)


def unpack_params(rows: Any, sizes: tuple[int, ...]) -> list[list[Any]]:
    """Return each field as a list of columns, shaped to broadcast over frames x height x width."""
    columns = [rows[:, index, None, None] for index in range(sum(sizes))]
    return [columns[sum(sizes[:index]) :][:size] for index, size in enumerate(sizes)]
