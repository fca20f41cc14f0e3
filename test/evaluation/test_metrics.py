import numpy as np
import pytest
from numpy.testing import assert_allclose

from ql_tracker.evaluation.metrics import bootstrap_mean, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import TrackingResult
from ql_tracker.gaussian import Gaussian


def test_gap_uses_last_estimate_and_late_start_is_not_covered():
    target = np.column_stack([np.arange(5.0), np.zeros(5)])
    mean = np.where(np.array([[0], [0], [1], [0], [0]]), target, np.nan)
    estimate = Gaussian(mean, np.tile(np.eye(2) / 2, (5, 1, 1)))
    metrics = compute_frame_metrics(
        [TrackingResult(np.arange(5.0), target, target + 3, estimate, estimate, *np.ones((3, 5)))]
    )
    assert_allclose(metrics.squared_error[0], [np.nan, 18, 0, 1, 4])
    assert_allclose(metrics.covered[0], [np.nan, 0, 1, 1, 0])
    assert_allclose(metrics.tracked[0], [np.nan, 0, 1, 0, 0])


def test_repeated_draws_do_not_narrow_the_interval(rng):
    flights = rng.normal(size=(100, 1))
    interval = bootstrap_mean(np.repeat(flights, 10, axis=0), draws=10)
    assert interval == pytest.approx(bootstrap_mean(flights))
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * flights.std() / 10, rel=0.1)
