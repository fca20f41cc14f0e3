"""The baseline: FilterPy's Kalman filter on the best candidate, gated, with constant covariances.

It has our detector, interpolated poses, the nominal mount and, in the paper scenario, the true
dynamics. Its published covariance has a tuned constant added, which represents the drift.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from filterpy.kalman import KalmanFilter
from scipy.linalg import block_diag
from scipy.optimize import minimize

from benchmarks.tracking.run_cache import load_tracker_settings
from ql_tracker.evaluation.metrics import WARMUP_S, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun, TrackingResult
from ql_tracker.filtering.motion import (
    DiscreteLinearModel,
    build_singer_transition,
    expand_to_plane,
)
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.pose import Pose, interpolate_pose
from ql_tracker.types import Odometry


@dataclass(frozen=True)
class BaselineParameters:
    """Tuned separately for each scenario and condition."""

    measurement_variance: float = 0.05
    """Of a detection on the ground, m²."""
    gate: float = 30.0
    """On the squared Mahalanobis distance."""
    min_odds: float = 0.5
    """Candidates with lower odds are ignored."""
    restart_timeout: float = 0.5
    """The filter restarts on a candidate after this many seconds of gated-out candidates."""
    acceleration_std: float = 1.5
    """Of the Singer model, m/s²; in the paper scenario, a factor on its process noise."""
    time_constant: float = 3.0
    """Of the Singer model, s. A short one gives a constant-velocity model."""
    stamp_delay: float = 0.0
    """Subtracted from image stamps, s."""
    covariance_scale: float = 1.0
    covariance_floor: float = 0.1
    """The published covariance is covariance_scale · P + covariance_floor · I."""


class GroundMeasurement(NamedTuple):
    """One frame's odometry, and its best candidate on z = 0 relative to the drone."""

    stamp: int
    drone_position: Array
    drone_velocity: Array
    offset: Array | None
    confidence: float


def interpolate_odometry(odometry: Sequence[Odometry], stamps: Sequence[float]) -> list[Pose]:
    """Return the body's pose at each of `stamps`, held constant beyond the odometry's ends."""
    indices = np.interp(stamps, [message.stamp for message in odometry], range(len(odometry)))
    vectors = [np.append(message.position, message.orientation) for message in odometry]
    return [interpolate_pose(vectors[int(i)], vectors[math.ceil(i)], i % 1) for i in indices]


def project_scans(
    run: SimulatedRun, odometry: list[Odometry], stamp_delay: float = 0.0
) -> list[GroundMeasurement]:
    """Project each scan's best candidate."""
    mount = Pose(np.zeros(3), run.simulation.installation.nominal_mount)
    stamps = [scan.stamp - stamp_delay * 1e9 for scan in run.scans]
    velocities = {message.stamp: message.velocity for message in odometry}
    measurements = []
    for scan, body in zip(run.scans, interpolate_odometry(odometry, stamps), strict=True):
        offset, confidence = None, 0.0
        if scan.candidates:
            best = scan.candidates[0]
            ray = run.simulation.camera.unproject_pixels(best.pixel)
            offset = (body.compose(mount).intersect_plane(ray) - body.position)[:2]
            confidence = best.confidence
        # Only the paper scenario uses the velocity, and it has odometry at every image's stamp.
        velocity = body.rotation @ velocities.get(scan.stamp, np.zeros(3))
        measurements.append(
            GroundMeasurement(scan.stamp, body.position[:2], velocity[:2], offset, confidence)
        )
    return measurements


def track_run(
    run: SimulatedRun, odometry: list[Odometry], parameters: BaselineParameters
) -> TrackingResult:
    """Filter one episode. The state is the target (6) and, in the paper scenario, the drone (4)."""
    dt = (run.scans[1].stamp - run.scans[0].stamp) / 1e9
    is_paper = run.simulation.settings.scenario == "paper"
    transition, noise, prior = _build_process_model(dt, is_paper, parameters)
    size = len(transition)
    kalman, odometry_matrix = KalmanFilter(size, 2), np.eye(4, size, 6)
    kalman.x, kalman.P, kalman.F, kalman.Q = np.zeros(size), prior.copy(), transition, noise
    kalman.H = np.eye(2, size) - np.eye(2, size, 6)
    kalman.R = parameters.measurement_variance * np.eye(2)
    min_confidence = parameters.min_odds / (1 + parameters.min_odds)
    estimates, has_started, rejected_time = [], False, 0.0
    for stamp, position, velocity, offset, confidence in project_scans(
        run, odometry, parameters.stamp_delay
    ):
        kalman.predict()
        if is_paper:
            kalman.update(position, odometry[0].pose_covariance[:2, :2], odometry_matrix[:2])
            kalman.update(velocity, odometry[0].velocity_covariance[:2, :2], odometry_matrix[2:])
        if offset is not None and confidence >= min_confidence:
            z = offset if is_paper else offset + position
            predicted = Gaussian(kalman.H @ kalman.x, kalman.H @ kalman.P @ kalman.H.T + kalman.R)
            is_in_gate = predicted.compute_squared_mahalanobis(z) < parameters.gate
            rejected_time = 0.0 if is_in_gate else rejected_time + dt
            if not has_started or rejected_time > parameters.restart_timeout:
                kalman.x[:6], kalman.P[:6], kalman.P[:, :6] = 0, prior[:6], prior[:, :6]
                has_started, rejected_time = True, 0.0
            if not rejected_time:
                kalman.update(z)
        if has_started:
            estimate = Gaussian(kalman.x[:2].copy(), kalman.P[:2, :2].copy())
            estimates.append((stamp, estimate, estimate))
    return _inflate_covariance(run.build_result(estimates), parameters)


def tune_parameters(
    runs: Sequence[SimulatedRun], trial_count: int, start_time: float = WARMUP_S
) -> BaselineParameters:
    """Minimize the MSE after `start_time` by random search, then fit the covariance's terms."""
    odometries = [run.simulate_odometry() for run in runs]

    def track_runs(parameters: BaselineParameters) -> list[TrackingResult]:
        return [track_run(*pair, parameters) for pair in zip(runs, odometries, strict=True)]

    def compute_mse(parameters: BaselineParameters) -> float:
        results = track_runs(parameters)
        metrics = compute_frame_metrics(results).select_frames(results[0].times >= start_time)
        return float(np.nanmean(metrics.squared_error))

    settings = runs[0].simulation.settings
    names = ["measurement_variance", "gate", "min_odds", "restart_timeout", "acceleration_std"]
    best = BaselineParameters(1.0, 12.0, 0.1, 1.0, 1.0)
    if settings.scenario != "paper":
        best, names = BaselineParameters(), [*names, "time_constant"]
    if settings.conditions == "field":
        best, names = replace(best, stamp_delay=0.075), [*names, "stamp_delay"]
    min_mse, rng = compute_mse(best), np.random.default_rng(0)
    for trial in range(trial_count):
        log_std = 1.2 * 0.2 ** (trial / trial_count)
        changed = rng.choice(names, 2, replace=False)
        proposal = replace(
            best, **{n: getattr(best, n) * math.exp(rng.normal(0, log_std)) for n in changed}
        )
        if (mse := compute_mse(proposal)) < min_mse:
            best, min_mse = proposal, mse
    raw_results = track_runs(replace(best, covariance_scale=1.0, covariance_floor=0.0))

    def set_covariance(logs: Array) -> BaselineParameters:
        return replace(best, covariance_scale=math.exp(logs[0]), covariance_floor=math.exp(logs[1]))

    def compute_nll(logs: Array) -> float:
        results = [_inflate_covariance(result, set_covariance(logs)) for result in raw_results]
        return float(np.nanmean(compute_frame_metrics(results).negative_log_likelihood))

    return set_covariance(minimize(compute_nll, [0.1, -1], method="Nelder-Mead", tol=1e-3).x)


def _build_process_model(
    dt: float, is_paper: bool, parameters: BaselineParameters
) -> tuple[Array, Array, Array]:
    """Return the transition matrix, the process noise and the prior covariance."""
    std = parameters.acceleration_std
    if not is_paper:
        singer = build_singer_transition(dt, parameters.time_constant, std**2)
        return *map(expand_to_plane, singer), np.diag(np.repeat([1e4, 49, std**2], 2))
    settings = load_tracker_settings("paper")
    target, drone = (
        DiscreteLinearModel(dt, model.transition, model.noise).build_transition(dt)
        for model in (settings.target, settings.drone)
    )
    return (
        block_diag(target.matrix, drone.matrix),
        block_diag(std * target.noise, drone.noise),
        np.diag(np.repeat([1e4, 9, 0.2, 1e4, 1e4], 2)),
    )


def _inflate_covariance(result: TrackingResult, parameters: BaselineParameters) -> TrackingResult:
    mean, covariance = result.position
    covariance = parameters.covariance_scale * covariance + parameters.covariance_floor * np.eye(2)
    return replace(result, position=Gaussian(mean, covariance))
