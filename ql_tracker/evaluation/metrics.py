"""Error, coverage and likelihood of tracks against the ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from ql_tracker.evaluation.simulated_run import TrackingResult
from ql_tracker.gaussian import CHI2_95, Array, Gaussian

WARMUP_S = 1.0
"""A track must start within this time. Every later frame is scored."""
BOOTSTRAP_RESAMPLE_COUNT = 2000


class FrameMetrics(NamedTuple):
    """Each frame's metrics, (results, frames); NaN in frames that are not scored."""

    squared_error: Array
    covered: Array
    """1 where the ground truth is inside the 95% ellipse."""
    negative_log_likelihood: Array
    tracked: Array

    def select_frames(self, mask: Array | bool) -> "FrameMetrics":
        """Return these metrics with NaN outside `mask`."""
        return FrameMetrics(*(np.where(mask, values, np.nan) for values in self))


class ConfidenceInterval(NamedTuple):
    """A statistic and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def compute_sqrt(self) -> "ConfidenceInterval":
        """Convert a mean squared error to an RMSE."""
        return ConfidenceInterval(*np.sqrt(self).tolist())

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}}–{self.high:{spec}})"


def compute_frame_metrics(
    results: Sequence[TrackingResult], relative: bool = False
) -> FrameMetrics:
    """Score the target's position, or its position `relative` to the drone.

    A frame without a track is scored by the last estimate before it. Before the first estimate,
    the target is taken to be under the drone, and the frame counts as not covered.
    """
    rows = []
    for result in results:
        estimate = result.relative if relative else result.position
        truth = result.target - relative * result.drone
        is_tracked = np.isfinite(estimate.mean[:, 0])
        last = np.maximum.accumulate(np.where(is_tracked, np.arange(len(is_tracked)), -1))
        has_started = last >= 0
        scored = Gaussian(
            np.where(has_started[:, None], estimate.mean[last], (not relative) * result.drone),
            np.where(has_started[:, None, None], estimate.covariance[last], 100 * np.eye(2)),
        )
        row = [
            np.square(scored.mean - truth).sum(-1),
            has_started & (scored.compute_squared_mahalanobis(truth) <= CHI2_95),
            -scored.compute_log_density(truth),
            is_tracked,
        ]
        rows.append(np.where(result.times >= WARMUP_S, row, np.nan))
    return FrameMetrics(*np.stack(rows, axis=1))


def bootstrap_mean(values: Array, draws: int = 1) -> ConfidenceInterval:
    """Return the mean of `values` (results, frames), with a percentile bootstrap over flights.

    Each `draws` consecutive results are one flight. Returns NaN if no frame is scored.
    """
    flights = values.reshape(len(values) // draws, -1)
    flights = flights[np.isfinite(flights).any(axis=1)]
    sums, counts = np.nansum(flights, axis=1), np.isfinite(flights).sum(axis=1)
    mean = float(sums.sum() / counts.sum()) if len(flights) else np.nan
    if len(flights) < 2:
        return ConfidenceInterval(mean, mean, mean)
    low, high = stats.bootstrap(
        (sums, counts),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        n_resamples=BOOTSTRAP_RESAMPLE_COUNT,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return ConfidenceInterval(mean, float(low), float(high))


def build_strata_masks(results: Sequence[TrackingResult]) -> dict[str, Array]:
    """Return masks (results, frames) of the subsets of frames in which coverage must also hold."""
    light, speed, visible = (
        np.array([getattr(result, name) for result in results])
        for name in ("light", "speed", "visible")
    )
    masks = {"fastest third": speed >= np.quantile(speed, 2 / 3)}
    if np.ptp(light):
        masks["quietest third"] = light >= np.quantile(light, 2 / 3)
        masks["noisiest third"] = light <= np.quantile(light, 1 / 3)
    if not visible.all():
        masks["hidden"] = ~visible
    return masks
