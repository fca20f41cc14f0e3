"""The trajectory of a drone that follows a vehicle.

Horizontal vectors are complex numbers in this module: east + i·north.
"""

import cmath
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import quaternion_from_angles
from ql_tracker.sim.ground_truth import GroundTruthState, PlanarPose
from ql_tracker.sim.relief import LEVEL_GROUND, Relief
from ql_tracker.sim.vehicle_trajectory import (
    TICK_RATE_HZ,
    VehicleState,
    generate_vehicle_trajectory,
)

GRAVITY = 9.81
MAX_TILT = math.radians(15)
TILT_TIME_CONSTANT_S = 0.25
RECOVERY_DISTANCE_M = 7.0
"""Above this position error the controller raises its damping, to avoid overshoot at full tilt."""

Signal = Callable[[float], float]
"""A function of the time in seconds."""


class FlightPlan(NamedTuple):
    """What a trajectory depends on, other than its seed."""

    is_hard: bool = False
    relief: Relief = LEVEL_GROUND
    pitch: float = 90.0
    """The camera's nominal pitch in degrees. Below 90 the drone stays behind the target."""
    drone_index: int = 0


def generate_follow_flight(
    rng: np.random.Generator, plan: FlightPlan, route: Iterator[VehicleState] | None = None
) -> Iterator[GroundTruthState]:
    """Follow a car, or another `route`, from 25–50 m above the ground."""
    amplitude = rng.uniform(2, 7)
    mean_height, wave = rng.uniform(25 + amplitude, 50 - amplitude), sample_sinusoid(rng, 25, 50)
    route = route or generate_vehicle_trajectory(rng, 12.0, 3.0)
    return follow_route(route, lambda t: mean_height + amplitude * wave(t), rng, plan)


def generate_landing_flight(
    rng: np.random.Generator, plan: FlightPlan
) -> Iterator[GroundTruthState]:
    """Descend from 30 m to 2 m in 20 s over a marker that moves at up to 2 m/s, then climb."""
    route = generate_vehicle_trajectory(rng, 2.0, 0.5)
    return follow_route(route, lambda t: 16 + 14 * math.cos(math.pi * t / 20), rng, plan)


def sample_sinusoid(rng: np.random.Generator, min_period: float, max_period: float) -> Signal:
    """Return a sinusoid of unit amplitude with a random phase and period (s)."""
    frequency, phase = math.tau / rng.uniform(min_period, max_period), rng.uniform(0, math.tau)
    return lambda t: math.sin(frequency * t + phase)


def to_vector(point: complex) -> Array:
    """Return (east, north)."""
    return np.array([point.real, point.imag])


def follow_route(
    route: Iterator[VehicleState], height: Signal, rng: np.random.Generator, plan: FlightPlan
) -> Iterator[GroundTruthState]:
    """Track `route` at `height` above its ground by a PD controller, with gusts."""
    east, north = sample_sinusoid(rng, 12, 30), sample_sinusoid(rng, 12, 30)
    yaw_wave = sample_sinusoid(rng, 20, 40)
    gust_east, gust_north = sample_sinusoid(rng, 0.8, 2.5), sample_sinusoid(rng, 0.8, 2.5)
    mean_yaw = rng.uniform(0, math.tau)
    standoff_ratio = math.tan(math.radians(90 - plan.pitch))

    def get_standoff(t: float) -> complex:
        return -cmath.rect(standoff_ratio * height(t), mean_yaw + 0.25 * yaw_wave(t))

    def get_ground_height(point: complex) -> float:
        return float(plan.relief.get_height(point.real, point.imag))

    route, preview = itertools.tee(route)
    preview = itertools.islice(preview, TICK_RATE_HZ // 2, None)
    position = velocity = thrust = 0j
    is_recovering, ground_z, ground_rate = False, 0.0, 0.0
    for tick, (current, upcoming) in enumerate(zip(route, preview, strict=False)):
        t = tick / TICK_RATE_HZ
        z = height(t)
        setpoint = current.position + 0.08 * z * complex(east(t), north(t))
        velocity_setpoint, yaw = current.velocity, mean_yaw + 0.8 * yaw_wave(t)
        if standoff_ratio:
            standoff = get_standoff(t)
            setpoint += standoff
            velocity_setpoint += (get_standoff(t + 1 / TICK_RATE_HZ) - standoff) * TICK_RATE_HZ
            yaw = mean_yaw + 0.35 * yaw_wave(t)
        if tick == 0:
            position, velocity = setpoint, velocity_setpoint
        if plan.relief is not LEVEL_GROUND:
            ground_z = get_ground_height(current.position)
            next_z = get_ground_height(current.position + current.velocity / TICK_RATE_HZ)
            ground_rate = (next_z - ground_z) * TICK_RATE_HZ
        gust = 0.5 * complex(gust_east(t), gust_north(t))
        position_error, velocity_error = setpoint - position, velocity_setpoint - velocity
        is_recovering = abs(position_error) > RECOVERY_DISTANCE_M or (
            is_recovering and abs(position_error) + 2 * abs(velocity_error) > 2
        )
        damping = 4 if is_recovering else 1.4
        command = upcoming.acceleration + 0.8 * position_error + damping * velocity_error + gust
        command /= max(1.0, abs(command) / (GRAVITY * math.tan(MAX_TILT)))
        thrust += (command - thrust) / (TILT_TIME_CONSTANT_S * TICK_RATE_HZ)
        body_thrust = thrust * cmath.rect(1, -yaw)
        roll = -math.atan2(body_thrust.imag, math.hypot(body_thrust.real, GRAVITY))
        climb_rate = (height(t + 1 / TICK_RATE_HZ) - z) * TICK_RATE_HZ + ground_rate
        yield GroundTruthState(
            round(t * 1e9),
            np.array([position.real, position.imag, z + ground_z]),
            np.array([velocity.real, velocity.imag, climb_rate]),
            quaternion_from_angles(roll, math.atan2(body_thrust.real, GRAVITY), yaw),
            PlanarPose(to_vector(current.position), current.heading),
            abs(current.velocity),
        )
        position += (velocity + thrust / (2 * TICK_RATE_HZ)) / TICK_RATE_HZ
        velocity += thrust / TICK_RATE_HZ
