"""Track deletion, and the state of a track."""

from collections.abc import Callable

import numpy as np

from ql_tracker.tracking.settings import TrackerSettings, TrackSettings
from ql_tracker.tracking.track_set import TrackMetadata, TrackSet
from ql_tracker.types import NANOSECONDS_PER_SECOND, TrackState

MAX_DETECTION_AGE = 1.0
"""Seconds of odometry after the last detection for which a target counts as tracked."""
INPUT_TIMEOUT = 1.5
"""Seconds of wall time without odometry after which a target no longer counts as tracked."""
MIN_REST_DURATION_NS = 2 * NANOSECONDS_PER_SECOND
"""An object is parked once it has been detected at rest for this long."""


def delete_expired_tracks(tracks: TrackSet, stamp: int, settings: TrackSettings) -> TrackSet:
    """Delete the tracks that have been missed for too long."""
    expiry = stamp - settings.timeout * NANOSECONDS_PER_SECOND
    parked_expiry = stamp - max(settings.timeout, settings.parked_timeout) * NANOSECONDS_PER_SECOND
    return _filter_tracks(
        tracks, lambda t: t.expiry_start >= expiry and t.last_update_stamp >= parked_expiry
    )


def mark_dormant_tracks(
    tracks: TrackSet, stamp: int, previous_stamp: int, is_parked: bool
) -> TrackSet:
    """Suspend the timeout, and the motion, of the parked objects outside the view."""
    metadata = list(tracks.metadata)
    for index in np.flatnonzero(tracks.geometry.is_in_view == 0).tolist():
        track = metadata[index]
        has_rested = track.last_update_stamp - track.rest_start >= MIN_REST_DURATION_NS
        if (has_rested or is_parked) and track.last_update_stamp != previous_stamp:
            metadata[index] = track._replace(expiry_start=stamp)
    return tracks._replace(metadata=tuple(metadata))


def delete_tentative_tracks(
    tracks: TrackSet, stamp: int, target_id: int | None, is_parked: bool
) -> TrackSet:
    """Delete the tentative tracks that the scan at `stamp` missed, except the target.

    Where all objects are parked, as in photos, one outside the view has not been missed.
    """
    is_exempt = (tracks.geometry.is_in_view == 0) & is_parked
    return tracks.select_tracks(
        [
            index
            for index, (t, exempt) in enumerate(
                zip(tracks.metadata, is_exempt.tolist(), strict=True)
            )
            if t.is_confirmed or t.last_update_stamp == stamp or t.track_id == target_id or exempt
        ]
    )


def delete_track(tracks: TrackSet, track_id: int | None) -> TrackSet:
    """Delete one track."""
    return _filter_tracks(tracks, lambda track: track.track_id != track_id)


def shed_excess_tracks(tracks: TrackSet, target_id: int | None, max_count: int) -> TrackSet:
    """Keep the `max_count` strongest tracks."""
    if len(tracks.metadata) <= max_count:
        return tracks
    priorities = [
        (t.track_id == target_id, t.last_update_stamp, t.is_confirmed, t.mean_confidence)
        for t in tracks.metadata
    ]
    ranking = sorted(range(len(priorities)), key=priorities.__getitem__)
    return tracks.select_tracks(sorted(ranking[-max_count:]))


def get_track_state(
    track: TrackMetadata,
    scan_stamp: int,
    stamp: int,
    settings: TrackerSettings,
    odometry_silence: float = 0.0,
    scan_delay: float = 0.0,
) -> TrackState:
    """Return the state at `stamp` of a `track` whose last processed scan has `scan_stamp`.

    `odometry_silence` is the wall time since the last odometry, s, during which stamps stand
    still. `scan_delay` is the age, s, that a scan usually reaches before the next one arrives.
    """
    age = (stamp - track.last_update_stamp) / NANOSECONDS_PER_SECOND
    has_stalled, timeout = odometry_silence > INPUT_TIMEOUT, settings.track.timeout
    max_age = timeout + (max(settings.reorder_window, scan_delay) if stamp != scan_stamp else 0)
    if age > max_age or (has_stalled and odometry_silence > timeout):
        return TrackState.LOST
    is_stale = age > max(MAX_DETECTION_AGE, scan_delay) or track.last_update_stamp != scan_stamp
    return TrackState.COASTING if has_stalled or is_stale else TrackState.TRACKING


def _filter_tracks(tracks: TrackSet, should_keep: Callable[[TrackMetadata], bool]) -> TrackSet:
    return tracks.select_tracks([i for i, t in enumerate(tracks.metadata) if should_keep(t)])
