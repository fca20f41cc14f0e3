"""Rules for pooling and for reductions."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ql_tracker.network import linear
from ql_tracker.network.elementwise import multiply, power
from ql_tracker.network.program import Tensor
from ql_tracker.network.rules.context import NodeContext
from ql_tracker.network.rules.max_pool import lower_max_pool, reduce_max_pairwise
from ql_tracker.network.rules.window import read_window


def lower_average_pool(context: NodeContext) -> Tensor:
    x = context.x
    window = read_window(context, x.shape, context.shape, context.get("kernel_shape"))
    declared = context.get("pads", [0] * 2 * len(window.input_size))[len(window.input_size) :]
    trailing_pads = window.pad_after if context.get("auto_pad", "").startswith("SAME") else declared
    for axis, length in enumerate(window.input_size):
        taps = window.get_tap_indices(axis)
        tap_counts = (taps[:, None] == np.arange(length)[:, None]).sum(0)
        padded = (taps < length + trailing_pads[axis]).sum(0)
        x = linear.multiply_axis(
            x,
            axis + 2,
            tap_counts / (padded if context.get("count_include_pad") else tap_counts.sum(0)),
        )
    return x


def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return multiply(linear.reduce_mean(x, axes), math.prod(x.shape[axis] for axis in axes))


def reduce_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = reduce_max_pairwise(x, axis, np.arange(x.shape[axis])[:, None])
    return x


def _build_reduction_rule(
    reduce: Callable[[Tensor, Sequence[int]], Tensor],
) -> Callable[[NodeContext], Tensor]:
    def rule(context: NodeContext) -> Tensor:
        rank = len(context.x.shape)
        first = 2 if context.node.op_type.startswith("Global") else 0
        axes = context.get(
            "axes", () if context.get("noop_with_empty_axes") else range(first, rank), 1
        )
        return linear.reshape(reduce(context.x, [int(axis) % rank for axis in axes]), context.shape)

    return rule


RULES: dict[str, Callable[[NodeContext], Tensor]] = {
    "AveragePool": lower_average_pool,
    "GlobalAveragePool": _build_reduction_rule(linear.reduce_mean),
    "GlobalMaxPool": _build_reduction_rule(reduce_max),
    "MaxPool": lower_max_pool,
    "ReduceL2": _build_reduction_rule(lambda x, axes: power(reduce_sum(power(x, 2.0), axes), 0.5)),
    "ReduceMax": _build_reduction_rule(reduce_max),
    "ReduceMean": _build_reduction_rule(linear.reduce_mean),
    "ReduceMin": _build_reduction_rule(
        lambda x, axes: multiply(reduce_max(multiply(x, -1.0), axes), -1.0)
    ),
    "ReduceSum": _build_reduction_rule(reduce_sum),
    "ReduceSumSquare": _build_reduction_rule(lambda x, axes: reduce_sum(power(x, 2.0), axes)),
}
