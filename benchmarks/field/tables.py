"""The tables of the field benchmark."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.field.runs import FieldRuns
from benchmarks.field.scoring import (
    CONVERGENCE_TIME_S,
    TRACKING_COLUMNS,
    Replay,
    compute_rmse,
    replay_run,
    summarize_tracking,
)
from benchmarks.field.stress_cases import STRESS_CASES
from benchmarks.markdown import format_table
from benchmarks.tracking import baseline
from benchmarks.tracking.run_cache import TUNING
from benchmarks.tracking.variants import EXACT_INSTALLATION, remove_ground_motion
from ql_tracker.detection.features import FeatureTracker
from ql_tracker.evaluation.metrics import bootstrap_mean, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.sim.odometry import RECEIVERS
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

FLIGHT_COUNT, EXACT_FLIGHT_COUNT = 40, 12
STRESS_FLIGHT_INDICES = (0, 3, 2, 1, 4, 7, 6, 5)
"""In this order the receivers alternate, and the first two flights cover both pitches."""
BASELINE_TUNING_FLIGHT_COUNT, BASELINE_TRIAL_COUNT = 4, 30


def replay_runs(runs: list[SimulatedRun], draws: int, **changes: object) -> list[Replay]:
    return [replay_run(run, draw, **changes) for run in runs for draw in range(draws)]


def load_case(source: FieldRuns, case: str, indices: Sequence[int]) -> list[SimulatedRun]:
    return [
        source.load_run(case, i) for i in indices[: max(2, round(len(indices) * source.fraction))]
    ]


def measure_receivers(source: FieldRuns, draws: int) -> Iterator[str]:
    """Error, coverage and calibration for each receiver, beside the baseline."""
    rows, calibration_rows = [], []
    for receiver in RECEIVERS:
        runs = load_case(source, receiver, range(FLIGHT_COUNT))
        replays = replay_runs(runs, draws)
        rows.append([f"{receiver}: ours", *summarize_tracking([r.result for r in replays], draws)])
        calibration_rows.append([receiver, *summarize_calibration(replays)])
        tuning = replace(source, split=TUNING)
        tuning_runs = [tuning.load_run(receiver, i) for i in range(BASELINE_TUNING_FLIGHT_COUNT)]
        parameters = baseline.tune_parameters(tuning_runs, BASELINE_TRIAL_COUNT, CONVERGENCE_TIME_S)
        results = [
            baseline.track_run(run, run.simulate_odometry(draw), parameters)
            for run, draw in itertools.product(runs, range(draws))
        ]
        cells = summarize_tracking(results, draws)
        rows.append([f"{receiver}: FilterPy, {parameters}", *cells[:3], "", *cells[4:]])
    yield format_table(["Tracker", *TRACKING_COLUMNS], rows)
    names = "Mount (°)", "Time offset (ms)", "Focal length (%)"
    header = itertools.chain(*((name, "in its 95% interval (%)") for name in names))
    yield format_table(["RMS error at 20 s", "Episodes", *header], calibration_rows)


def summarize_calibration(replays: list[Replay]) -> list[str]:
    """Return the count, then each quantity's RMS error and coverage. The mount's is its angle."""
    errors = [replay.installation_error for replay in replays if replay.installation_error]
    means, covariances = map(np.array, zip(*errors, strict=True))
    cells = [str(len(errors))]
    for block, unit in ((slice(3), np.degrees(1)), (slice(3, 4), 1e3), (slice(4, 5), 100)):
        mean, precision = means[:, block], np.linalg.inv(covariances[:, block, block])
        nees = np.einsum("ni,nij,nj->n", mean, precision, mean)
        coverage = np.mean(nees <= stats.chi2.ppf(0.95, mean.shape[1]))
        cells += [f"{unit * np.sqrt(np.square(mean).sum(1).mean()):.2f}", f"{100 * coverage:.0f}"]
    return cells


def measure_stress(source: FieldRuns, draws: int) -> Iterator[str]:
    """Each stress case, with half of its flights on each receiver."""
    rows = []
    for case in STRESS_CASES:
        results = [
            r.result for r in replay_runs(load_case(source, case, STRESS_FLIGHT_INDICES), draws)
        ]
        is_gps = np.arange(len(results)) // draws % 2 == 1
        groups = [list(itertools.compress(results, mask)) for mask in (~is_gps, is_gps)]
        rmse = [f"{compute_rmse(group, draws).value:.2f}" for group in groups]
        coverage = [f"{100 * np.nanmean(compute_frame_metrics(g).covered):.1f}" for g in groups]
        cells = summarize_tracking(results, draws)
        rows.append([case, cells[0], *rmse, *coverage, *cells[2:4], cells[5]])
    split = [f"{name}, {r}" for name in ("RMSE (m)", "Coverage") for r in RECEIVERS]
    yield format_table(
        ["Case", "Episodes", *split, *TRACKING_COLUMNS[2:4], TRACKING_COLUMNS[5]], rows
    )


def measure_landing(source: FieldRuns, draws: int) -> Iterator[str]:
    """The `relative` output over the descent and in its last second."""
    runs = load_case(source, "landing", STRESS_FLIGHT_INDICES)
    results, rows = [replay.result for replay in replay_runs(runs, draws)], []
    times = results[0].times
    for name, mask in (("all", True), ("the last second", times >= times[-1] - 1)):
        metrics = compute_frame_metrics(results, relative=True).select_frames(mask)
        rmse = bootstrap_mean(metrics.squared_error, draws).compute_sqrt()
        coverage = bootstrap_mean(100 * metrics.covered, draws)
        rows.append([name, str(len(results)), f"{rmse:.3f}", f"{coverage:.1f}"])
    yield format_table(["Frames", "Episodes", "`relative` RMSE (m)", "Coverage (%)"], rows)


def measure_exact(source: FieldRuns, draws: int) -> Iterator[str]:
    """What self-calibration costs where the installation has no errors."""
    rows, count = [], max(2, round(EXACT_FLIGHT_COUNT * source.fraction))
    for conditions in ("steady", "hard"):
        runs = source.cache.load_runs("aerial", conditions, source.split, count)
        for name, inputs, changes in (
            ("declared exact, no features", remove_ground_motion(runs), EXACT_INSTALLATION),
            ("declared exact", runs, EXACT_INSTALLATION),
            ("defaults", runs, {}),
        ):
            results = [replay.result for replay in replay_runs(inputs, draws, **changes)]
            rows.append([f"{conditions}: {name}", *summarize_tracking(results, draws)])
    yield format_table(["Settings", *TRACKING_COLUMNS], rows)


def measure_time(source: FieldRuns, draws: int) -> Iterator[str]:
    """The mean processor time per 640×480 frame at 30 Hz of features and of calibration."""
    simulation, seconds = source.create_simulation("rtk", 2), np.zeros(3)
    feature_tracker, frame_count = FeatureTracker(), 300
    for frame in itertools.islice(simulation.iter_frames(), frame_count):
        start = time.process_time()
        feature_tracker.track_features(frame.image, frame.stamp)
        seconds[0] += (time.process_time() - start) / frame_count
    run = SimulatedRun.from_projection(simulation)
    exact_run = SimulatedRun.from_projection(Simulation(SimulatorSettings(seed=source.split.seed)))
    for _ in range(draws):
        for index, each, changes in (
            (1, run, {}),
            (2, *remove_ground_motion([exact_run]), EXACT_INSTALLATION),
        ):
            start = time.process_time()
            replay_run(each, **changes)
            seconds[index] += (time.process_time() - start) / len(each.scans) / draws
    names = "features", "tracker, defaults", "tracker, declared exact, no features", "added in all"
    values = *seconds, seconds[0] + seconds[1] - seconds[2]
    yield format_table(
        ["Part", "ms a frame"], [[n, f"{1e3 * v:.2f}"] for n, v in zip(names, values, strict=True)]
    )
