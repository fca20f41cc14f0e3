"""PX4's native uXRCE-DDS topics, for firmware 1.16 and later."""

import math
from typing import Any

import numpy as np

from ql_tracker.autopilot import frames
from ql_tracker.autopilot.accuracy import GnssAccuracy
from ql_tracker.autopilot.events import (
    AutopilotTopic,
    Event,
    GlobalPosition,
    HomePosition,
    RangeMeasurement,
)
from ql_tracker.errors import Cause, InputError
from ql_tracker.geometry.pose import rotation_from_quaternion
from ql_tracker.types import Odometry

POSE_FRAME_NED, POSE_FRAME_FRD = 1, 2
VELOCITY_FRAME_BODY_FRD = 3
DIST_BOTTOM_SENSOR_RANGE = 1
MIN_3D_FIX_TYPE = 3
MIN_ATTITUDE_VARIANCE = np.radians([0.2, 0.2, 0.5]) ** 2
"""EKF2's own variances exclude the biases of its sensors."""
RANGE_PERIOD_NS = 100_000_000
"""`dist_bottom` is filtered, so more frequent samples would repeat the same information."""


class Px4Input:
    """Converts `px4_msgs`, which are NED and FRD, and stamped in microseconds."""

    default_prefix = "fmu"

    def __init__(self) -> None:
        self.topics = [
            AutopilotTopic(f"out/{name}", f"px4_msgs/msg/{type_name}", convert, is_pose)
            for name, type_name, convert, is_pose in (
                ("vehicle_odometry", "VehicleOdometry", self.convert_odometry, True),
                ("vehicle_local_position", "VehicleLocalPosition", self.convert_status, False),
                ("vehicle_global_position", "VehicleGlobalPosition", self.convert_fix, False),
                ("vehicle_gps_position", "SensorGps", self.convert_gnss, False),
                ("home_position", "HomePosition", self.convert_home, False),
                (
                    "gimbal_device_attitude_status",
                    "GimbalDeviceAttitudeStatus",
                    self.convert_gimbal,
                    False,
                ),
            )
        ]
        self._accuracy = GnssAccuracy()
        self._is_position_valid = self._is_north_aligned = True
        self._tilt_cosine = 1.0
        self._range_stamp = 0

    def convert_odometry(self, message: Any) -> list[Event]:
        if message.pose_frame not in (POSE_FRAME_NED, POSE_FRAME_FRD):
            raise InputError(
                f"pose_frame must be NED (1) or FRD (2); got {message.pose_frame}",
                Cause.FRAME_CONVENTION,
            )
        position = frames.swap_ned_enu(message.position)
        orientation = frames.convert_ned_attitude(np.roll(message.q, -1).astype(float))
        is_valid = np.isfinite(position).all() and 0.5 < np.linalg.norm(orientation) < 2
        if not (is_valid and self._is_position_valid):
            raise InputError("PX4 has no valid position estimate", Cause.MISSING_INPUT)
        self._is_north_aligned = message.pose_frame == POSE_FRAME_NED
        stamp, rotation = _read_stamp(message), rotation_from_quaternion(orientation)
        self._tilt_cosine = rotation[2, 2]
        velocity = frames.swap_ned_enu(message.velocity)
        if message.velocity_frame == VELOCITY_FRAME_BODY_FRD:
            velocity = rotation @ frames.swap_frd_flu(message.velocity)
        position_variance = np.fmax(
            np.take(message.position_variance, [1, 0, 2]), self._accuracy.advance_to(stamp)
        )
        # `orientation_variance` is about the body axes.
        attitude_variance = np.square(rotation) @ message.orientation_variance
        is_reported = attitude_variance > 0
        attitude_variance = np.fmax(attitude_variance, MIN_ATTITUDE_VARIANCE) * is_reported
        pose_covariance = np.diag(np.append(position_variance, attitude_variance))
        velocity_covariance = np.diag(np.take(message.velocity_variance, [1, 0, 2]).astype(float))
        return [
            Odometry(
                stamp,
                position,
                orientation,
                velocity,
                pose_covariance,
                velocity_covariance,
                int(message.reset_counter),
            )
        ]

    def convert_status(self, message: Any) -> list[Event]:
        self._is_position_valid = message.xy_valid and message.z_valid
        stamp = _read_stamp(message)
        has_range = (
            message.dist_bottom_valid
            and message.dist_bottom_sensor_bitfield & DIST_BOTTOM_SENSOR_RANGE
            and self._tilt_cosine > 0.5
        )
        if not has_range or abs(stamp - self._range_stamp) < RANGE_PERIOD_NS:
            return []
        self._range_stamp = stamp
        return [RangeMeasurement(stamp, message.dist_bottom / self._tilt_cosine)]

    def convert_fix(self, message: Any) -> list[Event]:
        if not (getattr(message, "lat_lon_valid", True) and self._is_north_aligned):
            return []
        altitudes = message.alt_ellipsoid, message.alt
        if not getattr(message, "alt_valid", True):
            altitudes = math.nan, math.nan
        return [GlobalPosition(_read_stamp(message), message.lat, message.lon, *altitudes)]

    def convert_gnss(self, message: Any) -> list[Event]:
        if message.fix_type >= MIN_3D_FIX_TYPE:
            self._accuracy.add_report(message.eph, message.epv)
        return []

    def convert_home(self, message: Any) -> list[Event]:
        if (
            not message.valid_lpos or message.manual_home
        ):  # A manual home need not be on the ground.
            return []
        position = frames.swap_ned_enu(np.array([message.x, message.y, message.z]))
        return [HomePosition(_read_stamp(message), position)]

    def convert_gimbal(self, message: Any) -> list[Event]:
        quaternion = np.roll(message.q, -1).astype(float)
        return [
            frames.convert_gimbal_status(_read_stamp(message), quaternion, message.device_flags)
        ]


def _read_stamp(message: Any) -> int:
    return 1000 * int(getattr(message, "timestamp_sample", 0) or message.timestamp)
