import itertools

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from ql_tracker.geometry.geodesy import Datum
from ql_tracker.io.simulated_drone import (
    TOPIC_TYPES,
    WORLD_DATUM,
    build_drone_messages,
    iter_drone_events,
)
from ql_tracker.messages.definitions import create_message
from ql_tracker.messages.fields import read_stamp, read_vector
from ql_tracker.sim import traffic
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

SETTINGS = SimulatorSettings("traffic", "field", 1, drones=2)


def test_objects_cross_queue_and_are_occluded_without_collisions(rng):
    states = list(itertools.islice(traffic.generate_traffic(rng), 900))
    positions, _, speeds, is_occluded = map(np.array, zip(*states, strict=True))
    assert positions.shape[1] == len(traffic.LABELS) == 50
    cars = positions[:, : traffic.DRIVING_COUNT]
    distances = np.abs(cars[:, :, None] - cars[:, None]) + 9 * np.eye(traffic.DRIVING_COUNT)
    assert distances.min() > 2.5
    assert (np.abs(cars) < 4).any(axis=0).sum() >= 10
    assert 0.1 < np.mean(speeds[:, : traffic.DRIVING_COUNT] < 0.2) < 0.5
    assert 0.03 < is_occluded.mean() < 0.15


def test_drones_share_the_world_and_not_their_errors():
    first, second = (Simulation(SETTINGS, 0, index) for index in range(2))
    a, b = (next(simulation.iter_ground_truth()) for simulation in (first, second))
    assert_array_equal([o.position for o in a.others], [o.position for o in b.others])
    assert first.relief == second.relief
    assert np.linalg.norm(a.position - b.position) > 1
    assert first.installation.stamp_delay != second.installation.stamp_delay


def test_second_drone_has_its_own_origin_and_clock():
    first, second = (Simulation(SETTINGS, 0, index) for index in range(2))
    messages = {}
    for event in iter_drone_events(first, 1):
        pairs = build_drone_messages(
            event, first.camera, 10**9, lambda t: create_message(TOPIC_TYPES[t])
        )
        messages = dict(pairs) | messages
    assert {"sim/target", "drone1/camera/image_raw", "drone2/camera/image_raw"} < set(messages)
    odometry, fix = messages["drone2/drone/odom"], messages["drone2/drone/fix"]
    assert odometry.header.frame_id == "drone2/odom"
    assert read_stamp(odometry) - 10**9 == second.clock_offset != 0
    position = WORLD_DATUM.to_world(np.array(Datum(fix.latitude, fix.longitude, fix.altitude)))
    assert_allclose(position - read_vector(odometry.pose.pose.position), second.origin, atol=1e-3)
    assert np.linalg.norm(second.origin) > 5
