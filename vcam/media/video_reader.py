"""Decodes a video file into upright RGB frames, through PyAV."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import av
import numpy as np
from av.stream import Disposition
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image, ImageOps

from vcam_engines.base import Frame, get_size
from vcam_models.errors import VcamError
from vcam_models.manifest import Size

from . import gpu_codecs, images, video_filters, yuv
from .file_io import require_readable_file
from .image_ops import alpha_composite

if TYPE_CHECKING:
    from .gpu_decoder import GpuDecoder, GpuFrame

MAX_PIXELS = 8192 * 8192
_MISSING_SECONDS = 0.5
# FFmpeg would draw text as a terminal does, and play the JPEGs inside any document.
_REJECTED_FORMATS = ("tty", "bin", "xbin", "adf", "idf", "mjpeg", "jpeg_pipe")
_RAW_FORMATS = ("h264", "hevc", "mpegvideo", "m4v", "mpeg")  # FFmpeg also finds these in the middle of a file
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders ignore WebM's alpha


class DecodedFrame(NamedTuple):
    frame: Frame
    """In GPU memory only if the reader was opened with `use_gpu`."""
    time: float
    """Seconds since the video's start."""
    end: float
    """The time of the next frame."""
    pts: int
    source: av.VideoFrame
    """Deinterlaced and SDR, but not upright. For a frame in GPU memory it is the first, which has the same tags."""
    other_packets: list[av.Packet[Any]]
    """The other streams' packets since the previous frame, if `with_other_streams` was set."""

    @property
    def rgb(self) -> np.ndarray:
        return np.asarray(self.frame)


def is_photo(path: Path) -> bool:
    """Return whether the file is a still image instead of a video or an animation. Raise if it is none of them."""
    if images.is_photo(path):
        return True
    with VideoReader(path) as reader:
        next(reader.read_frames())
    return False


def _convert_to_rgb(converter: VideoReformatter, frame: av.VideoFrame, size: Size | None = None) -> np.ndarray:
    width, height = size or (frame.width, frame.height)
    if any(component.is_alpha for component in frame.format.components):
        return alpha_composite(converter.reformat(frame, width, height, "rgba").to_ndarray())
    if not frame.format.name.startswith(("yuv", "nv", "p0")):
        return converter.reformat(frame, width, height, "rgb24").to_ndarray()
    levels = ColorRange.JPEG if frame.color_range == ColorRange.JPEG else ColorRange.MPEG
    planes = "yuv444p" if "444" in frame.format.name else yuv.planar_format(width, height)
    planar = converter.reformat(frame, width, height, planes, src_color_range=levels, dst_color_range=levels)
    return yuv.to_rgb(planar, frame.colorspace, levels)


class VideoReader:
    def __init__(self, path: Path, to_fill: Size | None = None, use_gpu: bool = False) -> None:
        """Large frames are downscaled as far as `to_fill` allows. `use_gpu` decodes on NVDEC, if it can."""
        self.path, self._to_fill = path, to_fill
        self._gpu_decoder: GpuDecoder | None = None
        self._first_size: Size | None = None
        self.remaining_packets: list[av.Packet[Any]] = []
        self._file = require_readable_file(path).open("rb")  # held, so that a looping file plays on if it is deleted
        try:
            self._open()
            if use_gpu and gpu_codecs.load_library():
                self._open_gpu_decoder()
        except BaseException:
            self._file.close()
            raise

    def _open(self) -> None:
        self._file.seek(0)
        has_start_code = self._file.read(2) == bytes(2)
        self._file.seek(0)
        try:
            # A playlist could otherwise lead FFmpeg to the network.
            self.container = av.open(self._file, "r", container_options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise self._create_unreadable_error(error.strerror) from error
        streams = [
            stream for stream in self.container.streams.video if Disposition.attached_pic not in stream.disposition
        ]
        name = self.container.format.name
        is_other_file = name in _REJECTED_FORMATS or (name in _RAW_FORMATS and not has_start_code)
        if is_other_file or not streams or streams[0].cctx is None:
            self.container.close()
            raise self._create_unreadable_error("it holds no video")
        self.stream = streams[0]
        if self.stream.cctx.width * self.stream.cctx.height > MAX_PIXELS:
            self.container.close()
            raise VcamError(f"{self.path} has over {MAX_PIXELS // 10**6} megapixels a frame. Scale it down first.")
        self.stream.cctx.thread_type = "AUTO"
        self.rate = self.stream.guessed_rate or av.AVRational(30, 1)
        self._start = self.stream.start_time or 0
        self._converter = VideoReformatter()
        aspect = self.stream.sample_aspect_ratio
        self._pixel_aspect = float(aspect) if aspect and 1 / 4 <= float(aspect) <= 4 else 1
        has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in self.stream.metadata.items())
        self._alpha_decoder = _ALPHA_DECODERS.get(self.stream.cctx.name) if has_alpha else None

    def _open_gpu_decoder(self) -> None:
        from .gpu_decoder import GpuDecoder

        first = next(self._decode())
        assert isinstance(first, av.VideoFrame)
        self._rewind()
        is_plain = self._pixel_aspect == 1 and not video_filters.needs_filtering(first)
        if is_plain and GpuDecoder.supports(self.stream, first):
            # Each call has its own converter, because any thread may download a frame.
            self._gpu_decoder = GpuDecoder(
                first, self._to_fill, lambda frame: _convert_to_rgb(VideoReformatter(), frame)
            )

    @property
    def audio_streams(self) -> list[av.AudioStream]:
        """The audio streams that FFmpeg can decode. A phone's spatial audio accompanies an ordinary stream."""
        return [track for track in self.container.streams.audio if track.cctx is not None]

    @property
    def frame_count(self) -> int | None:
        """An estimate, for showing progress."""
        return self.stream.frames or round((self.container.duration or 0) / av.time_base * float(self.rate)) or None

    def duration(self) -> float:
        """The duration of the video stream, which the audio may exceed. This reads the file's last frames."""
        return max(decoded.end for decoded in self.read_frames_from((self.container.duration or 0) / av.time_base))

    def read_frames_from(self, time: float) -> Iterator[DecodedFrame]:
        """Return the frames from no later than `time`. A seek with no index can overshoot, so it retries earlier."""
        margin = 0
        while margin < time:
            with suppress(av.FFmpegError, VcamError):
                self.container.seek(
                    self._start + int((time - margin) / float(self.stream.time_base)), stream=self.stream
                )
                frames = self.read_frames()
                if (first := next(frames)).time <= time:
                    return chain([first], frames)
            margin = 4 * margin + 1
        self._rewind()
        return self.read_frames()

    def check_not_truncated(self) -> None:
        """Demux the whole file without decoding, so that a truncated file is rejected before the slow work."""
        deque(self._packets(), maxlen=0)
        self._rewind()

    def read_frames(self, with_other_streams: bool = False) -> Iterator[DecodedFrame]:
        """Yield the frames. The other streams' packets after the last one stay in `remaining_packets`."""
        due = 0.0
        for frame in video_filters.deinterlace(self._decode(with_other_streams)):
            yield (decoded := self._wrap_frame(frame, due))
            due = decoded.end

    def _decode(self, with_other_streams: bool = False) -> Iterator["av.VideoFrame | GpuFrame"]:
        decoder: Any = av.CodecContext.create(self._alpha_decoder, "r") if self._alpha_decoder else self.stream
        if self._gpu_decoder:
            (decoder := self._gpu_decoder).start(self.stream)
        is_empty = True
        for packet in self._packets():
            if packet.stream_index == self.stream.index:
                with self._translate_decode_errors():
                    frames = decoder.decode(packet)
                is_empty = is_empty and not frames
                yield from frames
            elif with_other_streams:
                self.remaining_packets.append(packet)
        if is_empty:
            raise self._create_truncation_error()

    def _packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the packets, and raise at the end if the file is shorter than its header's duration."""
        reached = 0.0
        with self._translate_decode_errors():
            for packet in self.container.demux():
                if packet.is_corrupt:
                    raise self._create_truncation_error()
                if packet.pts is not None and packet.time_base:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                yield packet
        is_promised = self.container.duration_estimation_method != "bitrate"
        promised = (self.container.duration or 0) / av.time_base if is_promised else 0
        if reached < promised - max(_MISSING_SECONDS, 2 / float(self.rate)):
            raise self._create_truncation_error()

    def _rewind(self) -> None:
        self.container.close()
        self._open()

    @contextmanager
    def _translate_decode_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise self._create_truncation_error() from error

    def _wrap_frame(self, frame: "av.VideoFrame | GpuFrame", due: float) -> DecodedFrame:
        tick = float(self.stream.time_base)
        pts = self._start + round(due / tick) if frame.pts is None else frame.pts
        time = (pts - self._start) * tick
        end = time + (frame.duration * tick or 1 / float(self.rate))
        packets, self.remaining_packets = self.remaining_packets, []
        if isinstance(frame, av.VideoFrame):
            frame = video_filters.convert_to_sdr(frame)
            return DecodedFrame(self._convert_upright(frame), time, end, pts, frame, packets)
        assert self._gpu_decoder
        self._first_size = self._first_size or get_size(frame)
        return DecodedFrame(frame, time, end, pts, self._gpu_decoder.template, packets)

    def _convert_upright(self, frame: av.VideoFrame) -> np.ndarray:
        """Return RGB with square pixels. Without `to_fill`, a frame of a new size is letterboxed to the first's."""
        matrix = video_filters.get_display_matrix(frame)
        width, height = frame.width, frame.height
        if self._pixel_aspect > 1:
            width = 2 * round(width * self._pixel_aspect / 2)
        elif self._pixel_aspect < 1:
            height = 2 * round(height / self._pixel_aspect / 2)
        if self._to_fill:
            fill_width, fill_height = self._to_fill[:: -1 if matrix[1] else 1]
            scale = min(max(fill_width / width, fill_height / height), 1)
            width, height = round(width * scale), round(height * scale)
        image = video_filters.apply_display_matrix(_convert_to_rgb(self._converter, frame, (width, height)), matrix)
        self._first_size = self._first_size or get_size(image)
        if self._to_fill or get_size(image) == self._first_size:
            return image
        return np.array(ImageOps.pad(Image.fromarray(image), self._first_size))

    def _create_unreadable_error(self, cause: str | None) -> VcamError:
        return VcamError(f"{self.path} is not a picture or video that vcam can read ({cause}). Save it as MP4 or JPEG.")

    def _create_truncation_error(self) -> VcamError:
        return VcamError(f"{self.path} is damaged or cut short. Save or copy it again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.container.close()
        self._file.close()
