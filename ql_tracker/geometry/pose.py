"""Rigid poses and rotations (REP 103). Quaternions are (x, y, z, w)."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.gaussian import Array

OPTICAL_FROM_FORWARD = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])
"""The optical axes (right, down, forward) as columns, in a forward-left-up frame."""

NADIR = np.array([[0.0, -1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
"""The optical axes, in the body frame, of a nadir camera whose image top points forward."""

_GENERATORS = -np.cross(np.eye(3)[:, None], np.eye(3)[None]).reshape(3, 9)


class Pose(NamedTuple):
    """A child frame in its parent frame: the origin (3,) and the axes as columns (3, 3)."""

    position: Array
    rotation: Array

    def compose(self, child: "Pose") -> "Pose":
        """Return `child`, which is given in this frame, in this frame's parent."""
        return Pose(self.position + self.rotation @ child.position, self.rotation @ child.rotation)

    def is_equal(self, other: "Pose") -> bool:
        """Return whether `other` has exactly the same values."""
        return all(a.tobytes() == b.tobytes() for a, b in zip(self, other, strict=True))

    def to_local(self, points: Array) -> Array:
        """Transform `points` (..., 3) from the parent frame into this frame."""
        return (points - self.position) @ self.rotation

    def intersect_plane(self, rays: Array, height: float = 0.0) -> Array:
        """Intersect `rays` (..., 3) of this frame with z = `height`; NaN where they miss it."""
        direction = rays @ self.rotation.T
        with np.errstate(divide="ignore", invalid="ignore"):
            distance = (height - self.position[2]) / direction[..., 2:]
        is_hit = (distance > 0) & (distance < np.inf)
        return self.position + np.where(is_hit, distance, np.nan) * direction


def build_skew_matrix(vectors: Array) -> Array:
    """Return the matrices [v]× (..., 3, 3) of `vectors` (..., 3), for which [v]× w = v × w."""
    return (vectors @ _GENERATORS).reshape(*vectors.shape, 3)


# These run for every message, and SciPy's Rotation costs over ten times as much per call.


def rotation_from_quaternion(quaternion: Array) -> Array:
    """Return the rotation matrix (3, 3) of a `quaternion` (4,) of any non-zero norm."""
    x, y, z, w = quaternion.tolist()
    s = 2 / (x * x + y * y + z * z + w * w)
    return np.array(
        [
            [1 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w)],
            [s * (x * y + z * w), 1 - s * (x * x + z * z), s * (y * z - x * w)],
            [s * (x * z - y * w), s * (y * z + x * w), 1 - s * (x * x + y * y)],
        ]
    )


def quaternion_from_angles(roll: float, pitch: float, yaw: float) -> Array:
    """Return the quaternion of extrinsic rotations about x, y and z, in radians."""
    cr, cp, cy = math.cos(roll / 2), math.cos(pitch / 2), math.cos(yaw / 2)
    sr, sp, sy = math.sin(roll / 2), math.sin(pitch / 2), math.sin(yaw / 2)
    return np.array(
        [
            sr * cp * cy - cr * sp * sy,
            cr * sp * cy + sr * cp * sy,
            cr * cp * sy - sr * sp * cy,
            cr * cp * cy + sr * sp * sy,
        ]
    )


def multiply_quaternions(first: Array, second: Array) -> Array:
    """Return the Hamilton product `first` ⊗ `second`."""
    (x, y, z, w), (a, b, c, d) = first.tolist(), second.tolist()
    return np.array(
        [
            w * a + x * d + y * c - z * b,
            w * b - x * c + y * d + z * a,
            w * c + x * b - y * a + z * d,
            w * d - x * a - y * b - z * c,
        ]
    )


def rotation_from_angles(roll: float, pitch: float, yaw: float) -> Array:
    """Return the rotation matrix of `quaternion_from_angles`."""
    return rotation_from_quaternion(quaternion_from_angles(roll, pitch, yaw))


def get_yaw(rotation: Array) -> float:
    """Return the yaw of a frame's x axis, in radians counterclockwise from east."""
    return math.atan2(rotation[1, 0], rotation[0, 0])


def slerp(start: Array, end: Array, fraction: float) -> Array:
    """Interpolate spherically between the unit quaternions `start` and `end`."""
    cosine = float(start @ end)
    angle = max(math.acos(min(abs(cosine), 1.0)), 1e-9)
    first, second = math.sin((1 - fraction) * angle), math.sin(fraction * angle)
    return (first * start + math.copysign(second, cosine) * end) / math.sin(angle)


def interpolate_pose(start: Array, end: Array, fraction: float) -> Pose:
    """Interpolate between two pose vectors (7,), each a position and a unit quaternion."""
    position = start[:3] + fraction * (end[:3] - start[:3])
    return Pose(position, rotation_from_quaternion(slerp(start[3:], end[3:], fraction)))


def rotation_from_vector(vector: Array) -> Array:
    """Return the rotation matrix of a rotation `vector` (3,): the exponential map."""
    return cv2.Rodrigues(np.ascontiguousarray(vector, float))[0]


def vector_from_rotation(rotation: Array) -> Array:
    """Return the rotation vector (3,) of a `rotation` matrix: the logarithmic map."""
    return cv2.Rodrigues(rotation)[0].ravel()
