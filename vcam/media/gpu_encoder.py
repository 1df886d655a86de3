"""Encodes H.264 on NVENC, from I420 in GPU memory, into packets that PyAV muxes."""

import io
import re
from collections import deque
from typing import Any, Self

import av
import numpy as np
from av.bitstream import BitStreamFilterContext

from vcam_engines.base import RenderResult
from vcam_engines.nvidia.cuda_runtime import DeviceArray, Memory, Port, Stream
from vcam_engines.nvidia.transfer import GpuRenderResult
from vcam_models.manifest import Size

from . import gpu_codecs, yuv
from .encodings import ColorTags
from .image_ops import LIMITED_RANGE

# With no B-frames, packets leave in the order in which their frames entered.
_OPTIONS = {"codec": "h264", "preset": "P4", "tuning_info": "high_quality", "rc": "constqp", "constqp": 20, "bf": 0}
_KEYFRAME_INTERVAL, _MAX_PROBE_ERROR = 250, 2
_IDR_SLICE = re.compile(rb"\x00\x00\x01[\x25\x45\x65]")  # a start code, and a NAL unit of type 5


class _Surface:
    """Contiguous I420, in the form that PyNvVideoCodec reads."""

    def __init__(self, size: Size) -> None:
        (width, height), byte = size, np.dtype(np.uint8)
        self.array = DeviceArray(Memory(width * height * 3 // 2), 0, Port((width * height * 3 // 2,), byte))
        luma, chroma = Port((height, width, 1), byte), Port((height // 2, width // 2, 1), byte)
        layout = (0, luma), (luma.nbytes, chroma), (luma.nbytes + chroma.nbytes, chroma)
        self._planes = [DeviceArray(self.array.memory, offset, port) for offset, port in layout]

    def cuda(self) -> list[DeviceArray]:
        return self._planes


class GpuEncoder:
    def __init__(self, size: Size, rate: float, tags: ColorTags) -> None:
        self._size, self._rate, self._tags = size, rate, tags
        self._stream, self._surface = Stream(), _Surface(size)
        self._pending_pts: deque[int] = deque()
        metadata = (
            f"h264_metadata=video_full_range_flag=0:matrix_coefficients={tags.matrix}"
            f":colour_primaries={tags.primaries}:transfer_characteristics={tags.transfer}"
        )
        probe = self._encode_probe()
        with av.open(io.BytesIO(probe), "r", "h264") as container:
            self._filter = BitStreamFilterContext(metadata, container.streams.video[0])
        self._tagged_probe = b"".join(map(bytes, self._filter.filter(av.Packet(probe))))
        self._nvenc = self._create_session()

    @classmethod
    def try_open(cls, size: Size, rate: float, tags: ColorTags) -> Self | None:
        """Some GPUs have no encoder, and each has its own range of sizes, so the test is to encode a frame."""
        try:
            return cls(size, rate, tags)
        except Exception:  # PyNvVideoCodec's errors have no common base class
            return None

    def _create_session(self) -> Any:
        options = _OPTIONS | {"fps": max(1, round(self._rate)), "gop": _KEYFRAME_INTERVAL}
        options |= {"cudacontext": self._stream.get_context(), "cudastream": self._stream.handle}
        return gpu_codecs.load_library().CreateEncoder(*self._size, "YUV420", False, **options)

    def _encode_probe(self) -> bytes:
        """Encode a ramp through all three planes, and check it by decoding."""
        ramp, session = np.linspace(16, 235, self._surface.array.port.nbytes).astype(np.uint8), self._create_session()
        self._stream.upload(self._surface.array, ramp)
        self._stream.synchronize()
        probe = b"".join(bytes(packet["data"]) for packet in (*session.Encode(self._surface), *session.EndEncode()))
        with av.open(io.BytesIO(probe), "r", "h264") as container:
            (frame,) = container.decode(video=0)
        if np.abs(frame.to_ndarray().ravel().astype(np.int16) - ramp).mean() > _MAX_PROBE_ERROR:
            raise ValueError("NVENC's output does not decode to its input.")
        return probe

    def add_stream(self, container: av.container.OutputContainer) -> av.VideoStream:
        """The probe gives the muxer the parameter sets and the color tags."""
        with av.open(io.BytesIO(self._tagged_probe), "r", "h264") as template:
            return container.add_stream_from_template(template.streams.video[0])

    def encode(self, rendering: RenderResult, pts: int) -> list[av.Packet[Any]]:
        destination = self._surface.array
        source = rendering.get_device_i420() if isinstance(rendering, GpuRenderResult) else None
        if source:
            self._stream.copy(destination.address, source.address, destination.port.nbytes)
        else:
            frame = yuv.to_frame(rendering.image, "yuv420p", self._tags.matrix, LIMITED_RANGE)
            self._stream.upload(destination, frame.to_ndarray())
        self._stream.synchronize()
        self._pending_pts.append(pts)
        packets = self._nvenc.Encode(self._surface)
        self._stream.synchronize()  # the next frame overwrites the surface
        return self._convert_packets(packets)

    def flush(self) -> list[av.Packet[Any]]:
        return self._convert_packets(self._nvenc.EndEncode())

    def _convert_packets(self, encoded: list[dict[str, Any]]) -> list[av.Packet[Any]]:
        packets = []
        for item in encoded:
            (packet,) = self._filter.filter(av.Packet(bytes(item["data"])))
            packet.pts = packet.dts = self._pending_pts.popleft()
            packet.is_keyframe = _IDR_SLICE.search(bytes(packet)) is not None
            packets.append(packet)
        return packets
