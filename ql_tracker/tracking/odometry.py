"""Validation of `Odometry` messages as real autopilots send them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import get_yaw, rotation_from_quaternion
from ql_tracker.tracking.settings import OdometrySettings
from ql_tracker.types import Odometry

MAX_COORDINATE = 1e8
"""The largest valid magnitude of a coordinate, in meters or pixels."""
MAX_SPEED = 1e3
"""m/s. A greater velocity is treated as unreported."""
UNKNOWN_VARIANCES = frozenset([9999.0, 99999.0, 999999.0, 1e6, 1e9])
"""The values that drivers send to mean "unknown", as they do zero, negative and non-finite ones."""
MAX_VARIANCES = (1e6,) * 3 + (math.pi**2 / 3,) * 3
"""m² and rad². Greater variances are clipped."""


@dataclass(frozen=True, eq=False)
class OdometrySample:
    """A validated odometry message, in world axes."""

    pose: Array
    """(7,): the position and a unit quaternion."""
    yaw: float
    velocity: Array
    variance: Array
    """(6,), of position and attitude."""
    velocity_variance: float
    reset_count: int | None = None

    @property
    def position(self) -> Array:
        """(3,)"""
        return self.pose[:3]

    @property
    def orientation(self) -> Array:
        """(4,)"""
        return self.pose[3:]


def normalize_quaternion(quaternion: Array) -> Array | None:
    """Return `quaternion` at unit norm; None if its norm is not between 0.5 and 2."""
    norm = math.hypot(*quaternion.tolist())
    return quaternion / norm if 0.5 < norm < 2 else None


def validate_odometry(odometry: Odometry, settings: OdometrySettings) -> OdometrySample | None:
    """Fill in the unreported values from `settings`; return None if the pose is invalid."""
    orientation = normalize_quaternion(odometry.orientation)
    if orientation is None or not math.hypot(*odometry.position.tolist()) < MAX_COORDINATE:
        return None
    rotation = rotation_from_quaternion(orientation)
    velocity = odometry.velocity
    if not math.hypot(*velocity.tolist()) < MAX_SPEED:
        velocity = np.zeros(3)
    elif settings.twist_frame == "body":
        velocity = rotation @ velocity
    configured = _compute_pose_variance(settings.position_std, settings.attitude_std)
    reported = [*odometry.pose_covariance.diagonal().tolist(), odometry.velocity_covariance[0, 0]]
    *variances, velocity_variance = (
        min(value, maximum)
        if settings.use_covariance and 0 < value < math.inf and value not in UNKNOWN_VARIANCES
        else default
        for value, default, maximum in zip(
            reported,
            (*configured, settings.velocity_std**2),
            (*MAX_VARIANCES, MAX_SPEED),
            strict=True,
        )
    )
    return OdometrySample(
        np.concatenate([odometry.position, orientation]),
        get_yaw(rotation),
        velocity,
        np.array(variances),
        velocity_variance,
        odometry.reset_count,
    )


@lru_cache(8)
def _compute_pose_variance(position_std: tuple[float], attitude_std: tuple[float]) -> list[float]:
    return [std**2 for std in (*position_std, *map(math.radians, attitude_std))]
