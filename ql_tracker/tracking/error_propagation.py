"""How the errors of the pose, the installation and the terrain affect the tracks.

A track filters the apparent position, which takes the calibration's estimate as exact. Its true
position is that plus J·e, where e are the 12 platform errors and the terrain's height error: the
consider parameters. They are added to every output, so no number of frames averages them away.
"""

from typing import NamedTuple

import numpy as np

from ql_tracker.calibration.estimate import CalibrationEstimate
from ql_tracker.calibration.platform_errors import (
    DRIFT,
    ERROR_LAYOUT,
    CameraView,
    compute_point_jacobian,
)
from ql_tracker.gaussian import Array, multiply_matrix_vector, transpose
from ql_tracker.geometry.terrain import compute_incidence
from ql_tracker.tracking.measurements import MeasurementSet

HEIGHT_ERROR = ERROR_LAYOUT.size
"""The index of the terrain's height error among the consider parameters."""
DRONE_HEIGHT_ERROR = 2
CONSIDER_SIZE = HEIGHT_ERROR + 1
GEOMETRY_CORRELATION_TIME = 0.3
"""Seconds over which changes of J accumulate coherently, as in one swing of the drone."""
TYPICAL_ANGULAR_ACCELERATION = 1.0
"""rad/s²."""
MAX_HEIGHT_STD_FRACTION = 0.2
"""Bounds the height's part of the apparent motion, as a fraction of the altitude."""
MIN_VERTICAL_DISTANCE = 0.1
"""m. Bounds the slope of a line of sight."""

_IDENTITY = np.eye(3)
_TIMING_ERRORS = ERROR_LAYOUT.get_indices("time_offset", "readout")
_DRIFT_MASK = np.append(ERROR_LAYOUT.build_mask("position", "attitude"), 0.0)


class TrackGeometry(NamedTuple):
    """The local terrain and the consider parameters of t tracks."""

    anchor: Array
    """(t, 3): a point of the surface on which the target moves, near the target."""
    gradient: Array
    """(t, 2): of that surface."""
    covariance: Array
    """(t, 13, 13): of the consider parameters now."""
    jacobian: Array
    """(t, 3, 13): J in the current view."""
    detection_jacobian: Array
    """(t, 3, 13): J at the last detection, with respect to the current consider parameters."""
    detection_noise: Array
    """(t, 3, 3): the effect of the drift at that time that is independent of the current one."""
    height_model: Array
    """(t, 3): 1 if the track's z is a state; the anchor's height above the terrain; its variance.

    For a marker, that variance is instead the one of its range's scale.
    """
    is_in_view: Array
    """(t,): whether the anchor projects into the image. If not, a miss is no evidence."""

    @property
    def has_own_height(self) -> Array:
        """(t,)"""
        return self.height_model[:, 0] > 0

    @classmethod
    def create_empty(cls) -> "TrackGeometry":
        """Return the geometry of no tracks."""
        shapes = (
            (3,),
            (2,),
            (CONSIDER_SIZE,) * 2,
            (3, CONSIDER_SIZE),
            (3, CONSIDER_SIZE),
            (3, 3),
            (3,),
        )
        return cls._make([*(np.zeros((0, *shape)) for shape in shapes), np.zeros(0, bool)])

    def select_tracks(self, indices: Array | list[int]) -> "TrackGeometry":
        """Index the tracks."""
        return TrackGeometry(*(array[indices] for array in self))

    def record_detections(self, is_detected: Array) -> "TrackGeometry":
        """Make the current view the last detection of the tracks in the mask (t,)."""
        if is_detected.all():
            jacobian, noise = self.jacobian, np.zeros(self.detection_noise.shape)
        else:
            jacobian = np.where(is_detected[:, None, None], self.jacobian, self.detection_jacobian)
            noise = self.detection_noise * ~is_detected[:, None, None]
        return self._replace(detection_jacobian=jacobian, detection_noise=noise)


def build_geometry(
    positions: Array, height_model: Array, measurements: MeasurementSet, drift_time: float
) -> TrackGeometry:
    """Return the geometry of targets at `positions` (t, 3) that are detected in this view."""
    calibration, view, camera = measurements.calibration, measurements.view, measurements.camera
    patch = calibration.terrain.get_patch(positions[:, :2])
    covariance = calibration.compute_covariance(
        patch, measurements.stamp, view.drift_variance, drift_time
    )
    own, clearance, variance = height_model.T
    has_own_height, anchor, gradient = (
        own > 0,
        positions.copy(),
        patch.gradient * (1 - own)[:, None],
    )
    anchor[:, 2] = np.where(has_own_height, positions[:, 2], patch.height + clearance)
    line_of_sight = anchor - view.pose.position
    optical = line_of_sight @ view.pose.rotation
    lower, upper = camera.normalized_bounds[:, None] * optical[:, 2:]
    is_in_view = ((lower < optical[:, :2]) & (optical[:, :2] < upper)).all(1)

    # The point moves with the camera at a fixed depth, then slides along its ray to the surface.
    line_of_sight[:, 2] = np.minimum(line_of_sight[:, 2], -MIN_VERTICAL_DISTANCE)
    slide = line_of_sight / compute_incidence(line_of_sight, gradient)[:, None]
    rigid = compute_point_jacobian(view, camera, view.pose.position + line_of_sight)
    height_change = rigid[:, 2:] - gradient[:, None] @ rigid[:, :2]
    jacobian = np.concatenate([rigid - slide[..., None] * height_change, slide[..., None]], axis=-1)
    height_variance = covariance[:, HEIGHT_ERROR, HEIGHT_ERROR] + variance
    if has_own_height.any():  # Such a state holds the height below the drone, but for its scale.
        jacobian[has_own_height, :, DRONE_HEIGHT_ERROR] = _IDENTITY[2]
        covariance[has_own_height, HEIGHT_ERROR] = covariance[has_own_height, :, HEIGHT_ERROR] = 0
        height_variance[has_own_height] = (variance * line_of_sight[:, 2] ** 2)[has_own_height]
    covariance[:, HEIGHT_ERROR, HEIGHT_ERROR] = height_variance
    noise = np.zeros((len(anchor), 3, 3))
    return TrackGeometry(
        anchor, gradient, covariance, jacobian, jacobian, noise, height_model, is_in_view
    )


def age_geometry(
    previous: TrackGeometry, current: TrackGeometry, retention: float, drift_variance: Array
) -> TrackGeometry:
    """Return `current` with the last detections of `previous`, after the drift's `retention`."""
    jacobian = previous.detection_jacobian
    drift_jacobian = jacobian[..., DRIFT]
    noise = (drift_jacobian * ((1 - retention**2) * drift_variance)) @ transpose(drift_jacobian)
    return current._replace(
        detection_jacobian=jacobian * (1 - (1 - retention) * _DRIFT_MASK),
        detection_noise=previous.detection_noise + noise,
    )


def compute_apparent_motion(geometry: TrackGeometry, view: CameraView, dt: float) -> Array:
    """Return the covariance (t, 3, 3) of the apparent position's change since the last detection.

    A wrong mount, clock or height makes a fixed target appear to move as the view changes.
    """
    change = geometry.jacobian - geometry.detection_jacobian
    # Discount the change of the measured rates that is only their noise.
    signal = (TYPICAL_ANGULAR_ACCELERATION * dt) ** 2
    change[..., _TIMING_ERRORS] *= signal / (signal + view.rate_variance[3:5].sum() + 1e-300)
    max_height_std = MAX_HEIGHT_STD_FRACTION * np.abs(view.pose.position[2] - geometry.anchor[:, 2])
    height_std = np.sqrt(np.abs(geometry.covariance[:, HEIGHT_ERROR, HEIGHT_ERROR])) + 1e-300
    change[..., HEIGHT_ERROR] *= np.minimum(max_height_std / height_std, 1)[:, None]
    covariance = change @ geometry.covariance @ transpose(change)
    return covariance * max(1, GEOMETRY_CORRELATION_TIME / max(dt, 0.01)) + geometry.detection_noise


def compute_calibration_shift(
    geometry: TrackGeometry, old: CalibrationEstimate, new: CalibrationEstimate, has_reset: bool
) -> Array:
    """Return the displacements (t, 3) of the apparent positions when the estimate changes."""
    change = np.zeros((len(geometry.anchor), CONSIDER_SIZE))
    change[:, :HEIGHT_ERROR] = new.errors.mean - old.errors.mean
    if has_reset:  # The terrain restarts at the same distance below the drone.
        change[:, HEIGHT_ERROR] = change[:, DRONE_HEIGHT_ERROR]
    elif new.terrain is not old.terrain:
        points = geometry.anchor[:, :2]
        change[:, HEIGHT_ERROR] = new.terrain.get_height(points) - old.terrain.get_height(points)
    change[geometry.has_own_height, HEIGHT_ERROR] = 0
    return multiply_matrix_vector(geometry.detection_jacobian, change)
