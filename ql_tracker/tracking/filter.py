"""The measurement half of a filter step. `prediction.py` has the time update."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ql_tracker.tracking import registration, relinearization
from ql_tracker.tracking.data_association import Association
from ql_tracker.tracking.filter_state import FilterState
from ql_tracker.tracking.marker_update import update_marker_tracks
from ql_tracker.tracking.measurements import MeasurementSet, add_candidates
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.prediction import Prediction
from ql_tracker.tracking.target_identity import update_identity
from ql_tracker.tracking.target_selection import (
    reset_score_margins,
    select_target,
    update_score_margins,
)
from ql_tracker.tracking.track_initiation import initiate_tracks
from ql_tracker.tracking.track_management import (
    delete_tentative_tracks,
    delete_track,
    shed_excess_tracks,
)
from ql_tracker.tracking.track_update import update_tracks
from ql_tracker.types import Scan


def process_scan(
    prediction: Prediction, scan: Scan, models: FilterModels, get_track_id: Callable[[int], int]
) -> tuple[FilterState, Prediction]:
    """Update the result of `calibrate_platform` and `predict_tracks` by the candidates of `scan`.

    Returns the posterior, and the prediction as it was used.
    """
    layout, settings, stamp, prior = models.layout, models.settings, scan.stamp, prediction.state
    target_id = prior.selection.track_id

    measurements = add_candidates(
        prediction.measurements, scan, prior.statistics.noise_scale, settings
    )
    prediction = rescale_detector_bias(prediction, measurements.bias_variance, models)
    state = update_platform(prediction, models)
    state = state._replace(tracks=update_marker_tracks(state.tracks, measurements, layout))
    state, association = associate_detections(state, prediction, measurements, models)
    tracks = update_tracks(
        state.tracks, association, measurements, prediction.apparent_motion, layout
    )
    state = record_association(state, association, measurements)
    tracks = update_score_margins(tracks, target_id, stamp, measurements.dt)
    tracks = delete_tentative_tracks(tracks, stamp, target_id, settings.target.motion == "parked")
    tracks = initiate_tracks(
        tracks, association, state.platform_state, measurements, models, get_track_id
    )
    selection = select_target(tracks, state.selection, measurements, layout, settings.track)
    if selection.track_id != target_id:
        tracks = reset_score_margins(tracks)
    if selection.is_reacquisition:
        tracks = delete_track(tracks, target_id)
    kept = shed_excess_tracks(tracks, selection.track_id, settings.track.max_count)
    shed_count = len(tracks.metadata) - len(kept.metadata)
    return state._replace(
        measurements=measurements, tracks=kept, selection=selection, shed_count=shed_count
    ), prediction


def rescale_detector_bias(
    prediction: Prediction, variance: float | None, models: FilterModels
) -> Prediction:
    """Give the detector's bias the `variance` that this scan's best candidate reports.

    Where it grows, a new error has been added; where it shrinks, a part has been corrected.
    """
    previous, bias = prediction.state, models.layout.detector_bias
    if variance is None or variance == previous.bias_variance:
        return prediction
    scale = min(1, variance / (previous.bias_variance + 1e-300))
    added_variance = variance - scale**2 * previous.bias_variance
    state = previous.map_states(
        partial(models.process.rescale_bias, scale=scale, added_variance=added_variance)
    )
    model, matrices = prediction.model, prediction.transition_matrices
    if scale < 1:
        matrices = matrices.copy()
        matrices[..., bias, :] *= scale
        if model:  # The model is linear in the bias.
            change = (scale - 1) * previous.tracks.states.mean[..., bias]
            model = model._replace(mean=model.mean + change)
    state = state._replace(bias_variance=variance)
    return prediction._replace(state=state, transition_matrices=matrices, model=model)


def update_platform(prediction: Prediction, models: FilterModels) -> FilterState:
    """Update by the odometry and by ground flow, where the drone has a motion model."""
    state, measurements, flow_model = prediction.state, prediction.measurements, models.ground_flow
    if flow_model is None:
        return state
    dt = measurements.dt
    state = state.map_states(
        lambda s: models.process.drone.update_state(s, dt, measurements.platform)
    )
    if landmark := prediction.landmark:
        state = state.map_states(lambda s: flow_model.update_state(s, landmark, measurements))
    return state


def associate_detections(
    state: FilterState, prediction: Prediction, measurements: MeasurementSet, models: FilterModels
) -> tuple[FilterState, Association | None]:
    """Linearize, gate and associate; again after any relinearization or pose registration."""
    tracks = state.tracks
    if not (tracks.metadata and measurements.candidates):
        return state, None
    model = prediction.model if tracks is prediction.state.tracks else None
    model = model or models.measurement.linearize(tracks.states, tracks.geometry, measurements)
    association = models.associate(tracks, model, measurements, state.statistics)
    if models.measurement is not models.camera_model or models.ground_flow:
        return state, association
    if relinearization.needs_relinearization(model, association, measurements):
        for _ in range(relinearization.ITERATION_COUNT):
            tracks, model = relinearization.relinearize_tracks(
                tracks, association, measurements, models
            )
            association = models.associate(tracks, model, measurements, state.statistics)
        state = state._replace(tracks=tracks)
    return state, registration.refine_association(
        tracks, model, association, measurements, state.statistics, models
    )


def record_association(
    state: FilterState, association: Association | None, measurements: MeasurementSet
) -> FilterState:
    """Update the detector's statistics and the target's identity, from the predicted tracks."""
    if association is None:
        return state
    tracks, statistics, selection = state.tracks, state.statistics, state.selection
    visibility, is_confirmed = np.array(
        [(t.visibility_probability, t.is_confirmed) for t in tracks.metadata]
    ).T
    is_counted = tracks.geometry.is_in_view & (is_confirmed > 0)
    clutter = 1 - association.sum_by_candidate(len(measurements.candidates))
    totals = association.probabilities.sum(1)
    statistics = statistics.record_association(
        measurements.confidences, clutter.clip(0), visibility[is_counted], totals[is_counted]
    )
    # An undetected track's nearest candidate counts only if no other track has it.
    is_free = (association.probabilities > 0.5) | (clutter[association.candidate_indices] > 0.5)
    nis = association.innovation.squared_mahalanobis.min(1, initial=np.inf)
    nis = np.where(is_free & (visibility >= 0.5)[:, None], nis, np.inf).min(1)
    statistics = statistics.record_innovations(nis, measurements.candidates[0].is_calibrated)
    if (index := state.selected_index) is not None:
        identity = update_identity(
            selection.identity, tracks.metadata, index, association, measurements.stamp
        )
        selection = selection._replace(identity=identity)
    return state._replace(statistics=statistics, selection=selection)
