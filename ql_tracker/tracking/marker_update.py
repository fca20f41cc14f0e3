"""The update of fiducials' tracks by their range and yaw. A marker's ID is its association."""

import numpy as np

from ql_tracker.filtering import kalman
from ql_tracker.gaussian import Gaussian
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.object_geometry import estimate_marker_pose
from ql_tracker.tracking.track_set import TrackSet

MARKER_HEIGHT_GATE = 25.0
"""Beyond this NIS, a marker's height is re-initialized instead of averaged."""


def update_marker_tracks(
    tracks: TrackSet, measurements: MeasurementSet, layout: TrackLayout
) -> TrackSet:
    """Measure each marker's height below the camera. Returns `tracks` itself if there is none."""
    markers = [(index, c) for index, c in enumerate(measurements.candidates) if c.marker_axes]
    if not (markers and layout.has_target_z):
        return tracks
    states, metadata = Gaussian(*(array.copy() for array in tracks.states)), list(tracks.metadata)
    position, rotation = measurements.view.pose
    matrix = layout.build_selection_matrix("drone_z") - layout.build_selection_matrix("target_z")
    lever_height = position[2] - measurements.platform.body.position[2]
    for candidate_index, candidate in markers:
        pose = estimate_marker_pose(candidate, measurements)
        indices = [i for i, t in enumerate(metadata) if t.yaw and t.label == candidate.label]
        if not (pose and indices):
            continue
        direction = rotation @ np.append(measurements.points.mean[candidate_index], 1.0)
        distances = tracks.geometry.anchor[indices] - (position + pose.depth * direction)
        index = indices[int(np.square(distances).sum(1).argmin())]
        altitude = Gaussian(
            np.array([-direction[2] * pose.depth - lever_height]),
            np.array([[direction[2] ** 2 * pose.depth_variance]]),
        )
        state = states.select_batch(index)
        predicted = state.transform(matrix)
        error = predicted.mean[0, 0] - altitude.mean[0]
        if error**2 > MARKER_HEIGHT_GATE * (predicted.covariance[0] + altitude.covariance).item():
            state.covariance[:, layout.target_z, layout.target_z] += error**2
        updated = kalman.update_state(state, kalman.build_linear_model(matrix, state), altitude)
        states.mean[index], states.covariance[index] = updated
        metadata[index] = metadata[index]._replace(yaw=(pose.yaw, pose.yaw_variance))
    return tracks._replace(states=states, metadata=tuple(metadata))
