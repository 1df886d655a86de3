"""Decodes PyAV's packets on NVDEC, into frames that stay in GPU memory."""

import heapq
from collections.abc import Callable
from functools import cached_property
from typing import Any

import av
import cv2
import numpy as np
from av.bitstream import BitStreamFilterContext

from vcam_engines.base import DeviceFrame, EngineError
from vcam_engines.nvidia.cuda_runtime import DeviceArray, MemoryPool, Port, Stream
from vcam_models.manifest import Size

from . import gpu_codecs
from .image_ops import get_crop_size, get_yuv_matrix, resize_to_fill

# By FFmpeg's name: NVDEC's, and the bitstream filter that gives the packets the form that NVDEC reads.
_CODECS = {
    "h264": ("H264", "h264_mp4toannexb"),
    "hevc": ("HEVC", "hevc_mp4toannexb"),
    "vp9": ("VP9", "null"),
    "av1": ("AV1", "null"),
}
_PTS_OFFSET = 2**32  # NVDEC's timestamps are unsigned, and a file's can be negative


class GpuFrame(DeviceFrame):
    def __init__(self, decoder: "GpuDecoder", nv12: DeviceArray, pts: int, duration: int) -> None:
        self._decoder, self._nv12, self.pts, self.duration = decoder, nv12, pts, duration
        self.address, self.source_size, self.rgb_matrix = nv12.address, decoder.crop_size, decoder.rgb_matrix
        self.shape = (*decoder.output_size[::-1], 3)

    def download_nv12(self) -> np.ndarray:
        return self._decoder.stream.download(self._nv12)

    @cached_property
    def _rgb(self) -> np.ndarray:
        frame, template = av.VideoFrame.from_ndarray(self.download_nv12(), "nv12"), self._decoder.template
        frame.colorspace, frame.color_range = template.colorspace, template.color_range
        return resize_to_fill(self._decoder.convert_to_rgb(frame), self._decoder.output_size)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        return self._rgb.copy() if copy else self._rgb

    def sample_rows(self, row_count: int) -> np.ndarray:
        (width, height), stream = self.source_size, self._decoder.stream
        stride = max(1, height // row_count)
        rows = np.empty((height // stride, width), np.uint8)
        stream.copy_rows(rows.ctypes.data, self.address, stride * width, width, len(rows))
        stream.synchronize()
        return cv2.cvtColor(rows, cv2.COLOR_GRAY2RGB)


class GpuDecoder:
    """If NVDEC fails, or its output is not the expected frame, PyAV's decoder continues from that frame."""

    def __init__(
        self, template: av.VideoFrame, to_fill: Size | None, convert_to_rgb: Callable[[av.VideoFrame], np.ndarray]
    ) -> None:
        """`template` is the first frame as PyAV decodes it. With `to_fill`, frames are cropped and resized to that."""
        self.template, self.convert_to_rgb, self._size = template, convert_to_rgb, (template.width, template.height)
        self.output_size = to_fill or self._size
        width, height = (max(2, length // 2 * 2) for length in get_crop_size(self._size, self.output_size))
        self.crop_size, self._port = (width, height), Port((height * 3 // 2, width), np.dtype(np.uint8))
        self._left, self._top = (self._size[0] - width) // 4 * 2, (self._size[1] - height) // 4 * 2
        self.rgb_matrix = np.linalg.inv(get_yuv_matrix(template.colorspace, template.color_range))[:3]
        self._pool = MemoryPool(self._port.nbytes)
        self._nvdec: Any = None
        self._pending: list[tuple[int, int, bool]] = []
        self.has_failed = False

    @staticmethod
    def supports(stream: av.VideoStream, template: av.VideoFrame) -> bool:
        is_plain = not (template.width % 2 or template.height % 2)
        is_8_bit = template.format.name in ("yuv420p", "yuvj420p")
        return is_plain and is_8_bit and stream.cctx.codec.canonical_name in _CODECS and template.pts is not None

    def start(self, source: av.VideoStream) -> None:
        """Call this before the first packet, and after each seek."""
        self._source = source
        self._codec_name, filter_name = _CODECS[source.cctx.codec.canonical_name]
        self._filter = BitStreamFilterContext(filter_name, source)
        self._nvdec = None if self._pending else self._nvdec  # one that was not drained still holds frames
        self._pending, self._last_pts = [], -_PTS_OFFSET
        self._recent_groups: list[list[av.Packet[Any]]] = [[]]

    def decode(self, packet: av.Packet[Any]) -> list[GpuFrame] | list[av.VideoFrame]:
        """An empty packet drains the decoder."""
        packets = [packet]
        if not self.has_failed:
            # Frames of the previous group of pictures can still be in the decoder.
            self._recent_groups = [self._recent_groups[-1], []] if packet.is_keyframe else self._recent_groups
            self._recent_groups[-1].append(packet)
            try:
                frames = self._decode_on_gpu(packet)
            except Exception:  # PyNvVideoCodec's errors have no common base class
                self.has_failed, self._nvdec = True, None
                packets = [each for group in self._recent_groups for each in group]
            else:
                self._last_pts = frames[-1].pts if frames else self._last_pts
                return frames
        decoded = (frame for each in packets for frame in self._source.decode(each))
        frames_left = [frame for frame in decoded if frame.pts is None or frame.pts > self._last_pts]
        self._last_pts = -_PTS_OFFSET if frames_left else self._last_pts
        return frames_left

    def _decode_on_gpu(self, packet: av.Packet[Any]) -> list[GpuFrame]:
        library = gpu_codecs.load_library()
        if self._nvdec is None:
            self.stream = Stream()
            codec, context = getattr(library.cudaVideoCodec, self._codec_name), self.stream.get_context()
            self._nvdec = library.CreateDecoder(0, codec, context, self.stream.handle, True)
        data = library.PacketData()
        if packet.size:
            if packet.pts is None:
                raise EngineError("The packet has no timestamp.")
            heapq.heappush(self._pending, (packet.pts, packet.duration or 0, packet.is_discard))
            # A filter consumes its input, which a fallback would need.
            bitstream = np.frombuffer(b"".join(map(bytes, self._filter.filter(av.Packet(bytes(packet))))), np.uint8)
            data.bsl_data, data.bsl, data.pts = bitstream.ctypes.data, bitstream.size, packet.pts + _PTS_OFFSET
        frames = [frame for surface in self._nvdec.Decode(data) if (frame := self._copy_surface(surface))]
        if self._pending and not packet.size:
            raise EngineError(f"NVDEC lost {len(self._pending)} frames.")
        return frames

    def _copy_surface(self, surface: Any) -> GpuFrame | None:
        """The decoder overwrites its surfaces in the next call."""
        (pts, duration, is_discarded), (source_width, source_height) = heapq.heappop(self._pending), self._size
        if surface.getPTS() != pts + _PTS_OFFSET or surface.framesize() != source_width * source_height * 3 // 2:
            raise EngineError(f"NVDEC did not return the frame with pts={pts} at {source_width}x{source_height}.")
        if is_discarded:
            return None
        nv12, (width, height) = DeviceArray(self._pool.acquire(), 0, self._port), self.crop_size
        for plane in (0, 1):
            source = surface.GetPtrToPlane(plane) + (self._top >> plane) * source_width + self._left
            self.stream.copy_rows(nv12.address + plane * width * height, source, source_width, width, height >> plane)
        self.stream.synchronize()
        frame = GpuFrame(self, nv12, pts, duration)
        if pts == self.template.pts:
            expected = self.template.to_ndarray()[self._top :, self._left :][:height, :width]
            if not np.array_equal(frame.download_nv12()[:height], expected):
                raise EngineError("NVDEC's first frame differs from FFmpeg's.")
        return frame
