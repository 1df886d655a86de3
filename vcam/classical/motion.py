"""Finds whatever moves against its background, in 16x16 macroblocks, from optical flow alone."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise, tee

import cv2
import numpy as np

MACROBLOCK = 16
_FLOW_PIXELS = 8  # along a block's side
_MIN_SCALE = 1.0  # pixels of flow a frame; rescaling any further would make clusters of noise
_CELL, _MERGE_WITHIN, _MAX_VECTOR = 0.125, 0.35, 1.25  # after rescaling
_MIN_BLOCKS, _MIN_CHANGE = 4, 0.8


def find_moving_blocks[T](items: Iterable[T], rgb: Callable[[T], np.ndarray]) -> Iterator[tuple[T, np.ndarray]]:
    """Yield each item, a few frames late, with the foreground mask of its macroblocks."""
    originals, copies = tee(items)
    masks = (_fill_holes(_foreground(vectors)) for vectors in _estimate_motion_vectors(map(rgb, copies)))
    return zip(originals, _stabilize(masks), strict=True)


def _estimate_motion_vectors(frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each block's median flow towards the previous frame, or for the first frame towards the next."""
    first = next(frames)
    rows, columns = (max(2, -(-length // MACROBLOCK)) for length in first.shape[:2])
    size = columns * _FLOW_PIXELS, rows * _FLOW_PIXELS
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(0)

    def prepared(frame: np.ndarray) -> np.ndarray:
        return cv2.resize(cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (5, 5), 0), size)

    def vectors(gray: np.ndarray, other: np.ndarray) -> np.ndarray:
        field = flow.calc(gray, other, None)  # type: ignore[call-overload]
        blocks = field[1::2, 1::2].reshape(rows, _FLOW_PIXELS // 2, columns, _FLOW_PIXELS // 2, 2)
        block_vectors = np.median(blocks, (1, 3))
        # On a bare wall the flow is noise, so a block needs a change that the usual motion does not explain.
        usual = np.median(block_vectors, (0, 1))
        moved = cv2.warpAffine(other, np.column_stack([np.eye(2), -usual]), size, borderMode=cv2.BORDER_REPLICATE)
        change = cv2.resize(cv2.absdiff(gray, moved).astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA)
        block_vectors[change < 1.3 * np.median(change) + _MIN_CHANGE] = usual
        return block_vectors

    is_alone = True
    for before, after in pairwise(map(prepared, chain([first], frames))):
        if is_alone:
            yield vectors(before, after)
        is_alone = False
        yield vectors(after, before)
    if is_alone:
        yield np.zeros((rows, columns, 2))


def _foreground(vectors: np.ndarray) -> np.ndarray:
    """Return the blocks outside the largest cluster of vectors. Clusters start as grid cells and merge by distance."""
    centered = vectors.reshape(-1, 2) - np.median(vectors, (0, 1))
    lengths = np.hypot(*centered.T)
    scale = max(np.percentile(lengths, 98), _MIN_SCALE)
    cells = np.rint((centered / scale).clip(-_MAX_VECTOR, _MAX_VECTOR) / _CELL) @ [1, 1j]
    centers, members, sizes = np.unique(cells * _CELL, return_inverse=True, return_counts=True)
    distances = np.abs(centers[:, None] - centers)
    np.fill_diagonal(distances, np.inf)
    while distances.min() < _MERGE_WITHIN:
        kept, merged = np.unravel_index(distances.argmin(), distances.shape)
        centers[kept] = np.average(centers[[kept, merged]], weights=sizes[[kept, merged]])
        sizes[kept], sizes[merged], members[members == merged] = sizes[kept] + sizes[merged], 0, kept
        distances[kept] = distances[:, kept] = np.where(sizes > 0, np.abs(centers - centers[kept]), np.inf)
        distances[merged] = distances[:, merged] = distances[kept, kept] = np.inf
    return (members != sizes.argmax()).reshape(vectors.shape[:2])


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """Replace each connected component of the mask with its convex hull."""
    result = np.zeros(mask.shape, np.uint8)
    count, labels, component_stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label in range(1, count):
        if component_stats[label, cv2.CC_STAT_AREA] >= _MIN_BLOCKS:
            cv2.fillConvexPoly(result, cv2.convexHull(np.argwhere(labels == label)[:, ::-1].astype(np.int32)), 1)
    return result.view(bool)


def _stabilize(masks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Apply a three-frame median to each block."""
    before = current = next(masks)
    for after in masks:
        yield np.where(before == after, before, current)
        before, current = current, after
    yield current
