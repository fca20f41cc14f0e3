"""Replays of cached flights, and their summary rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.field.runs import load_nominal_settings
from ql_tracker.calibration.platform_errors import ERROR_LAYOUT
from ql_tracker.evaluation.metrics import bootstrap_mean, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun, TrackingResult
from ql_tracker.gaussian import Gaussian
from ql_tracker.sim.installation import Installation
from ql_tracker.tracking.tracker import Tracker

CONVERGENCE_TIME_S = 10.0
START_DURATION_S = 3.0
CALIBRATION_TIME_NS = 20 * 10**9
TRACKING_COLUMNS = (
    "Episodes",
    "RMSE after 10 s (m)",
    "Coverage (%)",
    "`relative` coverage (%)",
    "Coverage, first 3 s (%)",
    "Frames with a track (%)",
)


class Replay(NamedTuple):
    result: TrackingResult
    installation_error: Gaussian | None
    """At 20 s: of the mount (3, rad), the time offset (s) and the focal length's scale."""


def replay_run(run: SimulatedRun, draw: int = 0, **changes: object) -> Replay:
    """Track `run` with one `draw` of odometry errors and `changes` to its nominal parameters."""
    tracker, outputs, error = Tracker(load_nominal_settings(run, **changes)), [], None
    for estimate in run.iter_estimates(tracker, run.simulate_odometry(draw)):
        outputs.append((estimate.stamp, estimate.position, estimate.relative))
        if error is None and estimate.stamp >= CALIBRATION_TIME_NS:
            error = compute_installation_error(tracker, run.simulation.installation)
    return Replay(run.build_result(outputs), error)


def compute_installation_error(tracker: Tracker, truth: Installation) -> Gaussian | None:
    """Return the estimate minus the truth, with the estimate's covariance."""
    if tracker.calibration is None:
        return None
    mean, covariance = tracker.calibration.errors.get_marginal(
        ERROR_LAYOUT.get_slice("mount", "focal")
    )
    mount = Rotation.from_matrix(truth.nominal_mount.T @ truth.true_mount).as_rotvec()
    return Gaussian(
        mean - [*mount, -truth.stamp_delay / 1e9, truth.focal_length_scale - 1], covariance
    )


def compute_rmse(results: Sequence[TrackingResult], draws: int = 1):
    """Return the RMSE after `CONVERGENCE_TIME_S`, with its confidence interval."""
    metrics = compute_frame_metrics(results).select_frames(results[0].times >= CONVERGENCE_TIME_S)
    return bootstrap_mean(metrics.squared_error, draws).compute_sqrt()


def summarize_tracking(results: Sequence[TrackingResult], draws: int = 1) -> list[str]:
    """Return the cells of `TRACKING_COLUMNS`. Each `draws` consecutive results are one flight."""
    metrics = compute_frame_metrics(results)
    start = metrics.select_frames(results[0].times < START_DURATION_S)
    relative = compute_frame_metrics(results, relative=True)
    return [
        str(len(results)),
        f"{compute_rmse(results, draws):.3f}",
        *(f"{bootstrap_mean(100 * m.covered, draws):.1f}" for m in (metrics, relative)),
        f"{100 * np.nanmean(start.covered):.1f}",
        f"{100 * np.nanmean(metrics.tracked):.1f}",
    ]
