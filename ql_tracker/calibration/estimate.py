"""The calibration as the tracks use it: a correction, and consider parameters."""

from typing import NamedTuple

import numpy as np

from ql_tracker.calibration.platform_errors import DRIFT, ERROR_LAYOUT, TIME_OFFSET
from ql_tracker.calibration.state import CalibratorState, compute_drift_transition
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.terrain import Terrain, TerrainPatch


class CalibrationEstimate(NamedTuple):
    """The joint posterior of the platform's errors and the terrain's support heights."""

    stamp: int
    errors: Gaussian
    """In the order of `ERROR_LAYOUT`."""
    terrain: Terrain
    terrain_covariance: Array
    """(m, m)"""
    cross_covariance: Array
    """(m, 12): of the support heights with the errors."""
    drift_variance: Array
    """(6,): the stationary variance at `stamp`."""
    ambiguity_std: float = 0.0
    """m. A further error of all heights, while it is unclear which surface is the ground."""

    @classmethod
    def from_state(cls, state: CalibratorState) -> "CalibrationEstimate":
        """Marginalize the clones and the landmarks."""
        layout, (mean, covariance) = state.layout, state.gaussian
        return cls(
            state.stamp,
            Gaussian(mean[layout.errors].copy(), covariance[layout.errors, layout.errors].copy()),
            state.terrain,
            covariance[layout.terrain, layout.terrain].copy(),
            covariance[layout.terrain, layout.errors].copy(),
            state.drift_variance,
        )

    @property
    def time_offset_ns(self) -> int:
        """The estimated exposure time minus the stamp."""
        return round(self.errors.mean[TIME_OFFSET] * 1e9)

    def compute_heights(self, points: Array) -> Gaussian:
        """Return the joint distribution of the ground's z at `points` (n, 2)."""
        terrain, patch = self.terrain, self.terrain.get_patch(points)
        cross = terrain.prior.compute_covariance(terrain.support_points, points)[0]
        covariance = terrain.prior.compute_covariance(points, points)[0] - patch.weights @ cross
        covariance += patch.weights @ self.terrain_covariance @ patch.weights.T
        return Gaussian(patch.height, covariance + self.ambiguity_std**2)

    def compute_covariance(
        self, patch: TerrainPatch, stamp: int, drift_variance: Array, drift_time: float
    ) -> Array:
        """Return the covariance (n, 13, 13) at `stamp` of the errors and each point's height."""
        dt, size = max(stamp - self.stamp, 0) / 1e9, ERROR_LAYOUT.size
        retention, noise = np.ones(size), np.zeros(size)
        retention[DRIFT], noise[DRIFT] = compute_drift_transition(
            dt, self.drift_variance, drift_variance, drift_time
        )
        covariance = np.empty((len(patch.height), size + 1, size + 1))
        errors = self.errors.covariance * (retention[:, None] * retention)
        covariance[:, :size, :size] = errors + ERROR_LAYOUT.identity * noise
        cross = patch.weights @ self.cross_covariance * retention
        covariance[:, size, :size] = covariance[:, :size, size] = cross
        support_variance = ((patch.weights @ self.terrain_covariance) * patch.weights).sum(1)
        covariance[:, size, size] = (
            support_variance + patch.residual_variance + self.ambiguity_std**2
        )
        return covariance
