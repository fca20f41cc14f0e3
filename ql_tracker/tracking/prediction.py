"""The part of a filter step that needs no candidates, and can run while the detector does."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ql_tracker.calibration.calibrator import Calibrator
from ql_tracker.calibration.platform_errors import DRIFT
from ql_tracker.filtering.linearization import LinearizedModel
from ql_tracker.gaussian import Array, Gaussian, transpose
from ql_tracker.geometry.camera import Camera
from ql_tracker.paper.ground_flow_update import GroundLandmark
from ql_tracker.tracking import calibration_stage, error_propagation, track_management
from ql_tracker.tracking.filter_state import FilterState
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.platform import PlatformState, SensorPlatform
from ql_tracker.tracking.track_set import TrackSet
from ql_tracker.types import NANOSECONDS_PER_SECOND, GroundFlow


class Prediction(NamedTuple):
    """A filter state at the stamp of a scan, before its candidates are known."""

    state: FilterState
    measurements: MeasurementSet
    mixed_tracks: TrackSet
    """The tracks before the transition."""
    transition_matrices: Array
    """(t, m, n, n)"""
    apparent_motion: Array
    """(t, 1, n, n): the part of the predicted covariance that applies only to a detection."""
    landmark: GroundLandmark | None
    model: LinearizedModel | None = None
    """The measurement model, if it has been linearized ahead of the candidates."""


def calibrate_platform(
    previous: FilterState,
    stamp: int,
    camera: Camera,
    platform: SensorPlatform,
    models: FilterModels,
) -> tuple[FilterState, MeasurementSet] | None:
    """Run the calibrator, and return the corrected view of the image at `stamp`; None in a gap."""
    previous_exposure = previous.measurements and previous.measurements.platform.stamp
    state = platform.get_state(stamp + previous.time_offset_ns, previous_exposure)
    if not (state and (view := platform.build_view(state, state.stamp))):
        return None
    calibrator, prior = previous.calibrator, models.calibration_prior
    takeoff = platform.takeoff_detector.takeoff
    was_applied = bool(calibrator and calibrator.prior.is_terrain_referenced)
    # A target that was detected before an inferred take-off shows that the "rest" was a hover.
    is_credible = was_applied or previous.selection.track_id is None
    if takeoff and takeoff.stamp <= state.stamp and (is_credible or takeoff.is_declared):
        prior = calibration_stage.apply_takeoff(prior, takeoff)
    if calibrator is None or calibrator.prior != prior:
        calibrator = Calibrator.create_initial(prior, stamp, view, calibrator)

    start, end = (
        previous.keyframe_horizon,
        calibration_stage.get_keyframe_horizon(stamp, previous.stamp),
    )
    end = max(end, start or end)
    calibrator = calibration_stage.update_calibration(
        calibrator, platform, state, view, camera, (start, end)
    )
    estimate = calibrator.estimate
    if estimate.time_offset_ns != previous.time_offset_ns:
        view = platform.get_view(stamp + estimate.time_offset_ns, state.stamp) or view
    drift_variance = view.drift_variance.copy()
    drift_variance[2] = max(drift_variance[2], estimate.drift_variance[2])
    view = view.apply_corrections(estimate.errors.mean)._replace(drift_variance=drift_variance)
    state = state._replace(body=view.body, white_variance=view.white_variance)
    dt = 0.0 if previous.stamp is None else (stamp - previous.stamp) / NANOSECONDS_PER_SECOND
    measurements = MeasurementSet(stamp, state, view, camera, estimate, dt)
    return previous._replace(calibrator=calibrator, keyframe_horizon=end), measurements


def predict_tracks(
    previous: FilterState,
    measurements: MeasurementSet,
    flow: GroundFlow | None,
    models: FilterModels,
) -> Prediction:
    """Predict to the stamp of `measurements`, and into the frame of its calibration."""
    process, platform, earlier = models.process, measurements.platform, previous.measurements
    dt, stamp, settings = measurements.dt, measurements.stamp, models.settings
    is_parked = settings.target.motion == "parked"
    tracks = previous.tracks
    if earlier and not tracks.geometry.is_in_view.all():
        tracks = track_management.mark_dormant_tracks(tracks, stamp, earlier.stamp, is_parked)
    tracks = track_management.delete_expired_tracks(tracks, stamp, settings.track)
    mixed = tracks.mix_modes(process.target.get_mode_transition_matrix(dt))
    state = previous._replace(tracks=mixed)
    if earlier and mixed.metadata and measurements.calibration is not earlier.calibration:
        shifts = error_propagation.compute_calibration_shift(
            mixed.geometry, earlier.calibration, measurements.calibration, bool(platform.resets)
        )
        state = state._replace(
            tracks=mixed._replace(states=process.shift_targets(mixed.states, shifts))
        )
    for reset in platform.resets:
        state = state.map_states(partial(process.apply_odometry_reset, reset=reset))

    common, landmark = process.build_platform_transition(dt, state.bias_variance, platform), None
    if flow_model := models.ground_flow:
        landmark = flow_model.create_landmark(earlier, measurements._replace(flow=flow))
        if landmark:
            flow_model.augment_transition(common, landmark)
    state = state._replace(
        platform_state=process.predict_state(state.platform_state, common, dt, platform)
    )
    matrices = apparent_motion = np.zeros((0, 1, models.layout.size, models.layout.size))
    if earlier and mixed.metadata:
        is_dormant = np.array([track.expiry_start == stamp for track in mixed.metadata])
        transition = process.build_track_transition(common, dt, state.tracks.states, is_dormant)
        states = process.predict_state(state.tracks.states, transition, dt, platform)
        tracks, apparent_motion = _predict_geometry(
            mixed._replace(states=states), earlier, measurements, models
        )
        state, matrices = state._replace(tracks=tracks), transition.matrix
    return Prediction(state, measurements, mixed, matrices, apparent_motion, landmark)


def extrapolate_track(
    state: FilterState, index: int, platform: PlatformState, models: FilterModels
) -> TrackSet:
    """Predict the track `index` from the last exposure to the stamp of `platform`."""
    assert state.measurements
    process, calibration = models.process, state.measurements.calibration
    exposure = state.measurements.stamp + calibration.time_offset_ns
    dt = max(platform.stamp - exposure, 1) / NANOSECONDS_PER_SECOND
    position = platform.body.position + calibration.errors.mean[DRIFT][:3]
    platform = platform._replace(body=platform.body._replace(position=position))
    tracks = state.tracks.select_tracks([index])
    tracks = tracks.mix_modes(process.target.get_mode_transition_matrix(dt))
    states, geometry = tracks.states, tracks.geometry
    for reset in platform.resets:
        states = process.apply_odometry_reset(states, reset)
        geometry = geometry._replace(gradient=0 * geometry.gradient)
    common = process.build_platform_transition(dt, state.bias_variance, platform)
    transition = process.build_track_transition(common, dt, states)
    return tracks._replace(
        states=process.predict_state(states, transition, dt, platform), geometry=geometry
    )


def _predict_geometry(
    tracks: TrackSet, earlier: MeasurementSet, measurements: MeasurementSet, models: FilterModels
) -> tuple[TrackSet, Array]:
    """Return the predicted `tracks` with their new geometry, and the apparent motion added."""
    layout, dt = models.layout, (measurements.stamp - earlier.stamp) / NANOSECONDS_PER_SECOND
    positions = tracks.compute_means(slice(None)) @ layout.position_matrix.T
    drift_variance = measurements.view.drift_variance
    drift_time = models.settings.odometry.drift_time
    retention = math.exp(-dt / drift_time)
    current = error_propagation.build_geometry(
        positions, tracks.geometry.height_model, measurements, drift_time
    )
    geometry = error_propagation.age_geometry(tracks.geometry, current, retention, drift_variance)
    if measurements.platform.resets:  # The old Jacobians are in the old frame's axes.
        geometry = geometry.record_detections(np.ones(len(positions), bool))
    matrix, covariance = layout.position_matrix, tracks.states.covariance
    # When the odometry's reported variance changes, its position may step by the difference.
    if (change := np.abs(drift_variance - earlier.view.drift_variance)).any():
        jacobian = matrix.T @ geometry.jacobian[..., DRIFT]
        covariance = covariance + ((jacobian * change) @ transpose(jacobian))[:, None]
    apparent_motion = (
        matrix.T
        @ error_propagation.compute_apparent_motion(geometry, measurements.view, dt)
        @ matrix
    )[:, None]
    states = Gaussian(tracks.states.mean, covariance + apparent_motion)
    return tracks._replace(states=states, geometry=geometry), apparent_motion
