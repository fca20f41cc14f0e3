"""Class, confidence, size and color as evidence for association."""

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.track_set import TrackSet

CLASS_MISMATCH_RATIO = 0.05
MARKER_MISMATCH_RATIO = 1e-9
MIN_SCORE_SIMILARITY = 0.5
"""Bounds the penalty on an uncalibrated score that differs from the track's."""
DESCRIPTOR_STD = np.array([0.2, 0.06, 0.06, 0.06])
"""Of one object between images: the log of its size, and its color's three components."""
DESCRIPTOR_OUTLIER_RATIO = 0.02
"""The likelihood ratio of a descriptor that does not match at all."""
DESCRIPTOR_GAIN = 0.2


def compute_descriptors(tracks: TrackSet, measurements: MeasurementSet, indices: Array) -> Array:
    """Return the descriptors (t, k, 4) of the candidates at `indices`, at each track's depth."""
    position, rotation = measurements.view.pose
    depth = (tracks.geometry.anchor - position) @ rotation[:, 2]
    descriptors = measurements.descriptors[indices]
    descriptors[..., 0] += np.log(np.maximum(depth, 1e-3))[:, None]
    return descriptors


def compute_attribute_likelihoods(
    tracks: TrackSet, measurements: MeasurementSet, indices: Array
) -> Array:
    """Return the likelihood ratios (t, k), at most 1, of the candidates at `indices` (t, k)."""
    candidates, confidences = measurements.candidates, measurements.confidences[indices]
    mean_confidence = np.array([track.mean_confidence for track in tracks.metadata])[:, None]
    ratios = np.minimum(confidences, mean_confidence) / np.maximum(confidences, mean_confidence)
    if not candidates[0].is_calibrated:
        ratios = np.maximum(ratios, MIN_SCORE_SIMILARITY)
    if any(candidate.label for candidate in candidates):
        labels = np.array([candidate.label for candidate in candidates])[indices]
        track_labels = np.array([track.label for track in tracks.metadata])[:, None]
        mismatch = MARKER_MISMATCH_RATIO if candidates[0].marker_axes else CLASS_MISMATCH_RATIO
        ratios[(labels != track_labels) & (labels != "") & (track_labels != "")] *= mismatch
    if len(ratios) > 1 or len(candidates) > 1:
        errors = compute_descriptors(tracks, measurements, indices) - tracks.descriptors[:, None]
        distances = np.square(np.fmax(np.abs(errors), 0) / DESCRIPTOR_STD).sum(-1)  # NaN gives 0.
        ratios *= np.maximum(np.exp(-0.5 * np.maximum(distances - 2, 0)), DESCRIPTOR_OUTLIER_RATIO)
    return ratios


def update_descriptors(descriptors: Array, measured: Array, probabilities: Array) -> Array:
    """Average the `measured` descriptors (t, 4) into the tracks', by their `probabilities` (t,)."""
    averaged = descriptors + (DESCRIPTOR_GAIN * probabilities**4)[:, None] * (
        measured - descriptors
    )
    is_first = np.isnan(descriptors) & (probabilities > 0.5)[:, None]
    return np.where(is_first, measured, np.where(np.isnan(measured), descriptors, averaged))
