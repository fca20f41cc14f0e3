"""One landing, or one minute of following, from take-off to its result."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.closed_loop import vehicle
from benchmarks.closed_loop.companion import COMPANIONS, Companion, TrackerCompanion
from benchmarks.closed_loop.firmware import TICK_RATE_HZ, run_firmware
from benchmarks.closed_loop.world import (
    GEAR_HEIGHT,
    Trajectory,
    World,
    sample_car_trajectory,
    sample_pad_trajectory,
)
from ql_tracker.gaussian import Array

LANDING_HEIGHT, FOLLOW_HEIGHT = 20.0, 30.0
HOVER_DURATION_S = 3.0
"""From the first image to the change of mode."""
LANDING_TIMEOUT_S, FOLLOW_DURATION_S = 120.0, 60.0
CAMERA_RATE_HZ = 10
CONTACT_HEIGHT = 0.005

# The parameters that docs/flying.md gives.
LANDING_PARAMETERS = {"PLND_ENABLED": 1, "PLND_TYPE": 1, "PLND_OPTIONS": 1}
FOLLOW_PARAMETERS = {
    "FOLL_ENABLE": 1,
    "FOLL_SYSID": 200,
    "FOLL_ALT_TYPE": 0,
    "FOLL_OFS_Z": -FOLLOW_HEIGHT,
    "FOLL_YAW_BEHAVE": 0,
}


class Setup(NamedTuple):
    """What all the flights of a series share."""

    program: Path
    ground: str


class Sample(NamedTuple):
    """The truth at one tick."""

    time: float
    offset: Array
    """(3,): the drone minus the target, m."""
    companion: Companion


def measure_landing(setup: Setup, seed: int, speed: float, source: str) -> tuple[float, float]:
    """Return the horizontal error at the first contact (m), and its time (s); inf for none."""
    trajectory = sample_pad_trajectory(np.random.default_rng([seed, 1]), speed)
    parameters = {**LANDING_PARAMETERS, "PLND_LAG": COMPANIONS[source].lag}
    with closing(iter_flight(setup, seed, "landing", source, parameters, trajectory)) as samples:
        for time, offset, _ in samples:
            if offset[2] < GEAR_HEIGHT + CONTACT_HEIGHT:
                return math.hypot(*offset[:2]), time
            if time > LANDING_TIMEOUT_S:
                break
    return math.inf, LANDING_TIMEOUT_S


def measure_following(setup: Setup, seed: int) -> tuple[float, float, float]:
    """Return the median and maximum horizontal distance (m), and the fraction of time sent."""
    duration = HOVER_DURATION_S + FOLLOW_DURATION_S
    trajectory = sample_car_trajectory(np.random.default_rng([seed, 1]), duration)
    distances, is_sent = [], []
    flight = iter_flight(setup, seed, "follow", "tracker", FOLLOW_PARAMETERS, trajectory)
    with closing(flight) as samples:
        for time, offset, companion in samples:
            assert isinstance(companion, TrackerCompanion)
            if time > duration:
                break
            if time > HOVER_DURATION_S:
                distances.append(math.hypot(*offset[:2]))
                is_sent.append(not companion.output.withheld_reason)
    return float(np.median(distances)), max(distances), float(np.mean(is_sent))


def iter_flight(
    setup: Setup,
    seed: int,
    mode: str,
    source: str,
    parameters: Mapping[str, float],
    trajectory: Trajectory,
) -> Iterator[Sample]:
    """Take off, start the companion, hover, change the mode, and yield the truth at each tick.

    The simulator's ground is level. For a landing, the true and the estimated height are both
    raised by the terrain's height at the pad, so that contact is the simulator's own.
    """
    rng, is_landing = np.random.default_rng([seed, 0]), mode == "landing"
    world = World(seed, setup.ground, is_landing)
    relief, simulation = world.simulation.relief, world.simulation
    all_parameters = {**vehicle.sample_parameters(rng), **parameters}
    with (
        run_firmware(setup.program, all_parameters, rng.uniform(0, math.tau)) as firmware,
        closing((companion := COMPANIONS[source](world, mode)).connection),
    ):
        ticks = vehicle.iter_ticks(firmware, rng)
        vehicle.take_off(firmware, ticks, LANDING_HEIGHT if is_landing else FOLLOW_HEIGHT)
        images: deque[tuple[int, int, Array]] = deque()
        frame_count = 0
        for index, (state, messages) in enumerate(ticks):
            time, now = index / TICK_RATE_HZ, round(state.time * 1e9)
            target = trajectory(time)
            heights = [relief.get_height(*trajectory(time + dt).position) for dt in (0, 1)]
            lift = np.array([0, 0, heights[0] + GEAR_HEIGHT]) * is_landing
            climb = np.array([0, 0, heights[1] - heights[0]]) * is_landing
            state = state._replace(position=state.position + lift, velocity=state.velocity + climb)
            target_position = relief.lift_points(target.position)
            companion.connection.poll_messages()
            if companion.needs_images and time * CAMERA_RATE_HZ >= frame_count:
                stamp, frame_count = now + simulation.installation.stamp_delay, frame_count + 1
                image = world.render_image(state, target)
                images.append((simulation.get_arrival_stamp(stamp), stamp, image))
            while images and images[0][0] <= now:
                _, stamp, image = images.popleft()
                companion.handle_image(image, stamp)
            for message in messages:
                companion.handle_mavlink(message, lift, climb)
            companion.handle_truth(state, target_position)
            if index == HOVER_DURATION_S * TICK_RATE_HZ:
                firmware.set_mode("LAND" if is_landing else "FOLLOW")
            yield Sample(time, state.position - target_position, companion)
