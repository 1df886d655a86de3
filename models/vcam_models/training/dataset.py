"""The files of a data directory: labelled images, backgrounds, and the keypoints that the tracker found."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import VcamError
from ..skeleton import JOINTS

IMAGE_SUFFIXES = (".png", ".webp", ".jpg", ".jpeg")
KEYPOINTS_FILE = "figures.jsonl"
"""Per line: an image's name under its root, and the keypoints that the tracker detected in it."""


class SubsetConfig(NamedTuple):
    weight: float = 1
    """The sampling weight of each of its photos."""
    is_coarse: bool = False
    """Its outlines are too inaccurate for a cut-out, or to supervise edges."""
    has_bystanders: bool = False
    """Its backgrounds hold unlabelled people."""
    is_full_length: bool = False


_SUBSET_CONFIGS = {
    "coco": SubsetConfig(0.7, is_coarse=True),
    "voc": SubsetConfig(0.7, is_coarse=True),
    "youtubevis": SubsetConfig(is_coarse=True),
    "ccp": SubsetConfig(1.5, has_bystanders=True, is_full_length=True),
    "eg1800": SubsetConfig(1.4),
}


def get_subset_config(name: str) -> SubsetConfig:
    return _SUBSET_CONFIGS.get(name, SubsetConfig())


def list_images(directory: Path) -> list[Path]:
    paths = (path for path in directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    # Hidden files are not data: a killed run's temporary directories, or macOS's resource forks.
    return sorted(
        path for path in paths if not any(component[0] == "." for component in path.relative_to(directory).parts)
    )


def list_labelled_images(root: Path) -> dict[str, Path]:
    """Return the labelled images by the names that `KEYPOINTS_FILE` uses."""
    return {
        path.relative_to(root).as_posix(): path for path in list_images(root / "people") + list_images(root / "clips")
    }


def read_keypoints(roots: Sequence[Path]) -> dict[str, np.ndarray]:
    files = [root / KEYPOINTS_FILE for root in roots if (root / KEYPOINTS_FILE).exists()]
    # A run that was killed may leave half a line.
    lines = (line for file in files for line in file.read_text("utf-8").splitlines() if line.endswith("}"))
    return {row["image"]: np.reshape(row["figures"], (-1, JOINTS, 3)) for row in map(json.loads, lines)}


def write_keypoints(root: Path, image: str, keypoint_sets: Sequence[np.ndarray] | np.ndarray) -> None:
    with (root / KEYPOINTS_FILE).open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps({"image": image, "figures": np.round(keypoint_sets, 4).tolist()}))


def read_image(path: Path, channels: int) -> np.ndarray:
    """Read an image as RGB or RGBA."""
    mode = cv2.IMREAD_UNCHANGED if channels == 4 else cv2.IMREAD_COLOR
    encoded = np.fromfile(path, np.uint8)
    image = cv2.imdecode(encoded, mode) if encoded.size else None
    if image is None or image.shape[2:] != (channels,) or image.dtype != np.uint8:
        expected = "an 8-bit RGBA image, with the label as its alpha" if channels == 4 else "a readable image"
        raise VcamError(f"{path} is not {expected}. Save it again or remove it.")
    return cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA if channels == 4 else cv2.COLOR_BGR2RGB)


def limit_size(image: np.ndarray, max_dimension: int) -> np.ndarray:
    scale = max_dimension / max(image.shape[:2])
    size = [max(1, round(length * scale)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if scale < 1 else image


def cut_out(photo: np.ndarray) -> np.ndarray:
    """Return premultiplied RGBA with the old background removed from the edge (Forte and Pitié's blur fusion)."""
    pixels = photo.astype(np.float32) / 255
    color, alpha = pixels[..., :3].copy(), cv2.merge([pixels[..., 3]] * 3)
    inverse_alpha = 1 - alpha
    person, camera_background = color, color
    for window in ((45, 45), (5, 5)):
        coverage = cv2.blur(alpha, window)
        near_person = cv2.blur(person * alpha, window) / (coverage + 1e-4)
        camera_background = cv2.blur(camera_background * inverse_alpha, window) / (1.0001 - coverage)
        person = (near_person + alpha * (color - alpha * near_person - inverse_alpha * camera_background)).clip(0, 1)
    return np.dstack([cv2.convertScaleAbs(person * alpha, alpha=255), photo[..., 3]])
