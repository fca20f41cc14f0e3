"""Score the tracker, declared exactly installed, against its floor, baseline and ablations."""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.markdown import format_table
from benchmarks.tracking import baseline, variants
from benchmarks.tracking.run_cache import EVALUATION, TUNING, RunCache, load_tracker_settings
from ql_tracker.evaluation.metrics import bootstrap_mean, build_strata_masks, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun, TrackingResult
from ql_tracker.sim.simulation import Simulation

CASES = ("paper-steady", "paper-hard", "aerial-steady", "aerial-hard", "landing-hard")
SAMPLE_SIZES = {"paper": (200, 1), "aerial": (50, 10), "landing": (20, 10)}
"""The number of flights, and of draws of the odometry's errors for each."""
CONSISTENCY_COLUMNS = "Episodes", "RMSE", "Coverage", "Relative RMSE", "Coverage", "Tracked"
COMPARISON_COLUMNS = "RMSE", "MSE above the floor", "Coverage", "Negative log-likelihood"

Results = list[TrackingResult]


def track_runs(runs: Sequence[SimulatedRun], draws: int = 1, **changes) -> Results:
    """Return `draws` consecutive results for each run."""
    scenario = runs[0].simulation.settings.scenario
    settings = load_tracker_settings(scenario, **(variants.EXACT_INSTALLATION | changes))
    return [run.track(settings, run.simulate_odometry(i)) for run in runs for i in range(draws)]


def evaluate_consistency(name: str, results: Results, draws: int, mask=True) -> list[str]:
    """Return the row of `CONSISTENCY_COLUMNS` for the frames in `mask`."""
    cells = []
    for relative in (False, True):
        metrics = compute_frame_metrics(results, relative).select_frames(mask)
        rmse = bootstrap_mean(metrics.squared_error, draws).compute_sqrt()
        cells += [f"{rmse:.3f}", f"{bootstrap_mean(100 * metrics.covered, draws):.1f}"]
    return [name, str(len(results)), *cells, f"{100 * np.nanmean(metrics.tracked):.1f}"]


def compare_with_floor(name: str, results: Results, floor: Results, draws: int = 1) -> list[str]:
    """Return the row of `COMPARISON_COLUMNS`; `floor` has the same episodes."""
    metrics = compute_frame_metrics(results)
    excess = metrics.squared_error - compute_frame_metrics(floor).squared_error
    return [
        name,
        f"{bootstrap_mean(metrics.squared_error, draws).compute_sqrt():.3f}",
        f"{bootstrap_mean(excess, draws):.4f}",
        f"{100 * np.nanmean(metrics.covered):.1f}",
        f"{bootstrap_mean(metrics.negative_log_likelihood, draws):.2f}",
    ]


def set_drift_time(run: SimulatedRun, drift_time: float) -> SimulatedRun:
    simulation = Simulation(run.simulation.settings, run.simulation.episode)
    simulation.odometry_noise = replace(simulation.odometry_noise, drift_time=drift_time)
    return replace(run, simulation=simulation)


def iter_tables(cache: RunCache, case: str, fraction: float) -> Iterator[str]:
    """Yield the tables of one case, with `fraction` of the full number of flights."""
    scenario, conditions = case.split("-")
    count, draws = max(2, round(fraction * SAMPLE_SIZES[scenario][0])), SAMPLE_SIZES[scenario][1]
    runs = cache.load_runs(scenario, conditions, EVALUATION, count)
    ours = track_runs(runs, draws)
    masks = {"all": True, **build_strata_masks(ours)}
    if scenario == "landing":
        masks = {"all": True, "last second": ours[0].times >= ours[0].times[-1] - 1}
    rows = [evaluate_consistency(name, ours, draws, mask) for name, mask in masks.items()]
    yield format_table(["Frames", *CONSISTENCY_COLUMNS], rows)
    if scenario == "landing":
        return

    perfect = variants.use_perfect_detector(runs)
    # Only the floors of the hard conditions enter a ratio, so the others need one draw.
    floor_draws = draws if conditions == "hard" else 1
    floor = track_runs(variants.remove_ground_motion(perfect), floor_draws)
    trackers = {"floor": floor, "ours": ours[:: draws // floor_draws]}
    if conditions == "hard":
        tuning_count = min(count, 20 if draws > 1 else 40)
        tuning_runs = cache.load_runs(scenario, conditions, TUNING, tuning_count)
        parameters = baseline.tune_parameters(tuning_runs, 80)
        trackers[f"FilterPy, {parameters}"] = [
            baseline.track_run(run, run.simulate_odometry(draw), parameters)
            for run in runs
            for draw in range(draws)
        ]
    if scenario == "paper":
        dense = cache.load_runs(scenario, conditions, EVALUATION, count, **variants.PAPER_DETECTOR)
        trackers |= {
            "floor with ground flow": track_runs(perfect),
            "ours without ground flow": track_runs(variants.remove_ground_motion(runs)),
            "the paper's network, SL": track_runs(dense, **variants.PAPER_FILTER),
            "the same, as exact": track_runs(variants.make_exact(dense), **variants.PAPER_FILTER),
        }
    rows = [compare_with_floor(*item, floor, floor_draws) for item in trackers.items()]
    yield format_table(["Tracker", *COMPARISON_COLUMNS], rows)

    subset = runs[: max(2, len(runs) // 2)] if scenario == "paper" else runs
    ablations = {
        "nothing": ours[::draws][: len(subset)],
        "SL": track_runs(variants.remove_propagation(subset)),
        "calibration": track_runs(variants.remove_calibration(subset)),
        "persistent errors": track_runs(subset, odometry__white_share=1, detection__bias_share=0),
        "association": track_runs(subset, track__association=False),
    }
    floor = floor[::floor_draws][: len(subset)]
    rows = [compare_with_floor(*item, floor) for item in ablations.items()]
    yield format_table(["Without", *COMPARISON_COLUMNS], rows)

    if scenario == "aerial":
        rows = [
            evaluate_consistency(name, track_runs([set_drift_time(r, time) for r in runs], 4), 4)
            for name, time in (("3× faster", 10.0), ("3× slower", 90.0))
        ]
        yield format_table(["True drift", *CONSISTENCY_COLUMNS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracking", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="For the tables and cached flights")
    parser.add_argument("--data", type=Path, default=os.environ.get("QL_TRACKER_TEST_DATA"),
                        help="Contains ground/ (default: QL_TRACKER_TEST_DATA)")  # fmt: skip
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--share", type=float, default=1.0, help="Of the full number of flights")
    args = parser.parse_args()
    if args.data is None:
        parser.error("give --data, or set QL_TRACKER_TEST_DATA")
    args.out.mkdir(parents=True, exist_ok=True)
    for case in args.only:
        print(f"## {case}\n")
        with (args.out / f"{case}.md").open("w", encoding="utf-8", buffering=1) as file:
            for table in iter_tables(RunCache(args.data, args.out / "flights"), case, args.share):
                print(table, end="\n\n", flush=True)
                print(table, end="\n\n", file=file)


if __name__ == "__main__":
    main()
