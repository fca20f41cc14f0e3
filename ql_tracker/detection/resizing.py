"""Rewrite a detector that was exported for one input size, so that it runs on a smaller window."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ql_tracker.detection.anchors import Size, build_grid, count_cells, infer_strides
from ql_tracker.errors import InputError

Shape = tuple[int, ...]
_BROADCASTING_OPERATORS = {"Add", "Sub", "Mul", "Div", "Pow"}


def fold_constants(network: onnx.ModelProto, input_shape: Shape) -> onnx.ModelProto:
    """Return the network for one input shape, with constant shape arithmetic and known shapes."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(network)
    del fixed.graph.value_info[:]
    weight_names = {weight.name for weight in fixed.graph.initializer}
    source = next(value for value in fixed.graph.input if value.name not in weight_names)
    for dimension, length in zip(source.type.tensor_type.shape.dim, input_shape, strict=True):
        dimension.dim_value = length
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory) / "folded.onnx")
        onnxruntime.InferenceSession(fixed.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.shape_inference.infer_shapes(onnx.load(options.optimized_model_filepath))


def get_shapes(network: onnx.ModelProto) -> dict[str, Shape]:
    """Return the shapes of a folded network's tensors; an unknown length is 0."""
    graph = network.graph
    return {v.name: _get_shape(v.type) for v in (*graph.input, *graph.output, *graph.value_info)}


def resize_network(network: onnx.ModelProto, size: Size) -> onnx.ModelProto:
    """Return a folded network with an (N, C, H, W) input, for a smaller input of `size`.

    Reshapes get new targets, and constant anchor grids are cropped to their top-left part.
    Raises `InputError` for a graph that depends on its input size in another way.
    """
    resized = onnx.ModelProto()
    resized.CopyFrom(network)
    graph, old_shapes = resized.graph, get_shapes(network)
    height, width = old_shapes[graph.input[0].name][2:]
    dimensions = graph.input[0].type.tensor_type.shape.dim
    dimensions[3].dim_value, dimensions[2].dim_value = size
    constants = {weight.name: weight for weight in graph.initializer}
    types = {n: helper.make_tensor_type_proto(w.data_type, w.dims) for n, w in constants.items()}
    types[graph.input[0].name] = graph.input[0].type
    opset = next(entry.version for entry in resized.opset_import if not entry.domain)
    ratios = size[1] / height, size[0] / width

    def replace_constant(node: onnx.NodeProto, index: int, value: np.ndarray) -> None:
        name = node.input[index] = f"{node.output[0]}/resized_{index}"
        constants[name] = numpy_helper.from_array(value, name)
        types[name] = helper.make_tensor_type_proto(constants[name].data_type, value.shape)

    try:
        for node in graph.node:
            variable = next((name for name in node.input if name not in constants), node.input[0])
            old, new = old_shapes.get(variable, ()), _get_shape(types[variable])
            if old and old != new:
                if node.op_type == "Reshape":
                    target = _resize_shape(old, new, old_shapes[node.output[0]], ratios)
                    replace_constant(node, 1, np.array(target, np.int64))
                elif node.op_type == "Resize" and len(node.input) == 4:
                    target_array = np.array(old_shapes[node.output[0]], np.int64) * new // old
                    replace_constant(node, 3, target_array)
                elif node.op_type in _BROADCASTING_OPERATORS:
                    for index, name in enumerate(node.input):
                        if name in constants:
                            value = numpy_helper.to_array(constants[name])
                            value = _crop_constant(value, old, new, (width, height), size)
                            replace_constant(node, index, value)
            types |= onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, opset, node.domain),
                node,
                {name: types.get(name, onnx.TypeProto()) for name in node.input},
                {n: constants[n] for n in node.input if n in constants and _is_small(constants[n])},
            )
    except (
        KeyError,
        IndexError,
        ValueError,
        onnx.defs.SchemaError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise InputError(f"cannot resize the network at {node.op_type}: {error}") from None
    used = {name for node in graph.node for name in node.input}
    weights = [weight for name, weight in constants.items() if name in used]
    outputs = [helper.make_value_info(value.name, types[value.name]) for value in graph.output]
    resized_graph = helper.make_graph(graph.node, graph.name, graph.input[:1], outputs, weights)
    return helper.make_model(
        resized_graph, opset_imports=resized.opset_import, ir_version=max(resized.ir_version, 4)
    )


def _get_shape(tensor_type: onnx.TypeProto) -> Shape:
    return tuple(dimension.dim_value for dimension in tensor_type.tensor_type.shape.dim)


def _is_small(constant: onnx.TensorProto) -> bool:
    return math.prod(constant.dims) <= 16


def _resize_shape(old: Shape, new: Shape, target: Shape, ratios: Sequence[float]) -> list[int]:
    """Return the target of a reshape whose input shape has changed from `old` to `new`."""
    resized, source_index, target_index = list(target), 0, 0
    while source_index < len(old) and target_index < len(target):
        source_stop, target_stop = source_index + 1, target_index + 1
        source_count, target_count = old[source_index], target[target_index]
        while source_count != target_count:  # Find the shortest groups of axes of equal size.
            if source_count < target_count:
                source_count, source_stop = source_count * old[source_stop], source_stop + 1
            else:
                target_count, target_stop = target_count * target[target_stop], target_stop + 1
        count = math.prod(new[source_index:source_stop])
        axes = [axis for axis in range(target_index, target_stop) if target[axis] > 1]
        if count != source_count and len(axes) == 1:
            resized[axes[0]] = count
        elif count != source_count:
            for axis, ratio in zip(axes[-2:], ratios, strict=True):
                resized[axis] = round(target[axis] * ratio)
        source_index, target_index = source_stop, target_stop
    if math.prod(resized) != math.prod(new):
        raise ValueError(f"no shape corresponds to {target} for an input of shape {new}")
    return resized


def _crop_constant(
    value: np.ndarray, old: Shape, new: Shape, old_size: Size, new_size: Size
) -> np.ndarray:
    """Crop a constant that broadcasts with a tensor whose shape changed from `old` to `new`."""
    for axis in range(-min(value.ndim, len(old)), 0):
        if value.shape[axis] == old[axis] != new[axis]:
            indices = np.arange(new[axis])
            for anchors_per_cell in (1, 3):
                strides = infer_strides(old_size, old[axis] / anchors_per_cell)
                if anchors_per_cell * count_cells(new_size, strides) == new[axis]:
                    grid = build_grid(old_size, strides, anchors_per_cell)
                    indices = np.flatnonzero((new_size > grid[:2].T * grid[2:].T).all(axis=1))
            value = value.take(indices, axis)
    return value
