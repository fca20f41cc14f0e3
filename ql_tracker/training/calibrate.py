"""Fit a detector's uncertainty calibration to labeled frames, and validate it on others."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from tqdm import tqdm

from ql_tracker.detection.box_tracking.patches import PatchSource
from ql_tracker.detection.calibration import (
    MIN_PIXEL_VARIANCE,
    RawDetection,
    UncertaintyCalibration,
)
from ql_tracker.detection.calibration_settings import record_settings
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.detection.model import Model
from ql_tracker.errors import InputError
from ql_tracker.gaussian import CHI2_95, Array
from ql_tracker.training.sampling import LabeledImage

MATCH_RADIUS = 0.3
"""A detection matches a target within this fraction of the target's length."""
MIN_MATCH_COUNT = 20
MIN_RECALL_RATIO = 0.8
"""A new calibration must keep this fraction of the recall at a confidence of 0.5."""
STUDENT_T_DOF = 12
"""Errors are fitted with a Student's t distribution, which is robust to outliers."""
FRAME_INTERVAL_NS = 10**10
"""Long enough that the detector carries no state from one frame to the next."""
THUMBNAIL_SIDE = 64


class DetectionCrop(NamedTuple):
    """A thumbnail of one detection, for the report."""

    image: np.ndarray
    """8-bit RGB."""
    logit: float
    """Minus infinity for a missed target."""
    is_target: bool


class FrameMatches(NamedTuple):
    """The detections of one labeled frame, matched to its targets."""

    detections: list[RawDetection]
    errors: list[Array | None]
    """For each detection, its pixel minus the target's; None for a false positive."""
    target_count: int
    noise_std: float
    crops: Sequence[DetectionCrop] = ()
    """The weakest target and the strongest false positive."""


def match_detections(detector: Detector, frames: Iterable[LabeledImage]) -> list[FrameMatches]:
    """Run the detector on each frame, and match detections to targets greedily by confidence."""
    matches = []
    for index, frame in enumerate(
        tqdm(frames, desc="calibration", unit="frame", mininterval=1.0, disable=None)
    ):
        detections, noise_std = detector.detect_raw(frame.image, index * FRAME_INTERVAL_NS)
        unmatched = list(frame.targets)
        errors: list[Array | None] = []
        for detection in detections:
            unmatched.sort(key=lambda target: math.dist(target[:2], detection.pixel))
            # A single-point regression network always matches, whatever its error.
            is_near = (
                unmatched
                and math.dist(unmatched[0][:2], detection.pixel) < MATCH_RADIUS * unmatched[0][2]
            )
            is_match = is_near or (unmatched and not detector.has_confidence_output)
            errors.append(detection.pixel - unmatched.pop(0)[:2] if is_match else None)
        found = [
            (d.logit, d.pixel, d.size, e is not None)
            for d, e in zip(detections, errors, strict=True)
        ]
        found += [(-math.inf, target[:2], target[2], True) for target in unmatched]
        worst = [item for item in found if item[3]][-1:] + [item for item in found if not item[3]][
            :1
        ]
        crops = [
            DetectionCrop(_crop_thumbnail(frame.image, pixel, size), logit, is_target)
            for logit, pixel, size, is_target in worst
        ]
        matches.append(FrameMatches(detections, errors, len(frame.targets), noise_std, crops))
    return matches


def _crop_thumbnail(image: np.ndarray, pixel: Array, size: float) -> np.ndarray:
    step = np.full(2, max(2.5 * size, 24) / THUMBNAIL_SIDE)
    return PatchSource(image).extract_patch(pixel, step, (THUMBNAIL_SIDE,) * 2)


def fit_calibration(matches: Sequence[FrameMatches]) -> UncertaintyCalibration:
    """Fit the covariance weights and the Platt scaling by maximum a posteriori estimation."""
    pairs = [pair for match in matches for pair in zip(match.detections, match.errors, strict=True)]
    true_positives = [(detection, error) for detection, error in pairs if error is not None]
    if len(true_positives) < MIN_MATCH_COUNT:
        target_count = sum(match.target_count for match in matches)
        raise InputError(
            f"the detector found {len(true_positives)} of {target_count} labeled targets, "
            f"and calibration needs at least {MIN_MATCH_COUNT}"
        )
    logits = np.array([detection.logit for detection, _ in pairs])
    signs = np.array([-1 if error is None else 1 for _, error in pairs])

    def compute_negative_log_likelihood(x: Array) -> float:
        prior = ((x[0] - 1) / 0.25) ** 2 + x[1] ** 2  # Regularizes separable data.
        return np.logaddexp(0, -signs * (x[0] * logits + x[1])).sum() + prior / 2

    slope, bias = minimize(compute_negative_log_likelihood, [1, 0], bounds=[(0.05, 5), (-20, 20)]).x
    return UncertaintyCalibration(
        *_fit_covariance_weights(true_positives), slope, bias, len(matches)
    )


def _fit_covariance_weights(
    true_positives: Sequence[tuple[RawDetection, Array]],
) -> tuple[float, float, float]:
    """The weights of the propagated covariance, the predicted variance and the identity."""
    variances, axes = np.linalg.eigh(
        np.array([detection.noise_covariance for detection, _ in true_positives])
    )
    squares = np.einsum("nij,ni->nj", axes, np.array([error for _, error in true_positives])) ** 2
    predicted_variances = np.array(
        [[detection.predicted_std**2] for detection, _ in true_positives]
    )

    def compute_variance(weights: Array) -> Array:
        return (
            weights[0] * variances.clip(0)
            + weights[1] * predicted_variances
            + weights[2]
            + MIN_PIXEL_VARIANCE
        )

    start = np.log([1, 1, 0.1 * np.median(squares) + MIN_PIXEL_VARIANCE])

    def compute_negative_log_likelihood(log_weights: Array) -> float:
        variance = compute_variance(np.exp(log_weights))
        distance = (squares / variance).sum(axis=1)
        deviance = (
            np.log(variance).sum() + (STUDENT_T_DOF + 2) * np.log1p(distance / STUDENT_T_DOF).sum()
        )
        return (deviance + ((log_weights - start) ** 2 / [0.25, 4, 9]).sum()) / len(true_positives)

    ml_log_weights = minimize(
        compute_negative_log_likelihood, start, bounds=[(x - 12, x + 12) for x in start]
    ).x

    def compute_pinball_loss(log_weights: Array) -> float:
        """Minimal at 95% coverage, whichever component dominates and however heavy its tails."""
        variance = compute_variance(np.exp(log_weights))
        outside = np.log(np.maximum((squares / variance).sum(axis=1) / CHI2_95, 1))
        return (
            outside.sum()
            + 0.025 * np.log(variance).sum()
            + ((log_weights - ml_log_weights) ** 2).sum()
        )

    weights = np.exp(minimize(compute_pinball_loss, ml_log_weights, method="Powell").x)
    distances = (squares / compute_variance(weights)).sum(axis=1)
    noise_scale, spread_scale, floor = (
        weights * np.quantile(distances, min(0.95 + 1 / len(true_positives), 1)) / CHI2_95
    )
    return noise_scale, spread_scale, floor


def calibrate_model(
    model: Model, frames: Iterable[LabeledImage], settings: DetectorSettings
) -> tuple[Model, list[FrameMatches]]:
    """Calibrate on two thirds of the frames. Return the model and the other third's matches."""
    uncalibrated = Model(model.network, replace(model.info, calibration=UncertaintyCalibration()))
    detector = Detector(replace(settings, min_confidence=0.005), uncalibrated)
    fitted: list[FrameMatches] = []
    held_out: list[FrameMatches] = []
    for index, match in enumerate(match_detections(detector, frames)):
        # Blocks of eight keep a frame's rotations and reflections on one side of the split.
        (held_out if index // 8 % 3 == 2 else fitted).append(match)
    info = replace(model.info, calibration=fit_calibration(fitted))
    return Model(model.network, info, record_settings(settings, info.two_stage)), held_out


def check_recall(
    matches: Sequence[FrameMatches], old: UncertaintyCalibration, new: UncertaintyCalibration
) -> None:
    """Raise InputError if `new` loses targets that `old` finds: a sign of wrong labels."""
    target_count = max(sum(match.target_count for match in matches), 1)
    pairs = [pair for match in matches for pair in zip(match.detections, match.errors, strict=True)]
    old_recall, new_recall = (
        sum(
            calibration.compute_confidence(d.logit) > 0.5 for d, error in pairs if error is not None
        )
        / target_count
        for calibration in (old, new)
    )
    if new_recall < MIN_RECALL_RATIO * old_recall:
        false_count = sum(old.compute_confidence(d.logit) > 0.5 for d, e in pairs if e is None)
        raise InputError(
            f"these labels would lower the recall from {old_recall:.0%} to {new_recall:.0%}: "
            f"{false_count} confident detections in {len(matches)} frames match no label. Label "
            "every target in each labeled frame, or pass --force if those detections are false"
        )
