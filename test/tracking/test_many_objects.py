"""Association among many objects, the target's identity, and what boxes and markers add."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from ql_tracker.errors import Cause, InputError
from ql_tracker.gaussian import CHI2_95
from ql_tracker.types import Candidate, MarkerAxes, Odometry, Scan

GRID = 3.0 * np.array(list(itertools.product(range(-2, 3), repeat=2))) - [3, -2]


def map_candidates(messages, change):
    return [
        replace(m, candidates=tuple(change(c, i) for i, c in enumerate(m.candidates)))
        if isinstance(m, Scan)
        else m
        for m in messages
    ]


def test_ids_survive_a_pose_jitter_that_is_common_to_all_tracks(exact_scenario, rng):
    scenario = exact_scenario
    scenario.get_objects = lambda t: [(scenario.get_target(t) + offset, 0.9) for offset in GRID / 2]
    scenario.covariance = np.diag([0.2**2] * 2 + [0.01**2] + [1e-6] * 3)
    tracker, assignments = scenario.create_tracker({"odometry.white_share": 1}), set()
    tracker.on_tracks = lambda stamp, tracks: assignments.update(
        (t.track_id, t.candidate_index) for t in tracks if t.candidate_index is not None
    )
    for t in np.arange(40) / 30:
        odometry = scenario.create_odometry(t)
        jitter = np.append(rng.normal(0, 0.2, 2), 0)
        tracker.add_odometry(replace(odometry, position=odometry.position + jitter))
        tracker.add_detection(scenario.create_scan(t))
    assert len(assignments) == len(tracker.get_tracks()) == len(GRID)
    for track in tracker.get_tracks():
        truth, _ = scenario.get_objects(t)[track.candidate_index]
        assert track.position.get_marginal(slice(2)).compute_squared_mahalanobis(truth) < CHI2_95


def test_weakest_tracks_are_shed_past_the_limit(scenario):
    scenario.get_objects = lambda t: [
        (scenario.get_target(t) + offset, 0.9 - 0.02 * index) for index, offset in enumerate(GRID)
    ]
    tracker = scenario.create_tracker({"track.max_count": 10})
    scenario.process_messages(tracker, scenario.generate_messages(0, 0.3))
    assert [track.candidate_index for track in tracker.get_tracks()] == list(range(10))
    assert tracker.get_diagnostic().cause is Cause.TRACK_LIMIT


def test_parked_object_keeps_its_id_on_the_next_pass(scenario):
    parked = np.array([2.0, 1])

    def get_position(t):
        return np.array([25 * (1 - np.cos(np.pi * np.clip(t - 3, 0, 16) / 8)), 0, 20.0])

    scenario.create_odometry = lambda t: Odometry(
        scenario.get_stamp(t), get_position(t), np.eye(4)[3], pose_covariance=scenario.covariance
    )
    scenario.get_objects = lambda t: [(parked, 0.9)] * bool(get_position(t)[0] < 13)
    tracker, estimates = scenario.create_tracker(), {}
    for t in np.arange(100) / 5:
        tracker.add_odometry(scenario.create_odometry(t))
        for estimate in tracker.add_detection(scenario.create_scan(t)):
            estimates[t] = estimate
    assert 13.0 not in estimates
    assert estimates[19.8].status.value == "tracking"
    assert {estimate.track_id for estimate in estimates.values()} == {1}


@pytest.mark.parametrize("labels", [("car", "car"), ("car", "truck")])
def test_identity_is_doubted_after_an_encounter_unless_the_classes_differ(scenario, labels):
    def get_offset(t):
        return np.array([0, max(1.5 * (abs(t - 2.5) - 0.7), 0.0)])

    scenario.get_objects = lambda t: [
        (scenario.get_target(t) + sign * get_offset(t), 0.9) for sign in (1, -1)
    ]
    messages = map_candidates(
        scenario.generate_messages(0, 5), lambda c, i: replace(c, label=labels[i])
    )
    tracker = scenario.create_tracker()
    estimates = scenario.process_messages(tracker, messages)
    assert estimates[20].identity_probability > 0.99
    last = estimates[-1]
    if labels[0] != labels[1]:
        assert last.identity_probability > 0.9
        assert last.candidate_index == 0
        return
    assert 0.3 < last.identity_probability < 0.7
    for position, _ in scenario.get_objects(scenario.get_time(last)):
        assert last.position.get_marginal(slice(2)).compute_squared_mahalanobis(position) < CHI2_95


def test_target_is_selected_by_id(scenario):
    scenario.get_objects = lambda t: [
        (scenario.get_target(t) + 5, 0.99),
        (scenario.get_target(t), 0.6),
    ]
    tracker = scenario.create_tracker()
    scenario.process_messages(tracker, scenario.generate_messages(0, 0.3))
    with pytest.raises(InputError, match="ID 7"):
        tracker.select_track(7)
    tracker.select_track(2)
    last = scenario.process_messages(tracker, scenario.generate_messages(0.3, 1))[-1]
    assert (last.track_id, last.identity_probability) == (2, 1)
    assert scenario.compute_error(last) < 0.05


def test_white_noise_of_an_overconfident_detector_is_learned(exact_scenario, rng):
    def add_noise(candidate, index):
        return replace(candidate, pixel=rng.normal(candidate.pixel, 4), is_calibrated=False)

    messages = map_candidates(exact_scenario.generate_messages(0, 8), add_noise)
    estimates = exact_scenario.process_messages(exact_scenario.create_tracker(), messages)[-100:]
    truths = [exact_scenario.get_target(exact_scenario.get_time(e)) for e in estimates]
    nees = [
        e.position.get_marginal(slice(2)).compute_squared_mahalanobis(x)
        for e, x in zip(estimates, truths, strict=True)
    ]
    assert np.mean(np.less(nees, CHI2_95)) > 0.9
    assert len({estimate.track_id for estimate in estimates}) == 1


@pytest.mark.parametrize("label", ["person", ""])
def test_oblique_box_is_located_where_the_object_stands(exact_scenario, label):
    scenario, position = exact_scenario, np.array([0, -25.0])
    scenario.create_odometry = lambda t: Odometry(
        scenario.get_stamp(t), np.array([0, 0, 20.0]), np.eye(4)[3]
    )
    tracker = scenario.create_tracker({"mount.angles": [0, 40, -90]})
    scenario.mount = tracker.platform.mount
    corners = itertools.product([-0.25, 0.25], [-25.25, -24.75], [0, 1.8])
    pixels = scenario.camera.project(scenario.get_camera_pose(0).to_local(np.array(list(corners))))
    center, size = (pixels.min(0) + pixels.max(0)) / 2, np.ptp(pixels, axis=0)
    tracker.add_odometry(scenario.create_odometry(0))
    candidate = Candidate(center, np.eye(2), 0.9, box_size=size, label=label, is_calibrated=False)
    (estimate,) = tracker.add_detection(Scan(scenario.get_stamp(0), (candidate,)))
    assert np.linalg.norm(estimate.position.mean[:2] - position) < 0.15  # The center's ray: 1.2 m.


def test_marker_gives_its_height_and_yaw(scenario):
    scenario.height, yaw = 24.0, 0.8
    axes = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0]]) / 100
    scenario.get_target = lambda t: np.array([0.5 + 2 * t, t])

    def create_scan(t):
        point, pose = (
            np.append(scenario.get_target(t), scenario.height),
            scenario.get_camera_pose(t),
        )
        pixel, *ends = scenario.camera.project(pose.to_local(np.vstack([point, point + axes])))
        marker_axes = MarkerAxes(100 * (ends - pixel).T, 0.5)
        candidate = Candidate(pixel, np.eye(2) / 4, 1.0, label="7", marker_axes=marker_axes)
        return Scan(scenario.get_stamp(t), (candidate,))

    scenario.create_scan = create_scan
    last = scenario.process_messages(scenario.create_tracker(), scenario.generate_messages(0, 1))[
        -1
    ]
    np.testing.assert_allclose(last.relative.mean, [0.5, 0, -6], atol=0.03)
    assert last.relative.covariance[2, 2] < 0.2**2
    assert last.yaw[0] == pytest.approx(yaw, abs=0.01)
    assert last.label == "7"
