import json

import numpy as np
import pytest
from media import write_video
from PIL import Image

from vcam.datasets.importers import import_published
from vcam_models.errors import VcamError
from vcam_models.training.dataset import list_labelled_images, read_image

RED = np.full((32, 48, 3), (200, 0, 0), np.uint8)
LEFT_HALF = np.tile(np.uint8(255) * (np.arange(48) < 24), (32, 1))


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mp4":
        write_video(path, [np.dstack([pixels] * (1 if pixels.ndim == 3 else 3))] * 3)
    else:
        Image.fromarray(pixels).save(path)


def test_published_layouts_import_without_their_test_sets(tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    for pattern, directories in (
        ("VideoMatte240K_JPEG_SD/train/{}/0000/00000.jpg", ("fgr", "pha")),
        ("VideoMatte240K_JPEG_SD/test/{}/0000/00000.jpg", ("fgr", "pha")),
        ("VideoMatte240K/train/{}/0001.mp4", ("fgr", "pha")),
        ("Adobe/Training_set/Other/{}/a.png", ("fg", "alpha")),
        ("Distinctions-646/Train/{}/b.png", ("FG", "GT")),
    ):
        for directory, pixels in zip(directories, (RED, LEFT_HALF), strict=True):
            save(data / pattern.format(directory), pixels)
    categories = {"categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "cat"}]}
    left, right = [[0, 0, 23, 0, 23, 31, 0, 31]], [[24, 0, 47, 0, 47, 31]]
    outlines = [{"image_id": 7, "category_id": n, "segmentation": shape} for n, shape in ((1, left), (2, right))]
    save(data / "coco/train2017/c.jpg", RED)
    (data / "coco/annotations").mkdir()
    listing = categories | {"images": [{"id": 7, "file_name": "c.jpg"}], "annotations": outlines}
    (data / "coco/annotations/instances_train2017.json").write_text(json.dumps(listing))
    save(data / "YouTubeVIS/train/JPEGImages/v/0.jpg", RED)
    runs = [{"video_id": 3, "category_id": 1, "segmentations": [{"counts": [0, 768, 768], "size": [32, 48]}]}]
    listing = categories | {"videos": [{"id": 3, "file_names": ["v/0.jpg"]}], "annotations": runs}
    (data / "YouTubeVIS/train/instances.json").write_text(json.dumps(listing))

    for _ in range(2):
        import_published(data, out)
    actual = list_labelled_images(out)
    assert sorted(actual) == [
        "clips/VideoMatte240K-train-0001/00000.png",
        "clips/VideoMatte240K-train-0001/00001.png",
        "clips/VideoMatte240K_JPEG_SD-train-0000/00000.png",
        "people/coco/c.png",
        "people/mattes/Adobe-Training_set-Other-a.png",
        "people/mattes/Distinctions-646-Train-b.png",
        "people/youtubevis/3-0.png",
    ]
    for rgba in (read_image(path, 4).astype(int) for path in actual.values()):
        assert np.abs(rgba[..., 3] - LEFT_HALF).mean() < 2
        assert np.abs(rgba[:, :20, :3] - RED[:, :20]).max() < 6


def test_unlabelled_foreground_error_names_the_file(tmp_path):
    save(tmp_path / "set/fgr/a.png", RED)
    save(tmp_path / "set/pha/b.png", LEFT_HALF)
    with pytest.raises(VcamError, match=r"a\.png has no label"):
        import_published(tmp_path, tmp_path / "out")
