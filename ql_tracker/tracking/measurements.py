"""From a scan to measurements in normalized image coordinates."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.calibration.estimate import CalibrationEstimate
from ql_tracker.calibration.platform_errors import READOUT, CameraView, correct_focal_length
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import build_skew_matrix
from ql_tracker.tracking.platform import PlatformState
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.types import Candidate, GroundFlow, Scan

HORIZON_MARGIN_STD = 3.0
"""A ray must point below the horizon by this many standard deviations of the tilt."""

MAX_INTERPOLATION_VARIANCE = 0.15**2
"""In normalized image coordinates."""
COLOR_FLOOR = 0.1
"""Added to the brightness, so that the hue of dark pixels is not amplified."""
BRIGHTNESS_WEIGHT = 0.3

_IDENTITY = np.eye(2)
_NO_POINTS = Gaussian(np.zeros((0, 2)), np.zeros((0, 2, 2)))


class MeasurementSet(NamedTuple):
    """The inputs of one filter step."""

    stamp: int
    """On the odometry's clock, without the estimated time offset."""
    platform: PlatformState
    """At the estimated time of exposure, corrected by the estimated drift."""
    view: CameraView
    """Corrected likewise, and by the estimated mount."""
    camera: Camera
    calibration: CalibrationEstimate
    dt: float = 0.0
    """Seconds since the previous scan; 0 for the first."""
    points: Gaussian = _NO_POINTS
    """The c candidates in normalized image coordinates, with the white part of their error."""
    candidates: tuple[Candidate, ...] = ()
    scan_indices: tuple[int, ...] = ()
    """Their indices in the scan."""
    descriptors: Array = np.zeros((0, 4))
    """(c, 4): the log of the box's angular size, and three color components; NaN if unknown."""
    confidences: Array = np.zeros(0)
    """(c,)"""
    bias_variance: float | None = None
    """Of the persistent part of their error; None without candidates."""
    flow: GroundFlow | None = None

    @property
    def image_area(self) -> float:
        """In normalized image coordinates."""
        return self.camera.width * self.camera.height / self.camera.focal_length_product


def add_candidates(
    measurements: MeasurementSet, scan: Scan, noise_scale: float, settings: TrackerSettings
) -> MeasurementSet:
    """Undistort the candidates of `scan`, and keep those whose rays reliably descend."""
    indices = [index for index, candidate in enumerate(scan.candidates) if candidate.confidence]
    if not (candidates := tuple(scan.candidates[index] for index in indices)):
        return measurements._replace(flow=scan.flow)
    camera, view, errors = (
        measurements.camera,
        measurements.view,
        measurements.calibration.errors.mean,
    )
    total = np.array([candidate.covariance for candidate in candidates])
    noise = np.array([candidate.noise_covariance for candidate in candidates])
    persistent = settings.detection.bias_share * (total - noise)
    pixels = np.array([candidate.pixel for candidate in candidates])
    mean, covariance = camera.undistort_gaussian(
        Gaussian(correct_focal_length(pixels, camera, errors), noise_scale * (total - persistent))
    )
    covariance = covariance + _compute_interpolation_variance(measurements) * _IDENTITY
    rotation = view.pose.rotation
    if errors[READOUT]:  # Undo the camera's rotation between the central row and each candidate's.
        delay = errors[READOUT] * (pixels[:, 1:] / max(camera.height, 1) - 0.5).clip(-0.5, 0.5)
        skew = build_skew_matrix(view.rates[3:] @ rotation)
        motion = mean @ skew[:, :2].T + skew[:, 2]
        mean = mean + delay * (motion[:, :2] - mean * motion[:, 2:])
    descent = -(mean @ rotation[2, :2] + rotation[2, 2])
    tilt_variance = max((view.drift_variance + view.white_variance)[3:5].tolist())
    min_depression = max(
        math.radians(settings.ground.min_depression),
        min(HORIZON_MARGIN_STD * math.sqrt(tilt_variance), 1.0),
    )
    is_valid = descent > math.sin(min_depression) * np.sqrt(1 + np.square(mean).sum(-1))
    is_valid &= np.isfinite(covariance).all((1, 2))
    if not (valid := is_valid.nonzero()[0].tolist()):
        return measurements._replace(flow=scan.flow)
    candidates = tuple(candidates[index] for index in valid)
    return measurements._replace(
        points=Gaussian(mean[is_valid], covariance[is_valid]),
        candidates=candidates,
        scan_indices=tuple(indices[index] for index in valid),
        descriptors=_describe_candidates(candidates, camera),
        confidences=np.array([candidate.confidence for candidate in candidates]),
        bias_variance=max(float(persistent[valid[0]].trace()), 0) / 2 / camera.focal_length_product,
        flow=scan.flow,
    )


def _compute_interpolation_variance(measurements: MeasurementSet) -> float:
    """Return the variance that stands for the correlation of the pose's error within a gap.

    All n scans between two odometry samples share its interpolation error, so each counts 1/n.
    """
    platform = measurements.platform
    if (scan_count := platform.period / (measurements.dt or math.inf)) < 2:
        return 0.0
    variance = platform.interpolation_variance
    altitude = max(platform.body.position[2] - measurements.calibration.terrain.prior.height, 1.0)
    angular = variance[3:5].mean() + variance[:2].mean() / altitude**2
    return min((scan_count - 1) * angular, MAX_INTERPOLATION_VARIANCE)


def _describe_candidates(candidates: tuple[Candidate, ...], camera: Camera) -> Array:
    rows, focal_length = [], math.sqrt(camera.focal_length_product)
    for candidate in candidates:
        row = [math.nan] * 4
        if (
            candidate.box_size is not None
            and 0 < (size := math.hypot(*candidate.box_size)) < math.inf
        ):
            row[0] = math.log(size / focal_length)
        if candidate.appearance is not None:
            red, green, blue = candidate.appearance.tolist()
            total = abs(red + green + blue) + COLOR_FLOOR
            row[1:] = (
                (red - green) / total,
                (blue - green) / total,
                BRIGHTNESS_WEIGHT * math.log(total),
            )
        rows.append(row)
    return np.array(rows)
