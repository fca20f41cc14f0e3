"""Decides whether the target may be sent to the autopilot, and in which coordinates."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.autopilot.georeference import Georeference
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import rotation_from_quaternion
from ql_tracker.messages.autopilot_settings import OutputSettings
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Odometry, TrackEstimate, TrackState

MAV_FRAME_LOCAL_NED, MAV_FRAME_BODY_FRD = 1, 12
MIN_PERIODS_NS = {"landing": 18_000_000, "follow": 90_000_000}
"""About 50 Hz and 10 Hz."""
MAX_STD_AT_CONTACT = 0.3
"""m. The autopilot takes the target as exact, so a less certain one is withheld."""


class LandingTarget(NamedTuple):
    """The contents of a LANDING_TARGET, before the conversion to NED or FRD."""

    stamp: int
    frame: int
    """MAV_FRAME_LOCAL_NED for PX4, MAV_FRAME_BODY_FRD for ArduPilot."""
    position: Array
    """(3,), m: east-north-up from the origin, or forward-left-up from the drone."""
    distance: float


class FollowTarget(NamedTuple):
    """The contents of a FOLLOW_TARGET."""

    stamp: int
    latitude: float
    longitude: float
    amsl_altitude: float
    velocity: Array
    """(3,), m/s, east-north-up."""


class TargetOutput:
    """Predicts the target to the newest odometry, so that the camera's latency is compensated."""

    def __init__(
        self, settings: OutputSettings, tracker: Tracker, georeference: Georeference
    ) -> None:
        self.withheld_reason = "no odometry has arrived"
        """Why the last target was not sent; empty if it was."""
        self._settings, self._tracker, self._georeference = settings, tracker, georeference
        self._stamp = -math.inf

    def build_target(self, firmware: str) -> LandingTarget | FollowTarget | None:
        """Return what to send after a new odometry sample; None if it is withheld or not due."""
        samples = self._tracker.platform.odometry
        odometry = Odometry(
            samples.stamps[-1], samples.samples[-1].position, samples.samples[-1].orientation
        )
        if abs(odometry.stamp - self._stamp) < MIN_PERIODS_NS[self._settings.mode]:
            return None
        self._stamp = odometry.stamp
        result = self._build_or_explain(odometry, firmware)
        self.withheld_reason = result if isinstance(result, str) else ""
        return None if isinstance(result, str) else result

    def _build_or_explain(
        self, odometry: Odometry, firmware: str
    ) -> LandingTarget | FollowTarget | str:
        if (state := self._tracker.get_state()) is not TrackState.TRACKING:
            return f"the target's state is {state.value}"
        estimate = self._tracker.predict_target()
        if estimate is None or estimate.stamp != odometry.stamp:
            return "there is no estimate at the newest odometry's stamp"
        distance = float(np.linalg.norm(estimate.relative.mean))
        std = math.sqrt(max(np.linalg.eigvalsh(estimate.relative.covariance[:2, :2])[-1], 0))
        if std > (max_std := MAX_STD_AT_CONTACT + self._settings.max_std_fraction * distance):
            return (
                f"its std is {std:.1f} m, and output.max_std_fraction allows {max_std:.1f} m "
                f"at a distance of {distance:.0f} m"
            )
        if self._settings.mode == "follow":
            return self._build_follow_target(odometry, estimate)
        if firmware == "px4":
            position = odometry.position + estimate.relative.mean
            return LandingTarget(odometry.stamp, MAV_FRAME_LOCAL_NED, position, distance)
        if firmware == "ardupilot":
            position = estimate.relative.mean @ rotation_from_quaternion(odometry.orientation)
            return LandingTarget(odometry.stamp, MAV_FRAME_BODY_FRD, position, distance)
        return "the firmware is unknown, as no heartbeat has arrived: check output.connection"

    def _build_follow_target(
        self, odometry: Odometry, estimate: TrackEstimate
    ) -> FollowTarget | str:
        if (transform := self._georeference.get_transform(odometry.stamp)) is None:
            return self._georeference.mismatch or "the drone's global position has not arrived"
        position = odometry.position + estimate.relative.mean
        if math.isnan(altitude := transform.get_amsl_altitude(position)):
            return (
                "the altitude above mean sea level is unknown: load MAVROS's gps_status plugin, "
                "or set autopilot.geoid_height"
            )
        latitude, longitude, _ = transform.to_geodetic(position).tolist()
        velocity = np.append(estimate.velocity.mean, 0.0)
        return FollowTarget(odometry.stamp, latitude, longitude, altitude, velocity)
