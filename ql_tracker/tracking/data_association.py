"""Data associators: tracks and measurements in, association probabilities out."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.spatial import cKDTree

from ql_tracker.filtering.association import compute_lbp_messages
from ql_tracker.filtering.kalman import Innovation, compute_innovation
from ql_tracker.filtering.linearization import LinearizedModel
from ql_tracker.gaussian import Array
from ql_tracker.tracking.attributes import compute_attribute_likelihoods
from ql_tracker.tracking.detector_statistics import DetectorStatistics
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.track_set import TrackSet

GATE_CANDIDATE_COUNT = 4
"""Each track considers this many nearest candidates, so the cost is linear in the tracks."""
HEAVY_TAIL_WEIGHT = 0.15
"""The weight, in an occluded track's likelihood, of a component with twice the std."""


class Association(NamedTuple):
    """The association of t tracks of m modes, each with its k gated candidates."""

    candidate_indices: Array
    """(t, k)"""
    innovation: Innovation
    weights: Array
    """(t, m, k): the probability of each candidate, given the mode."""
    mode_probabilities: Array
    """(t, m): the posterior."""
    probabilities: Array
    """(t, k): the marginal association probabilities."""

    def sum_by_candidate(self, candidate_count: int) -> Array:
        """Return the probability (c,) that each candidate belongs to a track."""
        indices, probabilities = self.candidate_indices.ravel(), self.probabilities.ravel()
        return np.bincount(indices, probabilities, candidate_count)


class DataAssociator(Protocol):
    """Associates candidates with tracks, and changes neither."""

    def __call__(
        self,
        tracks: TrackSet,
        model: LinearizedModel,
        measurements: MeasurementSet,
        statistics: DetectorStatistics,
    ) -> Association:
        """`model` predicts each track's measurement."""


def gate_candidates(tracks: TrackSet, model: LinearizedModel, points: Array) -> Array:
    """Return the indices (t, k) of the `points` (c, 2) nearest to each track's prediction."""
    if len(points) <= GATE_CANDIDATE_COUNT:
        return np.zeros((len(tracks.metadata), 1), int) + np.arange(len(points))
    predictions = np.nan_to_num((tracks.mode_probabilities[:, None] @ model.mean)[:, 0])
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    return tree.query(predictions.clip(-1e6, 1e6), GATE_CANDIDATE_COUNT)[1]


def associate_jpda(
    tracks: TrackSet,
    model: LinearizedModel,
    measurements: MeasurementSet,
    statistics: DetectorStatistics,
) -> Association:
    """Joint probabilistic data association (JPDA), by loopy belief propagation.

    A pair's odds are the likelihood ratio of track to clutter, times that of their attributes,
    times the odds of detection. A track outside the view is not penalized for a miss.
    """
    indices = gate_candidates(tracks, model, measurements.points.mean)
    points = measurements.points.select_batch(indices[:, None])
    innovation = compute_innovation(tracks.states, model, points)
    visibility = np.array([track.visibility_probability for track in tracks.metadata])
    detection = statistics.get_detection_probabilities(visibility, measurements.dt)[:, None]
    miss = 1 - detection * tracks.geometry.is_in_view[:, None]
    clutter_density = (
        statistics.get_clutter_rates(measurements.confidences) / measurements.image_area
    )
    prior_odds = compute_attribute_likelihoods(tracks, measurements, indices)
    prior_odds *= detection / (miss * clutter_density[indices])
    tail = np.exp(innovation.log_likelihood + 3 / 8 * innovation.squared_mahalanobis) / 4
    tail_weight = HEAVY_TAIL_WEIGHT * (1 - detection[:, None])
    likelihood = (1 - tail_weight) * np.exp(innovation.log_likelihood) + tail_weight * tail
    odds = likelihood * prior_odds[:, None]
    if len(odds) > 1:
        track_odds = (tracks.mode_probabilities[:, None] @ odds)[:, 0]
        odds *= compute_lbp_messages(track_odds, indices)[:, None]
    evidence = 1 + odds.sum(-1)
    return _build_association(tracks, indices, innovation, odds / evidence[..., None], evidence)


def associate_best_candidate(
    tracks: TrackSet,
    model: LinearizedModel,
    measurements: MeasurementSet,
    statistics: DetectorStatistics,
) -> Association:
    """Assign the only candidate to the only track, without a gate."""
    innovation = compute_innovation(tracks.states, model, measurements.points)
    evidence = np.exp(innovation.log_likelihood[..., 0] - innovation.log_likelihood.max())
    indices, weights = np.zeros((len(evidence), 1), int), np.ones_like(innovation.log_likelihood)
    return _build_association(tracks, indices, innovation, weights, evidence)


def apply_probabilities(
    tracks: TrackSet, model: LinearizedModel, measurements: MeasurementSet, source: Association
) -> Association:
    """Return the marginal probabilities of `source` with the innovations and modes of `model`."""
    indices = source.candidate_indices
    points = measurements.points.select_batch(indices[:, None])
    innovation = compute_innovation(tracks.states, model, points)
    likelihood = np.exp(innovation.log_likelihood - innovation.log_likelihood.max(1, keepdims=True))
    likelihood /= tracks.mode_probabilities[:, None] @ likelihood
    odds = likelihood * source.probabilities[:, None]
    evidence = (1 - source.probabilities.sum(1, keepdims=True)).clip(1e-300) + odds.sum(-1)
    return _build_association(tracks, indices, innovation, odds / evidence[..., None], evidence)


def _build_association(
    tracks: TrackSet, indices: Array, innovation: Innovation, weights: Array, mode_evidence: Array
) -> Association:
    modes = tracks.mode_probabilities * mode_evidence
    modes /= modes.sum(-1, keepdims=True)
    return Association(indices, innovation, weights, modes, (modes[:, None] @ weights)[:, 0])
