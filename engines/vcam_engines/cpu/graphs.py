"""Cuts the exported network down to the variants that the CPU runs."""

from typing import NamedTuple

import numpy as np

from vcam_models.manifest import Model, Size, StateTensor

from .runtime import core, ov

CONTEXT = "context"
_COARSEST_SHALLOW_STRIDE, _FEW_PLANES = 8, 8


class Variant(NamedTuple):
    size: Size
    conditioned: bool
    """Without it, the control branch is left out."""
    is_deep: bool = True
    """Without it, the stages at 1/16 and 1/32 are left out, and their last result is an input."""

    def states(self, model: Model) -> list[StateTensor]:
        return [each for each in model.manifest.state if self.is_deep or (each.stride or 0) <= _COARSEST_SHALLOW_STRIDE]


def build_variant_graph(model: Model, variant: Variant) -> ov.Model | None:
    """Return the variant's graph with uint8 image inputs, or None for a shallow variant of a graph with no context."""
    graph, size = core.read_model(model.verify_graph()), variant.size
    results = {port.any_name: port.node for port in graph.outputs}
    if not variant.is_deep and CONTEXT not in results:
        return None
    image_nodes = ["small", "control"] if model.manifest.has_control else ["small"]
    shapes = {tensor.name: list(tensor.shape(size)) for tensor in model.manifest.state}
    graph.reshape(shapes | {name: [1, 3, *size[::-1]] for name in image_nodes})
    if model.manifest.has_control:  # OpenVINO then drops the other branch
        graph.input("conditioned").replace(ov.op.Constant(np.array([variant.conditioned])).output(0))
    _force_planar_layout(graph)

    states = variant.states(model)
    inputs = [graph.input(name).node for name in (*image_nodes, *(tensor.name for tensor in states))]
    outputs = ["coefficients", *(tensor.next_name for tensor in states)]
    if not variant.is_deep:
        context = results[CONTEXT].input_value(0)
        inputs.append(ov.opset13.parameter(context.shape, ov.Type.f32, CONTEXT))
        context.replace(inputs[-1].output(0))
    elif CONTEXT in results:
        outputs.append(CONTEXT)
    steps = ov.preprocess.PrePostProcessor(ov.Model([results[name] for name in outputs], inputs))
    for name in image_nodes:
        steps.input(name).tensor().set_element_type(ov.Type.u8)
        steps.input(name).preprocess().convert_element_type(ov.Type.f32).scale(255)
    return steps.build()


def _force_planar_layout(graph: ov.Model) -> None:
    """Insert an identity roll before each split of a few planes: it forces a planar layout, which splits faster."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() in ("Split", "VariadicSplit"):
            source = node.input_value(0)
            if len(source.shape) == 4 and source.shape[1] <= _FEW_PLANES and source.node.get_type_name() != "Roll":
                readers = source.get_target_inputs()
                flat = ov.opset13.roll(source, np.array([1]), np.array([0])).output(0)
                for reader in readers:
                    reader.replace_source_output(flat)
