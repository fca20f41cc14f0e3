"""Conversions from the autopilots' north-east-down (NED) and forward-right-down (FRD) frames."""

import math

import numpy as np

from ql_tracker.autopilot.events import GimbalAttitude
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import multiply_quaternions

_ENU_FROM_NED = np.array([math.sqrt(0.5), math.sqrt(0.5), 0.0, 0.0])
_FRD_FROM_FLU = np.array([1.0, 0.0, 0.0, 0.0])

# MAVLink's GIMBAL_DEVICE_FLAGS.
YAW_LOCK, YAW_IN_VEHICLE_FRAME, YAW_IN_EARTH_FRAME = 16, 32, 64


def swap_ned_enu(vector: Array) -> Array:
    """Convert a vector (3,) from NED to east-north-up, or back."""
    return np.array([vector[1], vector[0], -vector[2]], float)


def swap_frd_flu(vector: Array) -> Array:
    """Convert a vector (3,) from FRD to forward-left-up, or back."""
    return np.array([vector[0], -vector[1], -vector[2]], float)


def convert_ned_attitude(quaternion: Array) -> Array:
    """Convert the quaternion (x, y, z, w) of FRD in NED to that of FLU in ENU."""
    return multiply_quaternions(multiply_quaternions(_ENU_FROM_NED, quaternion), _FRD_FROM_FLU)


def convert_gimbal_status(stamp: int, quaternion: Array, flags: int) -> GimbalAttitude:
    """Convert a GIMBAL_DEVICE_ATTITUDE_STATUS, whose `flags` select the yaw's reference."""
    has_frame_flag = flags & (YAW_IN_VEHICLE_FRAME | YAW_IN_EARTH_FRAME)
    if flags & (YAW_IN_EARTH_FRAME if has_frame_flag else YAW_LOCK):
        return GimbalAttitude(stamp, convert_ned_attitude(quaternion), False)
    return GimbalAttitude(stamp, quaternion * [1, -1, -1, 1], True)
