"""Initiation of a tentative track for each candidate that no track explains."""

from collections.abc import Callable

import numpy as np

from ql_tracker.calibration.platform_errors import FOCAL
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.tracking.attributes import compute_descriptors
from ql_tracker.tracking.data_association import Association
from ql_tracker.tracking.error_propagation import DRONE_HEIGHT_ERROR, HEIGHT_ERROR, build_geometry
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.object_geometry import estimate_center_height, estimate_marker_pose
from ql_tracker.tracking.track_set import TrackMetadata, TrackSet

TRACK_INITIATION_THRESHOLD = 0.15
"""Initiate a track when a candidate's total association probability is below this."""
OWN_HEIGHT_STD = 0.5
"""m. A parked target's height about the expected one."""
MARKER_SIZE_STD_FRACTION = 0.01


def initiate_tracks(
    tracks: TrackSet,
    association: Association | None,
    platform_state: Gaussian,
    measurements: MeasurementSet,
    models: FilterModels,
    get_track_id: Callable[[int], int],
) -> TrackSet:
    """Add the tracks. `get_track_id` maps a candidate's index in the scan to its track's ID."""
    count = len(measurements.candidates)
    totals = association.sum_by_candidate(count) if association else np.zeros(count)
    indices = (totals < TRACK_INITIATION_THRESHOLD).nonzero()[0]
    if not len(indices):
        return tracks
    positions, height_model, height_variances, yaws = _locate_candidates(
        indices, measurements, models
    )
    valid = np.isfinite(positions).all(1).nonzero()[0]
    if not len(valid):
        return tracks
    indices, stamp, drift_time = (
        indices[valid],
        measurements.stamp,
        models.settings.odometry.drift_time,
    )
    geometry = build_geometry(positions[valid], height_model[valid], measurements, drift_time)
    points = measurements.points.select_batch(indices)
    moments = models.camera_model.initialize_states(
        platform_state, points, height_variances[valid], geometry, measurements
    )
    motion, target, speed = (
        models.process.target,
        models.layout.target,
        models.settings.target.speed,
    )
    states = Gaussian(
        *(array[:, None].repeat(len(motion.mode_probabilities), 1) for array in moments)
    )
    for mode, variance in enumerate(motion.acceleration_variances):
        states.covariance[:, mode, target, target] += np.diag(np.repeat([0, speed**2, variance], 2))
    metadata = []
    for index, row, (x, y, _) in zip(
        indices.tolist(), valid, geometry.anchor.tolist(), strict=True
    ):
        candidate, scan_index = measurements.candidates[index], measurements.scan_indices[index]
        confidence = float(candidate.confidence)
        history = stamp, stamp, confidence, confidence, stamp, (x, y), stamp
        metadata.append(
            TrackMetadata(
                get_track_id(scan_index), *history, candidate.label, scan_index, yaws[row]
            )
        )
    modes = np.tile(motion.mode_probabilities, (len(indices), 1))
    new = TrackSet(states, modes, geometry, measurements.descriptors, tuple(metadata))
    descriptors = compute_descriptors(new, measurements, indices[:, None])[:, 0]
    return tracks.append_tracks(new._replace(descriptors=descriptors))


def _locate_candidates(
    indices: Array, measurements: MeasurementSet, models: FilterModels
) -> tuple[Array, Array, Array, list[tuple[float, float] | None]]:
    """Return positions (k, 3), height models (k, 3), own heights' variances (k,) and yaws."""
    settings, calibration, view = models.settings, measurements.calibration, measurements.view
    origin, rotation = view.pose
    directions = measurements.points.mean[indices] @ rotation[:, :2].T + rotation[:, 2]
    positions, patch = calibration.terrain.intersect_ray(origin, directions, settings.target.height)
    candidates = [measurements.candidates[index] for index in indices.tolist()]
    clearance, variance = np.zeros((2, len(indices)))
    if not settings.target.is_given("height"):
        for row, candidate in enumerate(candidates):
            if candidate.box_size is not None and np.isfinite(positions[row, 0]):
                line_of_sight = positions[row] - origin
                clearance[row], variance[row] = estimate_center_height(
                    candidate, line_of_sight, measurements
                )
    altitude = np.maximum(origin[2] - positions[:, 2], 0)
    clearance = np.fmin(clearance, altitude / 2)
    positions += directions * (clearance / directions[:, 2])[:, None]
    height_model = np.c_[np.zeros(len(indices)), clearance + settings.target.height, variance]

    height_variances = np.zeros(len(indices))
    yaws: list[tuple[float, float] | None] = [None] * len(indices)
    if not models.layout.has_target_z:
        return positions, height_model, height_variances, yaws
    if settings.target.motion == "parked" and not calibration.terrain.prior.is_exact:
        drift = view.drift_variance, settings.odometry.drift_time
        covariance = calibration.compute_covariance(patch, measurements.stamp, *drift)
        difference = np.zeros(HEIGHT_ERROR + 1)
        difference[[HEIGHT_ERROR, DRONE_HEIGHT_ERROR]] = 1, -1
        height_variances = covariance @ difference @ difference + variance + OWN_HEIGHT_STD**2
        height_model[:] = 1, 0, 0
    for row, candidate in enumerate(candidates):
        if pose := estimate_marker_pose(candidate, measurements):
            positions[row] = origin + pose.depth * directions[row]
            height_variances[row] = (
                directions[row, 2] ** 2 * pose.depth_variance + view.white_variance[2]
            )
            scale_variance = (
                MARKER_SIZE_STD_FRACTION**2 + calibration.errors.covariance[FOCAL, FOCAL]
            )
            height_model[row], yaws[row] = (1, 0, scale_variance), (pose.yaw, pose.yaw_variance)
    return positions, height_model, height_variances, yaws
