"""A sink that records every frame that the driver would receive."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange

from vcam_models.manifest import Size

from ...media.encodings import COMPOSITE
from ...media.file_io import check_output_path, create_temp_file, publish_file
from ...media.image_ops import BT601
from ..messages import StartupError
from .base import Sink

_RESERVE_BYTES, _INDEX_BYTES_PER_FRAME = 20_000_000, 40
_REAL_TIME = {
    "libx264": {"preset": "ultrafast", "tune": "zerolatency"},
    "libvpx-vp9": {"cpu-used": "8", "lag-in-frames": "0"},
}
# Each muxer writes complete fragments twice a second, so a file that is cut off plays. An MP4 ends as an ordinary one.
_FRAGMENTED_MP4 = {"movflags": "hybrid_fragmented+empty_moov", "frag_duration": "500000"}
_MUXER_OPTIONS = {".mp4": _FRAGMENTED_MP4, ".mov": _FRAGMENTED_MP4}
_MATROSKA_OPTIONS = {"cluster_time_limit": "500"}


@contextmanager
def open_recording_file(path: Path, inputs: Iterable[Path], overwrite: bool) -> Iterator[Path]:
    """Yield a visible file beside `path`, which is renamed at the end. An error leaves it where it is."""
    path = check_output_path(path, COMPOSITE, inputs, overwrite)
    temp_path = create_temp_file(path, f"{path.stem[:60]}-unfinished{path.suffix}")
    try:
        yield temp_path
    except BaseException as error:
        if isinstance(error, StartupError) or not temp_path.stat().st_size:  # it holds no composite
            temp_path.unlink()
        raise
    publish_file(temp_path, path, overwrite)


class Recording(Sink):
    def __init__(self, path: Path, size: Size, rate: int, stop: Event) -> None:
        """It sets `stop` if a write fails, or when the disk is nearly full and the file can still be finished."""
        self._path, self._rate, self._stop = path, rate, stop
        _, codec, options, _ = COMPOSITE[path.suffix.lower()]
        muxer_options = _MUXER_OPTIONS.get(path.suffix.lower(), _MATROSKA_OPTIONS) | {"flush_packets": "1"}
        self._container = av.open(f"file:{path}", "w", container_options=muxer_options)
        self._stream: Any = self._container.add_stream(codec, rate, options | _REAL_TIME[codec])
        encoder: Any = self._stream.cctx
        encoder.width, encoder.height = size
        encoder.pix_fmt, encoder.colorspace, encoder.color_range = "yuv420p", BT601, ColorRange.MPEG
        encoder.thread_count = 1
        self._frames = 0

    def send(self, i420: np.ndarray) -> None:
        frame = av.VideoFrame.from_numpy_buffer(i420, "yuv420p")
        frame.pts, self._frames = self._frames, self._frames + 1
        try:
            self._container.mux(self._stream.encode(frame))
            if frame.pts % self._rate == 0:
                self._sync_to_disk()
        except (OSError, av.FFmpegError) as error:
            self.problem = f"The recording could not be written ({error.strerror}), so it ends here. It is kept."
            self._stop.set()

    def _sync_to_disk(self) -> None:
        with self._path.open("ab") as file:
            os.fsync(file.fileno())
        if shutil.disk_usage(self._path.parent).free < _RESERVE_BYTES + _INDEX_BYTES_PER_FRAME * self._frames:
            self.problem = (
                f"The disk that holds {self._path.parent} is nearly full, so the recording ends here. It is kept."
            )
            self._stop.set()

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))
