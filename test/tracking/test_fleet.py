"""Track-to-track fusion of drones with their own origins and position errors."""

from dataclasses import replace

import numpy as np
import pytest

from ql_tracker.errors import InputError
from ql_tracker.fleet.fleet import Fleet
from ql_tracker.geometry.pose import Pose
from ql_tracker.types import Odometry

OFFSETS = np.array([[0, 0], [1.5, 0.3], [-6, 4], [5, -6], [0.4, 7.0]])
ORIGINS = {"north": np.zeros(3), "south": np.array([100.0, -50, 0])}
POSITION_ERRORS = {"north": np.array([1.0, 0.4, 0]), "south": np.array([-0.8, -0.6, 0])}


def run_fleet(scenario, intervals):
    """Fly each drone over its interval; return the fleet and its outputs by (name, time)."""
    scenario.covariance = np.diag([1, 1, 0.01, 1e-6, 1e-6, 1e-6])
    scenario.get_objects = lambda t: [(scenario.get_target(t) + offset, 0.9) for offset in OFFSETS]
    fleet, outputs, messages = Fleet(), [], []
    fleet.on_tracks = lambda name, stamp, tracks: outputs.append((name, tracks, fleet.target))
    for name, interval in intervals.items():
        tracker, shift = scenario.create_tracker(), POSITION_ERRORS[name] - ORIGINS[name]
        fleet.add_drone(name, tracker, Pose(ORIGINS[name], np.eye(3)))
        for message in scenario.generate_messages(*interval):
            if isinstance(message, Odometry):
                message = replace(message, position=message.position + shift)
            messages.append(
                (message.stamp + 6e7 * (not isinstance(message, Odometry)), tracker, message)
            )
    for _, tracker, message in sorted(messages, key=lambda entry: entry[0]):
        scenario.process_messages(tracker, [message])
    return fleet, outputs


def test_two_drones_average_their_position_errors_for_every_object(exact_scenario):
    fleet, _ = run_fleet(exact_scenario, {"north": (0, 2), "south": (0, 2)})
    assert len(fleet.tracks) == len(OFFSETS)
    for track, offset in zip(fleet.tracks, OFFSETS, strict=True):
        truth = exact_scenario.get_target(exact_scenario.get_time(track)) + offset
        np.testing.assert_allclose(track.position.mean[:2] - truth, [0.1, -0.1], atol=0.08)
        assert 0.45 < track.position.covariance[0, 0] < 0.6


def test_ids_and_the_target_pass_to_a_drone_that_joins_and_outlives_the_first(exact_scenario):
    fleet, outputs = run_fleet(exact_scenario, {"north": (0, 1), "south": (0.5, 2.5)})
    before = next(tracks for _, tracks, _ in outputs if len(tracks) == len(OFFSETS))
    assert [track.track_id for track in fleet.tracks] == [track.track_id for track in before]
    assert len({target.track_id for *_, target in outputs if target}) == 1
    assert outputs[-1][0] == "south"
    assert fleet.target.status.value == "tracking"
    assert fleet.target.identity_probability > 0.9


def test_target_is_selected_by_its_fleet_id(exact_scenario):
    fleet, _ = run_fleet(exact_scenario, {"north": (0, 0.5)})
    with pytest.raises(InputError, match="ID 99"):
        fleet.select_track(99)
    fleet.select_track(expected := fleet.tracks[3].track_id)
    (drone,) = fleet._drones.values()
    exact_scenario.process_messages(drone.tracker, exact_scenario.generate_messages(0.6, 0.8))
    assert fleet.target.track_id == expected
