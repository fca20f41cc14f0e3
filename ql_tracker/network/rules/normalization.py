"""Rules for softmax and the normalization layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ql_tracker.network import linear
from ql_tracker.network.elementwise import add, divide, multiply, power, subtract
from ql_tracker.network.graph import Value
from ql_tracker.network.program import InputStatistics, Linearization, LinearMap, Operation, Tensor
from ql_tracker.network.rules.context import NodeContext
from ql_tracker.network.rules.pooling import reduce_sum

MAX_DENSE_SOFTMAX_SIZE = 128
"""The maximum size at which a dense covariance is converted to sample points."""


@dataclass(frozen=True, eq=False)
class Softmax(Operation):
    """Softmax or LogSoftmax along a batched `axis`. Its moments are sample averages."""

    axis: int
    operator: str
    has_moments: bool

    def apply(self, *inputs: Value) -> Value:
        return inputs[0].apply_operator(self.operator, shape=inputs[0].shape, axis=self.axis)

    def differentiate(self, inputs: Sequence[Value], output: Value) -> LinearMap:
        return self._build_jacobian(self._compute_probabilities(inputs[0]), self.axis)

    def linearize(
        self, means: Sequence[Value], statistics: InputStatistics, use_sl: bool
    ) -> Linearization:
        points = means[0] + statistics.get_deviations(0)
        center = self.apply(*means)
        shifts = self.apply(points) - center
        shift = shifts.reduce("Mean", 0)
        residuals = (shifts - shift).flatten_rows()
        probabilities = self._compute_probabilities(points)
        average = probabilities.reduce("Mean", 0)
        if self.operator == "LogSoftmax":
            gain = self._build_jacobian(average, self.axis)
        else:
            sample_jvp = self._build_jacobian(
                probabilities.reshape(1, *probabilities.shape), self.axis + 1
            ).jvp

            def apply_mean_jacobian(rows: Value) -> Value:
                mapped = sample_jvp(rows.reshape(rows.shape[0], 1, *rows.shape[1:]))
                return mapped.reduce("Mean", 1).reshape(*rows.shape)

            gain = LinearMap(apply_mean_jacobian, lambda gradient: [apply_mean_jacobian(gradient)])
        if use_sl and self.has_moments:
            # A sample covariance stays positive semi-definite when the softmax saturates.
            identity = np.eye(residuals.shape[1]).reshape(-1, *center.shape[1:])
            residuals = (
                statistics.get_deviations(0).flatten_rows()
                @ gain.jvp(center.graph.add_constant(identity)).flatten_rows()
            )
        covariance = residuals.T @ residuals * (1 / residuals.shape[0])
        return Linearization(center + shift, gain, lambda block: covariance)

    def _compute_probabilities(self, x: Value) -> Value:
        return x.apply_operator("Softmax", shape=x.shape, axis=self.axis)

    def _build_jacobian(self, probabilities: Value, axis: int) -> LinearMap:
        """The derivative where softmax along `axis` equals `probabilities`."""

        def subtract_mean(deviation: Value) -> Value:
            return deviation - (deviation * probabilities).reduce("Sum", axis)

        if self.operator == "LogSoftmax":
            return LinearMap(subtract_mean, lambda g: [g - probabilities * g.reduce("Sum", axis)])
        return LinearMap(
            lambda d: subtract_mean(d) * probabilities, lambda g: [subtract_mean(g) * probabilities]
        )


def lower_softmax(context: NodeContext) -> Tensor:
    x, axis = context.x, context.get_axis(-1 if context.opset >= 13 else 1)
    if context.opset < 13:
        x = linear.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    operation = Softmax(axis + 1, context.node.op_type, x.size <= MAX_DENSE_SOFTMAX_SIZE)
    return linear.reshape(Tensor(x.shape, operation, (x,)), context.shape)


def lower_batch_norm(context: NodeContext) -> Tensor:
    x = context.x
    if context.get("training_mode") or any(context.node.output[1:]):
        raise context.build_error("in training mode")
    scale, offset, mean, variance = (
        _reshape_per_channel(x, parameter) for parameter in context.inputs[1:]
    )
    gain = scale / np.sqrt(variance + context.get("epsilon", 1e-5))
    return add(multiply(x, gain), offset - gain * mean)


def lower_layer_norm(context: NodeContext) -> Tensor:
    if context.index:
        raise context.build_error("to its statistics")
    x = _standardize_axes(context, context.x, context.get_axis(-1))
    return add(multiply(x, context.inputs[1]), context.get("bias", 0.0, 2))


def lower_instance_norm(context: NodeContext) -> Tensor:
    x, (scale, offset) = context.x, context.inputs[1:]
    groups = context.get("num_groups", x.shape[1])
    grouped = linear.reshape(x, (x.shape[0], groups, x.size // x.shape[0] // groups))
    x = linear.reshape(_standardize_axes(context, grouped, 2), x.shape)
    scale, offset = (
        _reshape_per_channel(x, v.repeat(x.shape[1] // len(v))) for v in (scale, offset)
    )
    return add(multiply(x, scale), offset)


def lower_lrn(context: NodeContext) -> Tensor:
    x, size = context.x, context.get("size")
    channel_offsets = np.subtract.outer(np.arange(x.shape[1]), np.arange(x.shape[1]))
    window_mask = (channel_offsets >= -((size - 1) // 2)) & (channel_offsets <= size // 2)
    energy = linear.multiply_axis(power(x, 2.0), 1, window_mask * context.get("alpha", 1e-4) / size)
    return multiply(x, power(add(energy, context.get("bias", 1.0)), -context.get("beta", 0.75)))


def lower_lp_norm(context: NodeContext) -> Tensor:
    if context.get("p", 2) != 2:
        raise context.build_error("with p = 1")
    return divide(
        context.x, power(add(reduce_sum(power(context.x, 2.0), [context.get_axis(-1)]), 1e-24), 0.5)
    )


def _standardize_axes(context: NodeContext, x: Tensor, first: int) -> Tensor:
    """Zero mean and unit variance over the axes from `first` on."""
    axes = range(first, len(x.shape))
    centered = subtract(x, linear.reduce_mean(x, axes))
    variance = add(linear.reduce_mean(power(centered, 2.0), axes), context.get("epsilon", 1e-5))
    return multiply(centered, power(variance, -0.5))


def _reshape_per_channel(x: Tensor, values: np.ndarray) -> np.ndarray:
    return values.astype(float).reshape(values.shape + (1,) * (len(x.shape) - 1 - values.ndim))


RULES: dict[str, Callable[[NodeContext], Tensor]] = {
    "BatchNormalization": lower_batch_norm,
    "GroupNormalization": lower_instance_norm,
    "InstanceNormalization": lower_instance_norm,
    "LayerNormalization": lower_layer_norm,
    "LogSoftmax": lower_softmax,
    "LpNormalization": lower_lp_norm,
    "LRN": lower_lrn,
    "Softmax": lower_softmax,
}
