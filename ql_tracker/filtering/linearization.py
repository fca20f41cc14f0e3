"""Four linearizers of a function of a Gaussian. The same Kalman update takes each result."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from ql_tracker.gaussian import Array, Gaussian, transpose


class LinearizedModel(NamedTuple):
    """f(x) ≈ mean + jacobian·(x − E[x]) + e, where e has covariance `error_covariance`."""

    mean: Array
    """(..., m)"""
    jacobian: Array
    """H, (..., m, n)."""
    error_covariance: Array
    """(..., m, m), or a scalar zero."""


class DifferentiableFunction(Protocol):
    """A differentiable map of points (..., n)."""

    def __call__(self, points: Array) -> Array:
        """Return the values (..., m)."""

    def differentiate(self, points: Array) -> tuple[Array, Array]:
        """Return the values (..., m) and the Jacobians (..., m, n)."""


Linearizer = Callable[[DifferentiableFunction, Gaussian], LinearizedModel]

ZERO_COVARIANCE = np.zeros(())


def linearize_stochastic(function: DifferentiableFunction, prior: Gaussian) -> LinearizedModel:
    """Quasilinear filter: mean = E[f(x)] and jacobian = E[f′(x)], by cubature."""
    unit_points, weights = _build_sigma_points(prior.mean.shape[-1], 0.0)
    points = prior.mean[..., None, :] + unit_points @ _factor_covariance(prior)
    values, jacobians = function.differentiate(points)
    jacobian = weights @ jacobians.reshape(*values.shape[:-1], -1)
    jacobian = jacobian.reshape(jacobians[..., 0, :, :].shape)
    return LinearizedModel(weights @ values, jacobian, ZERO_COVARIANCE)


def linearize_taylor(function: DifferentiableFunction, prior: Gaussian) -> LinearizedModel:
    """Extended Kalman filter (EKF): mean = f(E[x]) and jacobian = f′(E[x])."""
    return LinearizedModel(*function.differentiate(prior.mean), ZERO_COVARIANCE)


def linearize_unscented(
    function: DifferentiableFunction, prior: Gaussian, kappa: float = 1.0
) -> LinearizedModel:
    """Unscented Kalman filter (UKF): statistical linear regression on Julier's sigma points."""
    unit_points, weights = _build_sigma_points(prior.mean.shape[-1], kappa)
    factor = _factor_covariance(prior)
    values = function(prior.mean[..., None, :] + unit_points @ factor)
    mean = weights @ values
    slope = (unit_points.T * weights) @ values
    residuals = values - mean[..., None, :] - unit_points @ slope
    error_covariance = (transpose(residuals) * weights) @ residuals
    return LinearizedModel(mean, transpose(np.linalg.solve(factor, slope)), error_covariance)


def linearize_cubature(function: DifferentiableFunction, prior: Gaussian) -> LinearizedModel:
    """Cubature Kalman filter (CKF): `linearize_unscented` without the central point."""
    return linearize_unscented(function, prior, kappa=0.0)


LINEARIZERS: dict[str, Linearizer] = {
    "quasilinear": linearize_stochastic,
    "extended": linearize_taylor,
    "unscented": linearize_unscented,
    "cubature": linearize_cubature,
}


@cache
def _build_sigma_points(size: int, kappa: float) -> tuple[Array, Array]:
    """Return points (p, size) and weights (p,) that match the unit Gaussian to third order."""
    points = math.sqrt(size + kappa) * np.vstack([np.eye(size), -np.eye(size), np.zeros(size)])
    weights = np.append(np.full(2 * size, 0.5), kappa) / (size + kappa)
    return points[weights != 0], weights[weights != 0]


def _factor_covariance(prior: Gaussian) -> Array:
    """Return the upper Cholesky factor of the covariance, which may be singular."""
    covariance = prior.covariance
    scale, offset = _build_regularization(covariance.shape[-1])
    return transpose(np.linalg.cholesky(covariance * scale + offset))


@cache
def _build_regularization(size: int) -> tuple[Array, Array]:
    return 1 + 1e-12 * np.eye(size), 1e-14 * np.eye(size)
