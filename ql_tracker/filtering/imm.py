"""Mixing and combination in an interacting multiple-model (IMM) filter."""

from ql_tracker.gaussian import Array, Gaussian, reduce_mixture, transpose


def mix_modes(
    states: Gaussian, mode_probabilities: Array, mode_transition_matrix: Array
) -> tuple[Gaussian, Array]:
    """Return the mixed `states` (..., m) and the predicted `mode_probabilities` (..., m)."""
    joint = transpose(mode_probabilities[..., None] * mode_transition_matrix) + 1e-300
    predicted = joint.sum(-1)
    return reduce_mixture(states, joint / predicted[..., None]), predicted


def combine_modes(states: Gaussian, mode_probabilities: Array) -> Gaussian:
    """Moment-match the modes of `states` (..., m) to one Gaussian (...)."""
    mean, covariance = reduce_mixture(states, mode_probabilities[..., None, :])
    return Gaussian(mean[..., 0, :], covariance[..., 0, :, :])
