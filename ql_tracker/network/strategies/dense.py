"""Propagate full covariance matrices, including between branches, through small layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ql_tracker.network.graph import Shape, Value
from ql_tracker.network.noise import compute_matrix_square_root
from ql_tracker.network.program import AffineOperation, Linearization, LinearMap, Program, Tensor
from ql_tracker.network.strategies.problem import (
    OutputMoments,
    PropagationProblem,
    generate_directions,
)

MAX_LAYER_WIDTH = 2048
"""The maximum size of a layer whose full covariance is formed."""
MAX_MAC_COUNT = 1.5e9
"""Above this cost another strategy is as accurate. The limit does not apply to `sl`."""
MAX_OPERATION_COUNT = 200
"""Bounds the recursion depth of `JointGaussian.get_block`."""
SAMPLE_COUNT = 512


def is_applicable(program: Program, use_sl: bool) -> bool:
    """Whether every operation has moments and every covariance to be formed is small."""
    nonaffine = [tensor for tensor in program.tensors if tensor not in program.affine]
    materialized = {program.output, *nonaffine, *(x for tensor in nonaffine for x in tensor.inputs)}
    max_width = max(tensor.size for tensor in materialized)
    max_entry_width = max(tensor.size for tensor in materialized & program.affine)
    max_affine_width = max(tensor.size for tensor in program.affine)
    is_small = (
        max_width <= MAX_LAYER_WIDTH
        and max_entry_width * max_affine_width <= 8 * MAX_LAYER_WIDTH**2
        and len(nonaffine) <= MAX_OPERATION_COUNT
    )
    mac_count = sum(
        (t.size + t.inputs[0].size) * t.size * (t.operation.mac_count + 10) for t in nonaffine
    )
    is_small &= use_sl or mac_count <= MAX_MAC_COUNT
    return is_small and all(tensor.operation.has_moments for tensor in nonaffine)


def propagate(problem: PropagationProblem, use_sl: bool) -> OutputMoments:
    """Match moments layer by layer; with `use_sl`, by the paper's equations."""
    joint, output = JointGaussian(problem, use_sl), problem.program.output
    covariance = problem.select_outputs(problem.select_outputs(joint.get_block(output, output)).T)
    gradients = problem.program.vjp(joint.gains, {output: problem.build_output_seeds()})[
        problem.program.source
    ]
    return OutputMoments(
        problem.select_outputs(joint.means[output]),
        covariance,
        problem.apply_covariance(gradients.flatten_rows()),
    )


class JointGaussian:
    """The joint Gaussian of a program's tensors. Covariance blocks are emitted lazily."""

    def __init__(self, problem: PropagationProblem, use_sl: bool) -> None:
        self.problem, program = problem, problem.program
        self.means = {program.source: problem.input_mean}
        self.gains: dict[Tensor, LinearMap] = {}
        self._linearizations: dict[Tensor, Linearization] = {}
        self._blocks: dict[tuple[Tensor, Tensor], Value] = {}
        for tensor in program.tensors:
            means = [self.means[x] for x in tensor.inputs]
            result = tensor.operation.linearize(means, self._get_statistics(tensor), use_sl)
            self._linearizations[tensor], self.means[tensor], self.gains[tensor] = (
                result,
                result.mean,
                result.gain,
            )

    def get_block(self, a: Tensor, b: Tensor) -> Value:
        """Cov(a, b), of shape (a.size, b.size)."""
        if a.topological_index > b.topological_index:
            return self.get_block(b, a).T
        if (a, b) not in self._blocks:
            self._blocks[a, b] = self._compute_block(a, b)
        return self._blocks[a, b]

    def _get_statistics(self, tensor: Tensor) -> "DenseStatistics":
        inputs = tensor.inputs
        return DenseStatistics(lambda i, j: self.get_block(inputs[i], inputs[j]), inputs[0].shape)

    def _compute_block(self, a: Tensor, b: Tensor) -> Value:
        problem = self.problem
        if {a, b} <= problem.program.affine:
            # Only noise_std varies here, so ONNX Runtime constant-folds the rest at load time.
            left, right = (
                problem.program.build_jacobian(problem.input_mean.graph, x) for x in (a, b)
            )
            unit_covariance = problem.noise.apply_covariance(left) @ right.T
            return unit_covariance * (problem.noise_std * problem.noise_std)
        if b in problem.program.affine:
            return self._propagate_block(b, a).T
        if a is not b:
            return self._propagate_block(a, b)
        linearization, first = self._linearizations[b], b.inputs[0]
        if linearization.covariance:
            return linearization.covariance(self._get_statistics(b).block)
        if isinstance(b.operation, AffineOperation) and b.operation.has_identity_jacobian:
            return self.get_block(first, first)
        return self._propagate_block(b, b)

    def _propagate_block(self, a: Tensor, b: Tensor) -> Value:
        """Cov(a, b) from a's covariance with b's inputs, which Stein's lemma makes exact."""
        rows = [self.get_block(a, x).reshape(a.size, *x.shape) for x in b.inputs]
        return self.gains[b].jvp(*rows).flatten_rows()


@dataclass(frozen=True)
class DenseStatistics:
    """Statistics of inputs of one `shape`, from the covariance `block` between any two."""

    block: Callable[[int, int], Value]
    shape: Shape

    def get_covariance(self, first: int, second: int) -> Value:
        diagonal = self.block(first, second).diagonal()
        return (diagonal.map("Relu") if first == second else diagonal).reshape(1, *self.shape)

    def get_deviations(self, index: int) -> Value:
        half = generate_directions(SAMPLE_COUNT // 2, math.prod(self.shape))
        points = np.concatenate([half, -half]) @ compute_matrix_square_root(
            self.block(index, index)
        )
        return points.reshape(-1, *self.shape)
