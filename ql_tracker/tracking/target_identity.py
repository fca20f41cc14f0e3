"""The probability that the selected track is still the object that was chosen."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import CHI2_95, Array
from ql_tracker.tracking.data_association import Association
from ql_tracker.tracking.track_set import TrackMetadata
from ql_tracker.types import NANOSECONDS_PER_SECOND

MIN_SWAP_PROBABILITY = 0.002
MIN_GAP_NS = NANOSECONDS_PER_SECOND // 2
"""After a longer gap, a detection may be a new object's."""
BIRTH_FRACTION = 0.2
"""The part of the clutter density that is new objects."""
MAX_UNCOVERED_PROBABILITY = 0.05
COVER_MARGIN = 1.2


class TargetIdentity(NamedTuple):
    """Immutable. An encounter lasts many scans, so each other track counts once, at its worst."""

    settled_probability: float = 1.0
    """Excludes the swaps with tracks that still exist."""
    swaps: tuple[tuple[int, float], ...] = ()
    """Track IDs, each with the probability that it has taken the chosen object."""

    @property
    def probability(self) -> float:
        """That the selected track is the chosen object."""
        return self.settled_probability * math.prod(1 - swap for _, swap in self.swaps)

    def scale_probability(self, factor: float) -> "TargetIdentity":
        """Multiply the probability by `factor`."""
        return self._replace(settled_probability=self.settled_probability * factor)


def update_identity(
    identity: TargetIdentity,
    metadata: tuple[TrackMetadata, ...],
    index: int,
    association: Association,
    stamp: int,
) -> TargetIdentity:
    """Account for one scan's `association` of the tracks, of which the target is at `index`."""
    probabilities, indices = association.probabilities, association.candidate_indices
    total = min(float(probabilities[index].sum()), 1.0)
    if total >= 0.5 and stamp - metadata[index].last_update_stamp > MIN_GAP_NS:
        identity = identity.scale_probability(1 - BIRTH_FRACTION * (1 - total))
    if len(metadata) == 1:
        return identity
    own = np.bincount(indices[index], probabilities[index], int(indices.max()) + 1)
    overlaps = (own[indices] * probabilities).sum(1)
    overlaps[index] = 0
    swaps = dict(identity.swaps)
    for other in (overlaps > 2 * MIN_SWAP_PROBABILITY).nonzero()[0].tolist():
        if metadata[other].is_confirmed:
            # Two tracks that share two candidates as (p, 1 − p) overlap by 2p(1 − p).
            swap = (1 - math.sqrt(max(1 - 2 * overlaps[other], 0))) / 2
            track_id = metadata[other].track_id
            swaps[track_id] = max(swaps.get(track_id, 0.0), swap)
    if swaps:
        track_ids = {track.track_id for track in metadata}
        for track_id in swaps.keys() - track_ids:
            identity = identity.scale_probability(1 - swaps.pop(track_id))
    return identity._replace(swaps=tuple(swaps.items()))


def compute_doubt_covariance(identity: TargetIdentity, offsets: dict[int, Array]) -> Array:
    """Return the covariance (2, 2) that extends the 95% ellipse over the probable alternatives.

    `offsets` are the other tracks' positions (2,) minus the target's, by ID.
    """
    covariance = np.zeros((2, 2))
    swaps = sorted((swap, track_id) for track_id, swap in identity.swaps if track_id in offsets)
    while sum(swap for swap, _ in swaps) > MAX_UNCOVERED_PROBABILITY:
        offset = offsets[swaps.pop()[1]]
        covariance += COVER_MARGIN / CHI2_95 * np.outer(offset, offset)
    return covariance
