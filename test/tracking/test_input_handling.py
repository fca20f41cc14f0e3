"""Late, duplicate, invalid and discontinuous inputs."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ql_tracker.geometry.pose import (
    multiply_quaternions,
    quaternion_from_angles,
    rotation_from_angles,
)
from ql_tracker.types import Candidate, Odometry, Scan, TrackState


def map_messages(messages, message_type, change):
    return [
        change(message) if isinstance(message, message_type) else message for message in messages
    ]


@pytest.mark.parametrize("latency", [-0.1, 0.02, 0.25, 0.9])
def test_each_scan_uses_the_pose_at_its_stamp(scenario, latency):
    estimates = scenario.process_messages(
        scenario.create_tracker(), scenario.generate_messages(0, 2, latency)
    )
    assert [e.stamp for e in estimates] == [scenario.get_stamp(k / 30) for k in range(60)]
    assert max(map(scenario.compute_error, estimates)) < 0.02
    assert_allclose(estimates[-1].velocity.mean, [2, 1], atol=0.02)
    assert_allclose(estimates[-1].relative.mean, [3, -2, -30], atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_reordering_within_the_window_gives_the_same_state(scenario, seed):
    rng = np.random.default_rng(seed)
    scenario.get_objects = lambda t: [
        (scenario.get_target(t) + rng.normal(0, 0.04, 2), 0.9),
        (np.ones(2), 0.3),
    ]
    messages = scenario.generate_messages(0, 2)
    ordered, shuffled = scenario.create_tracker(), scenario.create_tracker()
    scenario.process_messages(ordered, messages)
    estimates = scenario.process_messages(
        shuffled, sorted(messages, key=lambda m: m.stamp + rng.integers(5 * 10**8))
    )
    assert len({estimate.stamp for estimate in estimates}) == len(estimates) == 60
    assert_allclose(shuffled.latest.position.mean, ordered.latest.position.mean, atol=1e-9)
    assert_allclose(
        shuffled.latest.position.covariance, ordered.latest.position.covariance, atol=1e-9
    )
    assert not shuffled.dropped


@pytest.mark.parametrize("max_delay_ns", [1, 10**8])
def test_precomputed_prediction_gives_the_same_state(scenario, rng, max_delay_ns):
    def add_noise(m):
        return replace(m, position=m.position + rng.normal(0, 0.01, 3))

    messages = map_messages(scenario.generate_messages(0, 2), Odometry, add_noise)
    messages.sort(key=lambda m: m.stamp + rng.integers(max_delay_ns) + 6e7 * isinstance(m, Scan))
    plain, precomputing = scenario.create_tracker(), scenario.create_tracker()
    for index, message in enumerate(messages):
        for upcoming in [m for m in messages[index : index + 3] if isinstance(m, Scan)][:1]:
            precomputing.precompute_prediction(upcoming.stamp)
        for one, other in zip(
            *(scenario.process_messages(t, [message]) for t in (plain, precomputing)), strict=True
        ):
            assert_allclose(one.position.mean, other.position.mean, rtol=0, atol=0)
    assert_allclose(
        precomputing.latest.position.covariance, plain.latest.position.covariance, rtol=0, atol=0
    )


def test_invalid_messages_are_counted_without_a_reset(scenario):
    tracker = scenario.create_tracker()
    first = scenario.process_messages(tracker, scenario.generate_messages(0, 2))[0]
    nan = np.full(2, np.nan)
    invalid_messages = [
        scenario.create_odometry(1.01),
        scenario.create_scan(1.01),
        scenario.create_odometry(2),
        scenario.create_scan(59 / 30),
        replace(scenario.create_odometry(2.001), position=np.full(3, np.nan)),
        replace(scenario.create_odometry(2.002), orientation=np.zeros(4)),
        Scan(scenario.get_stamp(1.99), (Candidate(nan, np.eye(2), 1),)),
        Scan(scenario.get_stamp(1.995), (Candidate(np.ones(2), -np.eye(2), 1),)),
        scenario.create_odometry(5000),
        scenario.create_scan(9000),
    ]
    estimates = scenario.process_messages(
        tracker, invalid_messages + scenario.generate_messages(2.1, 3)
    )
    assert tracker.dropped == {
        "late odometry": 1,
        "late detection": 1,
        "duplicate odometry": 1,
        "duplicate detection": 1,
        "invalid odometry": 2,
        "invalid detection": 2,
    }
    assert {estimate.track_id for estimate in estimates} == {first.track_id}
    assert scenario.compute_error(estimates[-1]) < 0.02
    assert tracker.get_state() is TrackState.TRACKING


def test_a_looping_bag_restarts_the_track(scenario):
    tracker = scenario.create_tracker()
    scenario.process_messages(tracker, scenario.generate_messages(0, 3))
    second_pass = scenario.process_messages(tracker, scenario.generate_messages(0, 1))
    assert len(second_pass) >= 29
    assert max(map(scenario.compute_error, second_pass)) < 0.02


@pytest.mark.parametrize("invalid_value", [0, np.nan, -1, 99999, np.inf])
def test_invalid_covariance_falls_back_to_settings(scenario, invalid_value):
    expected = scenario.process_messages(
        scenario.create_tracker(), scenario.generate_messages(0, 1)
    )[-1]
    scenario.covariance = np.full((6, 6), invalid_value)
    overrides = {
        "odometry.position_std": [0.05] * 3,
        "odometry.attitude_std": [np.degrees(0.002)] * 3,
    }
    actual = scenario.process_messages(
        scenario.create_tracker(overrides), scenario.generate_messages(0, 1)
    )[-1]
    assert_allclose(actual.position.covariance, expected.position.covariance, atol=1e-9)


def test_the_ellipse_follows_a_reported_covariance_that_changes(scenario):
    tracker, rtk = scenario.create_tracker(), scenario.covariance
    for start, covariance in enumerate([rtk, rtk * np.diag([900, 900, 900, 100, 100, 100]), rtk]):
        scenario.covariance = covariance
        messages = scenario.generate_messages(start, start + 1)
        old, fresh = (
            scenario.process_messages(t, messages)[-1] for t in (tracker, scenario.create_tracker())
        )
        assert_allclose(old.position.covariance[0, 0], fresh.position.covariance[0, 0], rtol=0.2)
        assert_allclose(old.relative.covariance[0, 0], fresh.relative.covariance[0, 0], rtol=0.2)


@pytest.mark.parametrize("frame", ["body", "world"])
def test_the_twist_is_read_in_its_frame(scenario, frame):
    messages = scenario.generate_messages(0, 1)
    if frame == "world":
        messages = map_messages(
            messages, Odometry, lambda m: replace(m, velocity=np.array([2, 1, 0.0]))
        )
    tracker = scenario.create_tracker({"odometry.twist_frame": frame})
    scenario.process_messages(tracker, messages)
    assert_allclose(tracker.platform.odometry.samples[-1].velocity, [2, 1, 0], atol=1e-9)


@pytest.mark.parametrize("offset", [-3600, 0.3, 1000])
def test_clock_offset_is_diagnosed_and_corrected(scenario, offset):
    shift = round(offset * 1e9)
    messages = map_messages(
        scenario.generate_messages(0, 1, 0), Scan, lambda m: replace(m, stamp=m.stamp + shift)
    )
    tracker = scenario.create_tracker()
    scenario.process_messages(tracker, messages)
    assert float(tracker.get_diagnostic_message().split()[-1]) == pytest.approx(-offset, abs=0.03)
    tracker = scenario.create_tracker({"detection.stamp_offset": -offset})
    last = scenario.process_messages(tracker, messages)[-1]
    assert scenario.compute_error(replace(last, stamp=last.stamp - shift)) < 0.02
    assert tracker.get_diagnostic_message() == ""


@pytest.mark.parametrize(
    ("shift", "yaw_delta"), [((1, 0, 0), 0), ((40, -25, 0), 0), ((3, 1, 0), 0.6)]
)
def test_track_survives_an_odometry_reset(scenario, shift, yaw_delta):
    rotation, quaternion = (
        rotation_from_angles(0, 0, yaw_delta),
        quaternion_from_angles(0, 0, yaw_delta),
    )

    def reset(m):
        position, orientation = (
            rotation @ m.position + shift,
            multiply_quaternions(quaternion, m.orientation),
        )
        return (
            replace(m, position=position, orientation=orientation)
            if m.stamp > scenario.get_stamp(1.03)
            else m
        )

    estimates = scenario.process_messages(
        scenario.create_tracker(), map_messages(scenario.generate_messages(0, 2), Odometry, reset)
    )
    assert len({estimate.track_id for estimate in estimates}) == 1
    assert scenario.compute_error(estimates[31]) < 0.02
    for estimate in estimates[32:]:
        assert (
            scenario.compute_error(
                estimate, lambda t: rotation[:2, :2] @ scenario.get_target(t) + shift[:2]
            )
            < 0.05
        )
        assert_allclose(estimate.velocity.mean, rotation[:2, :2] @ [2, 1], atol=0.1)


@pytest.mark.parametrize(("shift", "maneuver_offset"), [(40, 0), (0, 5)])
def test_reset_during_an_outage_is_distinguished_from_a_maneuver(scenario, shift, maneuver_offset):
    tracker = scenario.create_tracker()
    first = scenario.process_messages(tracker, scenario.generate_messages(0, 2))[0]
    lateral = np.array([0, 1, 0])
    scenario.get_objects = lambda t: [
        (scenario.get_target(t) - maneuver_offset * lateral[:2], 0.95)
    ]
    later = map_messages(
        scenario.generate_messages(3.2, 3.6),
        Odometry,
        lambda m: replace(m, position=m.position + (shift + maneuver_offset) * lateral),
    )
    for estimate in scenario.process_messages(tracker, later):
        assert estimate.track_id == first.track_id
        assert (
            scenario.compute_error(estimate, lambda t: scenario.get_target(t) + shift * lateral[:2])
            < 0.1
        )
    assert scenario.get_time(tracker.latest) > 3.5


@pytest.mark.parametrize("field_index", [slice(3), slice(3, 6)])
def test_white_odometry_error_is_estimated(exact_scenario, rng, field_index):
    scenario = exact_scenario
    std = np.full(6, 1e-4)
    std[field_index] = np.array([0.5, 0.5, 0.5, 0.02, 0.02, 0.02])[field_index]
    scenario.covariance = np.diag(std**2)

    def add_noise(m):
        error = rng.normal(0, std)
        orientation = multiply_quaternions(quaternion_from_angles(*error[3:]), m.orientation)
        return replace(m, position=m.position + error[:3], orientation=orientation)

    estimates = scenario.process_messages(
        scenario.create_tracker(),
        map_messages(scenario.generate_messages(0, 8), Odometry, add_noise),
    )[30:]
    assert len({estimate.track_id for estimate in estimates}) == 1
    assert np.mean([scenario.compute_error(estimate) for estimate in estimates]) < 0.3
    distances = [
        e.position.get_marginal(slice(2)).compute_squared_mahalanobis(
            scenario.get_target(scenario.get_time(e))
        )
        for e in estimates
    ]
    assert np.mean(np.less(distances, 5.99)) > 0.9


def test_diagnostic_message_names_each_missing_input(scenario):
    tracker = scenario.create_tracker()
    tracker.platform.camera = None
    assert "no odometry" in tracker.get_diagnostic_message()
    tracker.add_odometry(scenario.create_odometry(0))
    assert "calibration" in tracker.get_diagnostic_message()
    tracker.set_camera(scenario.camera)
    assert "no detections" in tracker.get_diagnostic_message()
    for start, get_objects, expected_message in [
        (0, [], "sees no target"),
        (1, [(np.zeros(2), 0.1)], "start_confidence"),
        (2, [(np.ones(2) * 9, 0.9)], ""),
        (3, [(np.zeros(2), 0.1)], "gated"),
    ]:
        scenario.get_objects = lambda t, get_objects=get_objects: get_objects
        scenario.process_messages(tracker, scenario.generate_messages(start, start + 1))
        assert expected_message in tracker.get_diagnostic_message()
        assert bool(expected_message) == bool(tracker.get_diagnostic_message())


SPECIAL_NUMBERS = [0, 1e-300, 1e-9, 0.1, 1, 30, 1e4, 9e7, -9e7, -1, 1e308, np.nan, np.inf, -np.inf]


def draw_edit(rng):
    number = rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 12)
    number = rng.choice(SPECIAL_NUMBERS) if rng.random() < 0.5 else number
    return (*rng.integers([61, 9, 4]).tolist(), float(number))


def test_corrupt_messages_never_give_an_invalid_estimate(scenario, rng):
    clean = scenario.generate_messages(0, 0.8)
    for _ in range(150):
        edits = [draw_edit(rng) for _ in range(rng.integers(1, 13))]
        messages = list(clean)
        for index, field_index, element, number in edits:
            message = messages[index]
            if field_index == 0:
                shift = int(np.clip(np.nan_to_num(number), -1e9, 1e9) * 1e9)
                messages[index] = replace(message, stamp=message.stamp + shift)
            elif field_index == 1:
                messages.insert(element * 17, message)
            else:
                container = message if isinstance(message, Odometry) else message.candidates[0]
                names = [
                    name
                    for name in vars(container)
                    if np.ndim(getattr(container, name)) or name == "confidence"
                ]
                value = np.array(getattr(container, name := names[field_index % len(names)]), float)
                value.flat[
                    element * (value.shape[-1] + 1 if value.ndim == 2 else 1) % value.size
                ] = number
                container = replace(container, **{name: value if value.ndim else float(value)})
                is_odometry = isinstance(message, Odometry)
                messages[index] = (
                    container if is_odometry else replace(message, candidates=(container,))
                )
        tracker = scenario.create_tracker()
        for estimate in filter(
            None, [*scenario.process_messages(tracker, messages), tracker.predict_target()]
        ):
            for output in (estimate.position, estimate.relative):
                assert np.isfinite(output.mean).all()
                assert np.linalg.eigvalsh(output.covariance[:2, :2]).min() > 0
        assert isinstance(tracker.get_diagnostic_message(), str)


def test_slow_detector_gives_a_steady_track_and_no_advice(scenario):
    tracker, states = scenario.create_tracker(), []
    for tick in range(130):
        tracker.add_odometry(scenario.create_odometry(tick / 10))
        tracker.precompute_prediction(scenario.get_stamp(tick / 10))
        if tick and tick % 30 == 0:
            (estimate,) = tracker.add_detection(scenario.create_scan(tick / 10 - 3))
            assert scenario.compute_error(estimate) < (0.3 if tick == 60 else 0.02)
        states.append((tracker.get_state(), tracker.get_diagnostic_message()))
    assert set(states[30:]) == {(TrackState.TRACKING, "")}


def test_reset_counter_decides_what_is_a_reset(scenario):
    def add_step(message):
        has_stepped = message.stamp > scenario.get_stamp(0.5)
        position = message.position + has_stepped * np.array([0.25, 0, 0])
        return replace(message, position=position, reset_count=int(has_stepped))

    tracker = scenario.create_tracker()
    scenario.process_messages(
        tracker, map_messages(scenario.generate_messages(0, 1), Odometry, add_step)
    )
    (reset,) = tracker.platform.get_state(scenario.get_stamp(1), scenario.get_stamp(0)).resets
    assert_allclose(reset.new_position - reset.old_position, [0.25, 0, 0], atol=1e-6)


def test_attitude_that_is_older_than_its_position_widens_the_ellipse(exact_scenario):
    scenario = exact_scenario

    def hold_attitude(message):
        older = scenario.create_odometry(scenario.get_time(message) // 0.1 * 0.1)
        return replace(message, orientation=older.orientation)

    messages = map_messages(scenario.generate_messages(0, 4), Odometry, hold_attitude)
    distances = [
        e.position.get_marginal(slice(2)).compute_squared_mahalanobis(
            scenario.get_target(scenario.get_time(e))
        )
        for e in scenario.process_messages(scenario.create_tracker(), messages)
    ]
    assert len(distances) > 100
    assert np.mean(np.less(distances[30:], 5.99)) > 0.9
