"""An endless vehicle trajectory, with a stop and a 90° turn in every 20 s.

Horizontal vectors are complex numbers in this module: east + i·north.
"""

import cmath
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

TICK_RATE_HZ = 150
"""A common multiple of the image rate (30 Hz) and the odometry rate (50 Hz)."""
LEG_TICK_COUNT = 20 * TICK_RATE_HZ


class VehicleState(NamedTuple):
    """The vehicle's kinematics at one tick."""

    position: complex
    velocity: complex
    acceleration: complex
    heading: float


class TrajectorySegment(NamedTuple):
    """An interval of constant tangential acceleration and constant yaw rate."""

    tick_count: int
    final_speed: float
    yaw_delta: float = 0.0


def generate_vehicle_trajectory(
    rng: np.random.Generator, max_speed: float, max_acceleration: float
) -> Iterator[VehicleState]:
    """Yield the state at each tick. Every turn is toward the origin."""
    heading = rng.uniform(0, math.tau)
    speed = rng.uniform(0.25, 1) * max_speed
    position = max_speed * (complex(*rng.normal(0, 1, 2)) - cmath.rect(3, heading))
    while True:
        for segment in _sample_leg(rng, speed, max_speed, max_acceleration):
            origin_offset_left = (-position * cmath.rect(1, -heading)).imag
            yaw_step = math.copysign(segment.yaw_delta, origin_offset_left) / segment.tick_count
            speed_step = (segment.final_speed - speed) / segment.tick_count
            for _ in range(segment.tick_count):
                forward = cmath.rect(1, heading)
                acceleration = complex(speed_step, speed * yaw_step) * TICK_RATE_HZ * forward
                yield VehicleState(position, speed * forward, acceleration, heading)
                mean_velocity = cmath.rect(speed + speed_step / 2, heading + yaw_step / 2)
                position += mean_velocity / TICK_RATE_HZ
                speed += speed_step
                heading += yaw_step
            speed = segment.final_speed


def _sample_leg(
    rng: np.random.Generator, speed: float, max_speed: float, max_acceleration: float
) -> list[TrajectorySegment]:
    """Return `LEG_TICK_COUNT` ticks: a stop and a turn in random order, between cruises."""
    while True:
        final_speed = rng.uniform(0.25, 1) * max_speed
        braking, starting, lateral = rng.uniform(0.5, 1, 3) * max_acceleration / TICK_RATE_HZ
        stop = [
            TrajectorySegment(math.ceil(speed / braking), 0.0),
            TrajectorySegment(int(rng.uniform(1, 2.5) * TICK_RATE_HZ), 0.0),
            TrajectorySegment(math.ceil(final_speed / starting), final_speed),
        ]
        is_turn_first = rng.random() < 0.5
        turn_speed = speed if is_turn_first else final_speed
        turn_ticks = math.ceil(math.pi / 2 * turn_speed / lateral)
        turn = [TrajectorySegment(turn_ticks, turn_speed, math.pi / 2)]
        cruise_ticks = LEG_TICK_COUNT - sum(segment.tick_count for segment in stop + turn)
        if cruise_ticks > TICK_RATE_HZ:
            break
    first, second = (turn, stop) if is_turn_first else (stop, turn)
    counts = (1 + rng.multinomial(cruise_ticks - 3, rng.dirichlet([2, 2, 2]))).tolist()
    before, between, after = map(TrajectorySegment, counts, (speed, turn_speed, final_speed))
    return [before, *first, between, *second, after]
