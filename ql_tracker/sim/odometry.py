"""Simulated odometry: the ground truth plus Gauss–Markov drift and white noise."""

import math
from dataclasses import dataclass

import numpy as np

from ql_tracker.geometry.pose import (
    multiply_quaternions,
    quaternion_from_angles,
    rotation_from_quaternion,
)
from ql_tracker.sim.ground_truth import GroundTruthState
from ql_tracker.types import Odometry


@dataclass(frozen=True)
class OdometryNoiseModel:
    """Standard deviations (6,) along the world's x, y and z (m) and about them (rad)."""

    drift_std: tuple[float, ...]
    white_std: tuple[float, ...]
    velocity_std: float
    """Of white noise, m/s."""
    drift_time: float = 30.0
    """The drift's time constant, s."""
    reports_covariance: bool = True
    """If false, the messages' covariances are zero, as MAVROS sends them."""

    @classmethod
    def from_drift(
        cls,
        position_std: float | tuple[float, ...],
        attitude_std_degrees: float | tuple[float, ...],
        reports_covariance: bool = True,
    ) -> "OdometryNoiseModel":
        """Create a model with this drift, for all axes or for each, and a tenth of it as noise."""
        attitude_std = map(math.radians, np.broadcast_to(attitude_std_degrees, 3))
        drift = (*np.broadcast_to(position_std, 3).tolist(), *attitude_std)
        return cls(drift, tuple(std / 10 for std in drift), 0.05, 30.0, reports_covariance)


RECEIVERS = {
    "rtk": OdometryNoiseModel.from_drift((0.03, 0.03, 0.05), (0.2, 0.2, 0.5), False),
    "gps": OdometryNoiseModel.from_drift(1.0, (0.5, 0.5, 2.0), False),
}
"""The odometry of the `field` conditions."""


class OdometrySimulator:
    """Measures states in time order. The drift starts in its stationary distribution."""

    def __init__(self, noise: OdometryNoiseModel, rng: np.random.Generator) -> None:
        self._noise = noise
        self._rng = rng
        self._drift_std, self._white_std = np.array(noise.drift_std), np.array(noise.white_std)
        is_reported = noise.reports_covariance
        self._pose_covariance = np.diag(self._drift_std**2 + self._white_std**2) * is_reported
        self._velocity_covariance = noise.velocity_std**2 * np.eye(3) * is_reported
        self._drift = rng.standard_normal(6)
        self._stamp = 0

    def measure_state(self, state: GroundTruthState) -> Odometry:
        """Return the message for `state`. A reported covariance includes drift and white noise."""
        decay = math.exp((self._stamp - state.stamp) / 1e9 / self._noise.drift_time)
        sample = self._rng.standard_normal(15)
        self._drift = decay * self._drift + math.sqrt(1 - decay**2) * sample[:6]
        self._stamp = state.stamp
        error = self._drift_std * self._drift + self._white_std * sample[6:12]
        attitude_error = quaternion_from_angles(*error[3:].tolist())
        orientation = multiply_quaternions(attitude_error, state.orientation)
        velocity = state.velocity + self._noise.velocity_std * sample[12:]
        return Odometry(
            state.stamp,
            state.position + error[:3],
            orientation,
            velocity @ rotation_from_quaternion(orientation),
            self._pose_covariance,
            self._velocity_covariance,
        )
