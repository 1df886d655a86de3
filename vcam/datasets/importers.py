"""Turns the papers' data sets, in the layouts that they are published in, into RGBA images that training reads."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from vcam_models.errors import VcamError
from vcam_models.training.dataset import IMAGE_SUFFIXES, limit_size, list_images, read_image
from vcam_models.utils.atomic_write import atomic_write_directory, atomic_write_path

from ..media.image_ops import alpha_composite

_LABEL_DIRECTORIES = {"fgr": "pha", "fg": "alpha", "FG": "GT"}  # VideoMatte240K, Adobe's set, Distinctions-646
_HELD_OUT = re.compile(r"(test|val|valid|validation)(_set|\d*)", re.IGNORECASE)
_MAX_DIMENSION, _CLIP_FRAMES, _FRAME_STEP = 768, 32, 2
_BACKGROUND_COLOR = (128, 128, 128)
_MIN_PERSON_FRACTION = 0.02  # of the image


def import_published(data: Path, destination: Path) -> None:
    """Import the published data sets under `data`. Existing outputs are skipped, so an interrupted call resumes."""
    for directory, subdirectories, files in data.walk(follow_symlinks=True):
        own = ("people", "rooms", "clips") if directory == data else ()
        subdirectories[:] = sorted(name for name in subdirectories if name not in own and not _HELD_OUT.fullmatch(name))
        for colors, labels in _LABEL_DIRECTORIES.items():
            if colors in subdirectories and labels in subdirectories:
                _import_mattes(
                    directory / colors,
                    directory / labels,
                    "-".join(directory.relative_to(data).parts),
                    destination,
                )
                subdirectories.clear()
        for name in files:
            if match := re.fullmatch(r"instances_(train\d*)\.json", name):
                _import_masks(
                    _read_coco_people(directory / name, directory.parent / match[1]), destination / "people/coco"
                )
            elif name == "instances.json" and "JPEGImages" in subdirectories:
                _import_masks(
                    _read_youtubevis_people(directory / name, directory / "JPEGImages"),
                    destination / "people/youtubevis",
                )
                subdirectories.clear()


def _import_mattes(colors: Path, labels: Path, prefix: str, destination: Path) -> None:
    label_of = {path.stem: path for path in labels.iterdir()}
    for path in tqdm(sorted(colors.iterdir()), prefix or "mattes", disable=None):
        if not (path.is_dir() or path.suffix.lower() in (*IMAGE_SUFFIXES, ".mp4")):
            continue
        if path.stem not in label_of:
            raise VcamError(f"{path} has no label in {labels}. Unpack the set again.")
        name, is_still = f"{prefix}-{path.stem}", path.suffix.lower() in IMAGE_SUFFIXES
        target = destination / (f"people/mattes/{name}.png" if is_still else f"clips/{name}")
        if not target.exists():
            with nullcontext(target) if is_still else atomic_write_directory(target) as output:
                for index, (color, label) in enumerate(zip(_frames(path), _frames(label_of[path.stem]), strict=False)):
                    if color.shape != label.shape:
                        raise VcamError(f"{path} and its label differ in size. Unpack the set again.")
                    # These sets hold the clean foreground, where training expects a photo with a background.
                    rgba = np.dstack(
                        [alpha_composite(np.dstack([color, label[..., 1]]), _BACKGROUND_COLOR), label[..., 1]]
                    )
                    _save(rgba, output if is_still else output / f"{index:05}.png")


def _frames(path: Path) -> Iterator[np.ndarray]:
    if path.suffix.lower() == ".mp4":
        from ..media.video_reader import VideoReader

        with VideoReader(path) as reader:
            yield from (each.rgb for each in islice(reader.read_frames(), 0, _CLIP_FRAMES * _FRAME_STEP, _FRAME_STEP))
    else:
        paths = list_images(path)[::_FRAME_STEP][:_CLIP_FRAMES] if path.is_dir() else [path]
        yield from (read_image(each, 3) for each in paths)


def _read_coco_people(listing: Path, images: Path) -> Iterator[tuple[Path, str, list[Any]]]:
    content = json.loads(listing.read_bytes())
    outlines = _group_by("image_id", content)
    for image in content["images"]:
        yield (
            images / image["file_name"],
            Path(image["file_name"]).stem,
            [a["segmentation"] for a in outlines[image["id"]]],
        )


def _read_youtubevis_people(listing: Path, images: Path) -> Iterator[tuple[Path, str, list[Any]]]:
    """Yield every fourth labelled frame as a still: they are a sixth of a second apart, too far to train motion."""
    content = json.loads(listing.read_bytes())
    outlines = _group_by("video_id", content)
    for video in content["videos"]:
        for index, name in list(enumerate(video["file_names"]))[::4]:
            shapes = [shape for each in outlines[video["id"]] if (shape := each["segmentations"][index])]
            yield images / name, f"{video['id']}-{index}", shapes


def _group_by(key: str, content: dict[str, Any]) -> dict[int, list[dict[str, Any]]]:
    person = {category["id"] for category in content["categories"] if category["name"] == "person"}
    grouped = defaultdict(list)
    for each in content["annotations"]:
        if each["category_id"] in person:
            grouped[each[key]].append(each)
    return grouped


def _import_masks(images: Iterable[tuple[Path, str, list[Any]]], directory: Path) -> None:
    for path, name, shapes in tqdm(images, directory.name, disable=None):
        if not shapes or (target := directory / f"{name}.png").exists():
            continue
        photo = read_image(path, 3)
        mask = np.zeros(photo.shape[:2], np.uint8)
        for shape in shapes:
            if isinstance(shape, dict):  # run lengths, down the columns, starting with background
                runs = np.repeat(np.arange(len(shape["counts"])) % 2, shape["counts"])
                mask[runs.reshape(mask.shape, order="F") > 0] = 255
            else:
                for polygon in shape:
                    cv2.fillPoly(mask, [np.rint(polygon).astype(np.int32).reshape(-1, 2)], 255)
        if mask.mean() > 255 * _MIN_PERSON_FRACTION:
            _save(np.dstack([photo, mask]), target)


def _save(rgba: np.ndarray, path: Path) -> None:
    with atomic_write_path(path) as temp_path:
        Image.fromarray(limit_size(rgba, _MAX_DIMENSION)).save(temp_path, "PNG", compress_level=1)
