"""Iterated linearization, for predictions that are wide or far from their detection.

That happens with a slow detector and after a long occlusion. The projection is then not linear
between the prediction and the detection, and neither is the terrain.
"""

import numpy as np

from ql_tracker.filtering.kalman import update_pda
from ql_tracker.filtering.linearization import LinearizedModel
from ql_tracker.gaussian import multiply_matrix_vector
from ql_tracker.tracking.data_association import Association
from ql_tracker.tracking.error_propagation import build_geometry
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.track_set import TrackSet

MAX_LINEAR_RESIDUAL = 0.06
"""In normalized image coordinates."""
ITERATION_COUNT = 2


def needs_relinearization(
    model: LinearizedModel, association: Association, measurements: MeasurementSet
) -> bool:
    """Return whether any probable pair has a large innovation, or a large innovation std."""
    is_paired = association.probabilities > 0.5
    residuals = measurements.points.mean[association.candidate_indices] - model.mean[:, :1]
    precision = association.innovation.precision.diagonal(0, -2, -1).min((1, 3))[is_paired]
    return bool(
        np.abs(residuals[is_paired]).max(initial=0) > MAX_LINEAR_RESIDUAL
        or precision.min(initial=np.inf) < MAX_LINEAR_RESIDUAL**-2
    )


def relinearize_tracks(
    tracks: TrackSet, association: Association, measurements: MeasurementSet, models: FilterModels
) -> tuple[TrackSet, LinearizedModel]:
    """Return the prior `tracks` with the geometry, and the model, at their posterior."""
    layout, old = models.layout, tracks.geometry
    states = update_pda(
        tracks.states, association.innovation, association.weights, layout.consider_mask
    )
    posterior = tracks._replace(states=states, mode_probabilities=association.mode_probabilities)
    positions = posterior.compute_means(slice(None)) @ layout.position_matrix.T
    geometry = build_geometry(
        positions, old.height_model, measurements, models.settings.odometry.drift_time
    )
    geometry = geometry._replace(
        detection_jacobian=old.detection_jacobian,
        detection_noise=old.detection_noise,
        is_in_view=old.is_in_view,
    )
    model = models.measurement.linearize(states, geometry, measurements)
    mean = model.mean + multiply_matrix_vector(model.jacobian, tracks.states.mean - states.mean)
    return tracks._replace(geometry=geometry), model._replace(mean=mean)
