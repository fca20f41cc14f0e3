import numpy as np
import pytest

from ql_tracker.detection.calibration import RawDetection
from ql_tracker.errors import InputError
from ql_tracker.training.calibrate import FrameMatches, fit_calibration
from ql_tracker.training.report import format_validation_report


def generate_matches(rng, count):
    """Errors of 1.5 × propagated + 2 × spread² + 0.1, and log-odds of 0.5 × score − 1."""
    for _ in range(count):
        factor = rng.normal(0, rng.lognormal(-1, 1), (2, 2))
        predicted_std, logit = rng.lognormal(-1, 0.8), rng.normal(4, 5)
        covariance = 1.5 * factor @ factor.T + (2 * predicted_std**2 + 0.1) * np.eye(2)
        error = np.linalg.cholesky(covariance) @ rng.standard_normal(2)
        is_true = rng.logistic() < 0.5 * logit - 1
        detection = RawDetection(np.zeros(2), logit, 20.0, predicted_std, factor @ factor.T)
        yield FrameMatches(
            [detection], [error if is_true else None], int(is_true), np.abs(factor).sum()
        )


def test_calibration_recovers_covariance_weights(rng):
    fitted = fit_calibration(list(generate_matches(rng, 6000)))
    weights = fitted.noise_scale, fitted.spread_scale, fitted.floor, fitted.slope, fitted.bias
    assert weights == pytest.approx((1.5, 2, 0.1, 0.5, -1), rel=0.2)
    rows = format_validation_report(list(generate_matches(rng, 3000)), fitted).splitlines()[3:6]
    assert [float(row.split()[-2].rstrip("%")) for row in rows] == pytest.approx([95] * 3, abs=2.5)


def test_too_few_matches_are_rejected(rng):
    with pytest.raises(InputError, match="calibration needs at least 20"):
        fit_calibration(list(generate_matches(rng, 10)))
