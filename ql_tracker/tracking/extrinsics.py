"""Camera extrinsics, from the configured mount or from a gimbal."""

import math

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import (
    OPTICAL_FROM_FORWARD,
    Pose,
    get_yaw,
    rotation_from_angles,
    rotation_from_quaternion,
)
from ql_tracker.tracking.settings import GimbalSettings, MountSettings

_FLU_FROM_FRD = np.diag([1.0, -1.0, -1.0])
_ENU_FROM_NED = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])


def build_mount_pose(settings: MountSettings) -> Pose:
    """Return the optical frame in the body frame."""
    rotation = rotation_from_angles(*map(math.radians, settings.angles))
    return Pose(np.array(settings.position), rotation @ OPTICAL_FROM_FORWARD)


def compute_gimbal_rotation(quaternion: Array, body: Pose, settings: GimbalSettings) -> Array:
    """Return the optical axes in the world frame, for a camera along the gimbal's x axis."""
    rotation = rotation_from_quaternion(quaternion)
    if settings.ned:
        rotation = (
            (_ENU_FROM_NED if settings.frame == "world" else _FLU_FROM_FRD)
            @ rotation
            @ _FLU_FROM_FRD
        )
    if settings.frame == "body":
        rotation = body.rotation @ rotation
    elif settings.frame == "heading":
        rotation = rotation_from_angles(0, 0, get_yaw(body.rotation)) @ rotation
    return rotation @ OPTICAL_FROM_FORWARD
