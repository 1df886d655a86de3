"""Animations and videos as backgrounds. They loop, and play by their timestamps."""

from bisect import bisect_right
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np

from vcam_engines.base import DeviceFrame, Frame
from vcam_models.errors import VcamError
from vcam_models.manifest import Size

from ..media.image_ops import resize_to_fill
from ..media.images import read_animation
from ..media.video_reader import VideoReader
from .static import Background

MAX_ANIMATION_PIXELS, MAX_ANIMATION_FRAMES = 200_000_000, 10_000
_ROUNDING = 1e-6  # output frame n at 30 fps must map to source frame n, however the two times were rounded
_SEEK_BEYOND_SECONDS = 2
_MAX_LAG_SECONDS, _DECODE_TIMEOUT_SECONDS = 0.25, 0.008


class Animation(Background):
    """An animation, held in memory because GIF and similar formats cannot seek."""

    def __init__(self, path: Path) -> None:
        images: list[np.ndarray] = []
        self._ends = [0.0]
        for image, seconds in read_animation(path):
            images.append(image)
            self._ends.append(self._ends[-1] + seconds)
            if len(images) > MAX_ANIMATION_FRAMES:
                raise VcamError(f"{path} has over {MAX_ANIMATION_FRAMES} frames. Save it as a video.")
            if len(images) * image.size // 3 > MAX_ANIMATION_PIXELS:
                limit = MAX_ANIMATION_PIXELS // 10**6
                raise VcamError(f"The frames of {path} add up to over {limit} megapixels. Save it as a video.")
        self._fitted = lru_cache(1)(lambda index, size: resize_to_fill(images[index], size))

    def get_frame(self, time: float, size: Size) -> np.ndarray:
        return self._fitted(bisect_right(self._ends, (time + _ROUNDING) % self._ends[-1]) - 1, size)


class _Shown(NamedTuple):
    start: float
    end: float
    pixels: Frame


class LoopingVideo(Background):
    """A streamed video, which a thread decodes ahead."""

    _shown: _Shown

    def __init__(self, path: Path) -> None:
        self._path = path
        with VideoReader(path, to_fill=(16, 16)) as reader:
            self._duration = reader.duration()
        self._decoder = ThreadPoolExecutor(1, "background")
        self._size: Size | None = None

    def get_frame(self, time: float, size: Size) -> Frame:
        time += _ROUNDING
        if size != self._size or not self._shown.start <= time <= self._shown.start + _SEEK_BEYOND_SECONDS:
            self._size = None
            self._playback = self._play(time, size)
            self._shown = next(self._playback)
            self._pending = self._decoder.submit(next, self._playback)
            self._size = size
        while self._shown.end <= time:
            self._advance()
        return self._shown.pixels

    def _advance(self) -> None:
        self._shown, self._pending = self._pending.result(), self._decoder.submit(next, self._playback)

    def _play(self, time: float, size: Size) -> Generator[_Shown]:
        """Yield the frames. Each ends when the next starts, whatever duration the file gives it."""
        with closing(self._frames(time, size)) as images:
            for (start, pixels), (end, _) in pairwise(images):
                yield _Shown(start, end, pixels)

    def _frames(self, time: float, size: Size) -> Generator[tuple[float, Frame]]:
        """Yield timestamps and frames endlessly, from the key frame before `time`."""
        loop_count, offset = divmod(time, self._duration)
        with VideoReader(self._path, size, use_gpu=True) as reader:
            while True:
                for image in reader.read_frames_from(offset):
                    frame = image.frame if isinstance(image.frame, DeviceFrame) else resize_to_fill(image.frame, size)
                    yield loop_count * self._duration + image.time, frame
                loop_count, offset = loop_count + 1, 0

    def close(self) -> None:
        self._decoder.shutdown()
        if self._size:
            self._playback.close()


class LiveVideo(LoopingVideo):
    """A video that starts when it is first shown, and slows down if the decoder cannot keep up."""

    _clock = _last_time = 0.0

    def get_frame(self, time: float, size: Size) -> Frame:
        if self._size is None:
            return super().get_frame(0, size)
        elapsed, self._last_time = time - self._last_time, time
        self._clock += elapsed if 0 <= elapsed <= _SEEK_BEYOND_SECONDS else 0
        if not self._pending.done():
            self._clock = min(self._clock, self._shown.start + _MAX_LAG_SECONDS)
        # A video faster than the camera skips frames, so wait briefly for a decoder that is nearly done.
        deadline = monotonic() + _DECODE_TIMEOUT_SECONDS
        while self._pending.done() and self._shown.end <= self._clock + _ROUNDING:
            self._advance()
            if self._shown.end <= self._clock + _ROUNDING:
                wait([self._pending], deadline - monotonic())
        return self._shown.pixels
