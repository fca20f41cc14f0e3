"""One pixel of one photo through a new tracker."""

import numpy as np
from scipy.spatial.transform import Rotation

from ql_tracker.gaussian import CHI2_95, Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import NADIR, OPTICAL_FROM_FORWARD, Pose
from ql_tracker.geometry.terrain import ElevationFunction
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Candidate, Odometry, Scan

COLUMNS = ("Views", "Median error (m)", "RMSE (m)", "Median 95% half-axis (m)", "Coverage (%)")

_ENU_FROM_NED = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])


def build_gimbal_rotation(yaw: float, pitch: float, roll: float) -> Array:
    """Return the optical axes in east-north-up, from DJI's north-east-down angles in degrees."""
    rotation = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_matrix()
    return _ENU_FROM_NED @ rotation @ np.diag([1, -1, -1]) @ OPTICAL_FROM_FORWARD


def locate_pixel(
    camera: Camera,
    pose: Pose,
    pixel: Array,
    settings: TrackerSettings,
    elevation: ElevationFunction | None = None,
) -> Gaussian:
    """Return the horizontal position of `pixel` seen from the optical frame `pose`, or NaN."""
    tracker, stamp = Tracker(settings), 10**9
    tracker.set_camera(camera)
    tracker.set_elevation(elevation)
    orientation = Rotation.from_matrix(pose.rotation @ NADIR.T).as_quat()
    tracker.add_odometry(Odometry(stamp, pose.position, orientation))
    for estimate in tracker.add_detection(Scan(stamp, (Candidate(pixel, np.eye(2), 1.0),))):
        return estimate.position.get_marginal(slice(2))
    return Gaussian(np.full(2, np.nan), np.eye(2))


def summarize_views(estimates: list[Gaussian], references: Array) -> list[str]:
    """Return the cells of `COLUMNS`. A view without an estimate counts as not covered."""
    estimate = Gaussian(*map(np.array, zip(*estimates, strict=True)))
    errors = np.linalg.norm(estimate.mean - references, axis=1)
    half_axes = np.sqrt(CHI2_95 * np.linalg.eigvalsh(estimate.covariance)[:, -1])
    coverage = np.mean(estimate.compute_squared_mahalanobis(references) <= CHI2_95)
    lengths = np.nanmedian(errors), np.sqrt(np.nanmean(errors**2)), np.median(half_axes)
    return [str(len(errors)), *(f"{length:.3f}" for length in lengths), f"{100 * coverage:.1f}"]
