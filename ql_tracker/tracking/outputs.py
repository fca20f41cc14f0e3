"""From the filter's state to `TrackEstimate`s, with the consider parameters' covariance."""

from dataclasses import replace
from functools import partial

import numpy as np

from ql_tracker.calibration.platform_errors import ATTITUDE, MOUNT, POSITION, TIME_OFFSET
from ql_tracker.filtering import imm
from ql_tracker.gaussian import Array, Gaussian, transpose
from ql_tracker.tracking.error_propagation import (
    CONSIDER_SIZE,
    DRONE_HEIGHT_ERROR,
    HEIGHT_ERROR,
    TrackGeometry,
)
from ql_tracker.tracking.filter_state import FilterState
from ql_tracker.tracking.measurement_model import add_surface
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.platform import PlatformState
from ql_tracker.tracking.prediction import Prediction, extrapolate_track
from ql_tracker.tracking.target_identity import compute_doubt_covariance
from ql_tracker.tracking.track_management import get_track_state
from ql_tracker.tracking.track_set import TrackMetadata, TrackSet
from ql_tracker.types import SmootherStep, TrackEstimate, TrackState

MIN_PARKED_CONFIDENCE = 0.9
TYPICAL_YAW_RATE = 0.3
"""rad/s, of an undetected marker."""

_POSITION, _RELATIVE, _VELOCITY = slice(0, 3), slice(3, 6), slice(6, 8)
_HORIZONTAL_POSITIONS = [0, 1, 3, 4]
_YAW = ATTITUDE.stop - 1
_ALTITUDE_ERROR = np.diff(np.eye(CONSIDER_SIZE)[[HEIGHT_ERROR, DRONE_HEIGHT_ERROR]], axis=0)[0]
_QUARTER_ROTATION = np.array([[0.0, 1.0], [-1.0, 0.0]])


def build_estimates(
    tracks: TrackSet,
    measurements: MeasurementSet,
    stamp: int,
    models: FilterModels,
    prediction: Prediction | None = None,
) -> list[TrackEstimate]:
    """Return the estimates of `tracks`. With the step's `prediction`, they can be smoothed."""
    states = imm.combine_modes(tracks.states, tracks.mode_probabilities)
    matrices, offsets, covariances = _build_output_model(
        states, tracks.geometry, measurements, models
    )
    outputs = _apply_output_model(matrices, offsets, covariances, states)
    estimates = []
    for index, track in enumerate(tracks.metadata):
        smoother_step = None
        if prediction:
            model = matrices[index], offsets[index], covariances[index]
            smoother_step = SmootherStep(
                states.select_batch(index), partial(_compute_outputs, *model)
            )
            previous_index = prediction.mixed_tracks.find_index(track.track_id)
            if previous_index is not None and not measurements.platform.resets:
                is_detected = track.last_update_stamp == measurements.stamp
                predicted, cross = _combine_prediction(prediction, previous_index, is_detected)
                smoother_step = smoother_step._replace(predicted=predicted, cross_covariance=cross)
        estimates.append(
            TrackEstimate(
                stamp,
                get_track_state(track, measurements.stamp, measurements.stamp, models.settings),
                track.track_id,
                *_split_outputs(outputs.select_batch(index)),
                measurements.view.pose,
                track.label,
                smoother_step,
                track.candidate_index,
                track.nis,
                track.yaw and _add_yaw_variance(track, measurements),
            )
        )
    return estimates


def build_all_estimates(
    state: FilterState, stamp: int, models: FilterModels
) -> list[TrackEstimate]:
    """Return the target and every confirmed track, but not the remembered ones that are lost."""
    if not (measurements := state.measurements):
        return []
    expiry, target_id = (
        measurements.stamp - models.settings.track.timeout * 1e9,
        state.selection.track_id,
    )
    # Where all objects are parked, as in photos, one detection must do.
    is_parked = models.settings.target.motion == "parked"
    indices = [
        index
        for index, track in enumerate(state.tracks.metadata)
        if track.last_update_stamp >= expiry
        and (
            track.is_confirmed
            or track.track_id == target_id
            or (is_parked and track.mean_confidence >= MIN_PARKED_CONFIDENCE)
        )
    ]
    if not indices:
        return []
    estimates = build_estimates(state.tracks.select_tracks(indices), measurements, stamp, models)
    return [
        add_identity_doubt(e, state, models) if e.track_id == target_id else e for e in estimates
    ]


def build_extrapolated_estimate(
    state: FilterState, platform: PlatformState, status: TrackState, models: FilterModels
) -> TrackEstimate | None:
    """Return the target at the stamp of `platform`; None if that is not finite."""
    assert state.measurements and state.selected_index is not None
    track = extrapolate_track(state, state.selected_index, platform, models)
    (estimate,) = build_estimates(track, state.measurements, platform.stamp, models)
    # The error of the time offset is an error of the interval of extrapolation.
    time_variance = state.measurements.calibration.errors.covariance[TIME_OFFSET, TIME_OFFSET]
    velocity = estimate.velocity.mean
    estimate.position.covariance[:2, :2] += time_variance * np.outer(velocity, velocity)
    estimate = add_identity_doubt(replace(estimate, status=status), state, models)
    return estimate if is_finite(estimate) else None


def is_finite(estimate: TrackEstimate) -> bool:
    """Return whether the position and its covariance are finite."""
    return bool(np.isfinite(estimate.position.mean + estimate.position.covariance).all())


def add_identity_doubt(
    estimate: TrackEstimate, state: FilterState, models: FilterModels
) -> TrackEstimate:
    """Give the target's `estimate` its identity probability, and an ellipse that covers it."""
    identity, tracks = state.selection.identity, state.tracks
    position, relative = estimate.position, estimate.relative
    if identity.swaps and (index := state.selected_index) is not None:
        positions = tracks.compute_means(models.layout.target_xy)
        swaps = dict(identity.swaps)
        offsets = {
            t.track_id: positions[i] - positions[index]
            for i, t in enumerate(tracks.metadata)
            if t.track_id in swaps
        }
        doubt = np.pad(compute_doubt_covariance(identity, offsets), (0, 1))
        position, relative = (Gaussian(g.mean, g.covariance + doubt) for g in (position, relative))
    return replace(
        estimate, position=position, relative=relative, identity_probability=identity.probability
    )


def _add_yaw_variance(track: TrackMetadata, measurements: MeasurementSet) -> tuple[float, float]:
    """Return a marker's yaw, with the camera's yaw error and any rotation since its detection."""
    assert track.yaw
    jacobian = np.zeros(HEIGHT_ERROR)
    jacobian[_YAW], jacobian[MOUNT] = 1, measurements.view.pose.rotation[2]
    variance = jacobian @ measurements.calibration.errors.covariance @ jacobian
    age = (measurements.stamp - track.last_update_stamp) / 1e9
    variance += measurements.view.white_variance[-1] + (TYPICAL_YAW_RATE * age) ** 2
    return track.yaw[0], float(track.yaw[1] + variance)


def _build_output_model(
    states: Gaussian, geometry: TrackGeometry, measurements: MeasurementSet, models: FilterModels
) -> tuple[Array, Array, Array]:
    """Return A (t, 8, n), b (t, 8) and C (t, 8, 8): the outputs are A·state + b + N(0, C)."""
    layout, view, count = models.layout, measurements.view, len(states.mean)
    position_matrix, height = add_surface(layout.position_matrix, geometry, layout)
    matrices, offsets = np.zeros((count, 8, layout.size)), np.zeros((count, 8))
    matrices[:, _POSITION] = position_matrix
    matrices[:, _RELATIVE] = position_matrix - layout.drone_matrix
    matrices[:, _VELOCITY] = layout.identity[layout.target_velocity]
    offsets[:, _POSITION.stop - 1] = offsets[:, _RELATIVE.stop - 1] = height

    jacobian = np.zeros((count, 8, CONSIDER_SIZE))
    jacobian[:, _POSITION] = jacobian[:, _RELATIVE] = geometry.detection_jacobian
    jacobian[:, _RELATIVE, POSITION] -= layout.identity[:3, :3]
    jacobian[:, _RELATIVE, TIME_OFFSET] -= view.rates[:3]
    if models.settings.target.motion != "parked":
        # Errors of altitude and yaw scale and rotate the velocity relative to the drone.
        velocity = states.mean[:, layout.target_velocity] - view.rates[:2]
        altitude = np.maximum(view.pose.position[2] - geometry.anchor[:, 2:], 1.0)
        jacobian[:, _VELOCITY] = (velocity / altitude)[..., None] * _ALTITUDE_ERROR
        jacobian[:, _VELOCITY, _YAW] = rotated = velocity @ _QUARTER_ROTATION
        jacobian[:, _VELOCITY, MOUNT] = rotated[..., None] * view.pose.rotation[2]
    covariances = jacobian @ geometry.covariance @ transpose(jacobian)
    covariances[:, _POSITION, _POSITION] += geometry.detection_noise
    covariances[:, _RELATIVE, _RELATIVE] += geometry.detection_noise
    # A linear model drops the product of the errors of altitude and tilt.
    tilt_matrix = np.hstack([layout.identity[:2, :3], view.pose.rotation[:2]])
    angles = slice(ATTITUDE.start, MOUNT.stop)
    tilt_variance = (
        np.trace(tilt_matrix @ geometry.covariance[0, angles, angles] @ tilt_matrix.T) / 2
    )
    product = geometry.covariance @ _ALTITUDE_ERROR @ _ALTITUDE_ERROR * tilt_variance
    # Likewise the curvature of the arc along which a large yaw error moves the target.
    squared_range = np.square(geometry.anchor[:, :2] - view.pose.position[:2]).sum(1)
    product += 0.75 * squared_range * geometry.covariance[:, _YAW, _YAW] ** 2
    covariances[:, _HORIZONTAL_POSITIONS, _HORIZONTAL_POSITIONS] += product[:, None]
    return matrices, offsets, covariances


def _apply_output_model(matrix: Array, offset: Array, noise: Array, state: Gaussian) -> Gaussian:
    mean, covariance = state.transform(matrix)
    return Gaussian(mean + offset, covariance + noise)


def _split_outputs(outputs: Gaussian) -> tuple[Gaussian, Gaussian, Gaussian]:
    return (
        outputs.get_marginal(_POSITION),
        outputs.get_marginal(_RELATIVE),
        outputs.get_marginal(_VELOCITY),
    )


def _compute_outputs(
    matrix: Array, offset: Array, noise: Array, state: Gaussian
) -> tuple[Gaussian, Gaussian, Gaussian]:
    return _split_outputs(_apply_output_model(matrix, offset, noise, state))


def _combine_prediction(
    prediction: Prediction, index: int, is_detected: bool
) -> tuple[Gaussian, Array]:
    """Return a track's predicted state over all modes, and its covariance with the previous."""
    tracks, weights = prediction.state.tracks, prediction.mixed_tracks.mode_probabilities[index]
    predicted = tracks.combine_modes(index)
    if not is_detected:
        predicted.covariance[:] -= prediction.apparent_motion[index, 0]
    mean, covariance = prediction.mixed_tracks.states.select_batch(index)
    within = np.tensordot(weights, covariance @ transpose(prediction.transition_matrices[index]), 1)
    between = ((mean - weights @ mean).T * weights) @ (tracks.states.mean[index] - predicted.mean)
    return predicted, within + between
