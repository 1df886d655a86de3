"""Joins the exported ONNX graphs into the fixed-shape graphs that TensorRT builds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from vcam_models.manifest import GRAPH_DIRECTORY, Model, Size

from .cuda_runtime import Port
from .ports import get_step_ports

_CAST_PORTS = "small", "control", "coefficients"


def build_step_graph(model: Model, frame_size: Size, input_size: Size, half: bool) -> onnx.ModelProto:
    """With `half` the network computes in fp16. The compositor stays in fp32, but for the blur's sums."""
    inputs, state, outputs = get_step_ports(model, frame_size, input_size, half)
    before, after, pack = (_load_subgraph(name) for name in ("downscale", "compositor", "pack_i420"))
    network = _rename_subgraph(inline_weights(onnx.load(model.verify_graph())), "network/")
    if half:
        _to_half(network.graph)
    for node in network.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"network/{name}/cast" if name in _CAST_PORTS else name for name in names]
    dtype = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    control_nodes = [
        helper.make_node("Cast", ["control"], ["control/levels"], to=TensorProto.FLOAT),
        helper.make_node("Div", ["control/levels", "control/max_level"], ["control/planes"]),
        helper.make_node("Cast", ["control/planes"], ["network/control/cast"], to=dtype),
    ]
    # TensorRT allows bytes only at a graph's ports, so the composite is packed from before its cast to bytes.
    levels = next(node.input[0] for node in after.graph.node if node.output[0] == "picture")
    nodes = [
        *before.graph.node,
        helper.make_node("Cast", ["small"], ["network/small/cast"], to=dtype),
        *(control_nodes if "control" in inputs else []),
        *network.graph.node,
        helper.make_node("Cast", ["network/coefficients/cast"], ["edge/loose"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["edge/loose", "edge_factor"], ["edge/scaled"]),
        helper.make_node("Add", ["edge/scaled", "edge_addend"], ["coefficients"]),
        *(_convert_products_to_half(after.graph.node) if half else after.graph.node),
        *([helper.make_node("Identity", [levels], ["levels"]), *pack.graph.node] if "i420" in outputs else []),
    ]
    constants = [_make_grid(input_size), numpy_helper.from_array(np.array(255, np.float32), "control/max_level")]
    constants += [tensor for subgraph in (before, network, after, pack) for tensor in subgraph.graph.initializer]
    next_state = {tensor.next_name: state[tensor.name] for tensor in model.manifest.state}
    return _make_model(nodes, inputs | state, outputs | next_state, constants, after)


def build_unpack_graph(ports: Mapping[str, Port]) -> onnx.ModelProto:
    """`ports` are those of `get_unpack_ports`."""
    inputs, (height, width, _) = {name: port for name, port in ports.items() if name != "rgb"}, ports["rgb"].shape
    subgraph = _load_subgraph("unpack_nv12" if ports["luma"].shape == (height, width) else "unpack_nv12_resized")
    constants = [_make_grid((width, height)), *subgraph.graph.initializer]
    return _make_model(subgraph.graph.node, inputs, {"rgb": ports["rgb"]}, constants, subgraph)


def _make_grid(size: Size) -> TensorProto:
    """A graph that resizes reads only this tensor's shape."""
    return numpy_helper.from_array(np.zeros(size[::-1], np.float32), "grid")


def _make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Port],
    outputs: Mapping[str, Port],
    constants: Iterable[TensorProto],
    template: onnx.ModelProto,
) -> onnx.ModelProto:
    def declare(ports: Mapping[str, Port]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(port.dtype), port.shape)
            for name, port in ports.items()
        ]

    used = {name for node in nodes for name in node.input}
    constants = [tensor for tensor in constants if tensor.name in used]
    graph = helper.make_graph(nodes, "vcam", declare(inputs), declare(outputs), constants)
    return helper.make_model(graph, opset_imports=template.opset_import, ir_version=template.ir_version)


def _load_subgraph(name: str) -> onnx.ModelProto:
    return _rename_subgraph(onnx.load(GRAPH_DIRECTORY / f"{name}.onnx"), f"{name}/")


def inline_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace each stored fp16 weight and its cast by an fp32 constant, into which TensorRT can fold a batch norm."""
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Cast" and (tensor := stored.get(node.input[0])):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), node.output[0]))
            del graph.node[index]
    return model


def _rename_subgraph(model: onnx.ModelProto, prefix: str) -> onnx.ModelProto:
    """Prefix the internal names. Input and output names are unchanged, because they connect the subgraphs."""
    return compose.add_prefix(model, prefix, rename_inputs=False, rename_outputs=False)


def _convert_products_to_half(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """TensorRT has no fp32 matrix product for Turing."""
    for node in nodes:
        if node.op_type != "MatMul":
            yield node
            continue
        *factors, product = (f"{node.name}/{subgraph}" for subgraph in ("left", "right", "product"))
        for name, factor in zip(node.input, factors, strict=True):
            yield helper.make_node("Cast", [name], [factor], to=TensorProto.FLOAT16)
        yield helper.make_node("MatMul", factors, [product])
        yield helper.make_node("Cast", [product], node.output, to=TensorProto.FLOAT)


def _to_half(graph: onnx.GraphProto) -> None:
    resize_scales = {node.input[2] for node in graph.node if node.op_type == "Resize"}  # ONNX requires these in fp32
    attributes = [(node, attribute) for node in graph.node for attribute in node.attribute]
    constants = [(node.output[0], attribute.t) for node, attribute in attributes]
    for name, tensor in (*((each.name, each) for each in graph.initializer), *constants):
        if tensor.data_type == TensorProto.FLOAT and name not in resize_scales:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for node, attribute in attributes:
        if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
