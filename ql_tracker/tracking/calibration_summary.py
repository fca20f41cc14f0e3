"""What the self-calibration has learned, as figures and as parameters for the next flight."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ql_tracker.calibration.platform_errors import FOCAL, MOUNT, READOUT, TIME_OFFSET
from ql_tracker.geometry.pose import OPTICAL_FROM_FORWARD, rotation_from_vector
from ql_tracker.tracking.extrinsics import build_mount_pose
from ql_tracker.tracking.filter_state import FilterState
from ql_tracker.tracking.platform import SensorPlatform

NEXT_FLIGHT_PRIOR_FRACTION = 0.15
"""The part of each default prior std that a saved calibration regains, as hardware settles."""
SLOPE_BASELINE = 10.0
"""m. The distance over which the reported slope is taken."""


class CalibrationFigure(NamedTuple):
    """One estimated quantity."""

    name: str
    value: float
    std: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.std:.3f} {self.unit}".rstrip()


class CalibrationSummary(NamedTuple):
    """The calibration at the newest filtered scan."""

    figures: list[CalibrationFigure]
    parameters: dict[str, Any]
    """The fusion node's parameters, by dotted name, that start the next flight from it."""
    keyframe_count: int
    """The number of keyframes that it has accepted."""


def summarize_calibration(
    state: FilterState, platform: SensorPlatform
) -> CalibrationSummary | None:
    """Return None before the first scan, and while the images contradict the odometry."""
    calibrator, measurements, settings = state.calibrator, state.measurements, platform.settings
    if not (calibrator and measurements) or calibrator.contradiction:
        return None
    estimate = calibrator.estimate
    mean, std = estimate.errors.mean, np.sqrt(estimate.errors.covariance.diagonal().clip(0))
    stamp_offset = settings.detection.stamp_offset + float(mean[TIME_OFFSET])
    names = [f"{kind} drift {axis}" for kind in ("position", "attitude") for axis in "xyz"]
    names += [f"mount correction about {axis}" for axis in ("right", "down", "optical axis")]
    units = [("m", 1.0)] * 3 + [("°", math.degrees(1))] * 6
    figures = [
        CalibrationFigure(name, scale * mean[index], scale * std[index], unit)
        for index, (name, (unit, scale)) in enumerate(zip(names, units, strict=True))
    ]
    figures += [
        CalibrationFigure("time offset", 1e3 * stamp_offset, 1e3 * std[TIME_OFFSET], "ms"),
        CalibrationFigure("focal length error", 100 * mean[FOCAL], 100 * std[FOCAL], "%"),
        CalibrationFigure("readout time", 1e3 * mean[READOUT], 1e3 * std[READOUT], "ms"),
    ]
    index = state.selected_index
    point = (
        measurements.view.pose.position if index is None else state.tracks.geometry.anchor[index]
    )
    points = point[:2] + SLOPE_BASELINE / 2 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    contrasts = np.vstack(
        [np.eye(1, 5), (np.eye(2, 5, 1) - np.eye(2, 5, 3)) * 100 / SLOPE_BASELINE]
    )
    values, covariance = estimate.compute_heights(points).transform(contrasts)
    labels = [("ground height", "m"), ("ground slope x", "%"), ("ground slope y", "%")]
    figures += [
        CalibrationFigure(name, value, math.sqrt(max(variance, 0)), unit)
        for (name, unit), value, variance in zip(labels, values, covariance.diagonal(), strict=True)
    ]

    parameters: dict[str, Any] = {
        "detection.stamp_offset": round(stamp_offset, 6),
        "calibration.focal_error": round(float(mean[FOCAL]), 6),
        "calibration.readout_time": round(float(mean[READOUT]), 6),
    }
    posterior_stds = {
        "mount_std": math.degrees(std[MOUNT].max()),
        "stamp_offset_std": std[TIME_OFFSET],
        "focal_std": std[FOCAL],
        "readout_time_std": std[READOUT],
    }
    for name, posterior in posterior_stds.items():
        margin = NEXT_FLIGHT_PRIOR_FRACTION * getattr(type(settings.calibration), name)
        prior = getattr(settings.calibration, name)
        parameters[f"calibration.{name}"] = round(min(math.hypot(posterior, margin), prior), 6)
    mount, correction = platform.get_mount(measurements.stamp), mean[MOUNT]
    is_configured = np.array_equal(mount.rotation, build_mount_pose(settings.mount).rotation)
    if is_configured and settings.gimbal.frame == "none" and correction.any():
        rotation = mount.rotation @ rotation_from_vector(correction) @ OPTICAL_FROM_FORWARD.T
        angles = Rotation.from_matrix(rotation).as_euler("xyz", degrees=True)
        parameters["mount.position"] = mount.position.tolist()
        parameters["mount.angles"], correction = angles.round(4).tolist(), np.zeros(3)
    parameters["calibration.mount_correction"] = np.degrees(correction).round(4).tolist()
    return CalibrationSummary(figures, parameters, calibrator.accepted_count)
