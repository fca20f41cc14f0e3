"""Corrupts one input of a clean flight at a time. The truth is then inside the ellipse, or there
is no position and a cause. `QL_TRACKER_CORRUPTION_SEEDS` sets the number of runs of each kind."""

import os
from copy import deepcopy

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ql_tracker.gaussian import CHI2_95
from ql_tracker.messages.fields import read_stamp

from .scripted_flight import (
    IMAGE,
    INFO,
    NADIR,
    ODOMETRY,
    Flight,
    K,
    build_transform,
    get_stamp,
    select_messages,
)

SEED_COUNT = int(os.environ.get("QL_TRACKER_CORRUPTION_SEEDS", "1"))
TOPICS = [ODOMETRY, INFO, IMAGE]


def draw_start_time(rng):
    return rng.choice([0.0, rng.uniform(0.5, 3)])


def draw_tilt(rng):
    return Rotation.from_rotvec(rng.uniform(5, 15, 3) * rng.choice([-1, 1], 3), degrees=True)


def set_stamp(message, stamp):
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(int(stamp), 10**9)


def change_frame_id(flight, rng):
    events, frame_id = flight.build_events(), str(rng.choice(["", "other", "/map", "map_ned"]))
    for message in select_messages(events, rng.choice(TOPICS), draw_start_time(rng)):
        message.header.frame_id = frame_id
    return events


def replace_camera(flight, rng):
    other, start_time = deepcopy(flight), rng.uniform(0.5, 2)
    tilt = draw_tilt(rng)
    other.frame_id, other.get_mount = "other", lambda _: tilt * NADIR
    events = [e for e in flight.build_camera() if e.time < start_time]
    return (
        flight.build_odometry() + events + [e for e in other.build_camera() if e.time > start_time]
    )


def freeze_stamps(flight, rng):
    events, start_time = flight.build_events(), draw_start_time(rng)
    is_zero, messages = (
        rng.integers(2) == 0,
        select_messages(events, rng.choice(TOPICS), start_time),
    )
    stamp = 0 if is_zero else read_stamp(messages[0])
    for message in messages:
        set_stamp(message, stamp)
    return events


def shift_clock(flight, rng):
    events, offset = flight.build_events(), rng.choice([-900, -20, -0.1, -0.03, 0.05, 0.12, 8, 1e6])
    topics = [[ODOMETRY], [IMAGE, INFO], [INFO]][rng.integers(3)]
    for event in events:
        if event.topic in topics:
            stamp = event.message.header.stamp
            set_stamp(event.message, stamp.sec * 10**9 + stamp.nanosec + round(offset * 1e9))
    return events


def corrupt_single_stamps(flight, rng):
    events = flight.build_events()
    for message in rng.choice(
        np.array(select_messages(events, rng.choice(TOPICS), 0.5), object), 2
    ):
        message.header.stamp.sec += int(rng.choice([-500, -30, 30, 10**5]))
    return events


def reduce_rate(flight, rng):
    odometry_rate, image_rate = [(1, 10), (2, 10), (5, 10), (50, 1), (50, 0.5)][rng.integers(5)]
    return flight.build_odometry(odometry_rate) + flight.build_camera(image_rate)


def drop_interval(flight, rng):
    topic, start_time, duration = rng.choice(TOPICS), rng.uniform(0, 2), rng.uniform(0.2, 2)
    events = flight.build_events()
    return [e for e in events if e.topic != topic or not 0 <= e.time - start_time < duration]


def delay_delivery(flight, rng):
    events, topic, delay = flight.build_events(), rng.choice(TOPICS), rng.uniform(0.1, 3)
    for event in events:
        event.time += (event.topic == topic) * (delay + rng.uniform(0, 0.2))
    return events


def corrupt_calibration(flight, rng):
    events, scale = flight.build_events(), rng.choice([0.25, 0.5, 2, 3])
    changes = [
        {"k": (K * scale).ravel()},
        {"width": round(64 * scale), "height": round(48 * scale)},
        {"width": 128, "height": 96, "binning_x": 2, "binning_y": 2},
        {"k": (K * [0.05, 0.05, 1]).ravel()},
        {"k": K.T.flatten()},
        {"k": np.full(9, rng.choice([0, np.nan]))},
        {"d": np.full(5, np.nan)},
        {"binning_x": 2, "binning_y": 2},
    ][rng.integers(8)]
    for message in select_messages(events, INFO, draw_start_time(rng)):
        vars(message).update(changes)
    return events


def zoom_lens(flight, rng):
    start_time, factor = rng.uniform(0.5, 2), rng.uniform(1.2, 2)
    flight.get_k = lambda t: K * [*[np.interp(t, [start_time, 4], [1, factor])] * 2, 1]
    flight.latency, stride = rng.uniform(-0.01, 0.5), rng.choice([1, 1, 3])
    camera = flight.build_camera()
    return flight.build_odometry() + camera[1::2] + camera[:: 2 * stride]


def corrupt_covariance(flight, rng):
    events, value = flight.build_events(), rng.choice([0, -1, np.nan, np.inf, 9100, 99999, 1e12])
    indices = [[0, 7], [14], [21, 28, 35], range(36)][rng.integers(4)]
    for message in select_messages(events, ODOMETRY, draw_start_time(rng)):
        message.pose.covariance[list(indices)] = value
    return events


def add_odometry_publisher(flight, rng):
    other, start_time = deepcopy(flight), rng.uniform(0.3, 2)
    other.offset = rng.uniform(0.5, 8, 3) * rng.choice([-1, 1], 3)
    events, frame_id = (
        other.build_odometry(rng.choice([1, 10, 30, 50])),
        str(rng.choice(["map", "odom"])),
    )
    clock_offset = rng.choice([0, 3e6, 5e9, -5e9])
    for event in events:
        event.message.header.frame_id = frame_id
        set_stamp(event.message, get_stamp(event.time) + clock_offset)
    return flight.build_events() + [event for event in events if event.time > start_time]


def add_camera_publisher(flight, rng):
    other, start_time = deepcopy(flight), rng.uniform(0.3, 2)
    other.frame_id = str(rng.choice([flight.frame_id, "other"]))
    factor, tilt = rng.uniform(1.1, 1.8), draw_tilt(rng)
    other.get_k = lambda _: K * [factor, factor, 1]
    other.get_mount = lambda _: tilt * NADIR
    events = other.build_camera(rng.choice([2, 10]), phase=0.1)
    return flight.build_events() + [event for event in events if event.time > start_time]


def corrupt_transform(flight, rng):
    rate, kind = rng.uniform(2, 6), rng.choice(["stops", "starts late", "clock", "parent", "slow"])
    flight.get_mount = lambda t: Rotation.from_euler("x", rate * t, degrees=True) * NADIR
    times = np.arange(0, 4.3, 0.5 if kind == "slow" else 0.04)
    times = times[times < rng.uniform(0.5, 3)] if kind == "stops" else times
    times = times[times > rng.uniform(0.2, 1)] if kind == "starts late" else times
    parent = "other_link" if kind == "parent" else "base_link"
    events = [build_transform(t, parent, flight.frame_id, flight.get_mount(t)) for t in times]
    for event in events if kind == "clock" else ():
        event.message.transforms[0].header.stamp.sec += 500
    return flight.build_events() + events


CORRUPTIONS = [
    *(change_frame_id, replace_camera, freeze_stamps, shift_clock, corrupt_single_stamps),
    *(reduce_rate, drop_interval, delay_delivery, corrupt_calibration, zoom_lens),
    *(corrupt_covariance, add_odometry_publisher, add_camera_publisher, corrupt_transform),
]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("corrupt", CORRUPTIONS, ids=lambda function: function.__name__)
def test_truth_is_covered_or_a_cause_is_given(replay_events, corrupt, seed):
    """The defaults' wide ellipse hides much, so even seeds declare the installation exact."""
    is_exact = seed % 2 == 0
    rng = np.random.default_rng([seed, CORRUPTIONS.index(corrupt)])
    events = corrupt(Flight(seed=seed), rng)
    result = replay_events(events, is_exact=is_exact and corrupt is not shift_clock)
    if len(result.nees):
        assert (result.nees < CHI2_95).mean() >= 0.9 and result.nees.max() < 25, result.stderr
    image_count = len(select_messages(events, IMAGE))
    assert len(result.nees) >= 0.8 * image_count or result.stderr
    assert (result.status == 0) == bool(len(result.nees))
