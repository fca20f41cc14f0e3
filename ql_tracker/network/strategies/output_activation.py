"""Moment matching for a final softmax, sigmoid, tanh or exp, from the logits' Gaussian.

The covariance identity relies on averaging over many units, which a final activation lacks.
"""

from dataclasses import replace

from ql_tracker.network.linear import LayoutOperation
from ql_tracker.network.program import Program, Tensor
from ql_tracker.network.rules.normalization import Softmax
from ql_tracker.network.rules.pointwise import EXP, SIGMOID, TANH
from ql_tracker.network.strategies.dense import DenseStatistics
from ql_tracker.network.strategies.problem import OutputMoments, PropagationProblem


def find_activation(problem: PropagationProblem) -> Tensor | None:
    """The final activation's tensor, if the output is one or only reshapes one."""
    activation = problem.program.output
    while (
        isinstance(activation.operation, LayoutOperation)
        and activation.operation.has_identity_jacobian
    ):
        activation = activation.inputs[0]
    return (
        activation
        if isinstance(activation.operation, Softmax) or activation.operation in (EXP, SIGMOID, TANH)
        else None
    )


def build_logit_problem(problem: PropagationProblem, activation: Tensor) -> PropagationProblem:
    """The problem for the logits' moments: all of them for a softmax, else the selected ones."""
    output_indices = None if isinstance(activation.operation, Softmax) else problem.output_indices
    return replace(problem, program=Program(activation.inputs[0]), output_indices=output_indices)


def apply_activation(
    problem: PropagationProblem, activation: Tensor, logits: OutputMoments
) -> OutputMoments:
    """The selected outputs' moments, from the solution of `build_logit_problem`."""
    is_softmax = isinstance(activation.operation, Softmax)
    shape = activation.shape if is_softmax else (problem.output_count,)
    statistics = DenseStatistics(lambda i, j: logits.covariance, shape)
    result = activation.operation.linearize(
        [logits.mean.reshape(1, *shape)], statistics, use_sl=False
    )
    assert result.covariance
    select_outputs = (
        problem if is_softmax else replace(problem, output_indices=None)
    ).select_outputs
    cross_covariance = result.gain.jvp(logits.cross_covariance.T.reshape(-1, *shape))
    return OutputMoments(
        select_outputs(result.mean),
        select_outputs(select_outputs(result.covariance(statistics.block)).T),
        select_outputs(cross_covariance).T,
    )
