"""Self-calibration and the consistency check, on unrendered `field` flights."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ql_tracker.calibration.platform_errors import MOUNT, TIME_OFFSET
from ql_tracker.errors import Cause
from ql_tracker.evaluation.metrics import compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.gaussian import CHI2_95
from ql_tracker.settings import apply_overrides
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Odometry, Scan

SEED = 500_003


@cache
def create_run(pitch=90, seconds=12):
    settings = SimulatorSettings("aerial", "field", SEED, receiver="rtk", pitch=pitch)
    simulation = Simulation(settings)
    simulation.scenario = replace(simulation.scenario, frame_count=30 * seconds)
    return SimulatedRun.from_projection(simulation, stride=5)


def create_tracker(run, overrides=()):
    parameters = run.simulation.get_nominal_parameters() | dict(overrides)
    tracker = Tracker(apply_overrides(TrackerSettings(), parameters))
    tracker.set_camera(run.simulation.camera)
    return tracker


def track_run(run, overrides=(), odometry=None):
    tracker = create_tracker(run, overrides)
    estimates = list(run.iter_estimates(tracker, odometry or run.simulate_odometry()))
    return tracker, estimates


def compute_metrics(run, estimates):
    result = run.build_result((e.stamp, e.position, e.relative) for e in estimates)
    return result.times, compute_frame_metrics([result])


def remove_features(run):
    return replace(run, scans=[replace(scan, features=None) for scan in run.scans])


@pytest.mark.parametrize("pitch", [90, 55])
def test_features_calibrate_the_mount_clock_and_terrain(pitch):
    run = create_run(pitch)
    tracker, estimates = track_run(run)
    times, metrics = compute_metrics(run, estimates)
    assert np.nanmean(metrics.squared_error[0, times > 8]) ** 0.5 < 0.3
    assert np.nanmean(metrics.covered) > 0.9
    installation, (mean, covariance) = run.simulation.installation, tracker.calibration.errors
    mount_error = mean[MOUNT] - installation.mount_error @ installation.nominal_mount
    assert np.degrees(np.abs(mount_error)).max() < 0.4
    assert mount_error @ np.linalg.solve(covariance[MOUNT, MOUNT], mount_error) < 14
    assert abs(mean[TIME_OFFSET] + installation.stamp_delay / 1e9) < 0.004
    last = estimates[-1].position
    true_height = run.simulation.relief.get_height(*run.states[-1].target.position)
    assert abs(last.mean[2] - true_height) < 3 * last.covariance[2, 2] ** 0.5 < 2


def test_without_features_the_ellipse_is_wide_and_an_exact_declaration_is_not_covered(
    exact_overrides,
):
    run = remove_features(create_run())
    honest, declared = (
        compute_metrics(run, track_run(run, o)[1])[1] for o in ({}, exact_overrides)
    )
    assert np.nanmean(honest.covered) > 0.9
    assert np.nanmean(declared.covered) < 0.3


def test_saved_calibration_starts_the_next_flight_closer():
    run = create_run()
    parameters = track_run(run)[0].summarize_calibration().parameters
    blind = remove_features(run)
    errors = [compute_metrics(blind, track_run(blind, o)[1])[1] for o in ({}, parameters)]
    nominal, calibrated = (np.nanmean(metrics.squared_error) ** 0.5 for metrics in errors)
    assert calibrated < nominal / 2
    assert np.nanmean(errors[1].covered) > 0.9


def test_features_that_arrive_late_and_apart_give_the_same_estimate():
    run = create_run(seconds=4)
    odometry = run.simulate_odometry()
    expected, tracker = track_run(run, odometry=odometry)[0], create_tracker(run)
    pending = []
    for message in run.sort_messages(odometry):
        if isinstance(message, Odometry):
            tracker.add_odometry(message)
            continue
        tracker.add_detection(replace(message, features=None))
        pending.append(message.features)
        if len(pending) > 2 and (features := pending.pop(0)):
            tracker.add_features(features)
    for features in filter(None, pending):
        tracker.add_features(features)
    assert tracker.summarize_calibration().keyframe_count > 8
    np.testing.assert_allclose(
        tracker.latest.position.mean, expected.latest.position.mean, atol=1e-9
    )


def rotate_yaw(run, odometry):
    half_turn = Rotation.from_euler("z", np.pi)
    return (
        run,
        {},
        [
            replace(
                m,
                orientation=(half_turn * Rotation.from_quat(m.orientation)).as_quat(),
                velocity=0 * m.velocity,
            )
            for m in odometry
        ],
    )


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (rotate_yaw, "yaw is 180° off"),
        (lambda run, odometry: (run, {"mount.angles": [0, 90, 90]}, odometry), "mount is 90° off"),
        (
            lambda run, odometry: (run, {"detection.stamp_offset": -1.0}, odometry),
            "detection.stamp_offset to about -0",
        ),
    ],
)
def test_gross_error_is_named_and_withholds_the_position(corrupt, expected_message):
    run = create_run(seconds=8)
    tracker, estimates = track_run(*corrupt(run, run.simulate_odometry()))
    diagnostic = tracker.get_diagnostic()
    assert diagnostic.cause is Cause.CONTRADICTION
    assert expected_message in diagnostic.message
    assert all(estimate.stamp < 3e9 for estimate in estimates)


def compute_true_error(scenario, estimate):
    return np.linalg.norm(
        estimate.position.mean
        - [*scenario.get_target(scenario.get_time(estimate)), scenario.height]
    )


def test_rangefinder_gives_the_ground_height(scenario):
    scenario.height = 6.0
    tracker, estimates = scenario.create_tracker(), []
    for message in scenario.generate_messages(0, 2):
        if isinstance(message, Odometry):
            tilt = Rotation.from_quat(message.orientation).as_matrix()[2, 2]
            tracker.add_range(message.stamp, (30 - scenario.height) / tilt)
        estimates += scenario.process_messages(tracker, [message])
    assert compute_true_error(scenario, estimates[-1]) < 0.3
    assert estimates[-1].position.covariance[2, 2] < 1


@pytest.mark.parametrize("is_hover", [False, True])
def test_rest_before_takeoff_gives_the_ground_height_but_a_hover_does_not(scenario, is_hover):
    scenario.height, scenario.get_target = 0.0 if is_hover else 6.5, lambda t: np.array([1.0, -2])
    scenario.get_objects = lambda t: [(scenario.get_target(t), 0.9)] * (is_hover or t > 3)
    scenario.create_odometry = lambda t: Odometry(
        scenario.get_stamp(t), np.array([0, 0, np.interp(t, [1.5, 3.5], [6.5, 16.5])]), np.eye(4)[3]
    )
    estimates = scenario.process_messages(
        scenario.create_tracker(), scenario.generate_messages(0, 4)
    )
    assert compute_true_error(scenario, estimates[-1]) < 0.2


def test_parked_target_seen_from_several_positions_gets_its_own_height(scenario):
    scenario.height, scenario.get_target = 4.0, lambda t: np.array([8.0, 2])
    tracker = scenario.create_tracker({"target.motion": "parked"})
    for t in range(9):
        tracker.add_odometry(scenario.create_odometry(t))
        (estimate,) = tracker.add_detection(scenario.create_scan(t))
    assert compute_true_error(scenario, estimate) < 0.5
    assert estimate.position.covariance[2, 2] < 3**2
    truth = scenario.get_target(0)
    assert estimate.position.get_marginal(slice(2)).compute_squared_mahalanobis(truth) < CHI2_95


def test_invalid_features_are_counted(scenario):
    tracker = scenario.create_tracker()
    features = next(scan.features for scan in create_run(seconds=4).scans if scan.features)
    tracker.add_features(replace(features, pixels=features.pixels * np.nan))
    tracker.add_detection(Scan(1, features=replace(features, ids=features.ids * 0)))
    assert tracker.dropped == {"invalid features": 2}
