"""Converts the authors' ONNX file of Robust Video Matting (Lin et al. 2022) into a model directory.

Its deep guided filter ends in a linear map from color to alpha, as vcam's refiner does. So the graph is cut there, and
vcam's compositor does the work at full resolution.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter

from .manifest import NETWORK_GRAPH, OPSET, Manifest, Progress, StateTensor, sha256

# The tensors' names in that one file, which its hash fixes.
_INPUT, _SLOPES, _OFFSETS, _GUIDE = "389", "777", "779", "758"
_STATE = tuple(StateTensor(f"r{n}", channels, 2**n) for n, channels in enumerate((16, 20, 40, 64), 1))
_INPUT_SIZES = {"fast": (384, 216), "balanced": (480, 270), "best": (640, 360)}  # the authors advise 256 to 512


def write_model(source: Path, directory: Path, licence: str) -> None:
    model = version_converter.convert_version(onnx.load(source, load_external_data=False), OPSET)
    graph = model.graph
    names = {_INPUT: "small"} | {f"{t.name}i": t.name for t in _STATE} | {f"{t.name}o": t.next_name for t in _STATE}
    nodes = [node for node in graph.node if _INPUT not in node.output]
    for node in nodes:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]

    # Its planes are red, green, blue and their mean, and map to the colors' residuals and to alpha.
    mixing = np.zeros((8, 12, 1, 1), np.float32)
    mixing[:3, 3], mixing[3, 7] = 1 / 3, 1
    for channel in range(3):  # the residual is taken at low resolution
        mixing[4 + channel, [4 + channel, 8 + channel]] = 1
    nodes += [
        helper.make_node("Mul", [_SLOPES, _GUIDE], ["products"]),
        helper.make_node("Concat", [_SLOPES, _OFFSETS, "products"], ["maps"], axis=1),
        helper.make_node("Conv", ["maps", "mixing"], ["coefficients"]),
    ]
    inputs = [_port("small", 3), *(_port(tensor.name, tensor.channels) for tensor in _STATE)]
    outputs = [_port("coefficients", 8), *(_port(tensor.next_name, tensor.channels) for tensor in _STATE)]
    constants = [*graph.initializer, numpy_helper.from_array(mixing, "mixing")]
    graph.CopyFrom(helper.make_graph(nodes, "rvm", inputs, outputs, constants))
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    cut = onnx.utils.Extractor(model).extract_model(*([port.name for port in ports] for ports in (inputs, outputs)))
    cut.graph.ClearField("value_info")
    onnx.save(cut, directory / NETWORK_GRAPH)
    hashes = {NETWORK_GRAPH: sha256(directory / NETWORK_GRAPH)}
    Manifest(None, _STATE, Progress(), hashes, _INPUT_SIZES, licence=licence, side_step=1, grid_stride=1).write(
        directory
    )


def _port(name: str, channels: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, None, None])
