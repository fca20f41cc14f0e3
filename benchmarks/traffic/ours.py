"""Our tracker on a `DetectionSequence`."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.tracking.run_cache import load_tracker_settings
from benchmarks.traffic.metrics import Assignments, compute_tuning_cost
from benchmarks.traffic.search import search_parameters
from benchmarks.traffic.sequences import IDS_PER_GENERATION, DetectionSequence
from ql_tracker.gaussian import CHI2_95, Array, Gaussian
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Scan, TrackEstimate

CHOICES = {"target__acceleration": (1.9, 5.0, 12.0, 30.0), "track__timeout": (5.0, 2.0, 1.0)}


class TrackerOutput(NamedTuple):
    tracks: list[list[TrackEstimate]]
    """For each image."""
    targets: dict[int, TrackEstimate]
    """The selected target, by stamp."""
    seconds_per_frame: float

    @property
    def assignments(self) -> Assignments:
        return [
            {t.candidate_index: t.track_id for t in tracks if t.candidate_index is not None}
            for tracks in self.tracks
        ]

    @property
    def positions(self) -> list[Array]:
        return [np.array([track.position.mean[:2] for track in tracks]) for tracks in self.tracks]


def track_sequence(sequence: DetectionSequence, **changes: object) -> TrackerOutput:
    """Run a tracker with the sequence's nominal parameters and `changes` to them."""
    tracker, tracks = (
        Tracker(load_tracker_settings("traffic", **(sequence.parameters | changes))),
        {},
    )
    tracker.on_tracks = tracks.__setitem__
    tracker.set_camera(sequence.camera)
    targets, start = [], time.process_time()
    for message in sequence.messages:
        add_message = tracker.add_detection if isinstance(message, Scan) else tracker.add_odometry
        targets += add_message(message)
    seconds = (time.process_time() - start) / len(sequence.scans)
    by_image = [tracks.get(scan.stamp, []) for scan in sequence.scans]
    return TrackerOutput(by_image, {target.stamp: target for target in targets}, seconds)


def tune_parameters(sequences: Sequence[DetectionSequence]) -> dict:
    return search_parameters(
        lambda values: compute_tuning_cost(
            sequences, [track_sequence(s, **values).assignments for s in sequences]
        ),
        CHOICES,
    )


def compute_track_errors(
    sequence: DetectionSequence, tracks_by_image: Sequence[Sequence[TrackEstimate]]
) -> Array:
    """Return rows of image index, object index, squared error and coverage, for every track.

    A track's object is that of its last true detection. With none, the index is -1, the error is
    NaN, and the track counts as not covered.
    """
    objects, rows = {}, [np.zeros((0, 4))]
    for image, (tracks, ids) in enumerate(
        zip(tracks_by_image, sequence.candidate_ids, strict=True)
    ):
        for track in tracks:
            if track.candidate_index is not None and ids[track.candidate_index] >= 0:
                objects[track.track_id] = ids[track.candidate_index] % IDS_PER_GENERATION
        if tracks:
            indices = np.array([objects.get(track.track_id, -1) for track in tracks])
            rows.append(score_tracks(tracks, indices, sequence.positions[image], image))
    return np.vstack(rows)


def score_tracks(
    tracks: Sequence[TrackEstimate], indices: Array, positions: Array, image: int
) -> Array:
    """Return the rows of `compute_track_errors` for one image's `tracks` of objects `indices`."""
    means, covariances = map(np.array, zip(*(track.position for track in tracks), strict=True))
    estimate, truth = Gaussian(means[:, :2], covariances[:, :2, :2]), positions[indices]
    squared_error = np.where(indices >= 0, np.square(estimate.mean - truth).sum(1), np.nan)
    is_covered = (indices >= 0) & (estimate.compute_squared_mahalanobis(truth) <= CHI2_95)
    return np.column_stack([np.full(len(tracks), image), indices, squared_error, is_covered])
