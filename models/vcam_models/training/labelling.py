"""Labels photos with a network, and keeps those on which three passes agree."""

import json
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from threading import Event
from typing import NamedTuple

import cv2
import numpy as np
import torch
from tqdm import tqdm

from ..manifest import INPUT_SIZES, ULTRA_INPUT_SIZE
from ..network.matting import MattingNetwork
from ..skeleton import FACE
from ..utils.atomic_write import write_atomically
from .dataset import limit_size, list_images, read_image, write_keypoints
from .inference import get_batch_size, predict_alpha
from .synthesis.sprites import MAX_DIMENSION

_RESULTS = "labels.jsonl"
_MAX_DISAGREEMENT, _MAX_SOFT_FRACTION = 0.04, 0.12  # of the people's area
_MIN_COVERAGE, _MAX_COVERAGE, _MAX_PEOPLE = 0.06, 0.9, 3


class _Photo(NamedTuple):
    name: str
    pixels: np.ndarray
    canvas: np.ndarray
    """The photo, letterboxed to the network's input size."""
    region: tuple[slice, slice]


def label_photos(
    network: MattingNetwork,
    photo_directory: Path,
    keypoints: Mapping[str, np.ndarray],
    output_directory: Path,
    stop: Event,
) -> Counter[str]:
    """Write the accepted photos to `output_directory/people`, and count the results. An interrupted call resumes.

    `keypoints` holds the tracker's result for each photo, by its path under `photo_directory`.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    device, results_path = next(network.parameters()).device, output_directory / _RESULTS
    with results_path.open("a+", encoding="utf-8") as file, ThreadPoolExecutor() as pool:
        file.seek(0)
        results = {
            name: value for line in file if line.rstrip().endswith("}") for name, value in json.loads(line).items()
        }
        names = (path.relative_to(photo_directory).as_posix() for path in list_images(photo_directory))
        chunks = list(batched((name for name in names if name not in results), get_batch_size(device)))
        pending: dict[str, Future[str]] = {}

        def start_loading(index: int) -> list[Future[_Photo]]:
            return [pool.submit(_load_photo, photo_directory, name) for chunk in chunks[index:][:1] for name in chunk]

        def record_pending() -> None:
            while pending:
                name, future = pending.popitem()
                results[name] = future.result()
                if results[name] == "accepted":
                    write_keypoints(output_directory, _get_output_name(name), keypoints[name])
                file.write("\n" + json.dumps({name: results[name]}))

        loading = start_loading(0)
        for index in tqdm(range(len(chunks)), "labelling", unit=" batches"):
            if stop.is_set():
                break
            photos, loading = [future.result() for future in loading], start_loading(index + 1)
            predictions = _predict(network, np.stack([photo.canvas for photo in photos]), device)
            record_pending()
            for photo, (alpha, disagreement) in zip(photos, predictions, strict=True):
                arguments = photo, alpha[photo.region], disagreement[photo.region], keypoints[photo.name]
                pending[photo.name] = pool.submit(_validate_and_save, *arguments, output_directory)
        record_pending()
    return Counter(results.values())


def _load_photo(directory: Path, name: str) -> _Photo:
    pixels = limit_size(read_image(directory / name, 3), MAX_DIMENSION)
    canvas_width, canvas_height = ULTRA_INPUT_SIZE
    scale = min(canvas_width / pixels.shape[1], canvas_height / pixels.shape[0])
    width, height = (max(1, round(length * scale)) for length in pixels.shape[1::-1])
    canvas, left = np.full((canvas_height, canvas_width, 3), cv2.mean(pixels)[1], np.uint8), (canvas_width - width) // 2
    region = np.s_[canvas_height - height :, left : left + width]
    canvas[region] = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    return _Photo(name, pixels, canvas, region)


def _predict(network: MattingNetwork, canvases: np.ndarray, device: torch.device) -> np.ndarray:
    """Return each canvas's alpha and the passes' disagreement, as two planes of bytes."""
    frames = torch.from_numpy(canvases).to(device).permute(0, 3, 1, 2).contiguous() / 255
    plain = predict_alpha(network, frames, ULTRA_INPUT_SIZE)
    mirrored = predict_alpha(network, frames.flip(3), ULTRA_INPUT_SIZE).flip(3)
    alpha = (plain + mirrored) / 2
    disagreement = ((plain - mirrored).abs() + (alpha - predict_alpha(network, frames, INPUT_SIZES["best"])).abs()) / 2
    return (torch.cat([alpha, disagreement], 1) * 255).round().byte().numpy(force=True)


def _validate_and_save(
    photo: _Photo, alpha: np.ndarray, disagreement: np.ndarray, keypoints: np.ndarray, output_directory: Path
) -> str:
    size, area = photo.pixels.shape[1::-1], cv2.mean(alpha)[0] / 255
    label = cv2.resize(alpha, size, interpolation=cv2.INTER_AREA if size[0] < alpha.shape[1] else cv2.INTER_LINEAR)
    label[label < 6], label[label > 249] = 0, 255
    x, y = (keypoints[:, FACE, :2].mean(1) * size).astype(int).clip(0, np.array(size) - 1).T
    if not 1 <= len(keypoints) <= _MAX_PEOPLE or (label[y, x] < 128).any():
        return "no match with the tracker"
    if not _MIN_COVERAGE < area < _MAX_COVERAGE:
        return "people too small or too large"
    soft_area = np.count_nonzero((alpha > 50) & (alpha < 205)) / alpha.size
    if cv2.mean(disagreement)[0] / 255 > _MAX_DISAGREEMENT * area or soft_area > _MAX_SOFT_FRACTION * area:
        return "passes disagree"
    path = output_directory / _get_output_name(photo.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, cv2.imencode(".png", np.dstack([photo.pixels[..., ::-1], label]))[1].tobytes())
    return "accepted"


def _get_output_name(name: str) -> str:
    return f"people/labelled/{name}.png"
