"""Moments of a network of any size, from its gradients at a few fixed noisy inputs.

For Gaussian noise, Cov(f, g) = ∫₀¹ K(ρ) dρ with K(ρ) = E[∇f(X)ᵀ Σ ∇g(X′)], where the noise of X
and X′ has correlation ρ. The paper's method approximates K(0), and the Jacobian method K(1).
The inner product is self-averaging over the pixels, so a few inputs match a hundred Monte Carlo
samples. Each pair of inputs estimates K at its ρ, and a quadrature rule combines the estimates.
"""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network.activations import VARIANCE_EPSILON
from ql_tracker.network.graph import Value
from ql_tracker.network.linear import LayoutOperation
from ql_tracker.network.program import Program, Tensor
from ql_tracker.network.strategies.problem import (
    OutputMoments,
    PropagationProblem,
    generate_directions,
)
from ql_tracker.network.strategies.receptive_field import crop_to_receptive_field

ANTITHETIC_RULE = {-1.0: -0.25, 0.0: 1.09, 1.0: 0.16}
"""Quadrature weights of K(ρ) for independent inputs and their antithetic copies.

Within 4% for a ReLU at zero; otherwise fitted to deep networks, where K(1) ≈ 5 K(0).
"""
LOBATTO_RULE = {0.0: 2 / 9, 0.6: 25 / 36, 1.0: 1 / 12}
"""Exact for a quadratic K. It needs inputs in groups of four, so it is used from 16 probes."""
INDEPENDENT_RULE, CONVEXITY_CORRECTION = {0.0: 0.85, 1.0: 0.15}, 0.22
"""For independent inputs only, fitted to deep networks.

K's convexity grows with K(1) / K(0), so K(1) gains the weight CONVEXITY_CORRECTION · K(0) / K(1).
"""
MAX_SAMPLE_WEIGHT, HALF_WEIGHT_RELATIVE_VARIANCE = 0.25, 0.1
"""The sample variance's maximum weight, and the relative variance of |∇f|² that halves it."""
FORWARD_PASS_BUDGET, MASK_MAC_COUNT = 18, 65
"""A large network's budget in forward passes, and the cost of masking one element."""
MAP_PROBE_COUNTS = 3, 10
"""For a feature-map cell: the minimum backward passes to the input, and to the bottleneck."""
MAX_CACHED_ELEMENTS = 2**16
"""The maximum size of one batched tensor that stays in the CPU cache."""


class ProbeDesign(NamedTuple):
    """The probe inputs, as `mixtures` (s, m) of independent noise, and their quadrature rule."""

    mixtures: Array
    rule: dict[float, float]
    backward_count: int
    """The first `backward_count` inputs are backpropagated to the network's input."""
    bottleneck: Tensor | None = None
    """All m independent inputs are backpropagated to this tensor."""

    def get_pair_weights(self, count: int, rule: dict[float, float] | None = None) -> Array:
        """The weight (count, count) of each pair among the first `count` inputs."""
        correlations = self.mixtures[:count] @ self.mixtures[:count].T
        pairs = [(w, np.isclose(correlations, rho)) for rho, w in (rule or self.rule).items()]
        return np.asarray(sum(weight * mask / mask.sum() for weight, mask in pairs))

    def integrate_variances(self, products: Value) -> Value:
        """The integral (1, k) for each output, from the gradients' inner `products`."""
        count = products.shape[1]
        variances = _integrate_products(products, self.get_pair_weights(count)).diagonal()
        if self.rule is not INDEPENDENT_RULE:
            return variances
        low, high = (
            _integrate_products(products, self.get_pair_weights(count, {r: 1})).diagonal()
            for r in (0, 1)
        )
        return (
            variances
            + (high - low)
            * (low / (high + VARIANCE_EPSILON)).map("Clip", 0.0, 1.0)
            * CONVEXITY_CORRECTION
        )

    def get_antithetic_indices(self) -> Array:
        """The inputs that form antithetic pairs. Their mean is exact for a linear network."""
        return np.flatnonzero(np.isclose(self.mixtures @ self.mixtures.T, -1).any(0))


def choose_design(
    problem: PropagationProblem, full_program: Program, probes: int | None
) -> ProbeDesign:
    """Antithetic inputs: `probes`, or as many as cost about 10⁹ multiply-accumulates.

    `full_program` is the program before `crop_to_receptive_field`.
    """
    budget_count = int(min(1e9 / (full_program.mac_count * (1 + problem.output_count) + 1), 32))
    if probes is None and budget_count <= 4:
        return _choose_low_cost_design(problem, full_program)
    probes = probes or budget_count
    half: Array
    if probes < 16:
        rule, half = ANTITHETIC_RULE, np.eye(max(probes // 2, 2))
    else:
        rule, half = LOBATTO_RULE, np.kron(np.eye(probes // 4), [[1.0, 0.0], [0.6, 0.8]])
    return ProbeDesign(np.kron(half, [[1.0], [-1.0]]), rule, 2 * len(half))


def _choose_low_cost_design(problem: PropagationProblem, full_program: Program) -> ProbeDesign:
    """For a large network: independent inputs, plus two antithetic ones for the mean only.

    A feature-map cell depends on few late units, so it self-averages less. It gets extra inputs,
    backpropagated only to the bottleneck, where they rescale the variances.
    """
    mask_cost_ratio = (
        MASK_MAC_COUNT
        * sum(tensor.size for tensor in full_program.tensors)
        / full_program.mac_count
    )
    count = backward_count = max(
        int(FORWARD_PASS_BUDGET / ((1 + problem.output_count) * (1 + mask_cost_ratio))), 2
    )
    bottleneck = None
    if _is_feature_map(full_program.output):
        bottleneck, backward_count = (
            _find_bottleneck(problem.program),
            max(backward_count, MAP_PROBE_COUNTS[0]),
        )
        count = max(backward_count, MAP_PROBE_COUNTS[1]) if bottleneck else backward_count
    mixtures = np.vstack([np.eye(count), -np.eye(2, count)])
    return ProbeDesign(mixtures, INDEPENDENT_RULE, backward_count, bottleneck)


def propagate(problem: PropagationProblem, probes: int | None) -> OutputMoments:
    """Run one forward pass per input, and one backward pass per output at the leading inputs."""
    full_program, problem = problem.program, crop_to_receptive_field(problem)
    design = choose_design(problem, full_program, probes)
    program, graph, noise_variance = (
        problem.program,
        problem.input_mean.graph,
        problem.noise_std * problem.noise_std,
    )
    mixtures, backward_count = design.mixtures, design.backward_count
    standard = mixtures @ generate_directions(mixtures.shape[1], problem.noise.rank)
    is_unbatched = backward_count < len(mixtures)
    points = [
        program.evaluate(
            problem.input_mean + problem.transform_samples(standard[part]) * problem.noise_std
        )
        for part in problem.split_batches(len(standard), 1 if is_unbatched else MAX_CACHED_ELEMENTS)
    ]
    gradients = _compute_gradients(problem, points[:backward_count], program.source)
    weighted_gradients = [
        [problem.noise.apply_covariance(rows) for rows in batch] for batch in gradients
    ]
    products = best_products = _compute_inner_products(weighted_gradients, gradients)
    variances = design.integrate_variances(products)
    if design.bottleneck:
        bottleneck_gradients = _compute_gradients(
            problem, points[: mixtures.shape[1]], design.bottleneck
        )
        best_products = _compute_inner_products(bottleneck_gradients, bottleneck_gradients)
        shared = best_products.slice(1, 0, backward_count).slice(3, 0, backward_count)
        ratio = design.integrate_variances(best_products) / (
            design.integrate_variances(shared) + VARIANCE_EPSILON
        )
        variances *= ratio.map("Clip", 0.1, 10.0)

    outputs = graph.concat([problem.select_outputs(values[program.output]) for values in points], 0)
    first, second = np.nonzero(np.triu(mixtures @ mixtures.T == 0))
    differences = outputs.take(0, first) - outputs.take(0, second)
    sample_variances = (differences * differences).reduce("Mean", 0) / (
        noise_variance * 2.0 + VARIANCE_EPSILON
    )
    variances += (sample_variances - variances) * _compute_sample_weight(best_products)

    # The weight matrix is indefinite. Taking correlations from its PSD part keeps the result PSD.
    eigenvalues, eigenvectors = np.linalg.eigh(design.get_pair_weights(backward_count))
    psd_covariance = _integrate_products(
        products, eigenvectors * eigenvalues.clip(0) @ eigenvectors.T
    )
    scale = (
        (variances / (psd_covariance.diagonal() + VARIANCE_EPSILON))
        .map("Clip", 0.05, 20.0)
        .map("Sqrt")
    )
    mean_gradients = [
        graph.concat(rows, 0).reduce("Mean", 0) for rows in zip(*weighted_gradients, strict=True)
    ]
    covariance = psd_covariance * (scale.T * scale) * noise_variance
    mean = outputs.take(0, design.get_antithetic_indices()).reduce("Mean", 0)
    return OutputMoments(mean, covariance, graph.concat(mean_gradients, 0) * noise_variance)


def _compute_sample_weight(products: Value) -> Value:
    """The weight (1, k) of the outputs' sample variance against the gradient-based estimate.

    It grows with the dispersion of the gradient norms. The two estimates' errors are negatively
    correlated, since steep regions lie in the middle of the output range.
    """
    count, points = products.shape[:2]
    sizes = products.reshape(count * points, -1).diagonal().reshape(count, points)
    relative = sizes / (sizes.reduce("Mean", 1) + VARIANCE_EPSILON) - 1.0
    relative_variance = (relative * relative).reduce("Mean", 1).T
    return (
        MAX_SAMPLE_WEIGHT * relative_variance / (relative_variance + HALF_WEIGHT_RELATIVE_VARIANCE)
    )


def _is_feature_map(tensor: Tensor) -> bool:
    while isinstance(tensor.operation, LayoutOperation):
        tensor = tensor.inputs[0]
    return math.prod(tensor.shape[2:]) > 1


def _find_bottleneck(program: Program) -> Tensor | None:
    """The smallest cut tensor between 60% and 90% of the program's cost."""
    cost_fraction, results = 0.0, []
    for index, tensor in enumerate(program.tensors):
        cost_fraction += tensor.size * tensor.operation.mac_count / program.mac_count
        later_inputs = (x for later in program.tensors[index + 1 :] for x in later.inputs)
        if 0.6 < cost_fraction < 0.9 and all(
            x.topological_index >= tensor.topological_index for x in later_inputs
        ):
            results.append(tensor)
    return min(results, key=lambda tensor: tensor.size, default=None)


def _compute_gradients(
    problem: PropagationProblem, points: list[dict[Tensor, Value]], with_respect_to: Tensor
) -> list[list[Value]]:
    """The gradients (batch, with_respect_to.size) for each batch of points and each output."""
    program, results = problem.program, []
    for values in points:
        maps, shape = program.differentiate_operations(values), values[program.output].shape
        seeds = (
            problem.build_output_seeds().slice(0, n, n + 1).expand(*shape)
            for n in range(problem.output_count)
        )
        results.append(
            [
                program.vjp(maps, {program.output: s}, [with_respect_to])[
                    with_respect_to
                ].flatten_rows()
                for s in seeds
            ]
        )
    return results


def _compute_inner_products(left: list[list[Value]], right: list[list[Value]]) -> Value:
    """All inner products (outputs, points, outputs, points) between two sets of gradients."""
    outputs = [n for batch in left for n, rows in enumerate(batch) for _ in range(rows.shape[0])]
    order, count = np.argsort(outputs, kind="stable"), len(left[0])
    a, b = (
        _split_into_blocks([rows for batch in side for rows in batch]) for side in (left, right)
    )
    products = (a @ b.T).reduce("Sum", 0).take(1, order).take(2, order)
    return products.reshape(count, len(order) // count, count, -1)


def _integrate_products(products: Value, weights: Array) -> Value:
    return (products * weights[None, :, None]).reduce("Sum", 1, 3).flatten_rows()


def _split_into_blocks(parts: list[Value]) -> Value:
    """Stack all rows as (blocks, rows, length): MatMul is slow on very long rows."""
    size = parts[0].shape[1]
    length = max((n for n in range(100, 1000) if size % n == 0 and size > 10_000), default=size)
    blocks = [part.reshape(part.shape[0], -1, length).transpose(1, 0, 2) for part in parts]
    return blocks[0].graph.concat(blocks, 1)
