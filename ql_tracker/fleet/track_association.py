"""Track-to-track association between two drones, by registration of their point patterns.

Errors of position, yaw and height displace all of a drone's tracks alike, and often by more than
the objects' spacing. So an affine map between the two patterns is fitted first.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ql_tracker.fleet.local_tracks import LocalTracks
from ql_tracker.gaussian import Array, Gaussian

NEIGHBOR_COUNT = 6
MATCH_GATE = 14.0
"""On the squared Mahalanobis distance of position and velocity together."""
ALIGNED_POSITION_STD = 0.4
TRANSLATED_POSITION_STD = 0.7
MIN_VELOCITY_STD = 0.4
"""m and m/s: two views of one object differ by this much after each kind of alignment."""
LINEAR_PART_STD = 0.04
"""The prior of the map's rotation, scale and shear."""
FIT_ITERATION_COUNT = 3
MAX_HYPOTHESIS_COUNT = 96
MIN_HYPOTHESIS_SEPARATION = 2.0
"""m. Nearer translations are one hypothesis."""
MIN_SCORE_MARGIN = 6.0
MIN_SCORE_RATIO = 1.3
"""The best translation must beat every distinct one by both of these."""
MAX_SPARSE_TRACK_COUNT = 3
MIN_DENSE_PAIR_COUNT = 3
"""Among more tracks than that, fewer aligned pairs than this may be chance."""
MIN_AMBIGUITY_MARGIN = 3.0
"""A pair must be nearer than any competing pair by this squared distance."""


class Matching(NamedTuple):
    """The result of a successful registration, as indices into the two drones' tracks."""

    rows: Array
    columns: Array
    """The unambiguous pairs."""
    gated_pairs: set[tuple[int, int]]
    """All pairs that may be one object."""


def match_tracks(first: LocalTracks, second: LocalTracks, offset: Gaussian) -> Matching | None:
    """Pair the detected tracks of `first` with tracks of `second`; None if that is unclear.

    `offset` is the prior of the first drone's position error minus the second's.
    """
    rows = np.flatnonzero(first.is_detected)
    if not (len(rows) and len(second.estimates)):
        return None
    count = min(NEIGHBOR_COUNT, len(second.estimates))
    tree = cKDTree(second.positions[:, :2] + offset.mean)
    columns = tree.query(first.positions[rows, :2], range(1, count + 1))[1].ravel()
    is_sparse = max(len(rows), len(second.estimates)) <= MAX_SPARSE_TRACK_COUNT
    rows = rows.repeat(count)
    labels, other_labels = (
        np.array([e.label for e in t.estimates])[i] for t, i in ((first, rows), (second, columns))
    )
    differences = first.positions[rows, :2] - second.positions[columns, :2]
    velocity = Gaussian(
        first.velocities[rows] - second.velocities[columns],
        first.velocity_covariances[rows]
        + second.velocity_covariances[columns]
        + MIN_VELOCITY_STD**2 * np.eye(2),
    )
    velocity_distances = velocity.compute_squared_mahalanobis(np.zeros(2))
    covariances = first.covariances[rows] + second.covariances[columns] + offset.covariance
    position = Gaussian(differences, covariances + ALIGNED_POSITION_STD**2 * np.eye(2))
    prior_distances = position.compute_squared_mahalanobis(offset.mean)
    is_gated = (labels == other_labels) | (labels == "") | (other_labels == "")
    is_gated &= prior_distances + velocity_distances < 1.5 * MATCH_GATE
    if not is_gated.any():
        return None
    rows, columns, differences = rows[is_gated], columns[is_gated], differences[is_gated]
    prior_distances, velocity_distances = prior_distances[is_gated], velocity_distances[is_gated]

    distances = prior_distances + velocity_distances
    if not is_sparse:
        is_fresh = second.is_detected[columns]
        points = first.positions[rows, :2]
        residuals = _align_patterns(
            points, differences, prior_distances, velocity_distances, is_fresh
        )
        if residuals is None:
            return None
        noise = second.covariances[columns] * ~is_fresh[
            :, None, None
        ] + ALIGNED_POSITION_STD**2 * np.eye(2)
        distances = (
            Gaussian(residuals, noise).compute_squared_mahalanobis(np.zeros(2)) + velocity_distances
        )
        # A coasting track that has grown vague would match whatever passes it.
        distances += np.log(np.linalg.det(noise / ALIGNED_POSITION_STD**2))
    is_clear = distances < MATCH_GATE
    for indices in (rows, columns):
        is_clear &= _find_runner_up(indices, distances) > distances + MIN_AMBIGUITY_MARGIN
    is_possible = distances < 2 * MATCH_GATE
    gated_pairs = set(zip(rows[is_possible].tolist(), columns[is_possible].tolist(), strict=True))
    return Matching(rows[is_clear], columns[is_clear], gated_pairs)


def _align_patterns(
    points: Array,
    differences: Array,
    prior_distances: Array,
    velocity_distances: Array,
    is_fresh: Array,
) -> Array | None:
    """Return the p pairs' `differences` (p, 2) minus the best affine function of their `points`."""
    seeds = np.flatnonzero(is_fresh)
    seeds = seeds[(prior_distances + velocity_distances)[seeds].argsort()[:MAX_HYPOTHESIS_COUNT]]
    if len(seeds) < MIN_DENSE_PAIR_COUNT:
        return None
    separations = np.square(differences - differences[seeds, None]).sum(-1)
    distances = separations / TRANSLATED_POSITION_STD**2 + velocity_distances
    scores = (np.maximum(MATCH_GATE / 2 - distances / 2, 0) * is_fresh).sum(1) - prior_distances[
        seeds
    ] / 2
    best = int(scores.argmax())
    runner_up = scores[separations[best, seeds] > MIN_HYPOTHESIS_SEPARATION**2].max(initial=0)
    if scores[best] < max(runner_up + MIN_SCORE_MARGIN, MIN_SCORE_RATIO * runner_up):
        return None
    weights = np.exp(-distances[best] / 2) * is_fresh
    design = np.c_[np.ones(len(points)), points - weights @ points / weights.sum()]
    prior = np.diag([1e-6, *[(ALIGNED_POSITION_STD / LINEAR_PART_STD) ** 2] * 2])
    for _ in range(FIT_ITERATION_COUNT):
        weighted = design.T * weights
        residuals = differences - design @ np.linalg.solve(
            weighted @ design + prior, weighted @ differences
        )
        aligned = np.square(residuals).sum(1) / ALIGNED_POSITION_STD**2 + velocity_distances
        weights = is_fresh / (1 + np.square(aligned / (MATCH_GATE / 2)) ** 2)
    return residuals if (is_fresh & (aligned < MATCH_GATE)).sum() >= MIN_DENSE_PAIR_COUNT else None


def _find_runner_up(indices: Array, distances: Array) -> Array:
    """Return, for each pair, the least distance of the other pairs with the same index."""
    least, second = np.full((2, int(indices.max()) + 1), np.inf)
    np.minimum.at(least, indices, distances)
    is_least = distances == least[indices]
    np.minimum.at(second, indices[~is_least], distances[~is_least])
    return np.where(is_least, second[indices], least[indices])
