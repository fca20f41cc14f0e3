"""Elementwise arithmetic on noisy tensors, named after the NumPy functions.

Exporters write SiLU, GELU, Mish and hard-swish as several operators that branch from one tensor and
join again. Such branches are fused into one unary operation, whose moments are exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network import activations, linear
from ql_tracker.network.activations import UnaryOperation, compute_heaviside
from ql_tracker.network.graph import Value
from ql_tracker.network.program import (
    AffineOperation,
    InputStatistics,
    Linearization,
    LinearMap,
    Operation,
    Tensor,
)

Operand = Tensor | Array | float


def _evaluate_relu(x: Value) -> tuple[Value, Value]:
    y = x.map("Relu")
    return y, compute_heaviside(y)


RELU = UnaryOperation(
    _evaluate_relu, (0.0,), activations.compute_relu_moments, activations.compute_relu_sl_moments
)


class ElementwiseAffineOperation(AffineOperation):
    """An affine operation whose output elements depend only on the same elements of its inputs."""


class Product(Operation):
    """The elementwise product of two noisy tensors, with Isserlis's exact Gaussian moments."""

    has_moments = True
    radius = 0

    def apply(self, *inputs: Value) -> Value:
        return inputs[0] * inputs[1]

    def differentiate(self, inputs: Sequence[Value], output: Value) -> LinearMap:
        a, b = inputs
        return LinearMap(lambda da, db: da * b + db * a, lambda g: [g * b, g * a])

    def linearize(
        self, means: Sequence[Value], statistics: InputStatistics, use_sl: bool
    ) -> Linearization:
        def compute_covariance(block: Callable[[int, int], Value]) -> Value:
            total = block(0, 0) * block(1, 1) + block(0, 1) * block(1, 0)
            for i, j in np.ndindex(2, 2):
                total += block(i, j) * (means[1 - i].reshape(-1, 1) * means[1 - j].reshape(1, -1))
            return total

        mean = self.apply(*means) + statistics.get_covariance(0, 1)
        return Linearization(
            mean, self.differentiate(means, mean), None if use_sl else compute_covariance
        )


def get_constant_radius(constant: Array) -> int | None:
    """The `radius` of an operation with this constant: 0 if spatially uniform, else None."""
    return 0 if set(constant.shape[-2:]) <= {1} else None


def apply_unary(x: Tensor, operation: UnaryOperation) -> Tensor:
    return Tensor(x.shape, operation, (x,))


def add(a: Operand, b: Operand) -> Tensor:
    x, other = _broadcast_operands(a, b)
    if not isinstance(other, Tensor):
        operation = ElementwiseAffineOperation(
            lambda v: v,
            lambda g: [g],
            lambda v: v + other,
            has_identity_jacobian=True,
            radius=get_constant_radius(other),
        )
        return Tensor(x.shape, operation, (x,)) if np.any(other) else x
    return _fuse_branches(
        Tensor(
            x.shape,
            ElementwiseAffineOperation(lambda u, v: u + v, lambda g: [g, g], radius=0),
            (x, other),
        )
    )


def multiply(a: Operand, b: Operand) -> Tensor:
    x, other = _broadcast_operands(a, b)
    if not isinstance(other, Tensor):
        operation = ElementwiseAffineOperation(
            lambda v: v * other, lambda g: [g * other], radius=get_constant_radius(other)
        )
        return x if np.all(other == 1) else Tensor(x.shape, operation, (x,))
    return _fuse_branches(Tensor(x.shape, Product(), (x, other)))


def negate(x: Operand) -> Operand:
    return multiply(x, -1.0) if isinstance(x, Tensor) else -np.asarray(x, np.float32)


def subtract(a: Operand, b: Operand) -> Tensor:
    return add(a, negate(b))


def divide(a: Operand, b: Operand) -> Tensor:
    return multiply(a, power(b, -1.0) if isinstance(b, Tensor) else 1 / np.asarray(b, float))


def power(x: Tensor, exponent: Array | float) -> Tensor:
    """x to a constant power."""
    p = np.asarray(exponent, float)

    def function(v: Value) -> tuple[Value, Value]:
        if np.all(p == 2):
            return v * v, v * 2.0
        if np.all(p == -1):
            return 1.0 / v, -1.0 / (v * v)
        # Cap the derivative of a root, so that an input of exactly zero gives no NaN.
        return v.map("Pow", p), v.map("Pow", p - 1).map("Min", 1e18) * p

    is_polynomial = bool(np.all((p >= 1) & (p % 1 == 0)))
    return apply_unary(
        x,
        UnaryOperation(function, (0.0,), has_moments=is_polynomial, radius=get_constant_radius(p)),
    )


def maximum(a: Operand, b: Operand) -> Tensor:
    """max(a, b) = b + relu(a − b), whose moments are Clark's."""
    x, other = _broadcast_operands(a, b)
    if isinstance(other, Tensor):
        return linear.add(other, apply_unary(linear.add(x, multiply(other, -1.0)), RELU))
    if np.ndim(other) == 0 and other != 0:
        return clip(x, float(other), np.inf)
    return add(apply_unary(subtract(x, other), RELU), other)


def clip(x: Tensor, lower_bound: float, upper_bound: float) -> Tensor:
    """Either bound may be infinite, or float32's largest number."""
    finite_bounds = {
        bound: sign
        for bound, sign in ((lower_bound, 1.0), (upper_bound, -1.0))
        if abs(bound) < 1e30
    }
    if not finite_bounds:
        return x

    def function(v: Value) -> tuple[Value, Value]:
        inside: Any = 1.0
        for bound, sign in finite_bounds.items():
            inside = compute_heaviside((v - bound) * sign) * inside
        return v.map("Clip", lower_bound, upper_bound), inside

    def compute_sl_moments(mean: Value, variance: Value) -> tuple[Value, Value]:
        bias, gain = function(mean)
        for bound, sign in finite_bounds.items():
            offset = (mean - bound) * sign
            smooth, sharp = (
                activations.compute_relu_sl_moments(offset, variance),
                _evaluate_relu(offset),
            )
            bias, gain = bias + (smooth[0] - sharp[0]) * sign, gain + (smooth[1] - sharp[1])
        return bias, gain

    return apply_unary(
        x, UnaryOperation(function, tuple(finite_bounds), sl_moments=compute_sl_moments)
    )


def _broadcast_operands(a: Operand, b: Operand) -> tuple[Tensor, Tensor | Array]:
    """Return the noisy operand first, with noisy operands broadcast to the result's shape."""
    x, other = (a, b) if isinstance(a, Tensor) else (b, a)
    assert isinstance(x, Tensor)
    if isinstance(other, Tensor):
        shape = np.broadcast_shapes(x.shape, other.shape)
        return linear.broadcast(x, shape), linear.broadcast(other, shape)
    constant = np.asarray(other, np.float32)
    x = linear.broadcast(x, np.broadcast_shapes(x.shape, constant.shape))
    return x, constant.reshape(()) if constant.size == 1 else constant


@dataclass(frozen=True)
class _FusedFunction:
    """Topologically sorted elementwise functions of `root`. Calling it returns f and f′."""

    root: Tensor
    tensors: list[Tensor]

    def __call__(self, x: Value) -> tuple[Value, Value]:
        values: dict[Tensor, Value] = {self.root: x}
        derivatives: dict[Tensor, Any] = {self.root: 1.0}
        for tensor in self.tensors:
            inputs = [values[operand] for operand in tensor.inputs]
            values[tensor] = tensor.operation.apply(*inputs)
            jvp = tensor.operation.differentiate(inputs, values[tensor]).jvp
            derivatives[tensor] = jvp(*(derivatives[operand] for operand in tensor.inputs))
        return values[self.tensors[-1]], derivatives[self.tensors[-1]]


def _fuse_branches(join: Tensor) -> Tensor:
    """Fuse `join` into one unary operation if both inputs are functions of the same tensor."""
    tensors, frontier = [join], set(join.inputs)
    while len(frontier) > 1:
        latest = max(frontier, key=lambda tensor: tensor.topological_index)
        if (
            not isinstance(latest.operation, ElementwiseAffineOperation | Product | UnaryOperation)
            or len(tensors) > 16
        ):
            return join
        tensors.append(latest)
        frontier = (frontier - {latest}) | set(latest.inputs)
    operations = [tensor.operation for tensor in tensors]
    if all(isinstance(operation, AffineOperation) for operation in operations):
        return join
    operation_knots = (
        knot
        for operation in operations
        if isinstance(operation, UnaryOperation)
        for knot in operation.knots
    )
    knots = tuple({*activations.SMOOTH_KNOTS, *operation_knots})
    has_moments = all(operation.has_moments for operation in operations)
    radius = None if any(operation.radius is None for operation in operations) else 0
    (root,) = frontier
    return apply_unary(
        root,
        UnaryOperation(
            _FusedFunction(root, tensors[::-1]), knots, has_moments=has_moments, radius=radius
        ),
    )
