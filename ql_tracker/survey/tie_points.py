"""Tie points: SIFT features matched between overlapping photos."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose

MATCHING_SIDE = 1400
"""Photos are reduced to this many pixels on their longer side."""
FEATURE_COUNT = 2500
NEIGHBOR_COUNT = 5
MAX_DISTANCE_RATIO = 0.8
MIN_MATCH_COUNT = 15
GRID_SHAPE = 6, 4
POINTS_PER_CELL = 4
MIN_BASELINE = 3.0
"""Meters between two photos, below which GPS does not give the direction between them."""


class Features(NamedTuple):
    """One photo's keypoints."""

    pixels: Array
    """(n, 2), at full resolution."""
    descriptors: Array
    scale: float
    """Full-resolution pixels per pixel of the reduced image."""


class Observations(NamedTuple):
    """n observations of points in photos."""

    photo_indices: Array
    point_indices: Array
    pixels: Array
    """(n, 2)"""
    stds: Array
    """(n,), px."""


Matches = dict[tuple[int, int], Array]
"""Pairs of feature indices (n, 2), by the pair of photos."""


def detect_features(image: Array) -> Features:
    """Return the features of a gray or RGB `image` of any size and type."""
    scale = max(max(image.shape[:2]) / MATCHING_SIDE, 1.0)
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    gray = cv2.resize(gray, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    gray = cv2.normalize(gray, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)  # type: ignore[call-overload]
    sift = cv2.SIFT.create(FEATURE_COUNT, contrastThreshold=0.02)
    keypoints, descriptors = sift.detectAndCompute(gray, None)  # type: ignore[call-overload]
    if not keypoints:
        return Features(np.zeros((0, 2)), np.zeros((0, 128), np.uint8), scale)
    # SIFT's own doubling of the image shifts its keypoints by a quarter of a pixel.
    pixels = (np.array([keypoint.pt for keypoint in keypoints]) + 0.25) * scale - 0.5
    return Features(pixels, descriptors.astype(np.uint8), scale)


def match_photos(features: Sequence[Features], poses: Sequence[Pose]) -> Matches:
    """Match each photo with its nearest neighbors, and with the next one."""
    positions, matches = np.array([pose.position for pose in poses]), {}
    pairs = {(index, index + 1) for index in range(len(poses) - 1)}
    for index, position in enumerate(positions):
        nearest = np.argsort(np.linalg.norm(positions - position, axis=1))[: NEIGHBOR_COUNT + 1]
        pairs |= {(min(index, j), max(index, j)) for j in nearest.tolist() if j != index}
    for i, j in sorted(pairs):
        if len(indices := _match_pair(features[i], features[j])) >= MIN_MATCH_COUNT:
            matches[i, j] = indices
    return matches


def estimate_yaw_errors(
    features: Sequence[Features], matches: Matches, cameras: Sequence[Camera], poses: Sequence[Pose]
) -> Array:
    """Return the rotation about z (n,), rad, that aligns each photo with the GPS track; else NaN.

    Two photos' matches, projected to the ground, give the direction between them by each one's
    recorded yaw. Their positions give the true direction.
    """
    estimates: list[list[float]] = [[] for _ in poses]
    for pair, indices in matches.items():
        offsets = []
        for index, feature_indices in zip(pair, indices.T, strict=True):
            rays = cameras[index].unproject_pixels(features[index].pixels[feature_indices])
            offsets.append(
                (poses[index].intersect_plane(rays) - poses[index].position) @ [1, 1j, 0]
            )
        is_valid = np.isfinite(offsets[0] + offsets[1])
        baseline = (poses[pair[1]].position - poses[pair[0]].position) @ [1, 1j, 0]
        if is_valid.sum() < MIN_MATCH_COUNT or abs(baseline) < MIN_BASELINE:
            continue
        first, second = offsets[0][is_valid], offsets[1][is_valid]
        (similarity, shift), *_ = np.linalg.lstsq(
            np.c_[second, np.ones_like(second)], first, rcond=None
        )
        if 0.5 < abs(shift / baseline) < 2 and 0.7 < abs(similarity) < 1.4:
            estimates[pair[0]].append(np.angle(baseline / shift))
            estimates[pair[1]].append(np.angle(baseline / shift * similarity))
    return np.array([_compute_circular_median(np.array(angles)) for angles in estimates])


def build_tie_points(
    features: Sequence[Features], matches: Matches, cameras: Sequence[Camera]
) -> Observations:
    """Chain the matches into points, and keep the most observed in each cell of each photo."""
    starts = np.cumsum([0, *(len(each.pixels) for each in features)])
    edges = np.vstack([np.zeros((0, 2), int), *(m + starts[list(p)] for p, m in matches.items())])
    graph = coo_array(
        (np.ones(len(edges)), tuple(edges.T.astype(np.int32))), shape=(starts[-1] + 1,) * 2
    )
    labels = connected_components(graph, directed=False)[1][:-1].astype(np.int64)
    photo_indices = np.repeat(np.arange(len(features)), np.diff(starts))
    pixels = np.vstack([each.pixels for each in features])
    counts = np.bincount(labels, minlength=1)
    photo_counts = np.bincount(
        np.unique(labels * len(features) + photo_indices) // len(features), minlength=1
    )
    usable = np.flatnonzero(((counts > 1) & (counts == photo_counts))[labels])
    sizes = np.array([(camera.width, camera.height) for camera in cameras])[photo_indices[usable]]
    cells = (pixels[usable] / sizes * GRID_SHAPE).astype(int) @ [1, GRID_SHAPE[0]]
    cells += photo_indices[usable] * math.prod(GRID_SHAPE)
    order = np.lexsort((labels[usable] * 2654435761 % 2**32, -counts[labels[usable]], cells))
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    selected = np.isin(labels, labels[usable[order[ranks < POINTS_PER_CELL]]])
    scales = np.array([each.scale for each in features])[photo_indices[selected]]
    point_indices = np.unique(labels[selected], return_inverse=True)[1]
    return Observations(photo_indices[selected], point_indices, pixels[selected], scales)


def _match_pair(first: Features, second: Features) -> Array:
    no_matches = np.zeros((0, 2), int)
    if min(len(first.pixels), len(second.pixels)) < MIN_MATCH_COUNT:
        return no_matches
    a, b = first.descriptors.astype(np.float32), second.descriptors.astype(np.float32)
    distances = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    rows, nearest = np.arange(len(a)), distances.argmin(axis=1)
    is_mutual, best = distances.argmin(axis=0)[nearest] == rows, distances[rows, nearest]
    distances[rows, nearest] = np.inf
    is_distinct = best < MAX_DISTANCE_RATIO**2 * distances.min(axis=1)
    indices = np.c_[rows, nearest][is_mutual & is_distinct]
    # A loose homography admits relief; the epipolar test alone is degenerate over flat ground.
    for fit_model, threshold in ((cv2.findHomography, 25.0), (cv2.findFundamentalMat, 2.0)):
        if len(indices) < MIN_MATCH_COUNT:
            return no_matches
        points = first.pixels[indices[:, 0]], second.pixels[indices[:, 1]]
        model, is_inlier = fit_model(*points, cv2.RANSAC, threshold * second.scale)  # type: ignore[operator]
        indices = no_matches if model is None else indices[is_inlier.ravel() > 0]
    return indices


def _compute_circular_median(angles: Array) -> float:
    distances = np.abs(np.angle(np.exp(1j * (angles[:, None] - angles)))).sum(axis=1)
    return float(angles[distances.argmin()]) if len(angles) else math.nan
