"""Build an ONNX graph from array expressions with static shapes."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ql_tracker.gaussian import Array

Shape = tuple[int, ...]
OPSET, IR_VERSION = 17, 8


@dataclass(frozen=True, eq=False)
class Value:
    """A symbolic tensor of the graph under construction; methods follow NumPy's names.

    `reshape` only changes `shape`. A Reshape node is emitted when an operator needs a shape other
    than `stored_shape`, which lets ONNX Runtime keep convolutions in its blocked layout.
    """

    graph: Graph
    name: str
    shape: Shape
    stored_shape: Shape

    __array_ufunc__ = None  # Dispatches `array * value` to this class instead of NumPy.

    def reshape(self, *shape: int) -> Value:
        known_size = math.prod(n for n in shape if n != -1)
        inferred_size = math.prod(self.shape) // known_size
        return replace(self, shape=tuple(int(inferred_size if n == -1 else n) for n in shape))

    def flatten_rows(self) -> Value:
        """Flatten all axes but the first."""
        return self.reshape(self.shape[0], -1)

    def apply_operator(
        self, operator: str, *others: Any, shape: Sequence[int], **attributes: Any
    ) -> Value:
        """Apply any operator whose result has `shape`."""
        return self.graph.apply_operator(operator, self, *others, shape=shape, **attributes)

    def map(self, operator: str, *others: Any, **attributes: Any) -> Value:
        """Apply an elementwise operator, broadcasting as NumPy does."""
        return self.graph.map(operator, self, *others, **attributes)

    def transpose(self, *order: int) -> Value:
        shape = [self.shape[axis] for axis in order]
        nontrivial_axes = [axis for axis in order if self.shape[axis] > 1]
        if nontrivial_axes == sorted(nontrivial_axes):
            return self.reshape(*shape)
        return self.apply_operator("Transpose", shape=shape, perm=order)

    @property
    def T(self) -> Value:
        """The last two axes swapped."""
        *batch, rows, columns = range(len(self.shape))
        return self.transpose(*batch, columns, rows)

    def reduce(self, reduction: str, *axes: int) -> Value:
        """Reduce `axes` by "Sum", "Mean" or "Max", keeping them with length one."""
        axes = tuple(axis % len(self.shape) for axis in axes if self.shape[axis] > 1)
        shape = [1 if axis in axes else n for axis, n in enumerate(self.shape)]
        if not axes:
            return self
        if reduction == "Sum":
            return self.apply_operator("ReduceSum", np.array(axes), shape=shape)
        return self.apply_operator(f"Reduce{reduction}", shape=shape, axes=axes)

    def expand(self, *shape: int) -> Value:
        return (
            self
            if shape == self.shape
            else self.apply_operator("Expand", np.array(shape), shape=shape)
        )

    def slice(self, axis: int, start: int, stop: int, operation: int = 1) -> Value:
        shape = replace_axis_length(self.shape, axis, len(range(start, stop, operation)))
        if shape == self.shape:
            return self
        return self.apply_operator(
            "Slice", *np.array([[start], [stop], [axis], [operation]]), shape=shape
        )

    def pad(self, axis: int, pad_before: int, pad_after: int, fill: float = 0.0) -> Value:
        if pad_before == pad_after == 0:
            return self
        pads = np.zeros((2, len(self.shape)), np.int64)
        pads[:, axis] = pad_before, pad_after
        shape = replace_axis_length(self.shape, axis, self.shape[axis] + pad_before + pad_after)
        return self.apply_operator("Pad", pads.ravel(), fill, shape=shape)

    def take(self, axis: int, indices: Value | Array) -> Value:
        shape = replace_axis_length(self.shape, axis, indices.shape[0])
        return self.apply_operator("Gather", indices, shape=shape, axis=axis)

    def diagonal(self) -> Value:
        """The diagonal of a matrix (n, n), as a row (1, n)."""
        return self.reshape(1, -1).take(1, np.arange(self.shape[0]) * (self.shape[0] + 1))

    def __add__(self, other: Any) -> Value:
        return self if _equals_scalar(other, 0) else self.map("Add", other)

    def __mul__(self, other: Any) -> Value:
        return self if _equals_scalar(other, 1) else self.map("Mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Value:
        return self if _equals_scalar(other, 0) else self.map("Sub", other)

    def __rsub__(self, other: Any) -> Value:
        return self.graph.map("Sub", other, self)

    def __truediv__(self, other: Any) -> Value:
        return self.map("Div", other)

    def __rtruediv__(self, other: Any) -> Value:
        return self.graph.map("Div", other, self)

    def __matmul__(self, other: Value | Array) -> Value:
        return self.graph.matmul(self, other)

    def __rmatmul__(self, other: Array) -> Value:
        return self.graph.matmul(other, self)


class Graph:
    """A graph builder that deduplicates nodes and constants, and prunes unused ones."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[str, Array] = {}
        self._nodes: dict[str, onnx.NodeProto] = {}

    def add_input(self, name: str, shape: Shape, element_type: int = TensorProto.FLOAT) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return Value(self, name, shape, shape)

    def add_constant(self, value: Any) -> Value:
        """Integer arrays become int64; everything else, Python's integers too, float32."""
        is_integer = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
        array = np.array(value, np.int64 if is_integer else np.float32, order="C")
        name = _compute_digest(f"{array.shape}{is_integer}".encode() + array.tobytes())
        self._constants[name] = array
        return Value(self, name, array.shape, array.shape)

    def apply_operator(
        self,
        operator: str,
        *inputs: Any,
        shape: Sequence[int],
        output_index: int = 0,
        **attributes: Any,
    ) -> Value:
        """Emit a node and return its output at `output_index`. None is an omitted input."""
        names = ["" if value is None else self._materialize(value) for value in inputs]
        while not names[-1]:
            names.pop()  # ONNX Runtime does not optimize a Conv whose bias is named but absent.
        name = operator + _compute_digest(repr((names, output_index, attributes)).encode())
        outputs = [f"{name}.{unused}" for unused in range(output_index)] + [name]
        self._nodes.setdefault(name, helper.make_node(operator, names, outputs, **attributes))
        shape = tuple(int(n) for n in shape)
        return Value(self, name, shape, shape)

    def map(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Emit an elementwise node, in the layout (batch, channels, ...) where it applies."""
        shapes = [x.shape if isinstance(x, Value) else np.shape(x) for x in inputs]
        shape = np.broadcast_shapes(*shapes)
        if len(shape) < 3 or shape[1] != 1:
            return self.apply_operator(operator, *inputs, shape=shape, **attributes)
        full = [
            (1,) * (len(shape) - len(own_shape)) + own_shape if own_shape else ()
            for own_shape in shapes
        ]
        squeezed = [
            x.reshape(*own_shape[:1], *own_shape[2:]) if own_shape else x
            for x, own_shape in zip(inputs, full, strict=True)
        ]
        result = self.apply_operator(operator, *squeezed, shape=shape[:1] + shape[2:], **attributes)
        return result.reshape(*shape)

    def matmul(self, left: Value | Array, right: Value | Array) -> Value:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return self.apply_operator(
            "MatMul", left, right, shape=(*batch, left.shape[-2], right.shape[-1])
        )

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = replace_axis_length(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        if len(parts) == 1:
            return parts[0]
        if axis < 2:
            return self.apply_operator("Concat", *parts, shape=shape, axis=axis)
        merged = [part.reshape(-1, *part.shape[2:]) for part in parts]
        stored_shape = (shape[0] * shape[1], *shape[2:])
        return self.apply_operator("Concat", *merged, shape=stored_shape, axis=axis - 1).reshape(
            *shape
        )

    def encode_one_hot(self, indices: Value | Array, size: int) -> Value:
        """The rows `indices` (k,) of the identity (size, size)."""
        matches = self.map("Equal", indices.reshape(-1, 1), np.arange(size))
        return matches.map("Cast", to=TensorProto.FLOAT)

    def build_model(self, outputs: dict[str, Value]) -> onnx.ModelProto:
        """The model that computes float32 `outputs` from all the declared inputs."""
        output_nodes = [
            helper.make_node("Identity", [self._materialize(v)], [n]) for n, v in outputs.items()
        ]
        nodes = find_ancestors([*self._nodes.values(), *output_nodes], list(outputs))
        used = dict.fromkeys(name for node in nodes for name in node.input)
        graph = helper.make_graph(
            nodes,
            "propagation",
            self._inputs,
            [
                helper.make_tensor_value_info(n, TensorProto.FLOAT, v.shape)
                for n, v in outputs.items()
            ],
            [numpy_helper.from_array(self._constants[n], n) for n in used if n in self._constants],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="ql_tracker"
        )

    def _materialize(self, value: Any) -> str:
        if not isinstance(value, Value):
            return self.add_constant(value).name
        if value.shape == value.stored_shape:
            return value.name
        stored_shape = replace(value, shape=value.stored_shape)
        return self.apply_operator(
            "Reshape", stored_shape, np.array(value.shape, np.int64), shape=value.shape
        ).name


def find_ancestors(nodes: Sequence[onnx.NodeProto], tensors: Sequence[str]) -> list[onnx.NodeProto]:
    """The topologically sorted `nodes` on which `tensors` depend, in order."""
    needed, kept = set(tensors), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(get_node_inputs(node))
            kept.append(node)
    return kept[::-1]


def get_node_inputs(node: onnx.NodeProto) -> list[str]:
    """The names of the tensors that a node reads, including those read by its subgraphs."""
    subgraph_inputs = [
        name
        for field in node.attribute
        for child in field.g.node
        for name in get_node_inputs(child)
    ]
    return [name for name in (*node.input, *subgraph_inputs) if name]


def replace_axis_length(shape: Shape, axis: int, length: int) -> Shape:
    """`shape` with another length along `axis`."""
    return (*shape[:axis], int(length), *shape[axis + 1 :])


def _equals_scalar(value: Any, number: float) -> bool:
    return not isinstance(value, Value) and np.ndim(value) == 0 and bool(value == number)


def _compute_digest(content: bytes) -> str:
    return "_" + hashlib.sha256(content).hexdigest()[:14]
