"""The `field` conditions with one further assumption of a self-calibrating tracker broken."""

import cmath
import itertools
import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from benchmarks.field import recordings
from ql_tracker.geometry.pose import (
    Pose,
    get_yaw,
    quaternion_from_angles,
    rotation_from_angles,
    rotation_from_quaternion,
)
from ql_tracker.sim.disturbances import MIN_LIGHT
from ql_tracker.sim.flight import generate_follow_flight, sample_sinusoid, to_vector
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.sim.ground_truth import GroundTruthState, PlanarPose
from ql_tracker.sim.landscape import generate_ground_texture
from ql_tracker.sim.renderer import SurfaceLayer
from ql_tracker.sim.simulation import FLIGHT_STREAM, Simulation
from ql_tracker.sim.vehicle_trajectory import TICK_RATE_HZ

CASE_STREAM = 2**21


class Hover(Simulation):
    """A fixed position and yaw, with up to 0.5° of wobble, over a target that circles."""

    speed, circle_radius = 0.0, 6.0

    def iter_ground_truth(self):
        rng = self.create_rng(FLIGHT_STREAM)
        yaw, wobble = rng.uniform(0, math.tau), math.radians(rng.uniform(0, 0.5))
        roll, pitch = sample_sinusoid(rng, 0.8, 2.5), sample_sinusoid(rng, 0.8, 2.5)
        height, velocity = rng.uniform(35, 45), cmath.rect(self.speed, yaw)
        standoff = cmath.rect(height * math.tan(math.radians(90 - self.installation.pitch)), yaw)
        offset = complex(*rng.uniform(-4, 4, 2))
        for tick in itertools.count():
            t = tick / TICK_RATE_HZ
            center, radial = velocity * (t - 15), cmath.rect(self.circle_radius, 0.4 * t)
            target_velocity = velocity + 0.4j * radial
            yield GroundTruthState(
                round(t * 1e9),
                np.append(to_vector(center - standoff), self.relief.offset + height),
                np.append(to_vector(velocity), 0.0),
                quaternion_from_angles(wobble * roll(t), wobble * pitch(t), yaw),
                PlanarPose(to_vector(center + offset + radial), cmath.phase(target_velocity)),
                abs(target_velocity),
            )


class StraightFlight(Hover):
    """A constant velocity of 8 m/s at a constant z, beside a target of the same velocity."""

    speed, circle_radius = 8.0, 0.0


class Water(Simulation):
    """Ground of one color."""

    ground = GroundTexture(np.full((8, 8, 3), (52, 82, 100), np.uint8), 1.0)


class MovingGround(Simulation):
    """A third of the ground, in bands 12 m wide, flows at 0.3–2 m/s."""

    @property
    def layers(self):
        bands = GroundTexture(np.array([[255] * 6 + [0] * 12], np.uint8).repeat(2, 0), 1.0)
        speed = self.create_rng(CASE_STREAM).uniform(0.3, 2)
        return [SurfaceLayer(self.ground, bands, velocity=(0.0, speed))]


class Dusk(Simulation):
    """The least light of the `hard` conditions throughout."""

    def iter_ground_truth(self):
        return (replace(state, light=MIN_LIGHT) for state in super().iter_ground_truth())


class RollingShutter(Simulation):
    """A readout of 20 ms."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.installation = replace(self.installation, readout_time=0.02)


class Gimbal(Simulation):
    """A gimbal that follows the body's yaw and is level to 0.2°, independently of the odometry."""

    @property
    def gimbal_attitude(self):
        return quaternion_from_angles(0, math.radians(self.installation.pitch), 0)

    @cached_property
    def _leveling_errors(self):
        rng = self.create_rng(CASE_STREAM)
        return sample_sinusoid(rng, 20, 60), sample_sinusoid(rng, 20, 60)

    def get_nominal_parameters(self):
        parameters = super().get_nominal_parameters() | {"gimbal.frame": "heading"}
        del parameters["mount.angles"]
        return parameters

    def get_camera_pose(self, state):
        amplitude, t = math.sqrt(2) * math.radians(0.2), state.stamp / 1e9
        roll, pitch = (amplitude * error(t) for error in self._leveling_errors)
        level = rotation_from_angles(
            roll, pitch, get_yaw(rotation_from_quaternion(state.orientation))
        )
        return Pose(state.position, level @ self.installation.true_mount)


class TreesAndRoofs(Simulation):
    """Roofs at 4 m and tree crowns at 7 and 12 m cover a third of the ground off the route."""

    @property
    def layers(self):
        rng, scale, side = self.create_rng(CASE_STREAM), 0.25, 2000
        states = itertools.islice(self.iter_ground_truth(), 0, 31 * TICK_RATE_HZ, 30)
        route = np.array([state.target.position for state in states]) * [1, -1] / scale + side / 2
        leaves = cv2.resize(rng.normal(1, 0.35, (128, 128)), (512, 512)).clip(0.2, 2)
        foliage = GroundTexture((leaves[..., None] * (56, 88, 44)).astype(np.uint8), 0.1)
        gray = generate_ground_texture(rng).image[..., :1].repeat(3, axis=2)
        layers = []
        for height, texture in ((4, GroundTexture(gray, 0.05)), (7, foliage), (12, foliage)):
            mask = np.zeros((side, side), np.uint8)
            for center in rng.integers(side, size=(800, 2)):
                size = rng.integers(10, 22, 2)
                if texture is foliage:
                    cv2.circle(mask, center.tolist(), int(size[0]), 255, -1)
                else:
                    cv2.rectangle(mask, (center - size).tolist(), (center + size).tolist(), 255, -1)
            clearance = 3 + height * (0.3 if self.installation.pitch == 90 else 0.9)
            cv2.polylines(mask, [route.astype(np.int32)], False, 0, round(2 * clearance / scale))
            layers.append(SurfaceLayer(texture, GroundTexture(mask, scale), height))
        return layers


class RecordedCase(Simulation):
    """A case that reads the public recordings under `root`."""

    root: Path


class HeightDrift(RecordedCase):
    """The odometry's height error is a random 30 s of a real estimator's."""

    def simulate_odometry(self, states, draw=0):
        times, errors = recordings.load_height_error(self.root)
        start = self.create_rng(CASE_STREAM + draw).uniform(25, times[-1] - 31)
        messages = super().simulate_odometry(states, draw)
        for state, message in zip(states, messages, strict=True):
            error = np.interp(start + state.stamp / 1e9, times, errors)
            message.position[2] = state.position[2] + error
        return messages


class RealCars(RecordedCase):
    """The target follows a real car's path. Tuning and evaluation use alternate paths."""

    load_paths = staticmethod(recordings.load_car_paths)

    def iter_ground_truth(self):
        paths = self.load_paths(self.root)[self.settings.seed % 2 :: 2]
        route = recordings.iter_vehicle_states(paths[self.episode % len(paths)])
        return generate_follow_flight(self.create_rng(FLIGHT_STREAM), self.flight_plan, route)


class RealPedestrians(RealCars):
    """The target, still rendered as a car, follows a real pedestrian's path."""

    load_paths = staticmethod(recordings.load_pedestrian_paths)


STRESS_CASES = {
    "hover": Hover,
    "straight": StraightFlight,
    "water": Water,
    "moving": MovingGround,
    "dusk": Dusk,
    "rolling_shutter": RollingShutter,
    "gimbal": Gimbal,
    "trees": TreesAndRoofs,
    "height_drift": HeightDrift,
    "cars": RealCars,
    "pedestrians": RealPedestrians,
}
