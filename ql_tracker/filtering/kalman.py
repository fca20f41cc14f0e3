"""Kalman prediction, update (plain, probabilistic and Schmidt's) and smoothing."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.filtering.linearization import ZERO_COVARIANCE, LinearizedModel
from ql_tracker.gaussian import (
    Array,
    Gaussian,
    invert_covariance,
    multiply_matrix_vector,
    transpose,
)


class Transition(NamedTuple):
    """x′ = matrix·x + w, where w has covariance `noise`; both are (..., n, n)."""

    matrix: Array
    noise: Array


class Innovation(NamedTuple):
    """The innovations y − E[y] of c measurements, with innovation covariances S."""

    cross_covariance: Array
    """Cov[x, y], (..., n, m)."""
    precision: Array
    """S⁻¹, (..., c, m, m)."""
    weighted_innovation: Array
    """S⁻¹(y − E[y]), (..., c, m)."""
    squared_mahalanobis: Array
    """The normalized innovation squared (NIS), (..., c)."""
    log_likelihood: Array
    """(..., c)"""


def predict_state(state: Gaussian, transition: Transition) -> Gaussian:
    """x′ = Fx, P′ = FPFᵀ + Q."""
    mean, covariance = state.transform(transition.matrix)
    return Gaussian(mean, covariance + transition.noise)


def build_linear_model(matrix: Array, state: Gaussian) -> LinearizedModel:
    """Return the measurement model y = `matrix`·x."""
    return LinearizedModel(multiply_matrix_vector(matrix, state.mean), matrix, ZERO_COVARIANCE)


def compute_innovation(
    state: Gaussian, model: LinearizedModel, measurements: Gaussian
) -> Innovation:
    """Compare `measurements`, of means (..., c, m) and covariances (..., c, m, m), to `model`."""
    cross_covariance = state.covariance @ transpose(model.jacobian)
    predicted_covariance = model.jacobian @ cross_covariance + model.error_covariance
    innovation_covariance = predicted_covariance[..., None, :, :] + measurements.covariance
    innovation = measurements.mean - model.mean[..., None, :]
    precision, log_determinant = invert_covariance(innovation_covariance)
    weighted = (precision * innovation[..., None, :]).sum(-1)
    log_determinant += innovation.shape[-1] * math.log(math.tau)
    nis = (weighted * innovation).sum(-1)
    return Innovation(cross_covariance, precision, weighted, nis, -0.5 * (nis + log_determinant))


def update_pda(
    state: Gaussian, innovation: Innovation, weights: Array, consider_mask: Array | None = None
) -> Gaussian:
    """Update by probabilistic data association (PDA), where measurement j has probability βⱼ.

    With C the cross-covariance, aⱼ the weighted innovations and a = Σβⱼaⱼ:
    x′ = x + Ca and P′ = P − C(ΣβⱼSⱼ⁻¹)Cᵀ + C(Σβⱼaⱼaⱼᵀ − aaᵀ)Cᵀ.
    The `weights` β (..., c) sum to less than one if all measurements may be clutter; a single
    weight of one gives the plain Kalman update. Variables that are 1 in `consider_mask` (n,) are
    consider parameters of a Schmidt–Kalman filter: their mean and covariance do not change.
    """
    cross, precision, innovations, *_ = innovation
    estimated = cross if consider_mask is None else cross * (1 - consider_mask[:, None])
    weighted = weights[..., None] * innovations
    combined = weighted.sum(-2)
    spread_of_innovations = (
        transpose(weighted) @ innovations - combined[..., :, None] * combined[..., None, :]
    )
    information = (weights[..., None, None] * precision).sum(-3)
    factor = estimated @ spread_of_innovations - (2 * cross - estimated) @ information
    covariance = state.covariance + factor @ transpose(estimated)
    mean = state.mean + multiply_matrix_vector(estimated, combined)
    return Gaussian(mean, 0.5 * (covariance + transpose(covariance)))


def update_state(state: Gaussian, model: LinearizedModel, measurement: Gaussian) -> Gaussian:
    """Apply the plain Kalman update for one `measurement`."""
    innovation = compute_innovation(state, model, measurement.select_batch(None))
    return update_pda(state, innovation, np.ones(1))


def smooth_rts_step(
    state: Gaussian, cross_covariance: Array, predicted: Gaussian, smoothed: Gaussian
) -> Gaussian:
    """Apply one backward step of the Rauch–Tung–Striebel (RTS) smoother.

    The filtered `state` has `cross_covariance` with `predicted`, which smooths to `smoothed`.
    """
    std = np.sqrt(predicted.covariance.diagonal().clip(1e-30))
    scale = np.outer(std, std)
    precision = np.linalg.pinv(predicted.covariance / scale, 1e-12, hermitian=True) / scale
    gain = cross_covariance @ precision
    return Gaussian(
        state.mean + gain @ (smoothed.mean - predicted.mean),
        state.covariance + gain @ (smoothed.covariance - predicted.covariance) @ gain.T,
    )
