"""MAVROS's topics, for either firmware."""

import math
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from ql_tracker.autopilot import frames
from ql_tracker.autopilot.accuracy import GnssAccuracy, build_pose_covariance
from ql_tracker.autopilot.events import AutopilotTopic, Event, HomePosition, RangeMeasurement
from ql_tracker.autopilot.fix_messages import read_fix, report_accuracy
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import rotation_from_quaternion
from ql_tracker.messages.fields import read_odometry, read_quaternion, read_stamp, read_vector
from ql_tracker.types import NANOSECONDS_PER_SECOND, Odometry

RANGE_TOPICS = ("rangefinder_pub", "rangefinder/rangefinder", "hrlv_ez4_pub", "lidarlite_pub")
"""The downward rangefinders of MAVROS's default configurations."""
MAX_EXTRAPOLATION_NS = 25_000_000
MAX_POSITION_GAP_NS = 1_200_000_000
ATTITUDE_TIMEOUT_NS = 500_000_000
MAX_PENDING_ATTITUDE_COUNT = 500
MIN_RESET_STEP = 0.3
"""m, plus 1 m/s² times the interval squared."""


class MavrosInput:
    """Emits a pose at each attitude's own stamp: the attitude in `odom` is of unknown age."""

    default_prefix = "mavros"

    def __init__(self) -> None:
        self.topics = [
            AutopilotTopic(
                "local_position/odom", "nav_msgs/msg/Odometry", self.convert_odometry, True
            ),
            AutopilotTopic("imu/data", "sensor_msgs/msg/Imu", self.convert_attitude),
            AutopilotTopic("global_position/global", "sensor_msgs/msg/NavSatFix", self.convert_fix),
            AutopilotTopic(
                "global_position/raw/fix", "sensor_msgs/msg/NavSatFix", self.convert_raw_fix
            ),
            AutopilotTopic("gpsstatus/gps1/raw", "mavros_msgs/msg/GPSRAW", self.convert_gnss),
            AutopilotTopic("home_position/home", "mavros_msgs/msg/HomePosition", self.convert_home),
            AutopilotTopic(
                "gimbal_control/device/attitude_status",
                "mavros_msgs/msg/GimbalDeviceAttitudeStatus",
                self.convert_gimbal,
            ),
            *(
                AutopilotTopic(name, "sensor_msgs/msg/Range", self.convert_range)
                for name in RANGE_TOPICS
            ),
        ]
        self._accuracy = GnssAccuracy()
        self._positions: deque[Odometry] = deque(maxlen=2)
        self._attitudes: deque[tuple[int, Array]] = deque(maxlen=MAX_PENDING_ATTITUDE_COUNT)
        self._attitude_stamp = -math.inf
        self._raw_altitudes: dict[str, tuple[int, float]] = {}
        self._geoid_height = math.nan
        self._range_frame: str | None = None

    def convert_odometry(self, message: Any) -> list[Event]:
        odometry = read_odometry(message)
        if 0.5 < np.linalg.norm(odometry.orientation) < 2:
            velocity = rotation_from_quaternion(odometry.orientation) @ odometry.velocity
            odometry = replace(odometry, velocity=velocity)
        if self._positions and odometry.stamp <= self._positions[-1].stamp:
            self._positions.clear()
        self._positions.append(odometry)
        if abs(odometry.stamp - self._attitude_stamp) > ATTITUDE_TIMEOUT_NS:
            self._attitudes.clear()
            return [self._set_variance(odometry)]
        return self._emit_poses()

    def convert_attitude(self, message: Any) -> list[Event]:
        self._attitude_stamp = stamp = read_stamp(message)
        self._attitudes.append((stamp, read_quaternion(message.orientation)))
        return self._emit_poses()

    def convert_fix(self, message: Any) -> list[Event]:
        """The estimator's position, with the receiver's accuracy."""
        report_accuracy(message, self._accuracy)
        return [
            replace(fix, amsl_altitude=fix.altitude - self._geoid_height, variance=0.0)
            for fix in read_fix(message)
        ]

    def convert_raw_fix(self, message: Any) -> list[Event]:
        report_accuracy(message, self._accuracy)
        return self._update_geoid_height("ellipsoid", read_stamp(message), message.altitude)

    def convert_gnss(self, message: Any) -> list[Event]:
        return self._update_geoid_height("amsl", read_stamp(message), message.alt / 1000)

    def convert_home(self, message: Any) -> list[Event]:
        coordinates = message.geo.latitude, message.geo.longitude
        return [HomePosition(read_stamp(message), read_vector(message.position), coordinates)]

    def convert_gimbal(self, message: Any) -> list[Event]:
        stamp = read_stamp(message)
        # A gimbal that sends its own boot time gets a wrong stamp from MAVROS.
        if self._positions and abs(stamp - self._positions[-1].stamp) > MAX_POSITION_GAP_NS:
            stamp = self._positions[-1].stamp
        return [frames.convert_gimbal_status(stamp, read_quaternion(message.q), message.flags)]

    def convert_range(self, message: Any) -> list[Event]:
        if not message.min_range < message.range < message.max_range:
            return []
        if self._range_frame is None:  # ArduPilot reports one sensor on two topics.
            self._range_frame = message.header.frame_id
        if message.header.frame_id != self._range_frame:
            return []
        return [RangeMeasurement(read_stamp(message), float(message.range))]

    def _update_geoid_height(self, datum: str, stamp: int, altitude: float) -> list[Event]:
        """Recover the geoid height that MAVROS added, from one GPS_RAW_INT on two topics."""
        self._raw_altitudes[datum] = stamp, altitude
        ellipsoid, amsl = map(self._raw_altitudes.get, ("ellipsoid", "amsl"))
        if ellipsoid and amsl and abs(ellipsoid[0] - amsl[0]) < MAX_EXTRAPOLATION_NS:
            self._geoid_height = ellipsoid[1] - amsl[1]
        return []

    def _emit_poses(self) -> list[Event]:
        poses: list[Event] = []
        while self._attitudes and self._positions:
            first, last = self._positions[0], self._positions[-1]
            if self._attitudes[0][0] > last.stamp + MAX_EXTRAPOLATION_NS:
                break
            stamp, orientation = self._attitudes.popleft()
            if odometry := _interpolate_position(first, last, stamp):
                poses.append(self._set_variance(replace(odometry, orientation=orientation)))
        return poses

    def _set_variance(self, odometry: Odometry) -> Odometry:
        reported = build_pose_covariance(self._accuracy.advance_to(odometry.stamp))
        return replace(odometry, pose_covariance=np.maximum(odometry.pose_covariance, reported))


def _interpolate_position(first: Odometry, last: Odometry, stamp: int) -> Odometry | None:
    """Use a cubic Hermite spline; across a reset, extrapolate from the nearer sample."""
    nearest = min(first, last, key=lambda sample: abs(sample.stamp - stamp))
    if first.stamp < stamp < last.stamp <= first.stamp + MAX_POSITION_GAP_NS:
        interval = (last.stamp - first.stamp) / NANOSECONDS_PER_SECOND
        fraction = (stamp - first.stamp) / (last.stamp - first.stamp)
        velocity = first.velocity + fraction * (last.velocity - first.velocity)
        step = last.position - first.position - interval * (first.velocity + last.velocity) / 2
        if np.linalg.norm(step) < MIN_RESET_STEP + interval**2:
            position = first.position + fraction * interval * (first.velocity + velocity) / 2
            position += fraction**2 * (3 - 2 * fraction) * step
            return replace(nearest, stamp=stamp, position=position, velocity=velocity)
    elif abs(stamp - nearest.stamp) > MAX_EXTRAPOLATION_NS:
        return None
    position = (
        nearest.position + nearest.velocity * (stamp - nearest.stamp) / NANOSECONDS_PER_SECOND
    )
    return replace(nearest, stamp=stamp, position=position)
