"""Selection of the track that is published as the target. Selection changes no track's state."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.settings import TrackSettings
from ql_tracker.tracking.target_identity import TargetIdentity
from ql_tracker.tracking.track_set import CONFIRMATION_HIT_COUNT, TrackMetadata, TrackSet
from ql_tracker.tracking.track_update import compute_smoothing_gain
from ql_tracker.types import NANOSECONDS_PER_SECOND

MIN_TAKEOVER_MARGIN = 1.0
"""A co-detected track replaces the target when its log-odds margin exceeds this."""
MIN_CONFIDENCE_RATIO = 0.8
"""A replacement for an undetected target needs this fraction of its mean confidence."""
REACQUISITION_GATE = 6.0**2
DENSE_REACQUISITION_GATE = 3.5**2
"""The squared Mahalanobis distance within which an undetected target may reappear."""
MIN_TAKEOVER_AGE_NS = NANOSECONDS_PER_SECOND
"""The age that a track outside that gate needs to replace an undetected target."""
TAKEOVER_PERIOD_NS = 2 * NANOSECONDS_PER_SECOND
MAX_DOUBTFUL_CONFIDENCE = 0.75
"""After that period, only a target below this calibrated confidence yields to a better track."""
MAX_SPARSE_TRACK_COUNT = 4
"""Among more confirmed tracks, an undetected target is never replaced from outside its gate."""
NEW_OBJECT_ODDS = 0.05
"""The odds, per confirmed track, that a new track inside the gate is another object."""
CONFIDENCE_LIMITS = 0.02, 0.99


class TargetSelection(NamedTuple):
    """The selected track, and any pending request."""

    track_id: int | None = None
    """The last selected track, which may have been deleted since."""
    is_user_selected: bool = False
    request: Array | int | None = None
    """A point (2,) or a track ID that the user has chosen; pending until it can be served."""
    selection_stamp: int = 0
    identity: TargetIdentity = TargetIdentity()
    is_reacquisition: bool = False
    """Whether this scan has found the previous target's object under this new ID."""


def update_score_margins(
    tracks: TrackSet, target_id: int | None, stamp: int, dt: float
) -> TrackSet:
    """Score each track that the scan at `stamp` detected together with the target."""
    index = tracks.find_index(target_id)
    if index is None or (target := tracks.metadata[index]).last_update_stamp != stamp:
        return tracks

    def update_margin(track: TrackMetadata) -> TrackMetadata:
        if track is target or track.last_update_stamp != stamp:
            return track
        low, high = CONFIDENCE_LIMITS
        own, other = (min(max(t.confidence, low), high) for t in (track, target))
        margin = math.log(own * (1 - other) / (other * (1 - own)))
        change = compute_smoothing_gain(dt) * (margin - track.log_odds_margin)
        return track._replace(
            log_odds_margin=track.log_odds_margin + change,
            co_detection_count=track.co_detection_count + 1,
        )

    return tracks._replace(metadata=tuple(map(update_margin, tracks.metadata)))


def reset_score_margins(tracks: TrackSet) -> TrackSet:
    """Zero the margins, which refer to the previous target."""
    return tracks._replace(metadata=tuple(t._replace(log_odds_margin=0.0) for t in tracks.metadata))


def select_target(
    tracks: TrackSet,
    selection: TargetSelection,
    measurements: MeasurementSet,
    layout: TrackLayout,
    settings: TrackSettings,
) -> TargetSelection:
    """Serve the user's request, keep the target, or replace it by a better track."""
    stamp, selection = measurements.stamp, selection._replace(is_reacquisition=False)
    if isinstance(request := selection.request, int):
        if tracks.find_index(request) is not None:
            return TargetSelection(request, True, None, stamp)
        selection, request = selection._replace(request=None), None
    detected = {i: t for i, t in enumerate(tracks.metadata) if t.last_update_stamp == stamp}
    if not detected:
        return selection
    if request is not None:
        distances = np.linalg.norm(tracks.compute_means(layout.target_xy) - request, axis=-1)
        nearest = min(detected, key=lambda i: (not detected[i].is_confirmed, distances[i]))
        return TargetSelection(detected[nearest].track_id, True, None, stamp)

    confident = [t for t in detected.values() if t.mean_confidence >= settings.start_confidence]
    index, timeout_ns = tracks.find_index(selection.track_id), settings.timeout * 1e9
    target = None if index is None else tracks.metadata[index]
    if index is None or target is None or stamp - target.last_update_stamp > timeout_ns:
        if not confident or (target and selection.is_user_selected):
            return selection  # The user's parked object may come into view again.
        probability = 1.0 if selection.track_id is None else 1 / (1 + len(confident))
        return _select_best(confident, stamp)._replace(identity=TargetIdentity(probability))
    if selection.is_user_selected or target.is_confirmed:
        if index not in detected:
            return _reacquire_target(tracks, selection, index, detected, stamp, layout)
    elif index not in detected:
        similar = [
            t
            for t in confident
            if t.mean_confidence >= MIN_CONFIDENCE_RATIO * target.mean_confidence
        ]
        return (
            _select_best(similar, stamp)._replace(is_reacquisition=True) if similar else selection
        )
    is_open = stamp - selection.selection_stamp < TAKEOVER_PERIOD_NS
    is_open |= target.mean_confidence < MAX_DOUBTFUL_CONFIDENCE
    if selection.is_user_selected or not (is_open and measurements.candidates[0].is_calibrated):
        return selection
    better = [t for t in confident if t.log_odds_margin > MIN_TAKEOVER_MARGIN and t.is_confirmed]
    return _select_best(better, stamp) if better else selection


def _select_best(tracks: list[TrackMetadata], stamp: int) -> TargetSelection:
    best = max(tracks, key=lambda track: track.mean_confidence)
    return TargetSelection(best.track_id, selection_stamp=stamp)


def _reacquire_target(
    tracks: TrackSet,
    selection: TargetSelection,
    target_index: int,
    detected: dict[int, TrackMetadata],
    stamp: int,
    layout: TrackLayout,
) -> TargetSelection:
    """Select a `detected` track that may be the undetected target under a new ID, if any."""
    target = tracks.metadata[target_index]
    new_tracks = {
        index: track
        for index, track in detected.items()
        if track.is_confirmed
        and track.co_detection_count < CONFIRMATION_HIT_COUNT
        and track.mean_confidence >= MIN_CONFIDENCE_RATIO * target.mean_confidence
        and track.label == target.label
    }
    if not new_tracks:
        return selection
    position = tracks.combine_modes(target_index).get_marginal(layout.target_xy)
    distances = position.compute_squared_mahalanobis(tracks.compute_means(layout.target_xy))
    track_count = sum(track.is_confirmed for track in tracks.metadata)
    is_sparse = track_count <= MAX_SPARSE_TRACK_COUNT
    gate = REACQUISITION_GATE if is_sparse else DENSE_REACQUISITION_GATE
    if gated := [track for index, track in new_tracks.items() if distances[index] < gate]:
        replacements, probability = gated, 1 / (len(gated) + NEW_OBJECT_ODDS * (track_count - 1))
    else:
        replacements = [
            t
            for t in new_tracks.values()
            if is_sparse and stamp - t.creation_stamp >= MIN_TAKEOVER_AGE_NS
        ]
        probability = 1 / track_count
    if not replacements:
        return selection
    return selection._replace(
        track_id=_select_best(replacements, stamp).track_id,
        identity=selection.identity.scale_probability(probability),
        is_reacquisition=True,
    )
