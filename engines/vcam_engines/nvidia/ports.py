"""The inputs and outputs of the programs that both GPU engines compile."""

from typing import NamedTuple

import numpy as np

from vcam_models.manifest import Model, Size

from .cuda_runtime import Port

_BYTE, _FLOAT = np.dtype(np.uint8), np.dtype(np.float32)


class StepPorts(NamedTuple):
    inputs: dict[str, Port]
    state: dict[str, Port]
    outputs: dict[str, Port]
    """`is_finite` lies between the composite's two formats, so that it is downloaded with either."""


def get_step_ports(model: Model, frame_size: Size, input_size: Size, half: bool) -> StepPorts:
    (width, height), manifest = frame_size, model.manifest
    frame, edge = Port((height, width, 3), _BYTE), Port((1, 8, 1, 1), _FLOAT)
    inputs = {"frame": frame, "backdrop": frame, "sigma": Port((1,), _FLOAT), "edge_factor": edge, "edge_addend": edge}
    if manifest.has_control:
        inputs |= {"control": Port((1, 3, *input_size[::-1]), _BYTE), "conditioned": Port((1,), np.dtype(bool))}
    outputs = {"picture": frame, "is_finite": Port((1,), np.dtype(bool))}
    if width % 2 == height % 2 == 0:
        inputs["yuv_matrix"], outputs["i420"] = Port((3, 4), _FLOAT), Port((height * width * 3 // 2,), _BYTE)
    outputs["alpha"] = Port((height, width, 1), _BYTE)
    outputs["coefficients"] = Port((1, 8, *manifest.grid(input_size)[::-1]), _FLOAT)
    state_dtype = np.dtype(np.float16 if half else np.float32)
    return StepPorts(inputs, {each.name: Port(each.shape(input_size), state_dtype) for each in manifest.state}, outputs)


def get_unpack_ports(source_size: Size, frame_size: Size) -> dict[str, Port]:
    """Of the conversion from a decoder's NV12 to the output `rgb`, which has `frame_size`."""
    width, height = source_size
    return {
        "luma": Port((height, width), _BYTE),
        "chroma": Port((height // 2, width // 2, 2), _BYTE),
        "rgb_matrix": Port((3, 4), _FLOAT),
        "rgb": Port((*frame_size[::-1], 3), _BYTE),
    }
