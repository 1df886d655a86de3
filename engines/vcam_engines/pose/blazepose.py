"""BlazePose's two networks on OpenVINO, with the cropping and decoding that MediaPipe's graphs specify.

Everything here is in pixels of the frame.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vcam_models.skeleton import FACE, JOINTS, face_radius

from ..cpu.runtime import compile_graph, core, ov
from .model_files import DETECTOR, LANDMARKS

_DETECTOR_SIZE, _LANDMARK_SIZE, _HEATMAP_SIZE = 224, 256, 64
_ANCHORS_PER_CELL = {8: 2, 16: 2, 32: 6}  # by stride
_SAME_FACE_OVERLAP = 0.3
_REGION_MARGIN = 1.25
_MIN_MEAN_LEVEL = 80  # the networks miss people in dim light, so a darker frame is scaled to this mean
_PEAK_WINDOW = np.arange(-3, 4)
# The presence score is near 1 for a cushion too. The peaks of the face's heatmaps are not.
_MIN_EVIDENCE, _MIN_EVIDENCE_IF_TINY, _CLARITY_PER_LOGIT = 0.65, 0.8, 0.04
_TINY_FACE = 0.02  # of the frame's longer side; most false people are smaller
_FAINT_LOGIT = -0.7
_MAX_CROPS, _WELL_CENTERED = 3, 0.2  # how far a region's points may move, in its radius
_UPRIGHT_REGION = np.array([[0, 1], [0, -0.45]])
_UPRIGHT_REACHES = 0.44, 0.26, 0.72  # from the head to the hips, in the frame's longer side; the commonest first


class Detection(NamedTuple):
    head: np.ndarray
    """Only roughly: it may be the chin or the neck."""
    region: np.ndarray
    """Two points: between the hips, and above the head. They give the crop's center, size and rotation."""
    logit: float


class Landmarks(NamedTuple):
    joints: np.ndarray
    """x, y and visibility."""
    region: np.ndarray
    """The region of interest for the next frame."""
    clarity: float
    """The confidence of the face's heatmaps, from 0 to 1."""


class BlazePose:
    def __init__(self, directory: Path) -> None:
        self._detector = _load(directory / DETECTOR, ("Identity", "Identity_1"), -1)
        # Leaving out the person mask, which vcam has no use for, saves a third of the time.
        self._landmarks = _load(directory / LANDMARKS, ("Identity", "Identity_1", "Identity_3"), 0)
        self._anchors = np.concatenate(
            [
                (np.indices((_DETECTOR_SIZE // stride,) * 2)[::-1].reshape(2, -1).T.repeat(count, 0) + 0.5) * stride
                for stride, count in _ANCHORS_PER_CELL.items()
            ]
        )

    def detect(self, frame: np.ndarray, known: Sequence[tuple[np.ndarray, float]] = ()) -> list[Detection]:
        """Return faces, largest first. The detector favors one face, so `known` heads (center, radius) are masked.

        If nobody is known or plainly seen, fainter faces count.
        """
        height, width = frame.shape[:2]
        scale, corner = max(width, height) / _DETECTOR_SIZE, (np.array([width, height]) - max(width, height)) / 2
        to_frame = np.column_stack([np.eye(2) * scale, corner])
        crop = _crop(self._detector, frame, to_frame, cv2.BORDER_CONSTANT)
        for center, radius in known:
            position = ((center - corner) / scale).clip(-1e4, 1e4).astype(int)
            cv2.circle(crop, position.tolist(), round(radius / scale), cv2.mean(crop), -1)
        offsets, all_logits = _infer(self._detector)
        indices = np.flatnonzero(all_logits[:, 0] > (0 if known or all_logits.max() > 0 else _FAINT_LOGIT))
        indices = indices[np.argsort(-all_logits[indices, 0])]
        # Per anchor: the face's center and size, then the region's two points.
        rows = offsets[indices, :8].reshape(-1, 4, 2) * scale
        rows[:, [0, 2, 3]] += self._anchors[indices, None] * scale + corner
        logits, detections = all_logits[indices, 0], []
        while len(rows):
            is_same = _compute_overlap(rows[:, 0], rows[:, 1]) > _SAME_FACE_OVERLAP
            is_same[0] = True
            mean = np.average(rows[is_same], 0, _sigmoid(logits[is_same]))
            detections.append(Detection(mean[0], mean[2:], float(logits[0])))
            rows, logits = rows[~is_same], logits[~is_same]
        return sorted(detections, key=lambda detection: -math.dist(*detection.region))

    def confirm(self, frame: np.ndarray, detection: Detection, is_thorough: bool) -> Landmarks | None:
        """The detector often locates the head but not the body, so `is_thorough` also tries upright regions."""
        reaches, size = _UPRIGHT_REACHES if is_thorough else (), max(frame.shape)
        upright = (detection.head + _UPRIGHT_REGION * reach * size for reach in reaches)
        for region in (detection.region, *upright):
            if marks := self.landmarks(frame, region):
                is_tiny = face_radius(marks.joints) < _TINY_FACE * size
                evidence = marks.clarity + _CLARITY_PER_LOGIT * detection.logit
                if evidence >= (_MIN_EVIDENCE_IF_TINY if is_tiny else _MIN_EVIDENCE):
                    return marks
        return None

    def landmarks(self, frame: np.ndarray, region: np.ndarray) -> Landmarks | None:
        """Return the landmarks in `region`, or None if it holds no person. An off-center crop is repeated."""
        marks = None
        for _ in range(_MAX_CROPS):
            if (closer := self._run_on_crop(frame, region)) is None:
                break
            marks, moved = closer, np.linalg.norm(closer.region - region, axis=1).max()
            if moved < _WELL_CENTERED * math.dist(*region):
                break
            region = closer.region
        return marks

    def _run_on_crop(self, frame: np.ndarray, region: np.ndarray) -> Landmarks | None:
        dx, dy = (region[0] - region[1]) * 2 * _REGION_MARGIN / _LANDMARK_SIZE
        linear = np.array([[dy, dx], [-dx, dy]])
        to_frame = np.column_stack([linear, region[0] - linear.sum(1) * _LANDMARK_SIZE / 2])
        _crop(self._landmarks, frame, to_frame, cv2.BORDER_REPLICATE)
        values, presence, heatmaps = _infer(self._landmarks)
        values = values.reshape(-1, 5)[: JOINTS + 2]
        if not presence[0] > 0.5 or not np.isfinite(values).all():
            return None
        points = _refine_at_peaks(values[:, :2], heatmaps) @ linear.T + to_frame[:, 2]
        joints = np.column_stack([points[:JOINTS], _sigmoid(values[:JOINTS, 3])])
        return Landmarks(joints, points[JOINTS:], float(_sigmoid(heatmaps[..., FACE].max((0, 1))).mean()))


def _load(path: Path, outputs: tuple[str, ...], lowest: int) -> ov.InferRequest:
    """Compile the network with a uint8 input that is scaled to `lowest`..1."""
    graph = core.read_model(path)
    steps = ov.preprocess.PrePostProcessor(
        ov.Model([graph.output(name).node for name in outputs], graph.get_parameters())
    )
    steps.input().tensor().set_element_type(ov.Type.u8)
    steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255 / (1 - lowest)).mean(-lowest)
    return compile_graph(steps.build(), threads=1).create_infer_request()


def _crop(request: ov.InferRequest, frame: np.ndarray, to_frame: np.ndarray, border: int) -> np.ndarray:
    """Warp the crop directly into the network's input tensor."""
    crop = request.get_input_tensor().data[0]
    cv2.warpAffine(frame, to_frame, crop.shape[:2], crop, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border)
    stride = max(frame.shape[0] // 24, 1)
    gain = _MIN_MEAN_LEVEL / max(frame[::stride, ::stride].mean(), _MIN_MEAN_LEVEL / 6)
    return cv2.convertScaleAbs(crop, crop, gain) if gain > 1 else crop


def _infer(request: ov.InferRequest) -> list[np.ndarray]:
    request.infer(share_outputs=True)
    return [tensor.data[0] for tensor in request.output_tensors]


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _compute_overlap(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each box's intersection over union with the first."""
    lows, highs = centers - sizes / 2, centers + sizes / 2
    shared = (np.minimum(highs, highs[0]) - np.maximum(lows, lows[0])).clip(0).prod(1)
    return shared / (sizes.prod(1) + sizes[0].prod() - shared + 1e-9)


def _refine_at_peaks(points: np.ndarray, heatmaps: np.ndarray) -> np.ndarray:
    """Move each point to the centroid of its heatmap's neighborhood, where that is confident."""
    cell = _LANDMARK_SIZE / _HEATMAP_SIZE
    columns, rows = (points / cell).astype(int).T[..., None] + _PEAK_WINDOW
    columns, rows, joints = columns[:, None], rows[..., None], np.arange(len(points))[:, None, None]
    is_inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < _HEATMAP_SIZE)
    heat = _sigmoid(heatmaps[rows % _HEATMAP_SIZE, columns % _HEATMAP_SIZE, joints]) * is_inside
    centers = np.column_stack([(heat * columns).sum((1, 2)), (heat * rows).sum((1, 2))])
    is_confident = (heat.max((1, 2)) >= 0.5) & is_inside[:, len(_PEAK_WINDOW) // 2, len(_PEAK_WINDOW) // 2]
    return np.where(is_confident[:, None], centers / (heat.sum((1, 2))[:, None] + 1e-9) * cell, points)
