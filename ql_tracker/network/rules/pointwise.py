"""Rules for activations and elementwise arithmetic."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from ql_tracker.network import activations, elementwise
from ql_tracker.network.activations import Moments, UnaryOperation, compute_heaviside
from ql_tracker.network.elementwise import (
    RELU,
    add,
    apply_unary,
    clip,
    maximum,
    multiply,
    negate,
    power,
)
from ql_tracker.network.graph import Value
from ql_tracker.network.program import Tensor
from ql_tracker.network.rules.context import NodeContext

FLOAT_TYPES = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE


def _build_unary(
    operator: str, slope: Callable[[Value, Value], Value], **options: Any
) -> UnaryOperation:
    """An ONNX operator, with its derivative as a function of its input and output."""
    return UnaryOperation(lambda x: (x.map(operator), slope(x, x.map(operator))), **options)


def _compute_sigmoid_derivative(x: Value) -> Value:
    """sigmoid′(x), without the cancellation of y(1 − y) in the tails."""
    decay = (x.map("Abs") * -1.0).map("Exp")
    return decay / ((decay + 1.0) * (decay + 1.0))


TANH = _build_unary(
    "Tanh",
    lambda x, y: _compute_sigmoid_derivative(x * 2.0) * 4.0,
    knots=(-6.0, -2.0, 0.0, 2.0, 6.0),
    sl_moments=activations.compute_tanh_sl_moments,
)
SIGMOID = _build_unary(
    "Sigmoid", lambda x, y: y - y * y, sl_moments=activations.compute_sigmoid_sl_moments
)
SOFTPLUS = _build_unary(
    "Softplus", lambda x, y: x.map("Sigmoid"), sl_moments=activations.compute_softplus_sl_moments
)
EXP = _build_unary("Exp", lambda x, y: y, exact_moments=activations.compute_exp_moments)
LOG = _build_unary("Log", lambda x, y: 1.0 / x, has_moments=False)
ERF = _build_unary("Erf", lambda x, y: (x * x * -1.0).map("Exp") * (2 / math.sqrt(math.pi)))
SIN = _build_unary("Sin", lambda x, y: x.map("Cos"))
COS = _build_unary("Cos", lambda x, y: x.map("Sin") * -1.0)
SOFTSIGN = _build_unary("Softsign", lambda x, y: (1.0 - y.map("Abs")) * (1.0 - y.map("Abs")))


def apply_leaky_relu(x: Tensor, slope: Any) -> Tensor:
    """slope·x + (1 − slope)·relu(x), for one slope or an array of them."""
    slope = np.asarray(slope, np.float32)
    relu_weight = 1 - slope

    def function(v: Value) -> tuple[Value, Value]:
        derivative = compute_heaviside(v) * relu_weight + slope
        return v * derivative, derivative

    def compute_exact_moments(mean: Value, variance: Value) -> Moments:
        m = activations.compute_relu_moments(mean, variance)
        bias, gain = mean * slope + m.mean * relu_weight, m.gain * relu_weight + slope
        return Moments(bias, gain, [term * relu_weight for term in m.higher_order_terms])

    def compute_sl_moments(mean: Value, variance: Value) -> tuple[Value, Value]:
        bias, gain = activations.compute_relu_sl_moments(mean, variance)
        return mean * slope + bias * relu_weight, gain * relu_weight + slope

    return apply_unary(
        x,
        UnaryOperation(
            function,
            (0.0,),
            compute_exact_moments,
            compute_sl_moments,
            radius=elementwise.get_constant_radius(slope),
        ),
    )


def apply_elu(x: Tensor, alpha: float) -> Tensor:
    def function(v: Value) -> tuple[Value, Value]:
        y, is_positive = v.map("Elu", alpha=alpha), compute_heaviside(v)
        return y, is_positive + (1.0 - is_positive) * (y + alpha)

    return apply_unary(x, UnaryOperation(function, (-9.0, -3.0, 0.0)))


def lower_selu(context: NodeContext) -> Tensor:
    return multiply(
        apply_elu(context.x, context.get("alpha", 1.67326319)), context.get("gamma", 1.05070102)
    )


def lower_celu(context: NodeContext) -> Tensor:
    alpha = context.get("alpha", 1.0)
    return multiply(apply_elu(multiply(context.x, 1 / alpha), 1.0), alpha)


def apply_hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return clip(add(multiply(x, alpha), beta), 0.0, 1.0)


def lower_gelu(context: NodeContext) -> Tensor:
    x = context.x
    if context.get("approximate") == "tanh":
        inner = add(x, multiply(power(x, 3.0), 0.044715))
        gate = apply_unary(multiply(inner, math.sqrt(2 / math.pi)), TANH)
    else:
        gate = apply_unary(multiply(x, math.sqrt(0.5)), ERF)
    return multiply(x, add(multiply(gate, 0.5), 0.5))


def lower_swish(context: NodeContext) -> Tensor:
    return multiply(context.x, apply_unary(multiply(context.x, context.get("alpha", 1.0)), SIGMOID))


def lower_cast(context: NodeContext) -> Tensor:
    if context.get("to") not in FLOAT_TYPES:
        raise context.build_error("to an integer type")
    return context.x


def lower_cast_like(context: NodeContext) -> Tensor:
    if isinstance(context.inputs[1], np.ndarray) and context.inputs[1].dtype.kind in "iub":
        raise context.build_error("to an integer type")
    return context.inputs[0]


def lower_dropout(context: NodeContext) -> Tensor:
    if context.get("training_mode", False, 2):
        raise context.build_error("in training mode")
    return context.x


def lower_where(context: NodeContext) -> Tensor:
    condition = np.asarray(context.get("condition", position=0), np.float32)
    a, b = (
        multiply(x, mask) if isinstance(x, Tensor) else np.where(mask, x, 0)
        for x, mask in zip(context.inputs[1:], (condition, 1 - condition), strict=True)
    )
    return add(a, b)


def _reduce_operands(combine: Callable[[Any, Any], Tensor], operands: list[Any]) -> Tensor:
    """Combine any number of operands, a noisy one first."""
    return functools.reduce(combine, sorted(operands, key=lambda x: not isinstance(x, Tensor)))


RULES: dict[str, Callable[[NodeContext], Tensor]] = {
    "Abs": lambda context: apply_leaky_relu(context.x, -1.0),
    "Add": lambda context: add(*context.inputs),
    "Cast": lower_cast,
    "CastLike": lower_cast_like,
    "Celu": lower_celu,
    "Clip": lambda c: clip(c.x, c.get_number("min", -np.inf, 1), c.get_number("max", np.inf, 2)),
    "Cos": lambda context: apply_unary(context.x, COS),
    "Div": lambda context: elementwise.divide(*context.inputs),
    "Dropout": lower_dropout,
    "Elu": lambda context: apply_elu(context.x, context.get("alpha", 1.0)),
    "Erf": lambda context: apply_unary(context.x, ERF),
    "Exp": lambda context: apply_unary(context.x, EXP),
    "Gelu": lower_gelu,
    "HardSigmoid": lambda context: apply_hard_sigmoid(
        context.x, context.get("alpha", 0.2), context.get("beta", 0.5)
    ),
    "HardSwish": lambda context: multiply(context.x, apply_hard_sigmoid(context.x, 1 / 6, 0.5)),
    "Identity": lambda context: context.x,
    "LeakyRelu": lambda context: apply_leaky_relu(context.x, context.get("alpha", 0.01)),
    "Log": lambda context: apply_unary(context.x, LOG),
    "Max": lambda context: _reduce_operands(maximum, context.inputs),
    "Mean": lambda context: multiply(
        _reduce_operands(add, context.inputs), 1 / len(context.inputs)
    ),
    "Min": lambda context: multiply(
        _reduce_operands(maximum, [negate(x) for x in context.inputs]), -1.0
    ),
    "Mish": lambda context: multiply(
        context.x, apply_unary(apply_unary(context.x, SOFTPLUS), TANH)
    ),
    "Mul": lambda context: multiply(*context.inputs),
    "Neg": lambda context: multiply(context.x, -1.0),
    "Pow": lambda context: power(context.x, context.inputs[1]),
    "PRelu": lambda context: apply_leaky_relu(context.x, context.inputs[1]),
    "Reciprocal": lambda context: power(context.x, -1.0),
    "Relu": lambda context: apply_unary(context.x, RELU),
    "Selu": lower_selu,
    "Sigmoid": lambda context: apply_unary(context.x, SIGMOID),
    "Sin": lambda context: apply_unary(context.x, SIN),
    "Softplus": lambda context: apply_unary(context.x, SOFTPLUS),
    "Softsign": lambda context: apply_unary(context.x, SOFTSIGN),
    "Sqrt": lambda context: power(context.x, 0.5),
    "Sub": lambda context: elementwise.subtract(*context.inputs),
    "Sum": lambda context: _reduce_operands(add, context.inputs),
    "Swish": lower_swish,
    "Tanh": lambda context: apply_unary(context.x, TANH),
    "Where": lower_where,
}
