"""Makes decoded frames progressive, SDR and upright, as a player shows them."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from itertools import chain, groupby
from threading import Lock

import av
import cv2
import numpy as np
from av.filter import Graph

_HDR_TRANSFERS = (16, 18)  # FFmpeg's numbers for PQ and HLG
# The perceptual intent would keep highlights, but renders reference white at about 60%.
_TONE_MAPPING = "out_transfer=bt709:out_primaries=bt709:out_color_matrix=bt709:intent=relative_colorimetric"
_IDENTITY = (1, 0, 0, 1)
_tone_mapper_lock = Lock()


def _build_graph(width: int, height: int, pixel_format: str, *filters: tuple[str, str]) -> Graph:
    graph = Graph()
    source = graph.add_buffer(width=width, height=height, format=av.VideoFormat(pixel_format), time_base=Fraction(1))
    graph.link_nodes(source, *(graph.add(*each) for each in filters), graph.add("buffersink")).configure()
    return graph


def needs_filtering(frame: av.VideoFrame) -> bool:
    return frame.interlaced_frame or frame.color_trc in _HDR_TRANSFERS or get_display_matrix(frame) != _IDENTITY


def deinterlace[T](frames: Iterable[T | av.VideoFrame]) -> Iterator[T | av.VideoFrame]:
    """Yield one progressive frame for each of `frames`, with the same timing."""

    def get_interlaced_format(frame: object) -> tuple[int, int, str] | None:
        if isinstance(frame, av.VideoFrame) and frame.interlaced_frame:
            return frame.width, frame.height, frame.format.name
        return None

    for frame_format, group in groupby(frames, get_interlaced_format):
        if frame_format is None:
            yield from group
            continue
        graph = _build_graph(*frame_format, ("bwdif", "mode=send_frame"))
        timings: deque[tuple[int | None, int]] = deque()  # the filter delays frames and changes the time base
        for frame in chain(group, [None]):
            assert isinstance(frame, av.VideoFrame | None)
            timings += [(frame.pts, frame.duration)] if frame else []
            graph.vpush(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while True:
                    output = graph.vpull()
                    output.pts, output.duration = timings.popleft()
                    yield output


@lru_cache(2)
def _get_tone_mapper(width: int, height: int, pixel_format: str, transfer: int) -> Graph:
    """Return a graph that all readers share, because its first frame takes seconds to compute a lookup table."""
    return _build_graph(width, height, pixel_format, ("scale", _TONE_MAPPING), ("format", "yuv420p"))


def convert_to_sdr(frame: av.VideoFrame) -> av.VideoFrame:
    if frame.color_trc not in _HDR_TRANSFERS:
        return frame
    with _tone_mapper_lock:
        graph = _get_tone_mapper(frame.width, frame.height, frame.format.name, frame.color_trc)
        graph.vpush(frame)
        return graph.vpull()


def get_display_matrix(frame: av.VideoFrame) -> tuple[int, ...]:
    """Return (a, b, c, d), each -1, 0 or 1. The pixel at (x, y) is shown at (ax + cy, bx + dy)."""
    if (data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return _IDENTITY
    a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist()
    return tuple(np.sign((a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)).tolist())


def apply_display_matrix(image: np.ndarray, matrix: tuple[int, ...]) -> np.ndarray:
    a, b, c, d = matrix
    image = cv2.transpose(image) if b else np.ascontiguousarray(image)
    image = cv2.flip(image, 1) if a + c < 0 else image
    return cv2.flip(image, 0) if b + d < 0 else image
