"""The rule for max pooling."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from ql_tracker.gaussian import Array
from ql_tracker.network import linear
from ql_tracker.network.elementwise import RELU, ElementwiseAffineOperation, apply_unary, maximum
from ql_tracker.network.graph import Value
from ql_tracker.network.program import LinearMap, Operation, Tensor
from ql_tracker.network.rules.context import MaxPoolMode, NodeContext
from ql_tracker.network.rules.window import Window, read_window


@dataclass(frozen=True, eq=False)
class MaxPool(Operation):
    """Max pooling, whose Jacobian selects each window's argmax.

    ONNX Runtime pools ten times slower when it also returns indices. With `has_no_ties`,
    comparisons with the maximum find them instead.
    """

    window: Window
    has_no_ties: bool

    def apply(self, *inputs: Value) -> Value:
        return self.window.apply_to_images(inputs[0], "MaxPool")

    def differentiate(self, inputs: Sequence[Value], output: Value) -> LinearMap:
        (x,), window = inputs, self.window
        if not self.has_no_ties or len(window.kernel) != 2 or np.any(window.kernel == 1):
            return _build_gather_map(window.apply_to_images(x, "MaxPool", output_index=1), x)
        negated_maximum = linear.convolve_depthwise(output, np.full((1, 1), -1.0))
        if np.any(
            [
                window.kernel - window.strides,
                window.dilations - 1,
                window.pad_before,
                window.pad_after,
            ]
        ):
            return _build_gather_map(self._find_argmax_indices(x, negated_maximum), x)
        factors = window.kernel.tolist()
        argmax_mask = _is_maximum(linear.repeat_pixels(negated_maximum, factors) + x)
        return LinearMap(
            lambda d: linear.convolve_depthwise(d * argmax_mask, np.ones(factors)),
            lambda g: [linear.repeat_pixels(g, factors) * argmax_mask],
        )

    def _find_argmax_indices(self, x: Value, negated_maximum: Value) -> Value:
        """Flat indices into x: the row, then the column, whose own maximum is the window's."""
        height, width = x.shape[-2:]
        plane_indices = x.graph.add_constant(0.0)
        for axis, stride in enumerate((width, 1)):
            lines = self.window.restrict_to_axis(1 - axis).apply_to_images(x, "MaxPool")
            across = self.window.restrict_to_axis(axis, other_axes_reduced=True)
            taps = self.window.get_tap_indices(axis)
            inside = (taps >= 0) & (taps < self.window.input_size[axis])
            indices = np.expand_dims(taps * inside * float(stride), 2 - axis)
            candidates = [x.graph.add_constant(indices[0])]
            for tap in range(1, len(taps)):
                weights = np.zeros((x.shape[2], 1, len(taps)))
                weights[..., tap] = 1
                weights = weights.reshape(-1, 1, *across.kernel)
                line = across.apply_to_images(lines, "Conv", weights, group=len(weights))
                candidates.append(_is_maximum(line + negated_maximum) * indices[tap])
            plane_indices += functools.reduce(lambda a, b: a.map("Max", b), candidates)
        planes = np.arange(math.prod(x.shape[:3])).reshape(*x.shape[:3], 1, 1) * (height * width)
        return plane_indices.map("Cast", to=TensorProto.INT64) + planes


def _is_maximum(difference: Value) -> Value:
    """1 where a difference from the maximum is zero, and 0 where it is negative."""
    return difference.map("HardSigmoid", alpha=1e30, beta=1.0)


def _build_gather_map(argmax_indices: Value, x: Value) -> LinearMap:
    """The map that reads the elements of a batch x at the flat indices `argmax_indices`."""
    size, flat = math.prod(x.shape), argmax_indices.reshape(1, -1)

    def jvp(deviations: Value) -> Value:
        taken = deviations.reshape(-1, size).take(1, flat.reshape(-1))
        return taken.reshape(-1, *argmax_indices.shape[1:])

    def vjp(gradients: Value) -> list[Value]:
        gradients = gradients.reshape(-1, flat.shape[1])
        zeros = x.graph.add_constant(0.0).expand(gradients.shape[0], size)
        indices = flat.expand(*gradients.shape)
        scattered = zeros.apply_operator(
            "ScatterElements", indices, gradients, shape=zeros.shape, axis=1, reduction="add"
        )
        return [scattered.reshape(-1, *x.shape[1:])]

    return LinearMap(jvp, vjp)


def lower_max_pool(context: NodeContext) -> Tensor:
    x = context.x
    if context.index:
        raise context.build_error("to its indices")
    if x.operation is RELU:  # The two commute, and ReLU is cheaper on the smaller image.
        return apply_unary(lower_max_pool(replace(context, inputs=list(x.inputs))), RELU)
    window = read_window(context, x.shape, context.shape, context.get("kernel_shape"))
    if context.max_pool_mode is not MaxPoolMode.PAIRWISE and np.all(
        window.pad_after < window.kernel
    ):
        has_no_ties = context.max_pool_mode is MaxPoolMode.UNTIED and _has_distinct_values(x)
        return Tensor(context.shape, MaxPool(window, has_no_ties), (x,))
    for axis, length in enumerate(window.input_size):
        # Replace a tap in the padding by a valid one, which does not change the maximum.
        taps = window.get_tap_indices(axis)
        inside = (taps >= 0) & (taps < length)
        fallback = np.take_along_axis(taps, inside.argmax(0)[None], 0)
        x = reduce_max_pairwise(x, axis + 2, np.where(inside, taps, fallback))
    return x


def _has_distinct_values(x: Tensor) -> bool:
    """Whether x comes from weighted sums, and not from operations that copy or clip values."""
    if x.operation is RELU or isinstance(
        x.operation, ElementwiseAffineOperation | linear.Concatenation
    ):
        return all(map(_has_distinct_values, x.inputs))
    return x.operation.mac_count > 1


def reduce_max_pairwise(x: Tensor, axis: int, taps: Array) -> Tensor:
    """The maximum along `axis` over each column of indices `taps` (kernel, outputs)."""
    while len(taps) > 1:
        half = -(-len(taps) // 2)
        x = maximum(*(linear.take(x, axis, part.ravel()) for part in (taps[:half], taps[-half:])))
        taps = np.arange(x.shape[axis]).reshape(half, -1)
    return linear.take(x, axis, taps[0])
