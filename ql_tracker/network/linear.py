"""The linear operations that operator rules are composed of. Axes exclude the batch axis."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network.graph import Shape, Value, replace_axis_length
from ql_tracker.network.program import AffineOperation, Tensor


class Concatenation(AffineOperation):
    """An operation that concatenates its inputs."""


class LayoutOperation(AffineOperation):
    """An operation that only permutes or reshapes its input."""


def reshape(x: Tensor, shape: Shape) -> Tensor:
    if shape == x.shape:
        return x
    operation = LayoutOperation(
        lambda v: v.reshape(-1, *shape),
        lambda g: [g.reshape(-1, *x.shape)],
        has_identity_jacobian=True,
    )
    return Tensor(shape, operation, (x,))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    forward = [0, *(int(axis) + 1 for axis in order)]
    backward = np.argsort(forward).tolist()
    operation = LayoutOperation(lambda v: v.transpose(*forward), lambda g: [g.transpose(*backward)])
    return Tensor(tuple(x.shape[axis] for axis in order), operation, (x,))


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    axes = [axis + 1 for axis, length in enumerate(shape) if length != x.shape[axis]]
    operation = AffineOperation(
        lambda v: v.expand(v.shape[0], *shape), lambda g: [g.reduce("Sum", *axes)]
    )
    return Tensor(shape, operation, (x,)) if axes else x


def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The mean over `axes`, which are kept with length one."""
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    count = x.size // math.prod(shape)
    operation = AffineOperation(
        lambda v: v.reduce("Mean", *(axis + 1 for axis in axes)),
        lambda g: [(g * (1 / count)).expand(g.shape[0], *x.shape)],
        mac_count=count,
    )
    return Tensor(shape, operation, (x,))


def add(*terms: Tensor) -> Tensor:
    """The sum of tensors of one shape."""
    operation = AffineOperation(
        lambda *vs: functools.reduce(operator.add, vs), lambda g: [g] * len(terms)
    )
    return Tensor(terms[0].shape, operation, terms)


def concatenate(parts: Sequence[Tensor | Array], axis: int) -> Tensor:
    """Join noisy and constant parts."""
    edges = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
    noisy = {index: part for index, part in enumerate(parts) if isinstance(part, Tensor)}

    def join_parts(values: Sequence[Value], offset: float) -> Value:
        graph, batch, remaining_values = values[0].graph, values[0].shape[0], iter(values)
        joined = [
            next(remaining_values)
            if isinstance(part, Tensor)
            else graph.add_constant(offset * part[None]).expand(batch, *part.shape)
            for part in parts
        ]
        return graph.concat(joined, axis + 1)

    operation = Concatenation(
        lambda *vs: join_parts(vs, 0.0),
        lambda g: [g.slice(axis + 1, edges[index], edges[index + 1]) for index in noisy],
        lambda *vs: join_parts(vs, 1.0),
    )
    return Tensor(
        replace_axis_length(parts[0].shape, axis, edges[-1]), operation, tuple(noisy.values())
    )


def pad(x: Tensor, axis: int, pad_before: int, pad_after: int, fill: float) -> Tensor:
    length = x.shape[axis]
    operation = AffineOperation(
        lambda v: v.pad(axis + 1, pad_before, pad_after),
        lambda g: [g.slice(axis + 1, pad_before, pad_before + length)],
        lambda v: v.pad(axis + 1, pad_before, pad_after, fill),
    )
    return Tensor(
        replace_axis_length(x.shape, axis, pad_before + length + pad_after), operation, (x,)
    )


def take(x: Tensor, axis: int, indices: Array) -> Tensor:
    """The entries at `indices` (m,) along an axis; they may repeat."""
    length, first, count = x.shape[axis], int(indices[0]), len(indices)
    if np.array_equal(indices, np.arange(length)):
        return x
    if np.array_equal(indices, first + np.arange(count)):
        operation = AffineOperation(
            lambda v: v.slice(axis + 1, first, first + count),
            lambda g: [g.pad(axis + 1, first, length - first - count)],
        )
        return Tensor(replace_axis_length(x.shape, axis, count), operation, (x,))

    # Row r of `source_positions` holds each entry's r-th output position, or a zero pad's index.
    order = np.argsort(indices, kind="stable")
    occurrence = np.arange(count) - np.searchsorted(indices[order], indices[order])
    source_positions = np.full((occurrence.max() + 1, length), count)
    source_positions[occurrence, indices[order]] = order

    def vjp(gradient: Value) -> list[Value]:
        padded = gradient.pad(axis + 1, 0, int(count in source_positions))
        return [
            functools.reduce(operator.add, (padded.take(axis + 1, row) for row in source_positions))
        ]

    operation = AffineOperation(lambda v: v.take(axis + 1, indices), vjp)
    return Tensor(replace_axis_length(x.shape, axis, count), operation, (x,))


def multiply_axis(x: Tensor, axis: int, matrix: Array) -> Tensor:
    """Replace an axis of length n by the m combinations in the columns of `matrix` (n, m)."""
    if np.all(np.count_nonzero(matrix, axis=0) == 1) and np.all(matrix.sum(0) == 1):
        return take(x, axis, matrix.argmax(0))
    operation = AffineOperation(
        lambda v: multiply_value_axis(v, axis + 1, matrix),
        lambda g: [multiply_value_axis(g, axis + 1, matrix.T)],
        mac_count=len(matrix),
        matrix=matrix if x.size == len(matrix) else None,
    )
    return Tensor(replace_axis_length(x.shape, axis, matrix.shape[1]), operation, (x,))


def multiply_value_axis(value: Value, axis: int, matrix: Array) -> Value:
    """Apply `multiply_axis` to a Value, where `axis` counts the batch axis."""
    shape, inner_size = (
        replace_axis_length(value.shape, axis, matrix.shape[1]),
        math.prod(value.shape[axis + 1 :]),
    )
    if inner_size == 1:
        return (value.reshape(-1, len(matrix)) @ matrix).reshape(*shape)
    return (matrix.T @ value.reshape(-1, len(matrix), inner_size)).reshape(*shape)


def apply_image_operator(
    value: Value, operator: str, *others: Any, shape: Sequence[int] | Array, **attributes: Any
) -> Value:
    """Apply an operator that maps images (n, c, ...) to `shape` to a batch (b, n, c, ...)."""
    images = value.reshape(-1, *value.shape[2:])
    result = images.apply_operator(
        operator, *others, shape=(images.shape[0], *shape[1:]), **attributes
    )
    return result.reshape(-1, *shape)


def repeat_pixels(value: Value, factors: Sequence[int]) -> Value:
    """Upsample a batch of images (b, n, c, h, w) by integer `factors` (2,)."""
    scales = np.array([1, 1, *factors])
    return apply_image_operator(
        value,
        "Resize",
        None,
        scales.astype(float),
        shape=scales * value.shape[1:],
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )


def convolve_depthwise(value: Value, kernel: Array) -> Value:
    """Convolve each channel of a batch (b, n, c, h, w) with `kernel`, at a stride of its size."""
    channels, shape = value.shape[2], value.shape[1:] // np.array([1, 1, *kernel.shape])
    weights = np.tile(kernel, (channels, 1, 1, 1))
    return apply_image_operator(
        value, "Conv", weights, shape=shape, group=channels, strides=kernel.shape
    )
