"""The validation report: a calibrated detector's metrics on held-out frames."""

from collections.abc import Iterator, Sequence

import numpy as np

from ql_tracker.detection.calibration import UncertaintyCalibration
from ql_tracker.gaussian import CHI2_95
from ql_tracker.training.calibrate import FrameMatches


def format_validation_report(
    matches: Sequence[FrameMatches], calibration: UncertaintyCalibration
) -> str:
    """Format the metrics, overall and by noise tercile, and the reliability table."""
    ordered = sorted(matches, key=lambda match: match.noise_std)
    third = len(ordered) // 3
    groups = {
        "all": ordered,
        "quietest third": ordered[:third],
        "noisiest third": ordered[len(ordered) - third :],
    }
    lines = [
        f"Validation on {len(matches)} frames used for neither training nor calibration",
        "",
        "frames          targets   found  false/frame  RMSE px  in 95% ellipse  noise share",
        *(f"{name:15} {_format_row(group, calibration)}" for name, group in groups.items()),
        "",
        "confidence  candidates  mean  on target",
        *_format_reliability_rows(matches, calibration),
        "",
        f"covariance = {calibration.noise_scale:.3g} x propagated + {calibration.spread_scale:.3g} "
        f"x spread² + {calibration.floor:.3g} px²",
    ]
    return "\n".join(lines)


def _format_row(matches: Sequence[FrameMatches], calibration: UncertaintyCalibration) -> str:
    """The counts are of confidences above 0.5; the errors are of all true positives."""
    true_count = false_count = 0
    statistics = []
    for match in matches:
        for detection, error in zip(match.detections, match.errors, strict=True):
            candidate = calibration.apply(detection)
            true_count += candidate.confidence > 0.5 and error is not None
            false_count += candidate.confidence > 0.5 and error is None
            if error is not None:
                distance = error @ np.linalg.solve(candidate.covariance, error)
                noise = calibration.noise_scale * np.trace(detection.noise_covariance)
                statistics.append(
                    (error @ error, distance < CHI2_95, noise / candidate.covariance.trace())
                )
    target_count = sum(match.target_count for match in matches)
    if not statistics:
        return f"{target_count:7}    none"
    mean_squared_error, coverage, noise_fraction = np.mean(statistics, axis=0)
    return (
        f"{target_count:7} {true_count / target_count:7.1%} {false_count / len(matches):12.3f} "
        f"{np.sqrt(mean_squared_error):8.3f} {coverage:15.1%} {noise_fraction:12.0%}"
    )


def _format_reliability_rows(
    matches: Sequence[FrameMatches], calibration: UncertaintyCalibration
) -> Iterator[str]:
    confidence = np.array(
        [calibration.compute_confidence(s.logit) for t in matches for s in t.detections]
    )
    is_true = np.array([error is not None for match in matches for error in match.errors])
    for low, high in ((0.02, 0.2), (0.2, 0.5), (0.5, 0.9), (0.9, 1.0)):
        if (in_bin := (confidence > low) & (confidence <= high)).any():
            yield (
                f"{low:4.2f}..{high:4.2f} {in_bin.sum():11} {confidence[in_bin].mean():5.2f} "
                f"{is_true[in_bin].mean():10.2f}"
            )
