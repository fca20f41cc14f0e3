"""Replace a network of any size by one linear map H, and form H Σ Hᵀ without forming Σ."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ql_tracker.network.graph import Value
from ql_tracker.network.program import LinearMap, Tensor
from ql_tracker.network.strategies.problem import (
    MAX_BATCH_ELEMENTS,
    MAX_STORED_ELEMENTS,
    OutputMoments,
    PropagationProblem,
    generate_directions,
)

DEFAULT_PROBE_COUNT = 16
"""The number of directions that estimate each unit's variance, memory permitting."""
MAX_EXACT_RANK = 64
"""Noise up to this rank is propagated exactly, as a factor."""
MAX_JACOBIAN_SIZE = 2**24
SKETCH_PROBE_COUNT = 256
"""The number of random directions that sketch a Jacobian too large to store."""


def propagate_jacobian(problem: PropagationProblem) -> OutputMoments:
    """Linearize at the mean."""
    values = problem.program.evaluate(problem.input_mean)
    return _propagate_linear(
        problem, values[problem.program.output], problem.program.differentiate_operations(values)
    )


def propagate_sl(problem: PropagationProblem, probes: int | None) -> OutputMoments:
    """The paper's gains and biases, with each unit's variance read from a few directions."""
    program, rank = problem.program, problem.noise.rank
    budget_count = int(
        np.clip(2 * MAX_BATCH_ELEMENTS // program.max_tensor_size, 4, DEFAULT_PROBE_COUNT)
    )
    probes = probes or (rank if rank <= MAX_EXACT_RANK else budget_count)
    means = {program.source: problem.input_mean}
    deviations = {
        program.source: problem.transform_samples(generate_directions(probes, rank))
        * problem.noise_std
    }
    gains = {}
    for tensor in program.tensors:
        statistics = _ProbeStatistics([deviations[x] for x in tensor.inputs])
        result = tensor.operation.linearize(
            [means[x] for x in tensor.inputs], statistics, use_sl=True
        )
        means[tensor], gains[tensor] = result.mean, result.gain
        deviations[tensor] = result.gain.jvp(*statistics.probes)
    return _propagate_linear(problem, means[program.output], gains)


def _propagate_linear(
    problem: PropagationProblem, mean: Value, gains: Mapping[Tensor, LinearMap]
) -> OutputMoments:
    """Apply the linear map in reverse or forward mode, whichever takes fewer passes."""
    program, graph, rank = problem.program, problem.input_mean.graph, problem.noise.rank
    if (
        problem.output_count < rank
        and problem.output_count * program.source.size <= MAX_JACOBIAN_SIZE
    ):
        seeds = (
            problem.build_output_seeds().slice(0, part.start, part.stop)
            for part in problem.split_batches(problem.output_count)
        )
        gradients = (program.vjp(gains, {program.output: seed})[program.source] for seed in seeds)
        rows = graph.concat([part.flatten_rows() for part in gradients], 0)
        cross_covariance = problem.apply_covariance(rows)
        return OutputMoments(
            problem.select_outputs(mean), cross_covariance @ rows.T, cross_covariance
        )
    count = rank if rank * rank <= MAX_STORED_ELEMENTS else SKETCH_PROBE_COUNT
    noise = problem.generate_samples(count)
    tangents = [problem.select_outputs(program.jvp(gains, part)[program.output]) for part in noise]
    factor = graph.concat(tangents, 0)
    average = factor.T * (problem.noise_std * problem.noise_std * (1 / count))
    cross_covariance = average @ graph.concat([part.flatten_rows() for part in noise], 0)
    return OutputMoments(problem.select_outputs(mean), average @ factor, cross_covariance)


@dataclass(frozen=True)
class _ProbeStatistics:
    probes: list[Value]

    def get_covariance(self, first: int, second: int) -> Value:
        a, b = self.probes[first], self.probes[second]
        average = np.full((1, a.shape[0]), 1 / a.shape[0])
        return (average @ (a * b).flatten_rows()).reshape(1, *a.shape[1:])

    def get_deviations(self, index: int) -> Value:
        probes = self.probes[index]
        return probes.graph.concat([probes, probes * -1.0], 0)
