"""Passes every frame of a video through a function, and into one or more writers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from vcam_engines.base import get_size
from vcam_models.errors import VcamError

from ..media.video_reader import DecodedFrame, VideoReader
from ..media.video_writer import MattedFrame
from .prefetch import prefetch_items, run_in_background

type Process = Callable[[Iterable[DecodedFrame]], Iterable[MattedFrame]]


class Writer(Protocol):
    def write(self, matted: MattedFrame) -> None: ...


class Video:
    def __init__(self, reader: VideoReader) -> None:
        if reader.container.streams.audio and not reader.audio_streams:
            raise VcamError(f"The sound of {reader.path} is in a format that vcam cannot keep. Save it with AAC sound.")
        reader.check_not_truncated()
        self.reader, self._frames = reader, reader.read_frames(with_other_streams=True)
        self.first = next(self._frames)
        self.size = get_size(self.first.frame)

    def transcode(self, process: Process, writers: Sequence[AbstractContextManager[Writer]]) -> None:
        with ExitStack() as stack:
            opened = [stack.enter_context(writer) for writer in writers]
            frames = stack.enter_context(prefetch_items(self._frames))
            later = stack.enter_context(run_in_background())
            progress = tqdm(process(chain([self.first], frames)), total=self.reader.frame_count, unit=" frames")
            for matted in stack.enter_context(progress):
                for writer in opened:
                    later(writer.write, matted)


@contextmanager
def open_video(path: Path, use_gpu: bool = False) -> Iterator[Video]:
    with VideoReader(path, use_gpu=use_gpu) as reader:
        yield Video(reader)
