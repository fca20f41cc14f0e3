"""All tracks, batched: each is a Gaussian mixture over the motion model's modes."""

from typing import NamedTuple

import numpy as np

from ql_tracker.filtering import imm
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.tracking.error_propagation import TrackGeometry

CONFIRMATION_HIT_COUNT = 3
"""A track is tentative until it has this many detections, and then confirmed."""


class TrackMetadata(NamedTuple):
    """A track's detection history. Stamps are in nanoseconds."""

    track_id: int
    creation_stamp: int
    last_update_stamp: int
    confidence: float
    """Of the last detection."""
    mean_confidence: float
    """The exponential moving average of the confidence."""
    expiry_start: int
    """The timeout counts from this stamp: the last detection, or when it was last dormant."""
    rest_position: tuple[float, float]
    rest_start: int
    """Since this stamp it has stayed near `rest_position`."""
    label: str = ""
    candidate_index: int | None = None
    yaw: tuple[float, float] | None = None
    """A marker's last yaw and its variance."""
    nis: float | None = None
    label_votes: int = 0
    hit_count: int = 1
    visibility_probability: float = 0.5
    """The probability that the last scan detected it."""
    log_odds_margin: float = 0.0
    """The moving average of its confidence's log-odds minus the target's, over co-detections."""
    co_detection_count: int = 0
    """The number of scans that detected both it and the target, so that it is another object."""

    @property
    def is_confirmed(self) -> bool:
        """Whether it survives a missed detection."""
        return self.hit_count >= CONFIRMATION_HIT_COUNT


class TrackSet(NamedTuple):
    """t tracks of m modes and n states."""

    states: Gaussian
    """(t, m, n)"""
    mode_probabilities: Array
    """(t, m)"""
    geometry: TrackGeometry
    descriptors: Array
    """(t, 4): see `attributes`. NaN where unknown."""
    metadata: tuple[TrackMetadata, ...] = ()

    @classmethod
    def create_empty(cls, mode_count: int, state_size: int) -> "TrackSet":
        """Return a set without tracks."""
        shape = (0, mode_count, state_size)
        states = Gaussian(np.zeros(shape), np.zeros((*shape, state_size)))
        return cls(states, np.zeros(shape[:2]), TrackGeometry.create_empty(), np.zeros((0, 4)))

    def find_index(self, track_id: int | None) -> int | None:
        """Return the index of the track `track_id`, if it exists."""
        return next((i for i, t in enumerate(self.metadata) if t.track_id == track_id), None)

    def select_tracks(self, indices: list[int]) -> "TrackSet":
        """Return the tracks at the distinct `indices`."""
        if len(indices) == len(self.metadata):
            return self
        metadata = tuple(self.metadata[index] for index in indices)
        return TrackSet(
            self.states.select_batch(indices),
            self.mode_probabilities[indices],
            self.geometry.select_tracks(indices),
            self.descriptors[indices],
            metadata,
        )

    def append_tracks(self, other: "TrackSet") -> "TrackSet":
        """Return these tracks, followed by those of `other`."""
        return TrackSet(
            Gaussian(*map(np.concatenate, zip(self.states, other.states, strict=True))),
            np.vstack([self.mode_probabilities, other.mode_probabilities]),
            TrackGeometry(*map(np.concatenate, zip(self.geometry, other.geometry, strict=True))),
            np.vstack([self.descriptors, other.descriptors]),
            self.metadata + other.metadata,
        )

    def mix_modes(self, mode_transition_matrix: Array) -> "TrackSet":
        """Apply the mixing step of the interacting multiple-model (IMM) filter."""
        if len(mode_transition_matrix) == 1 or not self.metadata:
            return self
        mixed = imm.mix_modes(self.states, self.mode_probabilities, mode_transition_matrix)
        return self._replace(states=mixed[0], mode_probabilities=mixed[1])

    def combine_modes(self, index: int | list[int]) -> Gaussian:
        """Return the moments, over their modes, of the tracks at `index`."""
        return imm.combine_modes(self.states.select_batch(index), self.mode_probabilities[index])

    def compute_means(self, block: slice) -> Array:
        """Return each track's mean (t, k) of a `block` of the state, over its modes."""
        return (self.mode_probabilities[:, None] @ self.states.mean[..., block])[:, 0]
