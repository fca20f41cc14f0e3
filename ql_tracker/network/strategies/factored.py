"""Moments of a chain of wide dense layers, without any product of two full matrices.

The forward pass needs only each unit's variance and the strong correlations, so it carries a few
principal directions and a diagonal remainder. A backward pass then gives the outputs' covariance:
the input's through all the gains, plus each layer's residual through the gains after it.
"""

import itertools

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network.activations import VARIANCE_EPSILON, UnaryOperation, build_diagonal_map
from ql_tracker.network.elementwise import ElementwiseAffineOperation
from ql_tracker.network.graph import Graph, Value
from ql_tracker.network.loading import open_session
from ql_tracker.network.noise import ImageNoise, Noise
from ql_tracker.network.program import AffineOperation, Program, Tensor
from ql_tracker.network.strategies.dense import MAX_LAYER_WIDTH
from ql_tracker.network.strategies.problem import OutputMoments, PropagationProblem

FACTOR_RANK = 48
MIN_LAYER_WIDTH = 192
MAX_OUTPUT_COUNT = 64


def is_applicable(problem: PropagationProblem, noise: Noise) -> bool:
    """Whether the noise is fixed, and the network a chain with several hidden layers, all wide."""
    program = problem.program
    chain = _get_chain(program)
    activations = [tensor for tensor in chain if isinstance(tensor.operation, UnaryOperation)]
    return (
        isinstance(noise, ImageNoise)
        and not noise.variance_map
        and problem.output_count <= MAX_OUTPUT_COUNT
        and len(activations) > 1
        and all(MIN_LAYER_WIDTH <= tensor.size <= MAX_LAYER_WIDTH for tensor in activations)
        and activations[0].size * max(tensor.size for tensor in program.affine)
        <= 8 * MAX_LAYER_WIDTH**2
        and all(b.inputs == (a,) for a, b in itertools.pairwise(chain))
        and all(map(_is_supported, chain[1:]))
    )


def propagate(problem: PropagationProblem, noise: Noise) -> OutputMoments:
    """The factor (FACTOR_RANK, *S) and the remainder (1, *S) are for `noise_std` = 1."""
    program, graph, noise_variance = (
        problem.program,
        problem.input_mean.graph,
        problem.noise_std * problem.noise_std,
    )
    first, *chain = _get_chain(program)
    noiseless = program.evaluate(problem.input_mean)
    gains, mean, first_covariance = (
        program.differentiate_operations(noiseless),
        noiseless[first],
        _compute_affine_covariance(program, first, noise),
    )
    eigenvalues, eigenvectors = np.linalg.eigh(first_covariance.astype(float))
    principal = (eigenvectors * np.sqrt(eigenvalues.clip(0))).T[-FACTOR_RANK:]
    factor = graph.add_constant(principal.reshape(-1, *first.shape))
    residual_variances = (first_covariance.diagonal() - (principal**2).sum(0)).clip(0)
    remainder, layers = graph.add_constant(residual_variances.reshape(1, *first.shape)), []
    for tensor in chain:
        operation = tensor.operation
        if isinstance(operation, UnaryOperation):
            variance = (factor * factor).reduce("Sum", 0) + remainder
            mean, gain, higher_order_terms = operation.compute_moments(
                mean, variance * noise_variance
            )
            layers.append(
                (
                    tensor,
                    (factor / (variance + VARIANCE_EPSILON).map("Sqrt")).flatten_rows(),
                    higher_order_terms,
                )
            )
            gains[tensor], remainder = build_diagonal_map(gain), remainder * gain * gain
            for term in higher_order_terms:
                remainder += term * term / (noise_variance + VARIANCE_EPSILON)
        elif isinstance(operation, AffineOperation) and operation.matrix is not None:
            mean = operation.apply(mean)
            remainder = (remainder.flatten_rows() @ operation.matrix**2).reshape(1, *tensor.shape)
        else:
            mean, remainder = operation.apply(mean), gains[tensor].jvp(gains[tensor].jvp(remainder))
        factor = gains[tensor].jvp(factor)

    def get_output_jacobian(tensor: Tensor) -> Value:
        return program.vjp(gains, {program.output: problem.build_output_seeds()}, stop=[tensor])[
            tensor
        ].flatten_rows()

    covariance = (
        get_output_jacobian(first)
        @ first_covariance
        @ get_output_jacobian(first).T
        * noise_variance
    )
    for tensor, normalized_factor, higher_order_terms in layers:
        # The factor explains only a part of each unit's correlation with itself.
        correlation, self_correlation = (
            normalized_factor.T @ normalized_factor,
            (normalized_factor * normalized_factor).reduce("Sum", 0),
        )
        correlation_power, self_correlation_power = correlation, self_correlation
        for term in higher_order_terms:
            correlation_power, self_correlation_power = (
                correlation_power * correlation,
                self_correlation_power * self_correlation,
            )
            scaled = get_output_jacobian(tensor) * term.flatten_rows()
            covariance += (
                scaled @ correlation_power + scaled * (1.0 - self_correlation_power)
            ) @ scaled.T
    return OutputMoments(
        problem.select_outputs(mean),
        covariance,
        problem.apply_covariance(get_output_jacobian(program.source)),
    )


def _get_chain(program: Program) -> list[Tensor]:
    """The input of the first nonlinear operation, followed by all non-affine tensors."""
    nonaffine = [tensor for tensor in program.tensors if tensor not in program.affine]
    return [nonaffine[0].inputs[0], *nonaffine] if nonaffine else []


def _is_supported(tensor: Tensor) -> bool:
    operation = tensor.operation
    if isinstance(operation, AffineOperation):
        return (
            operation.has_identity_jacobian
            or operation.matrix is not None
            or isinstance(operation, ElementwiseAffineOperation)
        )
    return isinstance(operation, UnaryOperation) and operation.has_moments


def _compute_affine_covariance(program: Program, tensor: Tensor, noise: Noise) -> Array:
    """The covariance, at `noise_std` = 1, of a tensor that is affine in the input."""
    graph = Graph()
    rows = program.build_jacobian(graph, tensor)
    model = graph.build_model(
        {
            "covariance": noise.build_operator(graph, program.source.shape).apply_covariance(rows)
            @ rows.T
        }
    )
    return open_session(model, optimize=False).run(None, {})[0]
