"""Point tracking and global alignment of two uint8 gray images of equal size."""

import cv2
import numpy as np

from ql_tracker.gaussian import Array

MAX_FORWARD_BACKWARD_ERROR_PX = 0.4
MIN_INLIER_COUNT = 12
INLIER_THRESHOLD_PX = 2.0
MAX_AREA_RATIO = 6.0
"""Reject a homography that changes the image's area by more than this factor."""
DESCRIPTOR_COUNT = 800
DESCRIPTOR_DISTANCE_RATIO = 0.8
"""Lowe's test: the maximum ratio of the best to the second-best descriptor distance."""

_COARSE_WINDOW_SIDE = 13
_COARSE_GRID_SHAPE = (9, 7)
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 0.01)


def track_points(
    first: Array, second: Array, points: Array, window_side: int, level_count: int
) -> tuple[Array, Array]:
    """Track float32 `points` (n, 2) by pyramidal Lucas–Kanade, with a forward-backward check.

    Returns their positions (n, 2) in `second`, and whether each passed the check.
    """
    options = {
        "winSize": (window_side, window_side),
        "maxLevel": level_count - 1,
        "criteria": _TERMINATION_CRITERIA,
    }
    forward, is_found, _ = cv2.calcOpticalFlowPyrLK(first, second, points, None, **options)  # type: ignore[call-overload]
    backward, is_returned, _ = cv2.calcOpticalFlowPyrLK(second, first, forward, None, **options)  # type: ignore[call-overload]
    is_consistent = np.linalg.norm(backward - points, axis=1) < MAX_FORWARD_BACKWARD_ERROR_PX
    return forward, is_consistent & (is_found & is_returned).ravel().astype(bool)


def estimate_homography(first: Array, second: Array, guess: Array | None = None) -> Array | None:
    """Return the homography (3, 3) from `first` to `second`, or None if they do not match.

    Tries optical flow from `guess`, then from the identity, then descriptor matching.
    """
    for initial in ([] if guess is None else [guess]) + [np.eye(3)]:
        if (homography := _refine_by_flow(first, second, initial)) is not None:
            return homography
    return _match_descriptors(first, second)


def _refine_by_flow(first: Array, second: Array, initial: Array) -> Array | None:
    """Track a grid of points at half resolution, after warping `first` by `initial`."""
    size = first.shape[::-1]
    warped = cv2.warpPerspective(first, initial, size, borderMode=cv2.BORDER_REPLICATE)
    grid = (np.indices(_COARSE_GRID_SHAPE).reshape(2, -1).T + 1) / np.add(_COARSE_GRID_SHAPE, 1)
    points = (grid * size / 2).astype(np.float32)
    matches, is_valid = track_points(
        cv2.pyrDown(warped), cv2.pyrDown(second), points, _COARSE_WINDOW_SIDE, 4
    )
    sources = cv2.perspectiveTransform(2 * points[None], np.linalg.inv(initial))[0]
    is_valid &= ((sources > 0) & (sources < size)).all(axis=1)
    return _fit_homography(sources[is_valid], 2 * matches[is_valid], size)


def _match_descriptors(first: Array, second: Array) -> Array | None:
    orb = cv2.ORB.create(
        DESCRIPTOR_COUNT, nlevels=4, edgeThreshold=16, patchSize=21, fastThreshold=10
    )
    (first_points, first_codes), (second_points, second_codes) = (
        orb.detectAndCompute(image, None) for image in (first, second)
    )
    if min(len(first_points), len(second_points)) < MIN_INLIER_COUNT:
        return None
    pairs = [
        (first_points[best.queryIdx].pt, second_points[best.trainIdx].pt)
        for best, other in cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first_codes, second_codes, 2)
        if best.distance < DESCRIPTOR_DISTANCE_RATIO * other.distance
    ]
    points = np.array(pairs, np.float32).reshape(-1, 2, 2)
    return _fit_homography(points[:, 0], points[:, 1], first.shape[::-1])


def _fit_homography(sources: Array, targets: Array, size: tuple[int, ...]) -> Array | None:
    """Fit by RANSAC. Returns None for too few inliers, or for a mirrored or extreme warp."""
    if len(sources) < MIN_INLIER_COUNT:
        return None
    homography, is_inlier = cv2.findHomography(
        sources, targets, cv2.RANSAC, INLIER_THRESHOLD_PX, maxIters=300
    )
    if homography is None or is_inlier.sum() < MIN_INLIER_COUNT:
        return None
    corners = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) * [*size, 1]
    depths = corners @ homography[2]
    area_ratios = np.linalg.det(homography) / np.maximum(depths, 1e-9) ** 3
    is_plausible = (area_ratios > 1 / MAX_AREA_RATIO) & (area_ratios < MAX_AREA_RATIO)
    return homography if is_plausible.all() else None
