"""Sensor registration: a Kalman filter of each drone's horizontal position error."""

import math

import numpy as np
from scipy.linalg import block_diag

from ql_tracker.filtering import kalman
from ql_tracker.gaussian import Array, Gaussian

DIFFERENCE_CORRELATION_TIME = 1.0
"""Seconds for which the tracks' own errors persist, so that scans do not average them away."""


class OffsetFilter:
    """The offsets are Gauss–Markov. Tracks that two drones share measure their difference."""

    def __init__(self) -> None:
        self.state = Gaussian(np.zeros(0), np.zeros((0, 0)))
        self._priors: list[Array] = []

    def get_block(self, drone_index: int) -> slice:
        """Return the indices of one drone's offset."""
        return slice(2 * drone_index, 2 * drone_index + 2)

    def add_drone(self) -> None:
        """Append an offset, whose prior the first `predict_offset` gives."""
        self.state = Gaussian(
            np.append(self.state.mean, [0, 0]), block_diag(self.state.covariance, np.zeros((2, 2)))
        )
        self._priors.append(np.zeros((2, 2)))

    def predict_offset(self, drone_index: int, dt: float, prior: Array, drift_time: float) -> None:
        """Advance one offset by `dt` seconds, to the stationary covariance `prior` (2, 2)."""
        block, previous = self.get_block(drone_index), self._priors[drone_index]
        ratio = np.trace(prior) / max(np.trace(previous), 1e-300)
        retention = math.exp(-dt / drift_time) * min(ratio, 1.0)
        scale = np.ones(len(self.state.mean))
        scale[block] = retention
        covariance = self.state.covariance * np.outer(scale, scale)
        variances, axes = np.linalg.eigh(prior - retention**2 * previous)
        covariance[block, block] += axes * variances.clip(0) @ axes.T
        self.state, self._priors[drone_index] = Gaussian(self.state.mean * scale, covariance), prior

    def build_difference_matrix(self, first: int, second: int) -> Array:
        """Return the matrix (2, n) that gives the offset of `first` minus that of `second`."""
        identity = np.eye(len(self.state.mean))
        return identity[self.get_block(first)] - identity[self.get_block(second)]

    def update_difference(self, first: int, second: int, difference: Gaussian, dt: float) -> None:
        """Update by the measured `difference` of two offsets, `dt` seconds after the last."""
        inflation = max(1.0, DIFFERENCE_CORRELATION_TIME / dt)
        model = kalman.build_linear_model(self.build_difference_matrix(first, second), self.state)
        measurement = Gaussian(difference.mean, inflation * difference.covariance)
        self.state = kalman.update_state(self.state, model, measurement)
