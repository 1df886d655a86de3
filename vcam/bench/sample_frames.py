"""Moving people and moving backgrounds to time."""

from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from vcam_models.errors import needs_extra
from vcam_models.manifest import Size

from ..backgrounds.procedural import paint
from ..media.image_ops import resize_to_fill
from ..settings import FRAME_RATE


def generate_astronaut_frames(count: int, size: Size = (640, 360), sway: float = 0.015) -> list[np.ndarray]:
    """Return frames of Eileen Collins (NASA, public domain), swaying by `sway` times the width."""
    with needs_extra("demo", "The built-in footage"):
        from skimage.data import astronaut
    photo = cv2.resize(astronaut()[:288], size, interpolation=cv2.INTER_AREA)
    moves = (np.array([[1, 0, sway * size[0] * np.sin(index / 5)], [0, 1, 0]]) for index in range(count))
    return [cv2.warpAffine(photo, move, size, borderMode=cv2.BORDER_REPLICATE) for move in moves]


def get_astronaut_keypoints() -> np.ndarray:
    """Return approximate keypoints, for machines with no tracker: a face, shoulders, and hips below the frame."""
    keypoints = np.tile([0.44, 0.42, 0], (33, 1))
    keypoints[1:11, :2] += 0.045 * np.column_stack([np.cos(np.arange(10)), np.sin(np.arange(10))])
    keypoints[[11, 12, 23, 24]] = (0.6, 0.9, 1), (0.22, 0.85, 1), (0.55, 1.8, 0), (0.3, 1.8, 0)
    return keypoints


def read_clip_frames(clip: Path, count: int, size: Size) -> list[np.ndarray]:
    from ..media.video_reader import VideoReader

    with VideoReader(clip) as reader:
        return [resize_to_fill(image.rgb, size) for image in islice(reader.read_frames(), count)]


def write_panning_video(path: Path, size: Size) -> None:
    """Write two seconds of H.264."""
    import av

    image = paint("lights", size)
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast"}, width=size[0], height=size[1])
        for index in range(2 * FRAME_RATE):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, 2 * index, 1), "rgb24")))
        container.mux(stream.encode(None))
