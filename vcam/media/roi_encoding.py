"""Adds region-of-interest metadata, so that x264 spends its bits on the foreground's macroblocks."""

from itertools import groupby

import av
import cv2
import numpy as np
from av.filter import Graph

from .encodings import Encoding

_MACROBLOCK, _MAX_STEPS, _QUANTISER_STEPS = 16, 28, 51
_MIN_ALPHA = 16


def enable_roi_encoding(encoding: Encoding, strength: float) -> Encoding:
    # x264 ignores regions without adaptive quantisation, which would otherwise move bits by a rule of its own.
    options = {"tune": "psnr", "x264-params": "aq-mode=1:aq-strength=0.01"}
    return encoding._replace(options=encoding.options | options, background_steps=round(strength * _MAX_STEPS))


def add_roi_metadata(frame: av.VideoFrame, alpha: np.ndarray, steps: int) -> av.VideoFrame:
    """Return `frame` with metadata that makes the quantizer `steps` coarser where `alpha` is 0."""
    graph = Graph()
    graph.threads = 1
    chain = [graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base)]
    for left, top, right, bottom in _clear_boxes(alpha):
        width, height = min(right, frame.width) - left, min(bottom, frame.height) - top
        chain.append(graph.add("addroi", f"x={left}:y={top}:w={width}:h={height}:qoffset={steps}/{_QUANTISER_STEPS}"))
    graph.link_nodes(*chain, graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def _clear_boxes(alpha: np.ndarray) -> list[tuple[int, ...]]:
    """Return boxes, in pixels, around runs of macroblocks with no foreground. Equal rows share their boxes."""
    window = np.ones((_MACROBLOCK, _MACROBLOCK), np.uint8)
    is_clear = cv2.dilate(alpha, window, anchor=(0, 0))[::_MACROBLOCK, ::_MACROBLOCK] < _MIN_ALPHA
    boxes, top = [], 0
    for row, alike in groupby(map(tuple, is_clear.astype(int))):
        bottom = top + len(list(alike))
        for left, right in np.flatnonzero(np.diff([0, *row, 0])).reshape(-1, 2):
            boxes.append(tuple(_MACROBLOCK * int(edge) for edge in (left, top, right, bottom)))
        top = bottom
    return boxes
