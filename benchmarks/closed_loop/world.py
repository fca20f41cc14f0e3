"""The target, the terrain and the camera around the simulated vehicle."""

import cmath
import math
from collections.abc import Callable
from functools import cache
from itertools import islice

import cv2
import numpy as np

from benchmarks.closed_loop.firmware import TrueState
from ql_tracker.detection.fiducials import create_dictionary
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import Pose, build_skew_matrix, rotation_from_quaternion
from ql_tracker.sim.ground_truth import PlanarPose
from ql_tracker.sim.renderer import CameraMotion, Renderer, Scene
from ql_tracker.sim.simulation import SENSOR_STREAM, Simulation, SimulatorSettings
from ql_tracker.sim.sprites import Sprite, create_vehicle
from ql_tracker.sim.vehicle_trajectory import TICK_RATE_HZ, generate_vehicle_trajectory

PAD_MARKERS = ((0, 0.9, 0.0, 0.7), (1, 0.21, -0.19, 0.0), (2, 0.21, 0.19, 0.0), (3, 0.06, 0.0, 0.0))
"""ID, side, x and y (m): one marker is in view from 20 m down to the landing gear's height."""
BOARD = "; ".join(" ".join(f"{value:g}" for value in marker) for marker in PAD_MARKERS)
GEAR_HEIGHT = 0.15
"""The camera's height above the pad at touchdown, m."""
MAX_START_OFFSET = 4.0
CAR_MAX_SPEED, CAR_MAX_ACCELERATION = 6.0, 1.5

Trajectory = Callable[[float], PlanarPose]
"""The target's pose by the seconds since the start."""


@cache
def create_pad_sprite() -> Sprite:
    """Create a white board with the ArUco markers of `PAD_MARKERS`."""
    scale, side = 0.0025, 1088
    image = np.zeros((side, side, 4), np.float32)
    image[: side // 2 + 80, side // 2 - 250 : side // 2 + 250] = 235, 235, 235, 1
    dictionary = create_dictionary("4x4_50")
    for marker_id, size, x, y in PAD_MARKERS:
        length = round(size / scale)
        left, top = (round((side - length) / 2 + offset / scale) for offset in (x, -y))
        pattern = cv2.aruco.generateImageMarker(dictionary, marker_id, length)
        image[top : top + length, left : left + length, :3] = 25 + pattern[..., None] * (210 / 255)
    return Sprite(image, scale)


def sample_pad_trajectory(rng: np.random.Generator, speed: float) -> Trajectory:
    """A straight line that starts up to `MAX_START_OFFSET` from below the drone."""
    start = cmath.rect(MAX_START_OFFSET * math.sqrt(rng.random()), rng.uniform(0, math.tau))
    heading = rng.uniform(0, math.tau)
    return lambda time: _to_pose(start + cmath.rect(speed * time, heading), heading)


def sample_car_trajectory(rng: np.random.Generator, duration: float) -> Trajectory:
    """The simulator's drive, with a stop and a 90° turn in each 20 s, from a standstill."""
    drive = generate_vehicle_trajectory(rng, CAR_MAX_SPEED, CAR_MAX_ACCELERATION)
    states = list(islice(drive, round((duration + 25) * TICK_RATE_HZ)))
    states = states[next(i for i, state in enumerate(states) if abs(state.velocity) < 1e-6) :]

    def get_pose(time: float) -> PlanarPose:
        state = states[round(time * TICK_RATE_HZ)]
        return _to_pose(state.position - states[0].position, state.heading)

    return get_pose


def _to_pose(position: complex, heading: float) -> PlanarPose:
    return PlanarPose(np.array([position.real, position.imag]), heading)


class World:
    """A nadir camera with the installation errors and the terrain of the `field` conditions."""

    def __init__(self, seed: int, ground: str, has_pad: bool) -> None:
        settings = SimulatorSettings("landing", "field", seed, ground, receiver="gps", pitch=90)
        self.simulation = simulation = Simulation(settings)
        self._renderer = Renderer(simulation.true_camera, 1, simulation.scenario.exposure_time, 0.0)
        self._sensor = simulation.scenario.create_sensor(simulation.create_rng(SENSOR_STREAM))
        self._sprite = create_pad_sprite() if has_pad else create_vehicle()

    def render_image(self, state: TrueState, target: PlanarPose) -> Array:
        """Return the camera's image for a true state in the terrain's frame."""
        body_rotation, mount = (
            rotation_from_quaternion(state.orientation),
            self.simulation.installation.true_mount,
        )
        rotation_rate = body_rotation @ build_skew_matrix(state.angular_velocity) @ mount
        pose = Pose(state.position, body_rotation @ mount)
        motion = CameraMotion(state.time, pose, state.velocity, rotation_rate)
        scene = Scene(self.simulation.ground, self.simulation.relief)
        image = self._renderer.render_image(scene, [(self._sprite, target)], motion)
        return self._sensor.capture_image(image, 1.0).image
