"""The measurement update of all tracks, given their association."""

import math

import numpy as np

from ql_tracker.filtering.kalman import update_pda
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.tracking.attributes import compute_descriptors, update_descriptors
from ql_tracker.tracking.data_association import Association
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.track_set import TrackMetadata, TrackSet
from ql_tracker.types import NANOSECONDS_PER_SECOND

CONFIDENCE_TIME_CONSTANT = 1.0
"""Seconds over which a track's confidence is averaged."""
MAX_SMOOTHING_GAIN = 0.3
HIT_PROBABILITY_THRESHOLD = 0.5
"""A track counts as detected when its total association probability reaches this."""
MAX_LABEL_VOTES = 10
REST_RADIUS = 1.0
"""m. An object that stays this near one point is at rest."""


def update_tracks(
    tracks: TrackSet,
    association: Association | None,
    measurements: MeasurementSet,
    apparent_motion: Array,
    layout: TrackLayout,
) -> TrackSet:
    """Update each track by all of its candidates. Without an `association`, all are missed.

    The states include `apparent_motion` (t, 1, n, n), which only detected tracks retain.
    """
    is_in_view = tracks.geometry.is_in_view.tolist()
    if association is None:
        pairs = zip(tracks.metadata, is_in_view, strict=True)
        missed = tuple(_record_miss(track, 0.0, is_visible) for track, is_visible in pairs)
        states = Gaussian(tracks.states.mean, tracks.states.covariance - apparent_motion)
        return tracks._replace(states=states, metadata=missed)
    weights, probabilities = association.weights, association.probabilities
    states = update_pda(tracks.states, association.innovation, weights, layout.consider_mask)
    states.covariance[:] -= (1 - weights.sum(-1))[..., None, None] * apparent_motion

    totals = np.minimum(probabilities.sum(-1), 1.0)
    confidences = (probabilities * measurements.confidences[association.candidate_indices]).sum(-1)
    best = np.arange(len(totals)), probabilities.argmax(1)
    indices = association.candidate_indices[best]
    nis = (association.mode_probabilities[:, None] @ association.innovation.squared_mahalanobis)[
        :, 0
    ]
    metadata = tuple(
        _record_hit(track, measurements, total, confidence / total, index, error, position)
        if total >= HIT_PROBABILITY_THRESHOLD
        else _record_miss(track, total, is_visible)
        for track, total, confidence, index, error, position, is_visible in zip(
            tracks.metadata,
            *(
                a.tolist()
                for a in (totals, confidences, indices, nis[best], tracks.geometry.anchor)
            ),
            is_in_view,
            strict=True,
        )
    )
    measured = compute_descriptors(tracks, measurements, indices[:, None])[:, 0]
    return TrackSet(
        states,
        association.mode_probabilities,
        tracks.geometry.record_detections(totals >= HIT_PROBABILITY_THRESHOLD),
        update_descriptors(tracks.descriptors, measured, probabilities[best]),
        metadata,
    )


def compute_smoothing_gain(dt: float) -> float:
    """Return the gain of a moving average of confidence after `dt` seconds."""
    return min(MAX_SMOOTHING_GAIN, -math.expm1(-dt / CONFIDENCE_TIME_CONSTANT))


def _record_miss(track: TrackMetadata, probability: float, is_in_view: bool) -> TrackMetadata:
    visibility = probability if is_in_view else track.visibility_probability
    return track._replace(visibility_probability=visibility, candidate_index=None, nis=None)


def _record_hit(
    track: TrackMetadata,
    measurements: MeasurementSet,
    probability: float,
    confidence: float,
    index: int,
    nis: float,
    position: list[float],
) -> TrackMetadata:
    stamp, label = measurements.stamp, measurements.candidates[index].label
    gain = max(
        1 / (track.hit_count + 1),
        compute_smoothing_gain((stamp - track.last_update_stamp) / NANOSECONDS_PER_SECOND),
    )
    # The label is a majority vote (Boyer–Moore), with a bounded memory.
    votes = min(track.label_votes + (1 if label == track.label else -bool(label)), MAX_LABEL_VOTES)
    is_at_rest = math.dist(position[:2], track.rest_position) < REST_RADIUS
    return track._replace(
        last_update_stamp=stamp,
        expiry_start=stamp,
        confidence=confidence,
        mean_confidence=track.mean_confidence + gain * (confidence - track.mean_confidence),
        label=track.label if votes >= 0 else label,
        label_votes=max(votes, 0),
        hit_count=track.hit_count + 1,
        visibility_probability=probability,
        candidate_index=measurements.scan_indices[index],
        nis=nis,
        rest_position=track.rest_position if is_at_rest else (position[0], position[1]),
        rest_start=track.rest_start if is_at_rest else stamp,
    )
