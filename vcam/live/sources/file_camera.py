"""A frame source that loops a video or a photo in real time."""

import time
from collections.abc import Generator
from itertools import count
from pathlib import Path

import numpy as np

from ...media import images
from ...media.image_ops import resize_to_fill
from ...media.video_reader import VideoReader
from ..messages import OutputConfig

_CATCH_UP_SECONDS = 0.5


class FileCamera:
    def __init__(self, path: Path, output_config: OutputConfig) -> None:
        self.identity = self.description = str(path)
        self._frames = self._play(path, output_config)
        self._next = next(self._frames)  # a bad file fails here, as a missing webcam would
        self._start: float | None = None

    @staticmethod
    def _play(path: Path, output_config: OutputConfig) -> Generator[tuple[float, np.ndarray]]:
        if images.is_photo(path):
            photo = resize_to_fill(images.read_photo(path), output_config.size)
            yield from ((index / output_config.rate, photo) for index in count())
        loop_start = 0.0
        with VideoReader(path, output_config.size) as reader:
            while True:
                for decoded in reader.read_frames_from(0):
                    yield loop_start + decoded.time, decoded.rgb
                loop_start += decoded.end

    def read(self) -> np.ndarray:
        due, frame = self._next if self._start is None else next(self._frames)
        now = time.monotonic()
        if self._start is None or now > self._start + due + _CATCH_UP_SECONDS:
            self._start = now - due
        time.sleep(max(0, self._start + due - now))
        return frame

    def close(self) -> None:
        self._frames.close()
