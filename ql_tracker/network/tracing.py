"""Extract one output's subgraph, and run it once to find its shapes and constants."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.network.graph import Shape, find_ancestors, get_node_inputs
from ql_tracker.network.loading import RUNTIME_ERRORS, format_error, open_session

SHAPE_OPERATORS = {"Shape", "Size"}
MAX_INPUT_SIZE = 2**25
QUANTIZED_OPERATOR_SUBSTRINGS = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "NBits")


@dataclass(frozen=True)
class Trace:
    """The noisy nodes between the input and one output, with their shapes and constants."""

    input: str
    output: str
    nodes: list[onnx.NodeProto]
    shapes: dict[str, Shape]
    constants: dict[str, Array]
    opset: int


def extract_output_graph(model: onnx.ModelProto, output: str | None = None) -> onnx.ModelProto:
    """The part of `model` that computes the tensor `output` (default: its only output)."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    graph = model.graph
    output_names = ", ".join(value.name for value in graph.output)
    if output is None and len(graph.output) != 1:
        raise InputError(f"the network has several outputs; choose one of {output_names}")
    output = graph.output[0].name if output is None else output
    nodes = find_ancestors(_sort_topologically(graph.node), [output])
    if not nodes:
        raise InputError(
            f"the network computes no tensor {output!r}; its outputs are {output_names}"
        )
    used = {name for node in nodes for name in get_node_inputs(node)}
    weights = {weight.name: weight for weight in graph.initializer if weight.name in used}
    inputs = [value for value in graph.input if value.name in used - set(weights)]
    if not inputs:
        raise InputError(f"{output!r} does not depend on the network's input")
    if len(inputs) > 1:
        names = ", ".join(value.name for value in inputs)
        raise InputError(f"the network has several inputs ({names}); only one can be propagated")
    subgraph = helper.make_graph(
        nodes, "part", inputs, [onnx.ValueInfoProto(name=output)], list(weights.values())
    )
    # From IR version 4 on, weights need not be listed among the inputs.
    return helper.make_model(
        subgraph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)
    )


def resolve_input_shape(source: onnx.ValueInfoProto, shape: Sequence[int] | None = None) -> Shape:
    """Return the declared shape with a batch size of one, or the validated `shape`."""
    declared = source.type.tensor_type.shape.dim
    sizes = [max(axis.dim_value, 0) for axis in declared]
    text = "x".join(str(size or "?") for size in sizes) or "unknown"
    if shape is None:
        if not sizes or not all(sizes[1:]):
            raise InputError(f"the input {source.name!r} has the dynamic shape {text}: set shape")
        return (sizes[0] or 1, *sizes[1:])
    is_compatible = len(sizes) == len(shape) and all(
        a in (0, b) for a, b in zip(sizes, shape, strict=True)
    )
    if min(shape) < 1 or (sizes and not is_compatible):
        raise InputError(f"the shape {tuple(shape)} does not match the input shape {text}")
    return tuple(int(size) for size in shape)


def trace_network(
    subgraph: onnx.ModelProto, shape: Sequence[int] | None, supported_operators: Collection[str]
) -> Trace:
    """Run an extracted network once. Operators on noisy tensors must be supported."""
    source, output = subgraph.graph.input[0], subgraph.graph.output[0].name
    shape = resolve_input_shape(source, shape)
    if math.prod(shape) > MAX_INPUT_SIZE:
        raise InputError(f"an input of shape {shape} is too large: {MAX_INPUT_SIZE} values at most")
    opset = next((o.version for o in subgraph.opset_import if o.domain in ("", "ai.onnx")), 0)
    noisy, nodes = {source.name}, []
    for node in subgraph.graph.node:
        if any(substring in node.op_type for substring in QUANTIZED_OPERATOR_SUBSTRINGS):
            raise InputError(f"the network is quantized ({node.op_type}): use the float model")
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise InputError(f"cannot propagate noise through {node.op_type}, which is random")
        operands = node.input[:1] if node.op_type == "CastLike" else get_node_inputs(node)
        if node.op_type not in SHAPE_OPERATORS and noisy.intersection(operands):
            noisy.update(filter(None, node.output))
            nodes.append(node)
    if output not in noisy:
        raise InputError(f"{output!r} does not depend on the values of the network's input")
    nodes = find_ancestors(nodes, [output])
    _check_operators(nodes, supported_operators)

    read_names = {output, *(name for node in nodes for name in get_node_inputs(node))}
    weights = {
        w.name: numpy_helper.to_array(w) for w in subgraph.graph.initializer if w.name in read_names
    }
    noisy_names, constant_names = (
        sorted(read_names & noisy),
        sorted(read_names - noisy - set(weights)),
    )
    instrumented = onnx.ModelProto()
    instrumented.CopyFrom(subgraph)
    instrumented.graph.node.extend(
        helper.make_node("Shape", [n], [f"{n}/ql_shape"]) for n in noisy_names
    )
    del instrumented.graph.output[:]
    requested_outputs = [f"{name}/ql_shape" for name in noisy_names] + constant_names
    instrumented.graph.output.extend(onnx.ValueInfoProto(name=name) for name in requested_outputs)
    dtype = helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type or TensorProto.FLOAT)
    try:
        values = open_session(instrumented, optimize=False).run(
            None, {source.name: np.ones(shape, dtype)}
        )
    except RUNTIME_ERRORS as error:
        raise InputError(f"the network does not run on {shape}: {format_error(error)}") from None
    shapes = {name: tuple(value.tolist()) for name, value in zip(noisy_names, values, strict=False)}
    constants = weights | dict(zip(constant_names, values[len(noisy_names) :], strict=True))
    return Trace(source.name, output, nodes, shapes, constants, opset)


def _sort_topologically(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """ONNX Runtime accepts nodes in any order. An already sorted graph keeps its order."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    dependencies = {
        index: [producers[name] for name in get_node_inputs(node) if name in producers]
        for index, node in enumerate(nodes)
    }
    if all(max(indices, default=-1) < index for index, indices in dependencies.items()):
        return list(nodes)
    try:
        return [nodes[index] for index in TopologicalSorter(dependencies).static_order()]
    except CycleError:
        raise InputError("the network's graph has a cycle") from None


def _check_operators(nodes: list[onnx.NodeProto], supported_operators: Collection[str]) -> None:
    names = [f"{n.domain}.{n.op_type}".removeprefix("ai.onnx.").lstrip(".") for n in nodes]
    unsupported = [name for name in dict.fromkeys(names) if name not in supported_operators]
    if unsupported:
        last_supported = get_node_inputs(nodes[names.index(unsupported[0])])[0]
        raise InputError(
            f"cannot propagate noise through {', '.join(unsupported)}: choose an earlier output, "
            f"such as {last_supported!r} (supported: {', '.join(sorted(supported_operators))})"
        )
