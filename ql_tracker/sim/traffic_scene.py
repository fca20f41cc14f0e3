"""The `traffic` scenario's flights, ground and sprites."""

import cmath
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from ql_tracker.sim import sprites, traffic
from ql_tracker.sim.flight import FlightPlan, follow_route, sample_sinusoid
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.sim.ground_truth import GroundTruthState, PlanarPose
from ql_tracker.sim.landscape import generate_ground_texture
from ql_tracker.sim.vehicle_trajectory import TICK_RATE_HZ, VehicleState

MAX_DRONE_COUNT = 4
ORBIT_RADIUS_M = 12.0
ORBIT_PERIOD_S = 30.0
HEIGHT_RANGE_M = (52.0, 62.0)


def generate_traffic_flight(
    rng: np.random.Generator, plan: FlightPlan
) -> Iterator[GroundTruthState]:
    """Orbit the crossing. Equal `rng`s give all drones equal traffic. Object 0 is the target."""
    traffic_rng, *drone_rngs = rng.spawn(1 + MAX_DRONE_COUNT)
    ticks_per_step = round(traffic.STEP_S * TICK_RATE_HZ)
    flight = generate_orbit(drone_rngs[plan.drone_index], plan)
    for objects in traffic.generate_traffic(traffic_rng):
        positions = np.column_stack([objects.positions.real, objects.positions.imag])
        target, *others = map(PlanarPose, positions, objects.headings.tolist())
        fields = {
            "target": target,
            "speed": float(objects.speeds[0]),
            "others": tuple(others),
            "visible": not objects.is_occluded[0],
            "occluded_others": frozenset(np.flatnonzero(objects.is_occluded[1:]).tolist()),
        }
        yield from (replace(state, **fields) for state in itertools.islice(flight, ticks_per_step))  # type: ignore[arg-type]


def generate_orbit(rng: np.random.Generator, plan: FlightPlan) -> Iterator[GroundTruthState]:
    """Yield a flight whose view's center circles the origin."""
    start_angle, rate = rng.uniform(0, math.tau), rng.choice([-1, 1]) * math.tau / ORBIT_PERIOD_S
    mean_height, wave = rng.uniform(*HEIGHT_RANGE_M), sample_sinusoid(rng, 25, 50)
    angles = (start_angle + float(rate) * tick / TICK_RATE_HZ for tick in itertools.count())
    points = (cmath.rect(ORBIT_RADIUS_M, angle) for angle in angles)
    route = (VehicleState(p, 1j * float(rate) * p, -(float(rate) ** 2) * p, 0.0) for p in points)
    return follow_route(route, lambda t: mean_height + 3 * wave(t), rng, plan)


def generate_traffic_ground(rng: np.random.Generator) -> GroundTexture:
    """Return farmland with the road and the occluding crowns drawn on it."""
    ground = generate_ground_texture(rng)
    image, center = ground.image, (len(ground.image) - 1) / 2

    def to_pixels(points: np.ndarray) -> np.ndarray:
        return (np.column_stack([points.real, -points.imag]) / ground.scale + center).astype("i4")

    road = to_pixels(traffic.get_road_points(np.linspace(0, math.tau, 200)))
    for width, color in ((8.2, (150, 146, 136)), (7.2, (92, 93, 96))):
        cv2.polylines(image, [road], True, color, round(width / ground.scale), cv2.LINE_AA)
    cv2.polylines(image, list(road.reshape(-1, 2, 2)), False, (205, 205, 196), 1, cv2.LINE_AA)
    for position, radius in traffic.TREES:
        offsets = radius * np.sqrt(rng.random(400)) * np.exp(1j * rng.uniform(0, math.tau, 400))
        for pixel in to_pixels(position + offsets).tolist():
            leaf_color = rng.uniform(0.6, 1.4) * np.array([56, 84, 44])
            cv2.circle(image, pixel, 6, leaf_color.tolist(), -1)
    return ground


def create_traffic_sprites(rng: np.random.Generator) -> list[sprites.Sprite]:
    """Return the sprites of all objects but the target. The cars are identical to it."""
    car = sprites.create_vehicle()
    return [
        car if label == "car" else sprites.create_pedestrian(rng) for label in traffic.LABELS[1:]
    ]
