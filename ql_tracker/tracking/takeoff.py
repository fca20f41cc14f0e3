"""Detection of the position at which the drone rested before take-off."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.tracking.odometry import OdometrySample
from ql_tracker.types import NANOSECONDS_PER_SECOND

MIN_REST_DURATION_NS = NANOSECONDS_PER_SECOND
MAX_REST_SPEED = 0.2
"""m/s."""
MAX_REST_TILT_CHANGE = math.radians(0.4)
"""A hover in the stillest air tilts by more than this."""
MAX_REST_CLIMB_RATE = 0.3
"""m/s, between samples: faster than the height of a resting estimator drifts."""
TAKEOFF_HEIGHT = 1.0
"""m above the rest position."""
MAX_TAKEOFF_DURATION_NS = 30 * NANOSECONDS_PER_SECOND


class Takeoff(NamedTuple):
    """When the drone reached `TAKEOFF_HEIGHT`, and where (3,) it had rested."""

    stamp: int
    rest_position: Array
    height_variance: float
    is_declared: bool = False
    """Whether the autopilot has reported it, so that it cannot have been a hover."""


class TakeoffDetector:
    """Recognizes odometry that begins at rest and then climbs."""

    def __init__(self) -> None:
        self.takeoff: Takeoff | None = None
        self._first: tuple[int, OdometrySample] | None = None
        self._rest: tuple[int, Array] | None = None
        """The last stamp and position at rest."""
        self._is_resting = self._is_active = True

    def declare_rest(self, stamp: int, position: Array, height_variance: float) -> None:
        """Take a reported rest `position`, unless it repeats the last."""
        known, self._is_active = self.takeoff, False
        if not (
            known
            and known.is_declared
            and math.dist(position, known.rest_position) < TAKEOFF_HEIGHT
        ):
            self.takeoff = Takeoff(stamp, position, float(height_variance), is_declared=True)

    def add_sample(self, stamp: int, sample: OdometrySample) -> None:
        """Take the newest sample."""
        if not self._is_active:
            return
        first_stamp, first = self._first = self._first or (stamp, sample)
        rest_stamp, rest_position = self._rest or (stamp, sample.position)
        climb = sample.position[2] - rest_position[2]
        if self._is_resting:
            tilt_change = np.linalg.norm(_get_up_axis(sample) - _get_up_axis(first))
            max_climb = 0.05 + MAX_REST_CLIMB_RATE * (stamp - rest_stamp) / NANOSECONDS_PER_SECOND
            self._is_resting = bool(
                np.linalg.norm(sample.velocity) < MAX_REST_SPEED
                and tilt_change < MAX_REST_TILT_CHANGE
                and abs(climb) < max_climb
            )
            # Without a reported velocity, only a step over a longer interval reveals a slow climb.
            if self._is_resting and (
                not self._rest or stamp - rest_stamp > MIN_REST_DURATION_NS / 4
            ):
                self._rest = stamp, sample.position
        if self._is_resting:
            return
        has_rested = rest_stamp - first_stamp >= MIN_REST_DURATION_NS
        if has_rested and climb > TAKEOFF_HEIGHT:
            self.takeoff = Takeoff(stamp, rest_position, float(sample.variance[2]))
        is_pending = abs(climb) <= TAKEOFF_HEIGHT and stamp - rest_stamp < MAX_TAKEOFF_DURATION_NS
        self._is_active = has_rested and is_pending


def _get_up_axis(sample: OdometrySample) -> Array:
    """Return the world's z axis in the body frame, which does not depend on the yaw."""
    x, y, z, w = sample.orientation.tolist()
    return np.array([2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)])
