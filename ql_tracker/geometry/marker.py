"""The range and the yaw of a planar fiducial, from the image of its axes."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera

RELATIVE_SCALE_STD = 0.01
"""The error of the printed size and of the focal length together."""


class MarkerMeasurement(NamedTuple):
    """A fiducial's range (m) from the camera, and the yaw (rad) of its x axis in the world."""

    range: float
    range_std: float
    yaw: float
    yaw_std: float
    """Excludes the error of the camera's own attitude."""


def measure_marker(
    camera: Camera, rotation: Array, pixel: Array, jacobian: Array, std: float
) -> MarkerMeasurement:
    """Convert `MarkerAxes` at `pixel`; `rotation` is the optical frame in the world frame.

    The range holds at any tilt of the marker, since one direction of its plane is always normal
    to the line of sight. The yaw assumes a horizontal marker.
    """
    point, undistortion = camera.linearize_undistortion(pixel)
    ray = np.append(point, 1.0)
    direction = ray / np.linalg.norm(ray)
    ray_jacobian = np.vstack([undistortion @ jacobian, np.zeros(2)])
    angular_jacobian = (np.eye(3) - np.outer(direction, direction)) @ ray_jacobian * direction[2]
    distance = 1 / float(np.linalg.norm(angular_jacobian, 2))
    relative_std = std / float(np.linalg.norm(jacobian, 2))

    world_ray, world_jacobian = rotation @ ray, rotation @ ray_jacobian
    # The derivative of the ray's intersection with a horizontal plane, up to a positive factor.
    ground_axes = np.outer(world_ray[:2], world_jacobian[2]) - world_jacobian[:2] * world_ray[2]
    (xx, xy), (yx, yy) = ground_axes
    return MarkerMeasurement(
        distance,
        distance * math.hypot(relative_std, RELATIVE_SCALE_STD),
        math.atan2(yx - xy, xx + yy),
        std / float(np.linalg.norm(jacobian, -2)),
    )
