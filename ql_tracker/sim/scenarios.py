"""The scenarios: trajectories, ground, objects and sensors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ql_tracker.geometry.camera import Camera, compute_focal_length
from ql_tracker.sim import flight, random_walk, sprites, traffic_scene
from ql_tracker.sim.disturbances import add_disturbances
from ql_tracker.sim.ground_texture import GroundTexture, generate_paper_ground
from ql_tracker.sim.ground_truth import GroundTruthState
from ql_tracker.sim.landscape import generate_ground_texture
from ql_tracker.sim.odometry import OdometryNoiseModel
from ql_tracker.sim.sensor import ColorSensor, PaperSensor
from ql_tracker.sim.vehicle_trajectory import TICK_RATE_HZ


@dataclass(frozen=True)
class Scenario:
    """A world and a drone. Times are in seconds."""

    generate_flight: Callable[[np.random.Generator, flight.FlightPlan], Iterator[GroundTruthState]]
    generate_ground: Callable[[np.random.Generator], GroundTexture]
    create_target_sprite: Callable[[], sprites.Sprite]
    camera: Camera
    create_sensor: Callable[[np.random.Generator], ColorSensor | PaperSensor]
    odometry_noise: dict[str, OdometryNoiseModel]
    """For the `steady` and the `hard` conditions."""
    tick: float
    ticks_per_frame: int
    ticks_per_odometry: int
    frame_count: int
    """Of one episode."""
    field_frame_count: int
    """Of one episode under the `field` conditions."""
    exposure_time: float
    latency: float
    """From the exposure to the image's arrival."""
    field_pitches: tuple[float, ...] = (90.0,)
    """The camera pitches, in degrees, that alternate under the `field` conditions."""
    create_other_sprites: Callable[[np.random.Generator], list[sprites.Sprite]] = (
        sprites.create_distractors
    )
    max_drone_count: int = 1
    supersampling: int = 1
    snaps_to_cells: bool = False
    """Whether drone and target are rendered at the nearest whole meter."""


def _generate_aerial_flight(
    rng: np.random.Generator, plan: flight.FlightPlan
) -> Iterator[GroundTruthState]:
    states = flight.generate_follow_flight(rng, plan)
    return add_disturbances(states, rng) if plan.is_hard else states


AERIAL = Scenario(
    generate_flight=_generate_aerial_flight,
    generate_ground=generate_ground_texture,
    create_target_sprite=sprites.create_vehicle,
    # With this barrel distortion, the focal length gives a horizontal field of view of 70°.
    camera=Camera.from_focal_length(
        640, 480, compute_focal_length(640, 70) / 0.9533, (-0.11, 0.03, 5e-4, -3e-4)
    ),
    create_sensor=lambda rng: ColorSensor(480, 640, rng),
    odometry_noise={
        "steady": OdometryNoiseModel.from_drift(0.05, 0.1),
        "hard": OdometryNoiseModel.from_drift(0.5, 0.5),
    },
    tick=1 / TICK_RATE_HZ,
    ticks_per_frame=5,
    ticks_per_odometry=3,
    frame_count=600,
    field_frame_count=900,
    exposure_time=0.005,
    latency=0.06,
    field_pitches=(90.0, 55.0),
)

LANDING = replace(
    AERIAL,
    generate_flight=flight.generate_landing_flight,
    create_target_sprite=sprites.create_marker,
    field_frame_count=AERIAL.frame_count,
    field_pitches=(90.0,),
)

TRAFFIC = replace(
    AERIAL,
    generate_flight=traffic_scene.generate_traffic_flight,
    generate_ground=traffic_scene.generate_traffic_ground,
    create_other_sprites=traffic_scene.create_traffic_sprites,
    max_drone_count=traffic_scene.MAX_DRONE_COUNT,
)

_PAPER_ODOMETRY = OdometryNoiseModel((0, 0, 0, 0, 0, 0), (1, 1, 0, 0, 0, 0), math.sqrt(0.5))

PAPER = Scenario(
    generate_flight=random_walk.generate_random_walk,
    generate_ground=generate_paper_ground,
    create_target_sprite=sprites.create_paper_target,
    camera=Camera.from_focal_length(30, 30, random_walk.HEIGHT_M / 3),
    create_sensor=PaperSensor,
    odometry_noise={"steady": _PAPER_ODOMETRY, "hard": _PAPER_ODOMETRY},
    tick=random_walk.STEP_S,
    ticks_per_frame=1,
    ticks_per_odometry=1,
    frame_count=200,
    field_frame_count=0,
    exposure_time=1.0,  # The blur's length equals the velocity.
    latency=0.0,
    supersampling=3,
    snaps_to_cells=True,
)

SCENARIOS = {"aerial": AERIAL, "paper": PAPER, "landing": LANDING, "traffic": TRAFFIC}
