"""ArduPilot's native AP_DDS topics."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ql_tracker.autopilot.accuracy import GnssAccuracy, build_pose_covariance
from ql_tracker.autopilot.events import AutopilotTopic, Event, GlobalPosition, HomePosition
from ql_tracker.autopilot.fix_messages import report_accuracy
from ql_tracker.errors import Cause, InputError
from ql_tracker.messages.fields import read_quaternion, read_stamp, read_vector
from ql_tracker.types import Odometry

MAX_TWIST_AGE_NS = 100_000_000
MIN_MOVING_SPEED = 0.2
"""m/s. A position that repeats exactly at a higher speed is no longer being estimated."""


class ArduPilotInput:
    """The pose is east-north-up from home, although its `frame_id` is `base_link`."""

    default_prefix = "ap"

    def __init__(self) -> None:
        self.topics = [
            AutopilotTopic(
                "pose/filtered", "geometry_msgs/msg/PoseStamped", self.convert_pose, True
            ),
            AutopilotTopic("twist/filtered", "geometry_msgs/msg/TwistStamped", self.convert_twist),
            AutopilotTopic(
                "geopose/filtered", "geographic_msgs/msg/GeoPoseStamped", self.convert_geopose
            ),
            AutopilotTopic("navsat", "sensor_msgs/msg/NavSatFix", self.convert_gnss),
        ]
        self._accuracy = GnssAccuracy()
        self._twist_stamp, self._velocity = 0, np.zeros(3)
        self._previous: Odometry | None = None

    def convert_pose(self, message: Any) -> list[Event]:
        stamp, position = read_stamp(message), read_vector(message.pose.position)
        odometry = Odometry(
            stamp,
            position,
            read_quaternion(message.pose.orientation),
            pose_covariance=build_pose_covariance(self._accuracy.advance_to(stamp)),
        )
        if abs(stamp - self._twist_stamp) < MAX_TWIST_AGE_NS:
            odometry = replace(odometry, velocity=self._velocity)
        previous = self._previous
        is_frozen = (
            previous is not None
            and stamp != previous.stamp
            and np.array_equal(position, previous.position)
            and np.linalg.norm(self._velocity) > MIN_MOVING_SPEED
        )
        if is_frozen or not position.any():
            raise InputError("ArduPilot has no valid position estimate", Cause.MISSING_INPUT)
        self._previous = odometry
        return [odometry] if previous else [odometry, HomePosition(stamp, np.zeros(3))]

    def convert_twist(self, message: Any) -> list[Event]:
        self._twist_stamp, self._velocity = read_stamp(message), read_vector(message.twist.linear)
        return []

    def convert_geopose(self, message: Any) -> list[Event]:
        point = message.pose.position
        stamp = read_stamp(message)
        return [GlobalPosition(stamp, point.latitude, point.longitude, math.nan, point.altitude)]

    def convert_gnss(self, message: Any) -> list[Event]:
        report_accuracy(message, self._accuracy)
        return []
