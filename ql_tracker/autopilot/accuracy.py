"""The odometry's position variance, from the GNSS receiver's reported accuracy."""

import math

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.types import NANOSECONDS_PER_SECOND

RTK_STD = np.array([0.03, 0.03, 0.05])
PLAIN_GNSS_STD = np.array([1.5, 1.5, 1.5])
"""m. Receivers are optimistic, so a reported std is doubled, within these two bounds."""
CONVERGENCE_TIME_S = 5.0
"""The time constant with which an estimator follows a receiver whose accuracy improves."""
FIX_TIMEOUT_S = 2.0
DEAD_RECKONING_DRIFT = 0.5
"""m/s: the growth of the std without a fix."""
MAX_STD = 90.0


class GnssAccuracy:
    """The std rises at once when RTK or the fix is lost, and decays when it returns."""

    def __init__(self) -> None:
        self._reported: Array | None = None
        self._std = np.zeros(3)
        self._stamp: int | None = None
        self._fix_age = 0.0

    def add_report(self, horizontal_std: float, vertical_std: float) -> None:
        """Add the accuracy, m, of a valid fix. Zero or NaN means that it is not reported."""
        std = np.array([horizontal_std, horizontal_std, vertical_std], float)
        if (std > 0).all():
            self._reported = np.maximum(std, np.clip(2 * std, RTK_STD, PLAIN_GNSS_STD))
        elif self._reported is not None:
            self._reported = np.maximum(self._reported, PLAIN_GNSS_STD)
        self._fix_age = 0.0

    def advance_to(self, stamp: int) -> Array:
        """Return the variance (3,) at the odometry's `stamp`; zeros if it was never reported."""
        interval = 0 if self._stamp is None else (stamp - self._stamp) / NANOSECONDS_PER_SECOND
        interval, self._stamp = min(max(interval, 0), FIX_TIMEOUT_S), stamp
        if self._reported is None:
            return np.zeros(3)
        self._fix_age += interval
        std = self._reported
        if self._fix_age > FIX_TIMEOUT_S:
            drift = DEAD_RECKONING_DRIFT * (self._fix_age - FIX_TIMEOUT_S)
            std = np.maximum(std, PLAIN_GNSS_STD) + drift * np.array([1, 1, 0])
        self._std = np.maximum(std, self._std * math.exp(-interval / CONVERGENCE_TIME_S))
        return np.square(np.minimum(self._std, MAX_STD))


def build_pose_covariance(position_variance: Array) -> Array:
    """Return a pose covariance (6, 6) whose attitude part is unreported."""
    return np.diag(np.append(position_variance, np.zeros(3)))
