"""The errors of a drone's pose and installation, and their effect on an observed point.

Each error is a correction, the truth minus the nominal value. With θ the attitude's, μ the mount's
and R the reported camera rotation, the true camera rotation is Exp(θ)·R·Exp(μ). The true focal
length is (1 + s) times the nominal. A row is exposed at the stamp, plus the time offset, plus the
readout time times its distance below the image center as a fraction of the image height.
"""

from typing import NamedTuple

import numpy as np

from ql_tracker.filtering.state_layout import StateLayout
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose, build_skew_matrix, rotation_from_vector

ERROR_LAYOUT = StateLayout(position=3, attitude=3, mount=3, time_offset=1, focal=1, readout=1)
POSITION, ATTITUDE, MOUNT = map(ERROR_LAYOUT.get_slice, ("position", "attitude", "mount"))
TIME_OFFSET, FOCAL, READOUT = ERROR_LAYOUT.get_indices("time_offset", "focal", "readout").tolist()
DRIFT = ERROR_LAYOUT.get_slice("position", "attitude")
INSTALLATION = ERROR_LAYOUT.get_slice("mount", "readout")
RATE_THRESHOLD_STD = 3.0


class CameraView(NamedTuple):
    """The camera's pose and motion at one instant, in the world frame."""

    pose: Pose
    rates: Array
    """(6,): the linear and the angular velocity."""
    rate_variance: Array
    """(6,): their noise."""
    body: Pose
    drift_variance: Array
    """(6,): the stationary variance of the odometry's drift."""
    white_variance: Array
    """(6,)"""

    def extrapolate(self, dt: float) -> "CameraView":
        """Return the view `dt` seconds later, at constant rates."""
        if not dt:
            return self
        step = self.rates * dt
        rotation = rotation_from_vector(step[3:])
        pose, body = (
            Pose(p.position + step[:3], rotation @ p.rotation) for p in (self.pose, self.body)
        )
        return self._replace(pose=pose, body=body)

    def apply_corrections(self, errors: Array) -> "CameraView":
        """Correct the poses by the position, attitude and mount parts of `errors`."""
        attitude = rotation_from_vector(errors[ATTITUDE])
        body = Pose(self.body.position + errors[POSITION], attitude @ self.body.rotation)
        lever_arm = attitude @ (self.pose.position - self.body.position)
        rotation = attitude @ self.pose.rotation @ rotation_from_vector(errors[MOUNT])
        return self._replace(pose=Pose(body.position + lever_arm, rotation), body=body)


def shrink_noise(rates: Array, variance: Array) -> Array:
    """Return `rates` (6,), with those near their noise `variance` (6,) shrunk to zero."""
    return rates * np.maximum(1 - RATE_THRESHOLD_STD**2 * variance / (rates * rates + 1e-300), 0)


def correct_focal_length(pixels: Array, camera: Camera, errors: Array) -> Array:
    """Return the `pixels` (..., 2) that the nominal `camera` would have given."""
    principal_point = camera.matrix[:2, 2]
    return principal_point + (pixels - principal_point) / (1 + errors[FOCAL])


def compute_point_jacobian(view: CameraView, camera: Camera, points: Array) -> Array:
    """Return how the errors move observed world `points` (n, 3) at a fixed depth: (n, 3, 12)."""
    position, rotation = view.pose
    line_of_sight = points - position
    optical = line_of_sight @ rotation
    attitude_jacobian = build_skew_matrix(-line_of_sight)
    velocity = view.rates[:3] + attitude_jacobian @ view.rates[3:]
    depth = np.maximum(optical[:, 2:], np.abs(optical[:, 1:2]) / 4 + 1e-6)
    row_fraction = optical[:, 1:2] / depth * (camera.matrix[1, 1] / max(camera.height, 1))
    jacobian = np.empty((len(points), 3, ERROR_LAYOUT.size))
    jacobian[..., POSITION] = ERROR_LAYOUT.identity[POSITION, POSITION]
    jacobian[..., ATTITUDE] = attitude_jacobian
    jacobian[..., MOUNT] = attitude_jacobian @ rotation
    jacobian[..., TIME_OFFSET] = velocity
    jacobian[..., FOCAL] = -optical[:, :2] @ rotation[:, :2].T
    jacobian[..., READOUT] = velocity * np.minimum(np.maximum(row_fraction, -0.5), 0.5)
    return jacobian
