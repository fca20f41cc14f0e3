"""Occlusion, distractors, target selection, track IDs and long runs."""

import gc
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ql_tracker.tracking.smoother import smooth_estimates
from ql_tracker.types import TrackState


def compute_total_variance(estimate):
    return np.trace(estimate.position.covariance)


def test_track_coasts_expires_and_is_reinitiated(scenario):
    scenario.get_objects = lambda t: [] if 2 <= t < 9 else [(scenario.get_target(t), 0.9)]
    tracker = scenario.create_tracker()
    assert tracker.get_state() is TrackState.SEARCHING
    coasting = scenario.process_messages(tracker, scenario.generate_messages(0, 9))[60:]
    assert {estimate.status for estimate in coasting} == {TrackState.COASTING}
    assert scenario.get_time(coasting[-1]) == pytest.approx(7, abs=0.1)
    assert (np.diff([compute_total_variance(estimate) for estimate in coasting]) > 0).all()
    assert tracker.get_state() is TrackState.LOST
    assert tracker.predict_target() is None
    reacquired = scenario.process_messages(tracker, scenario.generate_messages(9, 10))
    assert len(reacquired) == 30
    assert scenario.compute_error(reacquired[0]) < 0.02


def test_the_track_is_lost_when_detections_stop(scenario):
    tracker = scenario.create_tracker()
    scenario.process_messages(tracker, scenario.generate_messages(0, 1))
    scenario.process_messages(tracker, map(scenario.create_odometry, np.arange(1.02, 1.5, 0.02)))
    assert scenario.compute_error(tracker.predict_target()) < 0.05
    assert tracker.predict_target().stamp == tracker.platform.odometry.stamps[-1]
    scenario.process_messages(tracker, map(scenario.create_odometry, np.arange(1.5, 8, 0.02)))
    assert tracker.get_state() is TrackState.LOST


@pytest.mark.parametrize("confidence", [0.2, 0.95])
def test_distractor_does_not_replace_occluded_target(scenario, confidence):
    def get_objects(t):
        distractor = [(scenario.get_target(t) + np.array([2 * (t - 3), 2]), confidence)] * (t > 0.2)
        return distractor + [(scenario.get_target(t), 0.95)] * (not 2 <= t < 4)

    scenario.get_objects = get_objects
    estimates = scenario.process_messages(
        scenario.create_tracker(), scenario.generate_messages(0, 5)
    )
    assert max(map(scenario.compute_error, estimates)) < 0.3


def test_more_confident_track_replaces_target(scenario):
    scenario.get_objects = lambda t: (
        [(scenario.get_target(t) + 5, 0.7)] + [(scenario.get_target(t), 0.98)] * (t >= 2)
    )
    estimates = scenario.process_messages(
        scenario.create_tracker(), scenario.generate_messages(0, 4)
    )
    assert scenario.compute_error(estimates[59]) > 5
    assert max(map(scenario.compute_error, estimates[80:])) < 0.05


def test_target_is_reacquired_outside_the_gate(scenario):
    scenario.get_objects = lambda t: [(scenario.get_target(t) - 12 * (t < 2), 0.9)]
    assert (
        max(
            map(
                scenario.compute_error,
                scenario.process_messages(
                    scenario.create_tracker(), scenario.generate_messages(0, 4)
                )[92:],
            )
        )
        < 0.05
    )


def test_outlier_is_rejected(scenario):
    scenario.get_objects = lambda t: [(scenario.get_target(t) + 4 * (t == 1), 0.99)]
    assert (
        max(
            map(
                scenario.compute_error,
                scenario.process_messages(
                    scenario.create_tracker(), scenario.generate_messages(0, 2)
                ),
            )
        )
        < 0.02
    )


def test_user_selection_overrides_confidence(scenario):
    scenario.get_objects = lambda t: [
        (scenario.get_target(t) + 5, 0.99),
        (scenario.get_target(t), 0.4),
    ]
    tracker = scenario.create_tracker()
    scenario.process_messages(tracker, scenario.generate_messages(0, 1))
    tracker.select_target(np.append(scenario.get_target(1) - 1, 0))
    assert (
        max(
            map(
                scenario.compute_error,
                scenario.process_messages(tracker, scenario.generate_messages(1, 4)),
            )
        )
        < 0.05
    )
    tracker.reset()
    assert (
        scenario.compute_error(
            scenario.process_messages(tracker, scenario.generate_messages(4, 5))[-1]
        )
        > 5
    )


def test_drift_stays_in_the_position_and_cancels_in_the_relative_one(exact_scenario):
    scenario = exact_scenario
    scenario.covariance = np.diag([1, 1, 0.01, 1e-6, 1e-6, 1e-6])
    last = scenario.process_messages(scenario.create_tracker(), scenario.generate_messages(0, 10))[
        -1
    ]
    assert 0.85 < last.position.covariance[0, 0] < 1.05
    assert last.relative.covariance[0, 0] < 0.01


def test_smoother_interpolates_an_occluded_turn(exact_scenario):
    scenario = exact_scenario
    straight = scenario.get_target
    scenario.get_target = lambda t: straight(t) + np.array([0, 1.0]) * np.clip(t - 2, 0, None) ** 2
    scenario.get_objects = lambda t: [] if 2 <= t < 3.5 else [(scenario.get_target(t), 0.9)]
    filtered = scenario.process_messages(
        scenario.create_tracker(store_smoother_steps=True), scenario.generate_messages(0, 4.5)
    )
    smoothed = smooth_estimates(filtered)
    assert (
        max(map(scenario.compute_error, smoothed))
        < 0.3
        < 2
        < max(map(scenario.compute_error, filtered))
    )
    assert all(np.linalg.eigvalsh(e.position.covariance[:2, :2]).min() > 0 for e in smoothed)
    assert compute_total_variance(smoothed[90]) < compute_total_variance(filtered[90]) / 5
    assert_allclose(smoothed[-1].position.mean, filtered[-1].position.mean)


def test_memory_is_bounded(scenario):
    tracker, blocks = scenario.create_tracker(), []
    for start in range(0, 36, 12):
        last = scenario.process_messages(tracker, scenario.generate_messages(start, start + 12))[-1]
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[2] - blocks[1] < 200
    assert np.linalg.eigvalsh(last.position.covariance[:2, :2]).min() > 0


def test_track_ids_are_unique_across_resets_and_clock_restarts(scenario):
    tracker, track_ids = scenario.create_tracker(), []
    for start, should_reset in [(0, True), (3, False), (0, False)]:
        estimates = scenario.process_messages(tracker, scenario.generate_messages(start, start + 1))
        track_ids += {estimate.track_id for estimate in estimates}
        if should_reset:
            tracker.reset()
    assert len(track_ids) == len(set(track_ids)) == 3


def test_replay_does_not_give_a_published_id_to_another_object(scenario):
    scenario.get_objects = lambda t: [(scenario.get_target(t) + 8 * (t == 0), 0.9)]
    tracker = scenario.create_tracker()
    scenario.process_messages(tracker, map(scenario.create_odometry, np.arange(0, 1, 0.02)))
    (first,) = tracker.add_detection(scenario.create_scan(0.1))
    (late,) = tracker.add_detection(scenario.create_scan(0))
    assert late.track_id != first.track_id == tracker.latest.track_id


def test_all_confirmed_tracks_are_returned(scenario):
    offsets = np.array([[0, 0], [6, 0], [0, 6]])
    scenario.get_objects = lambda t: [(scenario.get_target(t) + offset, 0.9) for offset in offsets]
    tracker = scenario.create_tracker()
    last = scenario.process_messages(tracker, scenario.generate_messages(0, 1))[-1]
    positions = [track.position.mean[:2] for track in tracker.get_tracks()]
    assert_allclose(positions, scenario.get_target(scenario.get_time(last)) + offsets, atol=0.03)
