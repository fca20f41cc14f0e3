"""What a detection's box or marker says of the object: its height, size, range and yaw."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.types import Candidate

CLASS_HEIGHTS = {
    **dict.fromkeys(["person", "pedestrian", "people"], 1.7),
    **dict.fromkeys(["bicycle", "motorcycle", "motor", "car", "vehicle", "boat"], 1.5),
    **dict.fromkeys(["van", "tricycle"], 2.0),
    **dict.fromkeys(["truck", "bus"], 3.0),
}
"""Typical heights, m, of the classes of COCO and VisDrone."""
CLASS_HEIGHT_STD_FRACTION = 0.5
UNKNOWN_HEIGHT_STD_FRACTION = 0.8
"""The std of a box center's height, as a fraction of that height."""
HEIGHT_TO_WIDTH_RATIO = 0.8
MAX_UNKNOWN_HEIGHT = 3.0
MARKER_TILT_STD = 0.05
"""rad. A marker is assumed level to this."""


class MarkerPose(NamedTuple):
    """A level marker's depth along the optical axis, and its yaw in the world frame."""

    depth: float
    depth_variance: float
    yaw: float
    yaw_variance: float


def estimate_center_height(
    candidate: Candidate, line_of_sight: Array, measurements: MeasurementSet
) -> tuple[float, float]:
    """Return the height, m, of a box's center above where the object stands, and its variance.

    In an oblique view that center is halfway up the object, and not on the ground. A calibrated
    detector without a class was trained on the point that it reports.
    """
    height = CLASS_HEIGHTS.get(candidate.label.lower())
    is_trained_point = height is None and candidate.is_calibrated
    if candidate.box_size is None or candidate.marker_axes or is_trained_point:
        return 0.0, 0.0
    depth = line_of_sight @ measurements.view.pose.rotation[:, 2]
    width, extent = (
        candidate.box_size * depth / measurements.camera.matrix.diagonal()[:2]
    ).tolist()
    fraction = CLASS_HEIGHT_STD_FRACTION
    if height is None:
        is_upright = extent > 1.5 * width and width < 1.2
        height = extent if is_upright else HEIGHT_TO_WIDTH_RATIO * min(width, extent)
        height, fraction = min(height, MAX_UNKNOWN_HEIGHT), UNKNOWN_HEIGHT_STD_FRACTION
    # The object's vertical extent alone cannot exceed the box.
    obliquity = math.hypot(*line_of_sight[:2]) / math.hypot(*line_of_sight)
    height = min(height, max(width, extent) / max(obliquity, 1e-3))
    return height / 2, (fraction * height / 2) ** 2


def estimate_marker_pose(candidate: Candidate, measurements: MeasurementSet) -> MarkerPose | None:
    """Solve the image of a level marker's axes for its depth and yaw; None if it has none."""
    if not (axes := candidate.marker_axes) or not np.isfinite(axes.jacobian + axes.std).all():
        return None
    camera, rotation = measurements.camera, measurements.view.pose.rotation
    point, undistortion = camera.linearize_undistortion(candidate.pixel)
    direction = rotation @ np.append(point, 1.0)
    # At unit depth, this maps a horizontal displacement to normalized image coordinates.
    projection = (rotation.T[:2] - np.outer(point, rotation[:, 2]))[:, :2]
    if direction[2] >= 0 or not (area := abs(np.linalg.det(undistortion @ axes.jacobian))):
        return None
    (xx, xy), (yx, yy) = np.linalg.solve(projection, undistortion @ axes.jacobian).tolist()
    depth = math.sqrt(-direction[2] / area)
    noise = axes.std**2 / abs(np.linalg.det(axes.jacobian)) / 2
    tilt = (MARKER_TILT_STD * math.hypot(*direction[:2]) / direction[2] / 2) ** 2
    return MarkerPose(depth, depth**2 * (noise + tilt), math.atan2(yx - xy, xx + yy), noise + tilt)
