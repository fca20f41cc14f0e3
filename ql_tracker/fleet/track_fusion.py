"""Fusion of the local tracks that belong to one object."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ql_tracker.fleet.local_tracks import LocalTracks
from ql_tracker.gaussian import Array, Gaussian, multiply_matrix_vector, transpose
from ql_tracker.geometry.pose import Pose
from ql_tracker.types import TrackEstimate, TrackState


def fuse_tracks(
    views: Sequence[tuple[int, LocalTracks, Array]],
    offsets: Gaussian,
    stamp: int,
    camera_pose: Pose,
    drone_position: Array,
) -> list[TrackEstimate]:
    """Return one estimate for each fleet ID.

    Each of `views` is a drone's index, its tracks at the common time, and their fleet IDs (n,).
    The first is the observer, whose `camera_pose` and `drone_position` the estimates refer to.
    The drones' `offsets` are independent of the tracks' own errors. Those may be correlated,
    through the terrain and the target's motion, so they are combined by covariance intersection.
    """
    estimates = [estimate for _, tracks, _ in views for estimate in tracks.estimates]
    if not estimates:
        return []
    drones = np.concatenate([np.full(len(ids), drone) for drone, _, ids in views])
    positions, covariances, velocities, velocity_covariances, is_detected = (
        np.concatenate(arrays)
        for arrays in zip(*(tracks[2:] for _, tracks, _ in views), strict=True)
    )
    fleet_ids, first_rows, groups = np.unique(
        np.concatenate([ids for *_, ids in views]), return_index=True, return_inverse=True
    )
    count, drone_count = len(fleet_ids), len(offsets.mean) // 2

    def sum_groups(values: Array) -> Array:
        totals = np.zeros((count, *values.shape[1:]))
        np.add.at(totals, groups, values)
        return totals

    # A coasting view adds nothing to one that detects the object.
    is_any_detected = sum_groups(1.0 * is_detected) > 0
    weights = (is_detected | ~is_any_detected[groups]) / np.trace(covariances, axis1=1, axis2=2)
    weights /= sum_groups(weights)[groups]
    information = weights[:, None, None] * np.linalg.inv(covariances)
    own_covariance = np.linalg.inv(sum_groups(information))
    gains = own_covariance[groups] @ information
    corrected = positions[:, :2] - offsets.mean.reshape(-1, 2)[drones]
    mean = np.c_[
        sum_groups(multiply_matrix_vector(gains, corrected)), sum_groups(weights * positions[:, 2])
    ]
    sensitivity = np.zeros((count, 2, drone_count, 2))
    np.add.at(sensitivity, (groups, slice(None), drones), gains)
    observer = views[0][0]
    relative_sensitivity = sensitivity.copy()
    relative_sensitivity[:, :, observer] -= np.eye(2)
    height_variance = sum_groups(weights * [e.position.covariance[2, 2] for e in estimates])
    outputs = np.zeros((2, count, 3, 3))
    matrices = np.array([sensitivity, relative_sensitivity]).reshape(2, count, 2, -1)
    outputs[..., :2, :2] = own_covariance + matrices @ offsets.covariance @ transpose(matrices)
    outputs[..., 2, 2] = height_variance
    relative = mean - drone_position + np.append(offsets.mean.reshape(-1, 2)[observer], 0)
    velocity = Gaussian(
        sum_groups(weights[:, None] * velocities),
        sum_groups(weights[:, None, None] * velocity_covariances),
    )
    return [
        replace(
            estimates[row],
            stamp=stamp,
            status=TrackState.TRACKING if is_any_detected[index] else TrackState.COASTING,
            track_id=fleet_id,
            position=Gaussian(mean[index], outputs[0, index]),
            relative=Gaussian(relative[index], outputs[1, index]),
            velocity=velocity.select_batch(index),
            camera_pose=camera_pose,
            candidate_index=estimates[row].candidate_index if drones[row] == observer else None,
            identity_probability=None,
        )
        for index, (fleet_id, row) in enumerate(
            zip(fleet_ids.tolist(), first_rows.tolist(), strict=True)
        )
    ]
