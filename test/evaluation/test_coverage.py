"""Seeded subsets of the tracking and field benchmarks, with bounds near their published figures."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.field.scoring import compute_rmse as compute_converged_rmse
from benchmarks.field.scoring import replay_run
from benchmarks.papers.filters import ObliqueSimulation
from benchmarks.tracking import variants
from benchmarks.tracking.__main__ import track_runs
from benchmarks.tracking.run_cache import create_detector, load_tracker_settings
from ql_tracker.evaluation.metrics import build_strata_masks, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.settings import CONFIG_DIRECTORY, apply_overrides, read_parameters
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.settings import TrackerSettings

SEED = 3


def render_runs(scenario, conditions, count, stride=1, **detector_changes):
    detector, settings = (
        create_detector(scenario, **detector_changes),
        SimulatorSettings(scenario, conditions, SEED),
    )
    return [
        SimulatedRun.from_detector(Simulation(settings, episode), detector.detect, stride=stride)
        for episode in range(count)
    ]


def compute_rmse(results):
    return np.nanmean(compute_frame_metrics(results).squared_error) ** 0.5


def assert_coverage(results, minimum, maximum):
    for relative in (False, True):
        metrics = compute_frame_metrics(results, relative)
        assert minimum <= np.nanmean(metrics.covered) <= maximum
        assert np.nanmean(metrics.tracked) >= 0.95


@pytest.mark.parametrize(("conditions", "max_rmse"), [("steady", 0.94), ("hard", 1.16)])
def test_paper_scenario(conditions, max_rmse):
    results = track_runs(render_runs("paper", conditions, 16))
    assert compute_rmse(results) < max_rmse
    assert_coverage(results, 0.93, 0.97)
    for relative in (False, True):
        covered = compute_frame_metrics(results, relative).covered
        for mask in build_strata_masks(results).values():
            assert 0.89 <= np.nanmean(covered[mask]) <= 0.99


@pytest.mark.parametrize(("conditions", "max_rmse"), [("steady", 0.15), ("hard", 1.05)])
def test_aerial_scenario(conditions, max_rmse):
    # Drift makes an episode little more than one sample, so 20 cannot bound coverage more tightly.
    results = track_runs(render_runs("aerial", conditions, 2, stride=2), draws=10)
    assert compute_rmse(results) < max_rmse
    assert_coverage(results, 0.87, 0.995)


def test_field_conditions_with_rtk():
    detector, replays = create_detector("aerial"), []
    for pitch in (90, 55):
        simulation = Simulation(
            SimulatorSettings("aerial", "field", SEED, receiver="rtk", pitch=pitch), pitch
        )
        run = SimulatedRun.from_detector(simulation, detector.detect, stride=3)
        replays += [replay_run(run, draw) for draw in range(2)]
    results, errors = zip(*replays, strict=True)
    assert compute_converged_rmse(results).value < 0.25
    assert_coverage(results, 0.87, 1)
    assert max(np.degrees(np.linalg.norm(error.mean[:3])) for error in errors) < 0.5
    assert max(abs(error.mean[3]) for error in errors) < 0.003


def test_oblique_view_with_poor_attitude_is_covered():
    runs = [
        SimulatedRun.from_ground_truth(ObliqueSimulation(episode), stride=2)
        for episode in range(12)
    ]
    assert np.nanmean(compute_frame_metrics(track_runs(runs)).covered) > 0.85


@pytest.mark.parametrize("conditions", ["hard", "field"])
def test_landing_ends_within_10_cm(conditions):
    runs = render_runs("landing", conditions, 2, stride=2)
    results = [replay_run(run, draw).result for run in runs for draw in range(2)]
    metrics = compute_frame_metrics(results, relative=True)
    assert np.nanmin(metrics.tracked) == 1
    assert metrics.squared_error[:, -15:].mean() ** 0.5 < 0.1


def test_sl_is_better_than_treating_the_papers_network_as_exact():
    runs = render_runs("paper", "steady", 6, **variants.PAPER_DETECTOR)
    with_sl, exact = (
        track_runs(r, **variants.PAPER_FILTER) for r in (runs, variants.make_exact(runs))
    )
    assert compute_rmse(with_sl) < compute_rmse(exact)


def test_paper_pipeline_has_the_papers_dynamics_and_tracks():
    path, shipped = CONFIG_DIRECTORY / "paper_pipeline.yaml", load_tracker_settings("paper")
    settings = apply_overrides(TrackerSettings(), read_parameters(path, "fusion"))
    assert replace(settings, detection=shipped.detection, track=shipped.track) == shipped
    detector = create_detector("paper", **read_parameters(path, "detector"))
    run = SimulatedRun.from_detector(Simulation(SimulatorSettings("paper")), detector.detect)
    exact = track_runs(variants.make_exact([run]), **variants.PAPER_FILTER)
    assert compute_rmse([run.track(settings, run.simulate_odometry())]) < compute_rmse(exact)


def test_ground_flow_reduces_the_error_and_outliers_are_rejected():
    runs = render_runs("paper", "steady", 4)
    rmse = compute_rmse(track_runs(runs))
    assert rmse < 0.92 * compute_rmse(track_runs(variants.remove_ground_motion(runs)))

    def corrupt_flow(scan):
        if scan.stamp % 2_500_000_000 or not scan.flow:
            return scan
        return replace(scan, flow=replace(scan.flow, shift=scan.flow.shift + 8))

    assert compute_rmse(track_runs(variants.map_scans(runs, corrupt_flow))) < 1.08 * rmse
