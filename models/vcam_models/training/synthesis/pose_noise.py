"""Degrades a scene's true keypoints as the live tracker does: late, jittered, missing or false."""

from collections.abc import Callable, Sequence

import numpy as np

from ...skeleton import Control, face_radius

_FRAMES_BETWEEN_RUNS = 6

type KeypointSource = Callable[[int], np.ndarray]
"""Returns keypoint sets, in pixels of the frame, for a frame index."""


def sample_controls(
    rng: np.random.Generator,
    people: Sequence[tuple[KeypointSource, bool]],
    hiding: Sequence[bool],
    size: tuple[int, int],
) -> list[Control]:
    """Return one control per frame. `people` pairs keypoints with a hidden flag; `hiding` is `presenter` per frame."""
    phase, delay = rng.integers(_FRAMES_BETWEEN_RUNS), rng.integers(3)
    is_fresh = rng.random() < 0.4  # after a reset, a file's first frame has its own pose
    has_presenter = any(hiding)
    chances = [0.55 if is_hidden else 1 if has_presenter else 0.87 for _, is_hidden in people]
    is_detected = rng.random(len(people)) < chances
    results, last_run = [], None
    for index, is_hiding in enumerate(hiding):
        run = index - (index % _FRAMES_BETWEEN_RUNS if is_fresh else (index + phase) % _FRAMES_BETWEEN_RUNS + delay)
        if run != last_run:
            last_run = run
            seen = [
                (_jitter_keypoints(rng, keypoints) / (*size, 1), is_hidden)
                for (keypoint_sets, is_hidden), detected in zip(people, is_detected, strict=True)
                for keypoints in keypoint_sets(int(run))
                if detected
            ]
            is_detected = np.where(rng.random(len(people)) < 0.3, rng.random(len(people)) < chances, is_detected)
        keep = [keypoints for keypoints, is_hidden in seen if not (is_hidden and is_hiding)]
        results.append(
            Control(keep, [keypoints for keypoints, is_hidden in seen if is_hidden and is_hiding], not is_hiding)
        )
    return results


def _jitter_keypoints(rng: np.random.Generator, keypoints: np.ndarray) -> np.ndarray:
    unit, keypoints = face_radius(keypoints), keypoints.copy()
    limbs = slice(13, None)
    keypoints[:, :2] += rng.normal(0, 0.1 * unit, (len(keypoints), 2)) + rng.normal(0, 0.1 * unit, 2)
    keypoints[limbs, :2] += rng.normal(0, unit * (2 if rng.random() < 0.08 else 0.25), keypoints[limbs, :2].shape)
    keypoints[limbs, 2] *= rng.random(len(keypoints[limbs])) > 0.07
    return keypoints
