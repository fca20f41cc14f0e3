"""The firmware's MAVLink streams as the messages that MAVROS makes of them."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ql_tracker.autopilot.frames import convert_ned_attitude, swap_ned_enu
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import rotation_from_quaternion
from ql_tracker.messages.definitions import create_message
from ql_tracker.messages.fields import set_header, write_quaternion, write_vector

EPOCH_NS = 1_800_000_000 * 10**9
GEOID_HEIGHT = 48.0


class MavrosConverter:
    """Keeps what MAVROS keeps between messages: the last attitude and the last raw fix."""

    def __init__(self) -> None:
        self._orientation = np.array([0.0, 0.0, 0.0, 1.0])
        self._odometry = create_message("nav_msgs/msg/Odometry")
        self._odometry.child_frame_id = "base_link"
        self._imu = create_message("sensor_msgs/msg/Imu")
        self._fix = create_message("sensor_msgs/msg/NavSatFix")

    def convert_message(
        self, message: Any, position_offset: Array, velocity_offset: Array
    ) -> Iterator[tuple[str, Any]]:
        """Yield topics and messages. The offsets (3,) are added to the local position."""
        name = message.get_type()
        stamp = EPOCH_NS + getattr(message, "time_boot_ms", 0) * 10**6
        if name == "ATTITUDE_QUATERNION":
            quaternion = np.array([message.q2, message.q3, message.q4, message.q1])
            self._orientation = convert_ned_attitude(quaternion)
            write_quaternion(self._imu.orientation, self._orientation)
            yield "mavros/imu/data", set_header(self._imu, stamp, "base_link")
        elif name == "LOCAL_POSITION_NED":
            pose, twist = self._odometry.pose.pose, self._odometry.twist.twist
            position = swap_ned_enu([message.x, message.y, message.z]) + position_offset
            velocity = swap_ned_enu([message.vx, message.vy, message.vz]) + velocity_offset
            write_vector(pose.position, position)
            write_quaternion(pose.orientation, self._orientation)
            write_vector(twist.linear, velocity @ rotation_from_quaternion(self._orientation))
            yield "mavros/local_position/odom", set_header(self._odometry, stamp, "map")
        elif name == "GLOBAL_POSITION_INT":
            yield "mavros/global_position/global", self._fill_fix(message, stamp)
        elif name == "GPS_RAW_INT":
            accuracies = np.array([message.h_acc, message.h_acc, message.v_acc]) / 1000
            self._fix.position_covariance[::4] = accuracies**2
            self._fix.position_covariance_type = self._fix.COVARIANCE_TYPE_DIAGONAL_KNOWN
            fix = self._fill_fix(message, EPOCH_NS + message.time_usec * 1000)
            yield "mavros/global_position/raw/fix", fix
            yield "mavros/gpsstatus/gps1/raw", SimpleNamespace(header=fix.header, alt=message.alt)
        elif name == "HOME_POSITION":
            home = SimpleNamespace(
                header=self._odometry.header,
                geo=SimpleNamespace(
                    latitude=message.latitude / 1e7, longitude=message.longitude / 1e7
                ),
                position=SimpleNamespace(x=message.y, y=message.x, z=-message.z),
            )
            yield "mavros/home_position/home", home

    def _fill_fix(self, message: Any, stamp: int) -> Any:
        self._fix.latitude, self._fix.longitude = message.lat / 1e7, message.lon / 1e7
        self._fix.altitude = message.alt / 1000 + GEOID_HEIGHT
        return set_header(self._fix, stamp, "base_link")
