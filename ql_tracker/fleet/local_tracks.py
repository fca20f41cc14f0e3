"""One drone's newest tracks, as arrays in the common frame."""

from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import Pose
from ql_tracker.types import NANOSECONDS_PER_SECOND, TrackEstimate, TrackState

EXTRAPOLATION_ACCELERATION_STD = 2.0
"""m/s²."""
MIN_VARIANCE = 1e-4
"""m². Keeps every covariance invertible."""


class LocalTracks(NamedTuple):
    """n tracks. Each position's error is the drone's offset plus a part of its own."""

    stamp: int
    """The exposure, on the common clock."""
    estimates: list[TrackEstimate]
    positions: Array
    """(n, 3)"""
    covariances: Array
    """(n, 2, 2): of the own part, which is the error relative to the drone."""
    velocities: Array
    """(n, 2)"""
    velocity_covariances: Array
    is_detected: Array
    """(n,)"""

    @classmethod
    def from_estimates(
        cls, stamp: int, estimates: list[TrackEstimate], origin: Pose
    ) -> "LocalTracks":
        """Convert `estimates` from a frame whose pose in the common frame is `origin`."""
        rotation = origin.rotation[:2, :2]
        positions = np.reshape([e.position.mean for e in estimates], (-1, 3))
        relative = np.reshape([e.relative.covariance for e in estimates], (-1, 3, 3))[:, :2, :2]
        return cls(
            stamp,
            estimates,
            positions @ origin.rotation.T + origin.position,
            rotation @ relative @ rotation.T + MIN_VARIANCE * np.eye(2),
            np.reshape([e.velocity.mean for e in estimates], (-1, 2)) @ rotation.T,
            rotation
            @ np.reshape([e.velocity.covariance for e in estimates], (-1, 2, 2))
            @ rotation.T,
            np.array([e.status is TrackState.TRACKING for e in estimates], bool),
        )

    def extrapolate_to(self, stamp: int) -> "LocalTracks":
        """Move the tracks at constant velocity, forwards or backwards."""
        if not (dt := (stamp - self.stamp) / NANOSECONDS_PER_SECOND):
            return self
        positions, speed_variance = (
            self.positions.copy(),
            (EXTRAPOLATION_ACCELERATION_STD * dt) ** 2,
        )
        positions[:, :2] += dt * self.velocities
        growth = self.velocity_covariances + speed_variance / 4 * np.eye(2)
        return self._replace(
            stamp=stamp,
            positions=positions,
            covariances=self.covariances + dt * dt * growth,
            velocity_covariances=self.velocity_covariances + speed_variance * np.eye(2),
        )
