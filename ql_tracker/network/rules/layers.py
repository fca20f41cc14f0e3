"""Rules for convolutions and matrix products."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network import linear
from ql_tracker.network.elementwise import add, multiply
from ql_tracker.network.graph import Value
from ql_tracker.network.program import (
    AffineOperation,
    InputStatistics,
    Linearization,
    LinearMap,
    Operation,
    Tensor,
)
from ql_tracker.network.rules.context import NodeContext
from ql_tracker.network.rules.window import Window, read_window


@dataclass(frozen=True)
class Convolution:
    """A convolution with `weights` (outputs, inputs / groups, ...), and its transpose."""

    weights: Array
    groups: int
    window: Window

    def forward(self, value: Value, bias: Array | None = None) -> Value:
        grid = self.window.output_size - self.window.input_size + value.shape[3:]
        shape = (value.shape[1], len(self.weights), *grid)
        attributes = {"group": self.groups, **self.window.get_attributes()}
        return linear.apply_image_operator(
            value, "Conv", self.weights, bias, shape=shape, **attributes
        )

    def backward(self, value: Value, bias: Array | None = None) -> Value:
        window, (outputs, inputs, *kernel) = self.window, self.weights.shape
        if np.all(window.strides == 1) and np.all(
            window.span > [window.pad_before, window.pad_after]
        ):
            # As a plain convolution this is several times faster.
            flipped = np.flip(self.weights, tuple(range(2, self.weights.ndim)))
            swapped = flipped.reshape(self.groups, -1, inputs, *kernel).swapaxes(1, 2)
            weights = swapped.reshape(-1, outputs // self.groups, *kernel)
            reverse = window._replace(
                input_size=window.output_size,
                output_size=window.input_size,
                pad_before=window.span - 1 - window.pad_before,
            )
            return Convolution(weights, self.groups, reverse).forward(value, bias)
        shape = (value.shape[1], inputs * self.groups, *window.input_size)
        attributes = {"group": self.groups, **window.get_attributes()}
        attributes["output_padding"] = (-window.pad_after).clip(0).tolist()
        return linear.apply_image_operator(
            value, "ConvTranspose", self.weights, bias, shape=shape, **attributes
        )


def lower_convolution(context: NodeContext) -> Tensor:
    x, weights, bias = context.x, context.inputs[1], context.get("bias", position=2)
    transposed = context.node.op_type == "ConvTranspose"
    input_size, output_size = (context.shape, x.shape) if transposed else (x.shape, context.shape)
    window = read_window(context, input_size, output_size, weights.shape[2:])
    layer = Convolution(weights, context.get("group", 1), window)
    jvp, vjp = (layer.backward, layer.forward) if transposed else (layer.forward, layer.backward)
    mac_count = weights[0].size * math.prod(output_size) / math.prod(context.shape)
    preserves_size = np.all(window.input_size == window.output_size) and np.all(window.strides == 1)
    radius = int(np.max([window.pad_before, window.pad_after])) if preserves_size else None
    operation = AffineOperation(
        jvp, lambda g: [vjp(g)], lambda v: jvp(v, bias), mac_count, radius=radius
    )
    return Tensor(context.shape, operation, (x,))


@dataclass(frozen=True, eq=False)
class MatrixProduct(Operation):
    """The product of two noisy stacks of matrices, as in attention."""

    mac_count: float

    def apply(self, *inputs: Value) -> Value:
        return inputs[0] @ inputs[1]

    def differentiate(self, inputs: Sequence[Value], output: Value) -> LinearMap:
        a, b = inputs
        return LinearMap(lambda da, db: da @ b + a @ db, lambda g: [g @ b.T, a.T @ g])

    def linearize(
        self, means: Sequence[Value], statistics: InputStatistics, use_sl: bool
    ) -> Linearization:
        shift = (statistics.get_deviations(0) @ statistics.get_deviations(1)).reduce("Mean", 0)
        mean = self.apply(*means) + shift
        return Linearization(mean, self.differentiate(means, mean))


def multiply_matrices(a: Any, b: Any) -> Tensor:
    """a @ b for stacks of matrices, of which one or both are noisy."""
    if not isinstance(b, Tensor) and b.size == math.prod(b.shape[-2:]):
        return linear.multiply_axis(a, len(a.shape) - 1, b.reshape(b.shape[-2:]))
    if not isinstance(a, Tensor) and a.size == math.prod(a.shape[-2:]):
        return linear.multiply_axis(b, len(b.shape) - 2, a.reshape(a.shape[-2:]).T)
    batch_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (
        linear.broadcast(x, batch_shape + x.shape[-2:]) if isinstance(x, Tensor) else x
        for x in (a, b)
    )
    shape, mac_count = (*batch_shape, a.shape[-2], b.shape[-1]), a.shape[-1]
    if not isinstance(b, Tensor):
        return Tensor(
            shape,
            AffineOperation(
                lambda v: v @ b, lambda g: [g @ _transpose_matrix(b)], mac_count=mac_count
            ),
            (a,),
        )
    if not isinstance(a, Tensor):
        return Tensor(
            shape,
            AffineOperation(
                lambda v: a @ v, lambda g: [_transpose_matrix(a) @ g], mac_count=mac_count
            ),
            (b,),
        )
    return Tensor(shape, MatrixProduct(mac_count), (a, b))


def lower_matmul(context: NodeContext) -> Tensor:
    a, b = context.inputs
    if len(a.shape) == 1:
        a = linear.reshape(a, (1, a.size)) if isinstance(a, Tensor) else a[None]
    if len(b.shape) == 1:
        b = linear.reshape(b, (b.size, 1)) if isinstance(b, Tensor) else b[:, None]
    return linear.reshape(multiply_matrices(a, b), context.shape)


def lower_gemm(context: NodeContext) -> Tensor:
    a, b, offset = [*context.inputs, None][:3]
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        raise context.build_error("when noise reaches only its bias input C")
    a, b = (
        _transpose_matrix(a) if context.get("transA") else a,
        _transpose_matrix(b) if context.get("transB") else b,
    )
    result, beta = (
        multiply(multiply_matrices(a, b), context.get("alpha", 1.0)),
        context.get("beta", 1.0),
    )
    if offset is None:
        return result
    return add(result, multiply(offset, beta) if isinstance(offset, Tensor) else offset * beta)


def _transpose_matrix(x: Any) -> Any:
    return linear.transpose(x, (1, 0)) if isinstance(x, Tensor) else x.swapaxes(-1, -2)


RULES: dict[str, Callable[[NodeContext], Tensor]] = {
    "Conv": lower_convolution,
    "ConvTranspose": lower_convolution,
    "Gemm": lower_gemm,
    "MatMul": lower_matmul,
}
