"""Validation of scans and ground features, and their conversion to the odometry's clock."""

import math
from dataclasses import replace

import numpy as np

from ql_tracker.tracking.odometry import MAX_COORDINATE
from ql_tracker.tracking.settings import DetectionSettings, TrackerSettings
from ql_tracker.types import Candidate, GroundFeatures, Scan

MAX_CANDIDATE_COUNT = 20_000
MAX_FEATURE_COUNT = 100
MAX_CONFIDENCE = 1.001
"""One, plus the rounding of float32."""
COVARIANCE_TOLERANCE = 1e-5
"""The relative rounding error that a covariance may have and count as positive semi-definite."""

_NO_NOISE = np.zeros((2, 2))


def validate_scan(scan: Scan, settings: TrackerSettings) -> tuple[Scan, bool]:
    """Return the scan to filter, and whether any candidate was invalid.

    An unusable candidate stays in place with zero confidence, so that indices do not change.
    """
    candidates, has_invalid = [], False
    for candidate in scan.candidates[:MAX_CANDIDATE_COUNT]:
        valid = validate_candidate(candidate, settings.detection) if candidate.confidence else None
        has_invalid |= valid is None and candidate.confidence != 0
        candidates.append(valid or replace(candidate, confidence=0.0))
        if valid and not settings.track.association:
            break
    if not any(candidate.confidence for candidate in candidates):
        candidates = []
    flow = scan.flow if scan.flow and np.abs(scan.flow.shift).max() < MAX_COORDINATE else None
    stamp = settings.detection.shift_stamp(scan.stamp)
    return replace(
        scan, stamp=stamp, candidates=tuple(candidates), flow=flow, features=None
    ), has_invalid


def validate_candidate(candidate: Candidate, settings: DetectionSettings) -> Candidate | None:
    """Return `candidate` with a positive definite covariance; None if it is invalid."""
    (xx, xy), (yx, yy) = candidate.covariance.tolist()
    is_finite = math.hypot(*candidate.pixel.tolist()) < MAX_COORDINATE
    if not (is_finite and 0 < candidate.confidence <= MAX_CONFIDENCE):
        return None
    if xx == xy == yx == yy == 0:
        covariance = settings.unknown_std**2 * np.eye(2)
        return replace(candidate, covariance=covariance, noise_covariance=_NO_NOISE)
    xy = (xy + yx) / 2
    if not _is_positive_semidefinite(xx, xy, yy):
        return None
    (noise_xx, noise_xy), (_, noise_yy) = candidate.noise_covariance.tolist()
    tolerance = COVARIANCE_TOLERANCE * (xx + yy)
    remainder = xx - noise_xx + tolerance, xy - noise_xy, yy - noise_yy + tolerance
    is_noise_valid = _is_positive_semidefinite(noise_xx, noise_xy, noise_yy)
    is_noise_valid &= _is_positive_semidefinite(*remainder)
    floor = 1e-8 + 4 * tolerance
    noise = np.array([[noise_xx, noise_xy], [noise_xy, noise_yy]]) if is_noise_valid else _NO_NOISE
    covariance = np.array([[xx + floor, xy], [xy, yy + floor]])
    return replace(candidate, covariance=covariance, noise_covariance=noise)


def validate_features(
    features: GroundFeatures, settings: DetectionSettings
) -> GroundFeatures | None:
    """Return `features` with stamps on the odometry's clock; None if they are invalid."""
    ids, pixels = np.asarray(features.ids), [features.previous_pixels, features.pixels]
    is_valid = features.previous_stamp < features.stamp and len(np.unique(ids)) == len(ids)
    if not (
        is_valid
        and all(np.shape(p) == (len(ids), 2) and (np.abs(p) < MAX_COORDINATE).all() for p in pixels)
    ):
        return None
    return replace(
        features,
        stamp=settings.shift_stamp(features.stamp),
        previous_stamp=settings.shift_stamp(features.previous_stamp),
        ids=ids[:MAX_FEATURE_COUNT],
        previous_pixels=np.array(features.previous_pixels[:MAX_FEATURE_COUNT], float),
        pixels=np.array(features.pixels[:MAX_FEATURE_COUNT], float),
    )


def _is_positive_semidefinite(xx: float, xy: float, yy: float) -> bool:
    is_bounded = 0 <= xx < MAX_COORDINATE and 0 <= yy < MAX_COORDINATE
    return is_bounded and xy * xy <= xx * yy * (1 + COVARIANCE_TOLERANCE)
