"""Joint estimation of the white pose error, which is common to all tracks of a scan.

Left in each track's innovation covariance, it would blur the association of neighboring objects.
The estimate serves the association only. The tracks' filters do not model their correlation, so an
update from the registered pose would mistake a common motion, such as a convoy's, for pose error.
"""

import numpy as np

from ql_tracker.filtering.linearization import LinearizedModel
from ql_tracker.gaussian import Gaussian, multiply_matrix_vector, transpose
from ql_tracker.tracking.data_association import Association, apply_probabilities
from ql_tracker.tracking.detector_statistics import DetectorStatistics
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.track_set import TrackSet

MIN_TRACK_COUNT = 4
MAX_TRACK_COUNT = 64
MIN_PROBABILITY = 0.7
"""Only associations that are this probable register the pose."""
MIN_VARIANCE_RATIO = 0.5
"""Registration is skipped where the pose's noise is less than this times the detections'."""


def estimate_pose_error(
    tracks: TrackSet,
    model: LinearizedModel,
    association: Association,
    measurements: MeasurementSet,
    layout: TrackLayout,
) -> Gaussian | None:
    """Return the posterior (6,) of the pose's white error; None where it would change little."""
    if len(tracks.metadata) < MIN_TRACK_COUNT:
        return None
    best = association.probabilities.argmax(1)
    is_used = association.probabilities.max(1) > MIN_PROBABILITY
    rows = is_used.nonzero()[0][:MAX_TRACK_COUNT]
    if len(rows) < MIN_TRACK_COUNT:
        return None
    prior = np.diag(measurements.platform.white_variance)
    modes = association.mode_probabilities[rows].argmax(1)
    jacobian = model.jacobian[rows, 0, :, layout.pose]
    common = jacobian @ prior @ transpose(jacobian)
    points = measurements.points.select_batch(association.candidate_indices[rows, best[rows]])
    if np.trace(common.sum(0)) < MIN_VARIANCE_RATIO * np.trace(points.covariance.sum(0)):
        return None
    own = np.linalg.inv(association.innovation.precision[rows, modes, best[rows]]) - common
    weighted = transpose(np.linalg.solve(own, jacobian))
    covariance = np.linalg.solve(np.eye(6) + prior @ (weighted @ jacobian).sum(0), prior)
    residuals = points.mean - model.mean[rows, modes]
    mean = covariance @ multiply_matrix_vector(weighted, residuals).sum(0)
    return Gaussian(mean, (covariance + covariance.T) / 2)


def refine_association(
    tracks: TrackSet,
    model: LinearizedModel,
    association: Association,
    measurements: MeasurementSet,
    statistics: DetectorStatistics,
    models: FilterModels,
) -> Association:
    """Associate again, with the pose's error removed from the predictions."""
    pose = models.layout.pose
    error = estimate_pose_error(tracks, model, association, measurements, models.layout)
    if error is None:
        return association
    covariance = tracks.states.covariance.copy()
    covariance[..., pose, pose] = error.covariance
    registered = models.associate(
        tracks._replace(states=Gaussian(tracks.states.mean, covariance)),
        model._replace(mean=model.mean + model.jacobian[..., pose] @ error.mean),
        measurements,
        statistics,
    )
    return apply_probabilities(tracks, model, measurements, registered)
