"""Encodes video that keeps its source's timing, colors and audio, through PyAV."""

import logging
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, VideoReformatter

from vcam_engines.base import OutputFormat, RenderResult, get_size

from . import gpu_codecs, video_filters, yuv
from .encodings import ColorTags, Encoding
from .image_ops import BT601, get_yuv_matrix
from .roi_encoding import add_roi_metadata
from .video_reader import DecodedFrame, VideoReader

_logger = logging.getLogger(__name__)

_RGB = 0  # as a matrix's number
_SUBTITLE_CODECS = {
    "matroska": ("subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
    "webm": ("webvtt",),
}


class MattedFrame(NamedTuple):
    decoded: DecodedFrame
    rendering: RenderResult
    """Its `image` is RGB, or RGBA for a cut-out."""


class VideoWriter:
    """A context manager. It writes RGB or RGBA with the source's audio, or a silent gray matte."""

    def __init__(
        self, path: Path, encoding: Encoding, reader: VideoReader, first: DecodedFrame, rotation: int = 0
    ) -> None:
        """`rotation` is what the pipeline applies to each frame, in degrees."""
        self._path, self._encoding, self._reader, self._first = path, encoding, reader, first
        self._time_base = reader.stream.time_base
        self._converter = VideoReformatter()
        self._last_pts: int | None = None
        self._durations: dict[int, int] = {}
        source = first.source
        self._size = get_size(first.frame)[::-1] if rotation % 180 else get_size(first.frame)
        self._planes = self._pixel_format = yuv.planar_format(*self._size)
        if encoding.content == "cutout":
            is_prores = encoding.codec == "prores_ks"
            self._planes, self._pixel_format = ("yuva444p", "yuva444p10le") if is_prores else ("yuva420p", "yuva420p")
        # The source's matrix and tags, so that any player shows the person as it did before.
        matrix = BT601 if source.colorspace == _RGB else source.colorspace
        self._tags = ColorTags(matrix, source.color_primaries, source.color_trc)
        self._start_seconds = max(reader.container.start_time or 0, 0) / av.time_base
        self._gpu_encoder = None
        is_ordinary = (encoding.content, encoding.codec, self._planes) == ("picture", "libx264", "yuv420p")
        if is_ordinary and not encoding.background_steps and gpu_codecs.load_library():
            from .gpu_encoder import GpuEncoder

            self._gpu_encoder = GpuEncoder.try_open(self._size, float(reader.rate), self._tags)

    def get_output_format(self) -> OutputFormat:
        """Return what an engine must produce for this writer."""
        if self._planes != "yuv420p":
            return OutputFormat()
        return OutputFormat(
            None if self._gpu_encoder else "i420", get_yuv_matrix(self._tags.matrix, ColorRange.MPEG)[:3]
        )

    def __enter__(self) -> Self:
        self._container = av.open(f"file:{self._path}", "w")
        try:
            self._stream = self._add_video()
            self._tracks = {} if self._encoding.content == "matte" else self._add_other_streams()
        except BaseException:
            self._container.close()
            raise
        return self

    def _add_other_streams(self) -> dict[int, "_Track"]:
        """Add the source's audio, subtitles and chapters, and log each stream that the output cannot hold."""
        source, tracks = self._reader.container, {}
        for stream in (*source.streams.video, *source.streams.audio, *source.streams.subtitles):
            codec = stream.cctx.codec.canonical_name if stream.cctx else "unknown"
            if stream in self._reader.audio_streams or (stream.type == "subtitle" and self._can_hold_subtitles(codec)):
                tracks[stream.index] = _Track(self._container, stream, self._start_seconds)
            elif stream.index != self._reader.stream.index:
                _logger.warning("The output leaves out stream %d, a %s track (%s).", stream.index, stream.type, codec)
        chapters = source.chapters()
        for chapter in chapters:
            offset = round(self._start_seconds / float(chapter["time_base"] or 1))
            chapter["start"], chapter["end"] = max(chapter["start"] - offset, 0), max(chapter["end"] - offset, 0)
        self._container.set_chapters(chapters)
        return tracks

    def _can_hold_subtitles(self, codec: str) -> bool:
        return codec in _SUBTITLE_CODECS.get(self._container.format.name, ("mov_text",))

    def _add_video(self) -> Any:
        if self._gpu_encoder:
            stream: Any = self._gpu_encoder.add_stream(self._container)
            stream.time_base = self._time_base
            return stream
        stream = self._container.add_stream(self._encoding.codec, self._reader.rate, dict(self._encoding.options))
        encoder = stream.cctx
        (encoder.width, encoder.height), encoder.pix_fmt, encoder.thread_type = self._size, self._pixel_format, "AUTO"
        encoder.time_base = stream.time_base = self._time_base
        encoder.color_range = ColorRange.JPEG if self._encoding.content == "matte" else ColorRange.MPEG
        if self._encoding.content != "matte":
            encoder.colorspace, encoder.color_primaries, encoder.color_trc = self._tags
        return stream

    def write(self, matted: MattedFrame) -> None:
        decoded = matted.decoded
        pts = decoded.pts - round(self._start_seconds / float(self._time_base))
        pts = self._last_pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        self._durations[pts] = round((decoded.end - decoded.time) / float(self._time_base))
        if self._gpu_encoder:
            self._mux_video(self._gpu_encoder.encode(matted.rendering, pts))
        else:
            self._mux_video(self._stream.encode(self._build_frame(matted, pts)))
        self._write_other_packets(decoded.other_packets)

    def _build_frame(self, matted: MattedFrame, pts: int) -> av.VideoFrame:
        encoder, (decoded, rendering) = self._stream.cctx, matted
        if self._encoding.content == "matte":
            frame = av.VideoFrame.from_ndarray(rendering.alpha, "gray")
            frame.color_range = ColorRange.JPEG
        elif rendering.i420 is None and rendering.image is decoded.frame and self._can_reuse_frame(decoded.source):
            frame = decoded.source
            frame.pict_type = PictureType.NONE  # or the encoder would follow the source's choices
        else:
            if rendering.i420 is None:
                frame = yuv.to_frame(rendering.image, self._planes, encoder.colorspace, encoder.color_range)
            else:
                frame = av.VideoFrame.from_numpy_buffer(rendering.i420.reshape(-1, self._size[0]), "yuv420p")
            frame.color_range, (frame.colorspace, frame.color_primaries, frame.color_trc) = ColorRange.MPEG, self._tags
        frame = self._converter.reformat(frame, *self._size, encoder.pix_fmt, dst_color_range=encoder.color_range)
        frame.pts, frame.time_base = pts, self._time_base
        steps = self._encoding.background_steps
        return add_roi_metadata(frame, rendering.alpha, steps) if steps else frame

    def _can_reuse_frame(self, frame: av.VideoFrame) -> bool:
        """Return whether `frame` can bypass RGB, which would clip levels beyond white."""
        has_same_layout = (frame.format.name, (frame.width, frame.height)) == (self._planes, self._size)
        return has_same_layout and frame.color_range != ColorRange.JPEG and not video_filters.needs_filtering(frame)

    def _write_other_packets(self, packets: list[av.Packet[Any]]) -> None:
        for packet in packets:
            if track := self._tracks.get(packet.stream_index):
                self._container.mux(track.convert(packet))

    def _mux_video(self, packets: list[av.Packet[Any]]) -> None:
        for packet in packets:
            packet.stream, packet.time_base = self._stream, self._time_base
            packet.duration = self._durations.pop(packet.pts or 0, packet.duration)
            self._container.mux(packet)

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        with self._container:
            if error_type is None:
                self._mux_video(self._gpu_encoder.flush() if self._gpu_encoder else self._stream.encode(None))
                self._write_other_packets(self._reader.remaining_packets)
                for track in self._tracks.values():
                    self._container.mux(track.finish())


class _Track:
    """A copied audio or subtitle stream. Audio is re-encoded if players do not expect its codec in this container."""

    def __init__(self, container: av.container.OutputContainer, source: Any, start_seconds: float) -> None:
        self._pts_offset = round(start_seconds / float(source.time_base))
        usual = ("opus", "vorbis") if container.format.name == "webm" else ("aac", "mp3", "ac3", "eac3", "alac")
        is_usual = source.type == "subtitle" or source.cctx.codec.canonical_name in usual
        self._is_copy = is_usual or container.format.name == "matroska"
        self._stream: Any
        if self._is_copy:
            self._stream = container.add_stream_from_template(source)
        else:
            layout = f"{source.cctx.channels}c"  # the usual layout for that many, since PCM often names none
            self._stream = container.add_stream("libopus" if usual[0] == "opus" else "aac", 48000, layout=layout)
        self._stream.metadata.update(
            {key: value for key, value in source.metadata.items() if key in ("language", "title")}
        )

    def convert(self, packet: av.Packet[Any]) -> list[av.Packet[Any]]:
        packet.pts, packet.dts = (None if at is None else at - self._pts_offset for at in (packet.pts, packet.dts))
        if not self._is_copy:
            return [encoded for frame in packet.decode() for encoded in self._stream.encode(frame)]
        packet.stream = self._stream
        return [packet] if packet.size else []

    def finish(self) -> list[av.Packet[Any]]:
        return [] if self._is_copy else list(self._stream.encode(None))
