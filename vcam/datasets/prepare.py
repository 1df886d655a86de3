"""Prepares a data directory, so that training itself reads only images and needs no video library."""

import random
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from vcam_models.errors import VcamError
from vcam_models.training.dataset import (
    IMAGE_SUFFIXES,
    list_images,
    list_labelled_images,
    read_image,
    read_keypoints,
    write_keypoints,
)
from vcam_models.utils.atomic_write import atomic_write_directory

from .importers import import_published

_LABEL_SUFFIX = ".alpha.mp4"
_PACKED_CLIP_FRAMES = 8


def labelled_clips(data: Path) -> dict[str, Iterator[np.ndarray]]:
    """Return lazily decoded RGBA frames for each `clips/NAME.mp4` that has a `NAME.alpha.mp4`."""
    names = (path.name.removesuffix(_LABEL_SUFFIX) for path in sorted(data.glob(f"clips/*{_LABEL_SUFFIX}")))
    return {name: _frames(data / "clips" / f"{name}.mp4", data / "clips" / (name + _LABEL_SUFFIX)) for name in names}


def _frames(video: Path, labels: Path) -> Iterator[np.ndarray]:
    from ..media.video_reader import VideoReader

    with VideoReader(video) as images, VideoReader(labels) as mattes:
        for image, matte in zip_longest(images.read_frames(), mattes.read_frames()):
            if image is None or matte is None or image.rgb.shape != matte.rgb.shape:
                raise VcamError(f"{labels} differs from {video.name} in length or size. Label it again.")
            yield np.dstack([image.rgb, matte.rgb[..., 1]])


def decode_clips(data: Path, destination: Path, limit: int | None = None, suffix: str = ".png") -> None:
    """Decode the clips into `destination/clips/NAME/`, skipping those that exist."""
    for name, frames in labelled_clips(data).items():
        directory = destination / "clips" / name
        if not directory.exists():
            with atomic_write_directory(directory) as temp_path:
                for index, frame in enumerate(islice(frames, limit)):
                    Image.fromarray(frame).save(temp_path / f"{index:05}{suffix}", exact=True, compress_level=1)


def prepare(data: Path, destination: Path, pose_models: Path | None) -> None:
    """Write to `destination` the RGBA images and keypoints that training needs and `data` lacks."""
    decode_clips(data, destination)
    import_published(data, destination)
    find_keypoints([data, destination], destination, pose_models)


def find_keypoints(roots: Sequence[Path], destination: Path, pose_models: Path | None) -> None:
    """Run the tracker on each labelled image that has no keypoints yet, and list them in `destination`."""
    known = read_keypoints([*roots, destination])
    pending = {name: path for root in roots for name, path in list_labelled_images(root).items() if name not in known}
    _run_tracker(pending, 4, destination, pose_models)


def find_photo_keypoints(
    photo_directory: Path, cache_directory: Path, pose_models: Path | None
) -> dict[str, np.ndarray]:
    """Return the keypoints of each unlabelled photo by its relative path. New ones are saved in `cache_directory`."""
    known = read_keypoints([photo_directory, cache_directory])
    photos = {path.relative_to(photo_directory).as_posix(): path for path in list_images(photo_directory)}
    if not photos:
        raise VcamError(f"{photo_directory} holds no photos ({', '.join(IMAGE_SUFFIXES)}).")
    _run_tracker({name: photos[name] for name in photos if name not in known}, 3, cache_directory, pose_models)
    return read_keypoints([photo_directory, cache_directory])


def _run_tracker(
    pending: dict[str, Path],
    channel_count: int,
    destination: Path,
    pose_models: Path | None,
) -> None:
    if not pending:
        return
    from vcam_engines.pose import blazepose, model_files, tracker

    finder = tracker.Tracker(blazepose.BlazePose(model_files.locate(pose_models)))
    destination.mkdir(parents=True, exist_ok=True)
    for name, path in tqdm(pending.items(), "poses", unit=" images"):
        pixels = read_image(path, channel_count)
        photo = pixels[..., :3].copy()
        finder.reset()
        # A face on a poster, or an unlabelled bystander, is not one of the people in the label.
        people = [
            each for each in finder.run(photo, 0) if channel_count == 3 or _is_labelled(each.head, pixels[..., 3])
        ]
        write_keypoints(destination, name, [person.get_keypoints(photo) for person in people])


def _is_labelled(point: np.ndarray, alpha: np.ndarray) -> bool:
    column, row = point.astype(int).clip(0, np.array(alpha.shape[::-1]) - 1)
    return bool(alpha[row, column] > 127)


def pack(data: Path, destination: Path, megabytes: float, pose_models: Path | None) -> int:
    """Copy a random subset of at most `megabytes`, as images and keypoints. Return the number of files."""
    files = list_images(data / "people") + list_images(data / "rooms")
    if not files:
        raise VcamError(f"{data} has no pictures in people/ or rooms/. See docs/training.md for the layout.")
    if destination.exists():
        raise VcamError(f"{destination} already exists. Choose another name.")
    with atomic_write_directory(destination) as temp_path:
        decode_clips(data, temp_path, _PACKED_CLIP_FRAMES, ".webp")
        remaining_bytes = megabytes * 2**20
        for clip in sorted(temp_path.glob("clips/*")):  # clips get at most a fifth
            size = sum(path.stat().st_size for path in clip.iterdir())
            if remaining_bytes - size < 0.8 * megabytes * 2**20:
                shutil.rmtree(clip)
            else:
                remaining_bytes -= size
        for path in random.sample(files, len(files)):
            if (remaining_bytes := remaining_bytes - path.stat().st_size) < 0:
                break
            copy = temp_path / path.relative_to(data)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        find_keypoints([temp_path], temp_path, pose_models)
    return len(list_images(destination))
