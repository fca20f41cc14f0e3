"""Moments as sample averages over a fixed ensemble of noisy inputs.

Used when there are too many outputs for one backward pass each, and for narrow layers, whose sums
are too non-Gaussian for moment matching.
"""

import numpy as np

from ql_tracker.network.graph import Value
from ql_tracker.network.program import AffineOperation, Tensor
from ql_tracker.network.strategies.problem import (
    MAX_STORED_ELEMENTS,
    OutputMoments,
    PropagationProblem,
)

MAX_NARROW_WIDTH = 64
MAX_NARROW_MAC_COUNT = 20_000
NARROW_PROBE_COUNT = 2048
MIN_RELATIVE_NOISE = 1e-4
"""Smaller noise-to-signal ratios are amplified to this, to stay above float32 rounding."""


def has_narrow_layers(problem: PropagationProblem) -> bool:
    """Whether a narrow nonlinear layer feeds another, and the non-affine part is cheap."""
    program = problem.program
    nonaffine = [tensor for tensor in program.tensors if tensor not in program.affine]
    nonlinear = [
        tensor for tensor in nonaffine if not isinstance(tensor.operation, AffineOperation)
    ]
    downstream: set[Tensor] = set()
    for tensor in nonaffine:
        if downstream.intersection(tensor.inputs) or (
            tensor in nonlinear and tensor.size <= MAX_NARROW_WIDTH
        ):
            downstream.add(tensor)
    chained = any(downstream.intersection(tensor.inputs) for tensor in nonlinear)
    mac_count = sum(tensor.size * (tensor.operation.mac_count + 4) for tensor in nonaffine)
    return (
        chained
        and mac_count <= MAX_NARROW_MAC_COUNT
        and problem.noise.rank * NARROW_PROBE_COUNT <= MAX_STORED_ELEMENTS
    )


def choose_probe_count(problem: PropagationProblem) -> int:
    """At least 256 probes, and more within a budget of about 10⁹ multiply-accumulates."""
    max_count = np.clip(MAX_STORED_ELEMENTS // problem.noise.rank, 1024, 4096)
    return int(np.clip(1e9 / (problem.program.mac_count + problem.output_count**2), 256, max_count))


def propagate(problem: PropagationProblem, probes: int) -> OutputMoments:
    """The sample moments of the outputs over `probes` inputs.

    The affine prefix maps noise and signal separately. For a fixed noise model the mapped noise is
    constant, and ONNX Runtime computes it once.
    """
    program, graph = problem.program, problem.input_mean.graph
    noiseless, noise = program.evaluate(problem.input_mean), problem.generate_samples(probes)
    gains = program.differentiate_operations(noiseless)
    deviations = [program.jvp(gains, part) for part in noise]

    last = max(program.affine, key=lambda tensor: tensor.topological_index)
    noise_magnitude = _compute_mean_magnitude(deviations[0][last]) * problem.noise_std.map("Abs")
    amplification = (
        _compute_mean_magnitude(noiseless[last]) * MIN_RELATIVE_NOISE / (noise_magnitude + 1e-20)
    ).map("Max", 1.0)
    outputs = []
    for part in deviations:
        start = {
            x: noiseless[x] + part[x] * (problem.noise_std * amplification) for x in program.affine
        }
        outputs.append(problem.select_outputs(program.evaluate_from(start)[program.output]))

    center = problem.select_outputs(noiseless[program.output])
    # Rounding differs between batches; the sign makes zero noise give exactly zero covariance.
    shifts = (graph.concat(outputs, 0) - center) * (noise_magnitude.map("Sign") / amplification)
    shift = shifts.reduce("Mean", 0)
    weighted_residuals = (shifts - shift).T * (1 / probes)
    cross_covariance = (
        weighted_residuals
        @ graph.concat([part.flatten_rows() for part in noise], 0)
        * problem.noise_std
    )
    return OutputMoments(center + shift, weighted_residuals @ (shifts - shift), cross_covariance)


def _compute_mean_magnitude(value: Value) -> Value:
    """The mean magnitude, as a scalar."""
    return value.map("Abs").reshape(-1).reduce("Mean", 0).reshape()
