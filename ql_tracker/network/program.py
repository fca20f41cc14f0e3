"""A network as a graph of operations, each with its Jacobian-vector products.

A tensor of shape S is computed as a Value of shape (batch, *S), where the batch axis indexes noisy
inputs, tangent directions, or the outputs being differentiated.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network.graph import Graph, Shape, Value


class LinearMap(NamedTuple):
    """A Jacobian J: `jvp` maps input tangents to the output tangent, and `vjp` applies Jᵀ."""

    jvp: Callable[..., Value]
    vjp: Callable[[Value], Sequence[Value]]


class InputStatistics(Protocol):
    """Second-order statistics of an operation's inputs."""

    def get_covariance(self, first: int, second: int) -> Value:
        """The elementwise covariance (1, *S) between inputs `first` and `second`."""

    def get_deviations(self, index: int) -> Value:
        """Equally weighted zero-mean sample deviations (points, *S) of input `index`."""


class Linearization(NamedTuple):
    """An operation's expected value and expected Jacobian under noise.

    `covariance`, if set, computes the output covariance (n, n), including the nonlinear residual,
    from a function that returns the covariance block between two inputs.
    """

    mean: Value
    gain: LinearMap
    covariance: Callable[[Callable[[int, int], Value]], Value] | None = None


class Operation:
    """An operation on noisy tensors. By default it is linearized at its inputs' means."""

    mac_count = 1.0
    """Multiply-accumulate operations per output element."""

    has_moments = False
    """Whether `linearize` gives the output's covariance for Gaussian inputs."""

    radius: int | None = None
    """The receptive-field radius in pixels, if the operation is translation equivariant."""

    def apply(self, *inputs: Value) -> Value:
        raise NotImplementedError

    def differentiate(self, inputs: Sequence[Value], output: Value) -> LinearMap:
        """The Jacobian at one point, or at one point per mapped row."""
        raise NotImplementedError

    def linearize(
        self, means: Sequence[Value], statistics: InputStatistics, use_sl: bool
    ) -> Linearization:
        """With `use_sl`, apply the paper's stochastic linearization, which has no residual."""
        mean = self.apply(*means)
        return Linearization(mean, self.differentiate(means, mean))


@dataclass(frozen=True, eq=False)
class AffineOperation(Operation):
    """An affine map. `jvp` is its linear part; `evaluate`, if set, includes the offset."""

    jvp: Callable[..., Value]
    vjp: Callable[[Value], Sequence[Value]]
    evaluate: Callable[..., Value] | None = None
    mac_count: float = 1.0
    matrix: Array | None = None
    """For a dense layer, its weights (inputs, outputs)."""
    has_identity_jacobian: bool = False
    """Whether it only reshapes or offsets its input."""
    radius: int | None = None

    has_moments = True

    def apply(self, *inputs: Value) -> Value:
        return (self.evaluate or self.jvp)(*inputs)

    def differentiate(self, inputs: Sequence[Value], output: Value) -> LinearMap:
        return LinearMap(self.jvp, self.vjp)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A noisy tensor and the operation that produces it. The network's input has no `inputs`."""

    shape: Shape
    operation: Operation = field(default_factory=Operation)
    inputs: tuple[Tensor, ...] = ()
    topological_index: int = field(default_factory=itertools.count().__next__)

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {type(self.operation).__name__})"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Program:
    """The topologically sorted tensors from the network's input (`source`) to `output`."""

    def __init__(self, output: Tensor) -> None:
        visited, stack = {output}, [output]
        while stack:
            unvisited = set(stack.pop().inputs) - visited
            visited |= unvisited
            stack.extend(unvisited)
        self.source, *self.tensors = sorted(visited, key=lambda tensor: tensor.topological_index)
        self.output = output
        self.affine = {self.source}
        """The tensors that are affine functions of the input."""
        for tensor in self.tensors:
            if isinstance(tensor.operation, AffineOperation) and self.affine.issuperset(
                tensor.inputs
            ):
                self.affine.add(tensor)
        self.mac_count = sum(tensor.size * tensor.operation.mac_count for tensor in self.tensors)
        self.max_tensor_size = max(tensor.size for tensor in visited)

    def evaluate(self, points: Value) -> dict[Tensor, Value]:
        """Every tensor's value for a batch of inputs."""
        return self.evaluate_from({self.source: points})

    def evaluate_from(self, known: Mapping[Tensor, Value]) -> dict[Tensor, Value]:
        """Every tensor's value, given the `known` values of the leading tensors."""
        values = dict(known)
        for tensor in self.tensors:
            if tensor not in values:
                values[tensor] = tensor.operation.apply(*(values[x] for x in tensor.inputs))
        return values

    def differentiate_operations(self, values: Mapping[Tensor, Value]) -> dict[Tensor, LinearMap]:
        """Every operation's Jacobian at the points that produced `values`."""
        return {
            tensor: tensor.operation.differentiate(
                [values[x] for x in tensor.inputs], values[tensor]
            )
            for tensor in self.tensors
        }

    def build_jacobian(self, graph: Graph, tensor: Tensor) -> Value:
        """The constant derivative (tensor.size, n) of one of the `affine` tensors."""
        maps = {
            t: LinearMap(t.operation.jvp, t.operation.vjp)
            for t in self.affine
            if isinstance(t.operation, AffineOperation)
        }
        seeds = graph.encode_one_hot(np.arange(tensor.size), tensor.size).reshape(-1, *tensor.shape)
        return self.vjp(maps, {tensor: seeds})[self.source].flatten_rows()

    def jvp(self, maps: Mapping[Tensor, LinearMap], deviations: Value) -> dict[Tensor, Value]:
        """Forward mode: map input deviations to those of every tensor."""
        values = {self.source: deviations}
        for tensor in self.tensors:
            values[tensor] = maps[tensor].jvp(*(values[x] for x in tensor.inputs))
        return values

    def vjp(
        self,
        maps: Mapping[Tensor, LinearMap],
        gradients: Mapping[Tensor, Value],
        stop: Iterable[Tensor] = (),
    ) -> dict[Tensor, Value]:
        """Reverse mode: backpropagate `gradients` to the input or to a tensor in `stop`."""
        gradients, stop = dict(gradients), set(stop)
        for tensor in reversed(self.tensors):
            if tensor in gradients and tensor not in stop:
                parts = maps[tensor].vjp(gradients.pop(tensor))
                for operand, part in zip(tensor.inputs, parts, strict=True):
                    gradients[operand] = part + gradients.get(operand, 0)
        return gradients
