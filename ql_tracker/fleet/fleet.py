"""Several drones' trackers, fused into one set of tracks in a common frame."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ql_tracker.calibration.platform_errors import POSITION
from ql_tracker.errors import InputError
from ql_tracker.fleet.local_tracks import LocalTracks
from ql_tracker.fleet.offset_filter import OffsetFilter
from ql_tracker.fleet.track_association import match_tracks
from ql_tracker.fleet.track_fusion import fuse_tracks
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.pose import Pose
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import NANOSECONDS_PER_SECOND, TrackEstimate

MAX_DETECTION_AGE_NS = NANOSECONDS_PER_SECOND // 2
"""A drone's older tracks count as coasting."""
ASSOCIATION_PERIOD_NS = NANOSECONDS_PER_SECOND // 5
"""Tracks are matched when a new one appears, and otherwise at this period."""
SPLIT_COUNT = 3
"""Two views of one fleet ID part after this many consecutive registrations separate them."""


@dataclass
class _Drone:
    index: int
    tracker: Tracker
    origin: Pose | None = None
    tracks: LocalTracks | None = None
    fleet_ids: dict[int, int] = field(default_factory=dict)
    """By local track ID."""
    mismatch_counts: Counter[tuple[int, int]] = field(default_factory=Counter)
    association_stamp: int = 0


class Fleet:
    """Feed each drone's `Tracker` as usual; the fleet listens to their tracks.

    Each drone keeps its own calibration, clock, resets and late messages. Drones may join at any
    time, and one that falls silent for `track.timeout` no longer counts.
    """

    def __init__(self) -> None:
        self.on_tracks: Callable[[str, int, list[TrackEstimate]], None] | None = None
        """Receives a drone's name, its scan's stamp and `tracks`, after each scan of any drone."""
        self.tracks: list[TrackEstimate] = []
        """All tracks at the last scan. `relative` refers to the drone that made it."""
        self.target: TrackEstimate | None = None
        """The selected one of them."""
        self._drones: dict[str, _Drone] = {}
        self._offsets = OffsetFilter()
        self._fleet_ids = itertools.count(1)
        self._target_id: int | None = None
        self._settled_probability = 1.0

    def add_drone(self, name: str, tracker: Tracker, origin: Pose | None = None) -> None:
        """Take over `tracker.on_tracks`. Its tracks are fused once its `origin` is known."""
        if name in self._drones:
            raise InputError(f"the fleet already has a drone named {name!r}")
        self._drones[name] = _Drone(len(self._drones), tracker, origin)
        self._offsets.add_drone()
        tracker.on_tracks = partial(self._add_tracks, name)

    def set_origin(self, name: str, origin: Pose) -> None:
        """Set the pose of a drone's odometry frame in the common frame; both have z up."""
        self._drones[name].origin = origin

    def select_track(self, track_id: int) -> None:
        """Make the track with this fleet ID the target."""
        if not any(track.track_id == track_id for track in self.tracks):
            raise InputError(f"there is no track with the ID {track_id}")
        self._target_id, self._settled_probability = track_id, 1.0

    def select_target(self, point: Array) -> None:
        """Make the track that is nearest to `point` of the common frame the target."""
        if not self.tracks:
            raise InputError("there is no track to select")
        nearest = min(
            self.tracks, key=lambda t: float(np.linalg.norm(t.position.mean[:2] - point[:2]))
        )
        self.select_track(nearest.track_id)

    def reset(self) -> None:
        """Delete every track of every drone."""
        for drone in self._drones.values():
            drone.tracker.reset()
            drone.tracks, drone.fleet_ids = None, {}
        self.tracks, self.target, self._target_id = [], None, None

    def _add_tracks(self, name: str, stamp: int, estimates: list[TrackEstimate]) -> None:
        drone = self._drones[name]
        measurements, origin, settings = (
            drone.tracker.filter_state.measurements,
            drone.origin,
            drone.tracker.settings,
        )
        if origin is None or measurements is None:
            return
        exposure = measurements.stamp + measurements.calibration.time_offset_ns
        dt = abs(exposure - drone.tracks.stamp) / NANOSECONDS_PER_SECOND if drone.tracks else 0.0
        rotation = origin.rotation[:2]
        prior = (
            rotation @ measurements.calibration.errors.covariance[POSITION, POSITION] @ rotation.T
        )
        self._offsets.predict_offset(drone.index, dt, prior, settings.odometry.drift_time)
        drone.tracks = tracks = LocalTracks.from_estimates(exposure, estimates, origin)
        has_new_tracks = any(estimate.track_id not in drone.fleet_ids for estimate in estimates)
        drone.fleet_ids = {
            e.track_id: drone.fleet_ids.get(e.track_id) or next(self._fleet_ids) for e in estimates
        }

        views = [(drone, tracks), *self._extrapolate_other_drones(drone, exposure)]
        elapsed_ns = abs(exposure - drone.association_stamp)
        if has_new_tracks or elapsed_ns >= ASSOCIATION_PERIOD_NS:
            drone.association_stamp = exposure
            for other, other_tracks in views[1:]:
                self._associate_tracks(drone, tracks, other, other_tracks, max(elapsed_ns, 1) / 1e9)
        self.tracks = fuse_tracks(
            [(each.index, view, _get_fleet_ids(each, view)) for each, view in views],
            self._offsets.state,
            stamp,
            origin.compose(measurements.view.pose),
            origin.compose(measurements.platform.body).position,
        )
        self._select_target(views)
        if self.on_tracks:
            self.on_tracks(name, stamp, self.tracks)

    def _extrapolate_other_drones(
        self, drone: _Drone, stamp: int
    ) -> list[tuple[_Drone, LocalTracks]]:
        views = []
        for other in self._drones.values():
            if other is drone or other.tracks is None:
                continue
            age = abs(stamp - other.tracks.stamp)
            if age > other.tracker.settings.track.timeout * NANOSECONDS_PER_SECOND:
                other.tracks = None
            else:
                is_detected = other.tracks.is_detected & (age <= MAX_DETECTION_AGE_NS)
                views.append(
                    (other, other.tracks.extrapolate_to(stamp)._replace(is_detected=is_detected))
                )
        return views

    def _associate_tracks(
        self,
        drone: _Drone,
        tracks: LocalTracks,
        other: _Drone,
        other_tracks: LocalTracks,
        dt: float,
    ) -> None:
        """Match new pairs, part the pairs that diverge, and register the two drones by the rest."""
        offset = self._offsets.state.transform(
            self._offsets.build_difference_matrix(drone.index, other.index)
        )
        if not (matching := match_tracks(tracks, other_tracks, offset)):
            return
        ids, other_ids = _get_fleet_ids(drone, tracks), _get_fleet_ids(other, other_tracks)
        rows, columns = np.flatnonzero(tracks.is_detected), np.flatnonzero(other_tracks.is_detected)
        _, first, second = np.intersect1d(ids[rows], other_ids[columns], return_indices=True)
        for pair in zip(rows[first].tolist(), columns[second].tolist(), strict=True):
            key = tracks.estimates[pair[0]].track_id, other.index
            count = (drone.mismatch_counts.pop(key, 0) + 1) * (pair not in matching.gated_pairs)
            if count >= SPLIT_COUNT:
                drone.fleet_ids[key[0]] = next(self._fleet_ids)
            elif count:
                drone.mismatch_counts[key] = count

        detected_ids = self._get_detected_ids()
        for row, column in zip(matching.rows.tolist(), matching.columns.tolist(), strict=True):
            first_id = drone.fleet_ids[tracks.estimates[row].track_id]
            second_id = other.fleet_ids[other_tracks.estimates[column].track_id]
            # Two objects that one drone detects apart are never one.
            if first_id != second_id and not any(
                first_id in each and second_id in each for each in detected_ids
            ):
                self._merge_tracks(first_id, second_id)
                detected_ids = self._get_detected_ids()

        is_fresh = other_tracks.is_detected[matching.columns]
        if is_fresh.any():
            rows, columns = matching.rows[is_fresh], matching.columns[is_fresh]
            differences = tracks.positions[rows, :2] - other_tracks.positions[columns, :2]
            noise = (tracks.covariances[rows] + other_tracks.covariances[columns]).mean(0)
            measured = Gaussian(np.median(differences, axis=0), noise)
            self._offsets.update_difference(drone.index, other.index, measured, dt)

    def _get_detected_ids(self) -> list[set[int]]:
        """Return the fleet IDs that each drone's last scan detected."""
        return [
            set(_get_fleet_ids(drone, drone.tracks)[drone.tracks.is_detected].tolist())
            for drone in self._drones.values()
            if drone.tracks
        ]

    def _merge_tracks(self, first_id: int, second_id: int) -> None:
        """Give both tracks the target's ID if one has it, and otherwise the older ID."""
        kept, dropped = sorted((first_id, second_id), key=lambda i: (i != self._target_id, i))
        for drone in self._drones.values():
            drone.fleet_ids = {
                local: kept if i == dropped else i for local, i in drone.fleet_ids.items()
            }

    def _select_target(self, views: list[tuple[_Drone, LocalTracks]]) -> None:
        """Keep the target while it exists, and otherwise adopt a drone's own selection."""
        indices = {track.track_id: index for index, track in enumerate(self.tracks)}
        selections = [
            (drone.fleet_ids[e.track_id], e.identity_probability)
            for drone, tracks in views
            for e in tracks.estimates
            if e.identity_probability is not None
        ]
        if self._target_id not in indices and selections:
            self._settled_probability = 1.0 if self._target_id is None else 1 / (1 + len(indices))
            self._target_id = selections[0][0]
        self.target = None
        if self._target_id not in indices:
            return
        probabilities = [p for fleet_id, p in selections if fleet_id == self._target_id]
        index = indices[self._target_id]
        probability = self._settled_probability * max(probabilities, default=1.0)
        self.target = self.tracks[index] = replace(
            self.tracks[index], identity_probability=probability
        )
        # The observer's own tracker then follows that object's identity.
        drone, tracks = views[0]
        selection = drone.tracker.filter_state.selection
        if (
            drone.fleet_ids.get(selection.track_id or 0) != self._target_id
            or not selection.is_user_selected
        ):
            for estimate, is_detected in zip(tracks.estimates, tracks.is_detected, strict=True):
                if is_detected and drone.fleet_ids[estimate.track_id] == self._target_id:
                    drone.tracker.select_track(estimate.track_id)


def _get_fleet_ids(drone: _Drone, tracks: LocalTracks) -> Array:
    return np.array([drone.fleet_ids[estimate.track_id] for estimate in tracks.estimates], int)
