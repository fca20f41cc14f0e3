"""Batched multivariate Gaussians, confidence ellipses and mixture reduction."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CHI2_95 = -2 * math.log(0.05)
"""The 95% quantile of the χ² distribution with two degrees of freedom."""

_ADJUGATE_SIGNS = np.array([[1.0, -1.0], [-1.0, 1.0]])


def transpose(matrices: Array) -> Array:
    """Transpose each matrix of a batch (..., m, n)."""
    return matrices.swapaxes(-1, -2)


def multiply_matrix_vector(matrices: Array, vectors: Array) -> Array:
    """Multiply matrices (..., m, n) by vectors (..., n)."""
    return (matrices @ vectors[..., None])[..., 0]


def invert_covariance(covariances: Array) -> tuple[Array, Array]:
    """Return the inverses (..., n, n) and the log determinants (...) of symmetric matrices."""
    if covariances.shape[-1] != 2:
        return np.linalg.inv(covariances), np.linalg.slogdet(covariances)[1]
    # For many 2×2 matrices, the closed form is over five times faster than LAPACK.
    adjugate = transpose(covariances[..., ::-1, ::-1]) * _ADJUGATE_SIGNS
    determinant = (covariances[..., 0, :] * adjugate[..., 0]).sum(-1)
    return adjugate / determinant[..., None, None], np.log(np.abs(determinant))


class Gaussian(NamedTuple):
    """A mean (..., n) and a covariance (..., n, n); the leading axes are batch axes."""

    mean: Array
    covariance: Array

    def select_batch(self, index: Any) -> "Gaussian":
        """Index the batch axes."""
        return Gaussian(self.mean[index], self.covariance[index])

    def get_marginal(self, variables: slice) -> "Gaussian":
        """Return the marginal distribution of a slice of the variables."""
        return Gaussian(self.mean[..., variables], self.covariance[..., variables, variables])

    def transform(self, matrix: Array) -> "Gaussian":
        """Return the distribution of `matrix` (..., m, n) times the variables."""
        covariance = matrix @ self.covariance @ matrix.swapaxes(-1, -2)
        return Gaussian((matrix @ self.mean[..., None])[..., 0], covariance)

    def compute_squared_mahalanobis(self, points: Array) -> Array:
        """Return the squared Mahalanobis distance (...) of `points` (..., n).

        For the ground truth this is the normalized estimation error squared (NEES).
        """
        error = points - self.mean
        return (error * np.linalg.solve(self.covariance, error[..., None])[..., 0]).sum(-1)

    def compute_log_density(self, points: Array) -> Array:
        """Return the log density (...) at `points` (..., n)."""
        log_determinant = np.linalg.slogdet(math.tau * self.covariance)[1]
        return -0.5 * (self.compute_squared_mahalanobis(points) + log_determinant)

    def compute_ellipse_radius(self) -> Array:
        """Return the semi-major axis (...) of the 95% ellipse of the first two variables."""
        return np.sqrt(CHI2_95 * np.linalg.eigvalsh(self.covariance[..., :2, :2])[..., -1])

    def compute_ellipse_points(self, point_count: int = 48) -> Array:
        """Return the closed 95% ellipse (point_count, 2) of the first two variables; no batch."""
        variances, axes = np.linalg.eigh(self.covariance[:2, :2])
        angle = np.linspace(0, math.tau, point_count)
        circle = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
        return self.mean[:2] + circle * np.sqrt(CHI2_95 * variances.clip(0)) @ axes.T


def reduce_mixture(components: Gaussian, weights: Array) -> Gaussian:
    """Moment-match j mixtures (..., j) of the same `components` (..., k).

    Each row of `weights` (..., j, k) sums to one.
    """
    mean = weights @ components.mean
    offset = components.mean[..., None, :, :] - mean[..., None, :]
    between = transpose(offset * weights[..., None]) @ offset
    flat_shape = *components.mean.shape[:-1], components.mean.shape[-1] ** 2
    between += (weights @ components.covariance.reshape(flat_shape)).reshape(between.shape)
    return Gaussian(mean, between)
