"""Headers, vectors, quaternions and odometry."""

from typing import Any

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.types import Odometry


def read_stamp(message: Any) -> int:
    """Return the header's stamp, in nanoseconds."""
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def set_header(message: Any, stamp: int, frame_id: str) -> Any:
    """Set the header of `message`, and return `message`."""
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(int(stamp), 10**9)
    message.header.frame_id = frame_id
    return message


def read_vector(field: Any) -> Array:
    """Return a `Point` or `Vector3` as (3,)."""
    return np.array([field.x, field.y, field.z])


def write_vector(field: Any, vector: Array) -> None:
    """Write (3,) into a `Point` or `Vector3`."""
    field.x, field.y, field.z = map(float, vector)


def read_quaternion(field: Any) -> Array:
    """Return a `Quaternion` as (x, y, z, w)."""
    return np.array([field.x, field.y, field.z, field.w])


def write_quaternion(field: Any, quaternion: Array) -> None:
    """Write (x, y, z, w) into a `Quaternion`."""
    field.x, field.y, field.z, field.w = map(float, quaternion)


def read_odometry(message: Any) -> Odometry:
    """Return the unvalidated contents of a `nav_msgs/Odometry`."""
    return Odometry(
        read_stamp(message),
        read_vector(message.pose.pose.position),
        read_quaternion(message.pose.pose.orientation),
        read_vector(message.twist.twist.linear),
        message.pose.covariance.reshape(6, 6),
        message.twist.covariance.reshape(6, 6)[:3, :3],
    )


def write_odometry(message: Any, odometry: Odometry) -> None:
    """Write all but the header into a `nav_msgs/Odometry`."""
    write_vector(message.pose.pose.position, odometry.position)
    write_quaternion(message.pose.pose.orientation, odometry.orientation)
    write_vector(message.twist.twist.linear, odometry.velocity)
    message.pose.covariance[:] = odometry.pose_covariance.ravel()
    message.twist.covariance.reshape(6, 6)[:3, :3] = odometry.velocity_covariance
