"""Vehicles and pedestrians on and around a figure-eight road with a signaled crossing.

Horizontal vectors are complex numbers in this module: east + i·north.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array

STEP_S = 1 / 30
BURN_IN_S = 10.0
ROAD_HALF_EXTENT_M = (48.0, 21.0)
LANE_OFFSET_M = 1.75
SIGNAL_PERIOD_S, GREEN_DURATION_S = 24.0, 9.0
STOP_LINE_DISTANCE_M = 6.0
"""From the center of the crossing. The first queued vehicle's center stops 2 m before it."""
MAX_LATERAL_ACCELERATION = 2.5
MAX_ACCELERATION, COMFORTABLE_BRAKING, TIME_HEADWAY_S, STANDSTILL_SPACING_M = 1.8, 2.5, 0.9, 6.3
"""The parameters of the intelligent driver model; the spacing is from center to center."""
PLAZA_HALF_EXTENT_M = (24.0, 16.0)
TREES = ((-22 + 17j, 4.5), (20 - 15j, 4.0), (-15 - 13j, 3.0), (14 + 0j, 2.5), (0 + 12j, 2.5))
"""The center and the radius (m) of each crown. An object under one is occluded."""

DRIVING_COUNT, PARKED_COUNT, PEDESTRIAN_COUNT = 24, 6, 20
LABELS = ("car",) * (DRIVING_COUNT + PARKED_COUNT) + ("person",) * PEDESTRIAN_COUNT
SIZES_M = {"car": (4.5, 1.8, 1.5), "person": (0.6, 0.6, 1.7)}
"""Length, width and height. Only unrendered detections use the height."""


class TrafficState(NamedTuple):
    """All objects at one step, in the order of `LABELS`."""

    positions: Array
    """(n,) complex."""
    headings: Array
    speeds: Array
    is_occluded: Array


def get_road_points(phases: Array) -> Array:
    """Return points of the road's center line, which crosses itself at phases 0 and π."""
    return ROAD_HALF_EXTENT_M[0] * np.sin(phases) + 1j * ROAD_HALF_EXTENT_M[1] * np.sin(2 * phases)


def generate_traffic(rng: np.random.Generator) -> Iterator[TrafficState]:
    """Yield the state every `STEP_S`, endlessly."""
    groups = [_drive_lane(direction, rng) for direction in (1, -1)]
    groups += [_park_vehicles(rng), _walk_pedestrians(rng)]
    centers, radii = np.array(TREES).T
    for parts in itertools.islice(zip(*groups, strict=True), round(BURN_IN_S / STEP_S), None):
        positions, headings, speeds = map(np.concatenate, zip(*parts, strict=True))
        is_occluded = (np.abs(positions[:, None] - centers) < radii.real).any(axis=1)
        yield TrafficState(positions, headings, speeds, is_occluded)


def _drive_lane(direction: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the positions, headings and speeds of one lane's vehicles."""
    center = get_road_points(direction * np.linspace(0, math.tau, 2001))
    lane = center - 1j * LANE_OFFSET_M * np.exp(1j * np.angle(np.gradient(center)))
    arc = np.append(0, np.cumsum(np.abs(np.diff(lane))))
    lane_headings, length = np.unwrap(np.angle(np.gradient(lane))), arc[-1]
    curvature = np.abs(np.gradient(lane_headings, arc)) + 1e-6
    speed_limits = np.sqrt(MAX_LATERAL_ACCELERATION / curvature)
    stop_lines = (arc[[0, 1000]] - STOP_LINE_DISTANCE_M)[:, None]
    count = DRIVING_COUNT // 2
    distances = (np.arange(count) + rng.uniform(0, 0.4, count) + rng.random()) * length / count
    desired_speeds, speeds = rng.uniform(7, 12, count), np.full(count, 4.0)
    for step in itertools.count():
        position = distances % length
        yield np.interp(position, arc, lane), np.interp(position, arc, lane_headings), speeds
        signal_times = (step * STEP_S + np.array([[0], [SIGNAL_PERIOD_S / 2]])) % SIGNAL_PERIOD_S
        line_gaps = (stop_lines - position) % length
        can_stop = line_gaps > speeds**2 / (4 * COMFORTABLE_BRAKING)
        line_gap = np.where((signal_times > GREEN_DURATION_S) & can_stop, line_gaps, np.inf).min(0)
        gaps = np.array(
            [(np.roll(position, -1) - position) % length, line_gap + STANDSTILL_SPACING_M - 2]
        )
        closing_speeds = np.array([speeds - np.roll(speeds, -1), speeds])
        braking_time = closing_speeds / (2 * math.sqrt(MAX_ACCELERATION * COMFORTABLE_BRAKING))
        desired_gaps = 1.8 + np.maximum(speeds * (TIME_HEADWAY_S + braking_time), 0)
        interaction = (desired_gaps / np.maximum(gaps - STANDSTILL_SPACING_M + 1.8, 0.1)).max(0)
        limits = np.interp((position + speeds) % length, arc, speed_limits)
        free_flow = (speeds / np.minimum(desired_speeds, limits)) ** 4
        acceleration = np.maximum(MAX_ACCELERATION * (1 - free_flow - interaction**2), -6)
        speeds = np.maximum(speeds + acceleration * STEP_S, 0)
        distances = distances + speeds * STEP_S


def _park_vehicles(rng: np.random.Generator) -> Iterator[tuple[Array, Array, Array]]:
    """Yield a row of vehicles 2.8 m apart, inside the western loop."""
    positions = -26 + 2.8j * (np.arange(PARKED_COUNT) - 2.5) + rng.normal(0, 0.2, PARKED_COUNT)
    return itertools.repeat((positions, rng.normal(0, 0.04, PARKED_COUNT), np.zeros(PARKED_COUNT)))


def _walk_pedestrians(rng: np.random.Generator) -> Iterator[tuple[Array, Array, Array]]:
    """Yield a social force model: random waypoints, pauses, repulsion, and four pairs."""
    count = PEDESTRIAN_COUNT
    leaders = np.where(np.arange(count) < 8, np.arange(count) // 2 * 2, np.arange(count))
    offsets = 1.0 * (np.arange(count) != leaders)

    def sample_waypoints() -> Array:
        return rng.uniform(-1, 1, (count, 2)) * PLAZA_HALF_EXTENT_M @ np.array([1, 1j])

    positions, waypoints = sample_waypoints()[leaders] + offsets, sample_waypoints()
    desired_speeds = rng.uniform(0.9, 1.7, count)[leaders]
    velocities, pauses = np.zeros(count, complex), np.zeros(count)
    while True:
        yield positions, np.angle(velocities), np.abs(velocities)
        remaining = waypoints[leaders] + offsets - positions
        if (has_arrived := np.abs(remaining) < 1).any():
            waypoints = np.where(has_arrived, sample_waypoints(), waypoints)
            pauses = np.where(has_arrived, rng.exponential(2, count), pauses)
        pauses = pauses - STEP_S
        desired = desired_speeds * np.exp(1j * np.angle(remaining)) * (pauses[leaders] <= 0)
        separations = positions[:, None] - positions
        spacing = np.abs(separations) + 1e-9
        repulsion = (6 * np.exp((0.6 - spacing) / 0.2) * separations / spacing).sum(1)
        gait_noise = rng.normal(0, 0.03, (count, 2)) @ np.array([1, 1j])
        velocities = velocities + ((desired - velocities) / 0.6 + repulsion) * STEP_S + gait_noise
        positions = positions + velocities * STEP_S
