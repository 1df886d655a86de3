"""Every training image, decoded once into one flat file of RGBA pixels, with an index of sprites."""

import hashlib
import json
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ...errors import VcamError
from ...skeleton import JOINTS
from ..dataset import list_images, list_labelled_images, read_keypoints
from .sprites import Sprite, load_background, load_person

_PIXELS, _INDEX = "atlas.bin", "atlas.jsonl"
_CHUNK_SIZE, _TEXTURE_COUNT = 32, 16


@dataclass(frozen=True)
class Atlas:
    path: Path
    people: dict[str, list[Sprite]]
    """By subset."""
    clips: list[list[Sprite]]
    backgrounds: list[Sprite]

    def map_pixels(self) -> np.ndarray:
        """Return one little-endian int32 per pixel."""
        return np.asarray(np.memmap(self.path, np.int32, "c"))


class _Task(NamedTuple):
    key: str
    name: str
    path: Path
    keypoints: np.ndarray | None
    """None for a background."""
    texture_paths: Sequence[Path]


def load_atlas(roots: Sequence[Path], cache_directory: Path) -> Atlas:
    """Read `people/SET/*`, `clips/NAME/*` (both RGBA) and `rooms/*` under each root. Only new files are decoded."""
    tasks = list(_list_tasks(roots))
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / "index.lock"):
        rows = _update_index(tasks, cache_directory)
    people: dict[str, list[Sprite]] = defaultdict(list)
    clips: dict[Path, list[Sprite]] = defaultdict(list)
    backgrounds = []
    for task in tasks:
        sprite = _parse_sprite(rows[task.key])
        if task.keypoints is None:
            backgrounds.append(sprite)
        else:
            is_clip = task.name.startswith("clips/")
            (clips[task.path.parent] if is_clip else people[task.path.parent.name]).append(sprite)
    return Atlas(cache_directory / _PIXELS, dict(people), list(clips.values()), backgrounds)


def _list_tasks(roots: Sequence[Path]) -> Iterator[_Task]:
    backgrounds = [path for root in roots for path in list_images(root / "rooms")]
    people = [item for root in roots for item in list_labelled_images(root).items()]
    if not backgrounds or not any(name.startswith("people/") for name, _ in people):
        raise VcamError(f"{roots[0]} needs RGBA photos in people/ and empty rooms in rooms/. See docs/training.md.")
    for path in backgrounds:
        yield _Task(_compute_key(path, b""), path.name, path, None, ())
    known, stride = read_keypoints(roots), max(1, len(backgrounds) // _TEXTURE_COUNT)
    for index, (name, path) in enumerate(people):
        keypoints = known.get(name, np.zeros((0, JOINTS, 3)))
        textures = [] if name.startswith("clips/") else backgrounds[index % stride :: stride]
        yield _Task(_compute_key(path, keypoints.tobytes()), name, path, keypoints, textures)


def _compute_key(path: Path, extra: bytes) -> str:
    status = path.stat()
    return hashlib.sha256(os.fsencode(f"{path.absolute()} {status.st_size} {status.st_mtime_ns}") + extra).hexdigest()


def _update_index(tasks: Sequence[_Task], directory: Path) -> dict[str, Any]:
    if not (directory / _PIXELS).exists():
        (directory / _INDEX).unlink(missing_ok=True)
    with (directory / _INDEX).open("a+", encoding="utf-8") as file:
        file.seek(0)
        # A killed run can leave an incomplete line.
        rows = {key: row for line in file if line.endswith("}}\n") for key, row in json.loads(line).items()}
        file.write("\n")
        chunks = list(batched((task for task in tasks if task.key not in rows), _CHUNK_SIZE))
        with ProcessPoolExecutor(min(os.cpu_count() or 1, 60), multiprocessing.get_context("spawn")) as pool:
            results = (pool.map if len(chunks) > 4 else map)(partial(_decode_chunk, directory), chunks)
            try:
                for line in tqdm(results, "decoding", len(chunks), leave=False, disable=None):
                    print(line, file=file, flush=True)
                    rows |= json.loads(line)
            finally:
                pool.shutdown(cancel_futures=True)
    return rows


def _decode_chunk(directory: Path, tasks: Sequence[_Task]) -> str:
    """Append the images to the atlas, and return one line of the index."""
    cv2.setNumThreads(1)
    with (directory / _PIXELS).open("ab", buffering=0) as appender, (directory / _PIXELS).open("r+b") as writer:

        def store(image: np.ndarray) -> int:
            with FileLock(directory / "append.lock", poll_interval=0.0005):
                position = appender.seek(0, os.SEEK_END)
                appender.truncate(position + image.nbytes)
            writer.seek(position)
            writer.write(np.ascontiguousarray(image).data)
            return position // 4

        sprites = {
            task.key: load_background(task.path, store)
            if task.keypoints is None
            else load_person(task.path, task.keypoints, task.texture_paths, _make_rng(task.name), store)
            for task in tasks
        }
    return json.dumps(sprites, default=lambda value: vars(value) if isinstance(value, Sprite) else value.tolist())


def _make_rng(name: str) -> np.random.Generator:
    return np.random.default_rng(list(os.fsencode(name)))


def _parse_sprite(row: dict[str, Any]) -> Sprite:
    sprite = Sprite(**row)
    sprite.keypoints = np.reshape(row["keypoints"], (-1, JOINTS, 3))
    sprite.variants = list(map(_parse_sprite, row["variants"]))
    return sprite
