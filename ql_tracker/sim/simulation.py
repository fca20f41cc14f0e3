"""One seeded flight, as the messages that a real drone would send."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose, rotation_from_quaternion
from ql_tracker.settings import Settings, declare_setting
from ql_tracker.sim.flight import FlightPlan, to_vector
from ql_tracker.sim.ground_texture import GroundTexture, load_ground_photo
from ql_tracker.sim.ground_truth import Frame, GroundTruthState, PlanarPose
from ql_tracker.sim.installation import Installation
from ql_tracker.sim.odometry import RECEIVERS, OdometrySimulator
from ql_tracker.sim.relief import LEVEL_GROUND, Relief
from ql_tracker.sim.renderer import CameraMotion, Renderer, Scene, SurfaceLayer
from ql_tracker.sim.scenarios import SCENARIOS
from ql_tracker.types import Odometry, Scan

# The random streams of one episode. Odometry draw n uses stream ODOMETRY_STREAM + n.
GROUND_STREAM, FLIGHT_STREAM, SENSOR_STREAM, SPRITE_STREAM, ODOMETRY_STREAM = range(5)
RELIEF_STREAM, INSTALLATION_STREAM = 2**20, 2**20 + 1
ORIGIN_STREAM = 2**20 + 2
WORLD_STREAMS = GROUND_STREAM, FLIGHT_STREAM, SPRITE_STREAM, RELIEF_STREAM
"""The streams that all drones of an episode share."""

ORIGIN_OFFSET_STD_M = (30.0, 30.0, 2.0)
CLOCK_OFFSET_STD_S = 0.02

EventType = TypeVar("EventType", Odometry, Frame, Scan)

_get_renderer = lru_cache(maxsize=8)(Renderer)


@dataclass(frozen=True)
class SimulatorSettings(Settings):
    """The simulator's parameters."""

    scenario: str = declare_setting("aerial", "The simulated world", choices=tuple(SCENARIOS))
    conditions: str = declare_setting(
        "steady",
        "hard adds noise, occlusions and distractors; field adds installation errors and terrain",
        choices=("steady", "hard", "field"),
    )
    seed: int = declare_setting(0, "The same seed gives the same flight", minimum=0, maximum=2**53)
    ground: str = declare_setting("", "A top-down photo to fly over; empty for procedural farmland")
    ground_scale: float = declare_setting(
        0.05, "The ground photo's meters per pixel", minimum=0.001, maximum=100
    )
    receiver: str = declare_setting(
        "auto",
        "The GNSS receiver under the field conditions; auto alternates with seed and episode",
        choices=("auto", *RECEIVERS),
    )
    pitch: float = declare_setting(
        0.0,
        "The camera's pitch under the field conditions, 45 to 90 (°); 0 alternates 90 and 55",
        minimum=0,
        maximum=90,
    )
    drones: int = declare_setting(
        1, "The number of drones in the traffic scenario", minimum=1, maximum=4
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ground and self.scenario == "paper":
            raise InputError(f"scenario paper takes no ground photo; got ground={self.ground}")
        if self.conditions == "field" and not SCENARIOS[self.scenario].field_frame_count:
            raise InputError(f"scenario {self.scenario} has no field conditions")
        if self.conditions != "field" and (self.receiver != "auto" or self.pitch):
            raise InputError(f"receiver and pitch need conditions field; got {self.conditions}")
        if self.drones > SCENARIOS[self.scenario].max_drone_count:
            raise InputError(f"drones={self.drones} needs scenario traffic; got {self.scenario}")
        if 0 < self.pitch < 45:
            raise InputError(f"pitch must be 0 or from 45 to 90; got {self.pitch:g}")


class Simulation:
    """An endless flight of one drone. The episodes of one seed are independent.

    The world frame and clock are those of drone 0. `to_drone_frame` converts to another's."""

    layers: Sequence[SurfaceLayer] = ()
    gimbal_attitude: Array | None = None
    """The constant quaternion that a gimbal reports, if there is one."""

    def __init__(self, settings: SimulatorSettings, episode: int = 0, drone_index: int = 0) -> None:
        self.settings = settings
        self.episode = episode
        self.drone_index = drone_index
        self.origin, self.clock_offset = np.zeros(3), 0
        """The odometry's origin in the world, and the drone's clock minus the world's (ns)."""
        if drone_index:
            rng = self.create_rng(ORIGIN_STREAM)
            self.origin = rng.normal(0, ORIGIN_OFFSET_STD_M)
            self.clock_offset = round(rng.normal(0, CLOCK_OFFSET_STD_S) * 1e9)
        self.scenario = scenario = SCENARIOS[settings.scenario]
        self.camera = scenario.camera
        """The nominal intrinsics, as published."""
        self.installation, self.relief = Installation(), LEVEL_GROUND
        if settings.conditions != "field":
            self.odometry_noise = scenario.odometry_noise[settings.conditions]
            return
        self.scenario = replace(scenario, frame_count=scenario.field_frame_count)
        pitch_index, receiver_index = divmod(settings.seed + episode, len(RECEIVERS))
        alternating_noise = list(RECEIVERS.values())[receiver_index]
        self.odometry_noise = RECEIVERS.get(settings.receiver, alternating_noise)
        pitch = settings.pitch or scenario.field_pitches[pitch_index % len(scenario.field_pitches)]
        self.installation = Installation.from_rng(self.create_rng(INSTALLATION_STREAM), pitch)
        self.relief = Relief.from_rng(self.create_rng(RELIEF_STREAM))

    @cached_property
    def ground(self) -> GroundTexture:
        """The ground's texture."""
        if self.settings.ground:
            return load_ground_photo(self.settings.ground, self.settings.ground_scale)
        return self.scenario.generate_ground(self.create_rng(GROUND_STREAM))

    @cached_property
    def true_camera(self) -> Camera:
        """The intrinsics that form the images."""
        return self.installation.get_true_camera(self.camera)

    def get_nominal_parameters(self) -> dict[str, Any]:
        """Return the fusion parameters that an operator knows: mount and odometry accuracy."""
        noise = self.odometry_noise
        if noise.reports_covariance:
            return {}
        std = np.hypot(noise.drift_std, noise.white_std)
        return {
            "mount.angles": [0.0, self.installation.pitch, 0.0],
            "odometry.position_std": std[:3].round(4).tolist(),
            "odometry.attitude_std": np.degrees(std[3:]).round(4).tolist(),
            "odometry.velocity_std": noise.velocity_std,
        }

    def create_rng(self, stream: int) -> np.random.Generator:
        """Return the generator of one independent random `stream` of this episode."""
        drone_index = 0 if stream in WORLD_STREAMS else self.drone_index
        return np.random.default_rng(
            [self.settings.seed, self.episode, stream + (drone_index << 24)]
        )

    def create_odometry_simulator(self, draw: int = 0) -> OdometrySimulator:
        """Return a source of odometry. Each `draw` gives other errors for the same flight."""
        return OdometrySimulator(self.odometry_noise, self.create_rng(ODOMETRY_STREAM + draw))

    def simulate_odometry(
        self, states: Sequence[GroundTruthState], draw: int = 0
    ) -> list[Odometry]:
        """Return the odometry of `states`, with one `draw` of its errors."""
        return list(map(self.create_odometry_simulator(draw).measure_state, states))

    def iter_ground_truth(self) -> Iterator[GroundTruthState]:
        """Yield the state at each tick."""
        return self.scenario.generate_flight(self.create_rng(FLIGHT_STREAM), self.flight_plan)

    @property
    def flight_plan(self) -> FlightPlan:
        """The conditions of the trajectory."""
        return FlightPlan(
            self.settings.conditions == "hard",
            self.relief,
            self.installation.pitch,
            self.drone_index,
        )

    def events(self, frames: int | None = None) -> Iterator[Odometry | Frame]:
        """Yield odometry and images in order of arrival, endlessly or until `frames` images."""
        odometry = self.create_odometry_simulator()
        images = self.iter_frames()
        frame, frame_count = next(images), 0
        stride = self.scenario.ticks_per_odometry
        for state in itertools.islice(self.iter_ground_truth(), 0, None, stride):
            while frame.arrival_stamp < state.stamp:
                yield frame
                if (frame_count := frame_count + 1) == frames:
                    return
                frame = next(images)
            yield odometry.measure_state(state)

    def iter_frames(self, stride: int = 1) -> Iterator[Frame]:
        """Yield the camera's images, or every `stride`-th."""
        scenario, installation = self.scenario, self.installation
        renderer = _get_renderer(
            self.true_camera,
            scenario.supersampling,
            scenario.exposure_time,
            installation.readout_time,
        )
        sensor = scenario.create_sensor(self.create_rng(SENSOR_STREAM))
        scene = Scene(self.ground, self.relief, self.layers)
        target_sprite, other_sprites = (
            scenario.create_target_sprite(),
            scenario.create_other_sprites(self.create_rng(SPRITE_STREAM)),
        )
        pairs = itertools.pairwise(self.iter_ground_truth())
        for state, following in itertools.islice(pairs, 0, None, stride * scenario.ticks_per_frame):
            pose, target = self.get_rendered_poses(state)
            position = self.relief.lift_points(state.target.position)
            pixel = self.true_camera.project(self.get_camera_pose(state).to_local(position))
            if installation.readout_time:
                travel = state.speed * renderer.get_row_time(pixel[1]) * np.exp(1j * target.heading)
                target = target._replace(position=target.position + to_vector(complex(travel)))
            objects = [
                (other_sprites[index], other)
                for index, other in enumerate(state.others)
                if index not in state.occluded_others
            ]
            if state.visible:
                objects.append((target_sprite, target))
            rotation_rate = (
                self.get_camera_pose(following).rotation - pose.rotation
            ) / scenario.tick
            motion = CameraMotion(state.stamp / 1e9, pose, state.velocity, rotation_rate)
            image, noise_std = sensor.capture_image(
                renderer.render_image(scene, objects, motion), state.light
            )
            stamp = state.stamp + installation.stamp_delay
            arrival_stamp = self.get_arrival_stamp(stamp)
            yield Frame(
                stamp, arrival_stamp, image, position, pixel, state.visible, noise_std, state
            )

    def to_drone_frame(self, event: EventType) -> EventType:
        """Return `event` with its stamp on this drone's clock and its position from its origin."""
        event = replace(event, stamp=event.stamp + self.clock_offset)
        if isinstance(event, Odometry):
            event = replace(event, position=event.position - self.origin)  # type: ignore[call-arg]
        if isinstance(event, Scan) and (features := event.features):
            stamps = {
                name: getattr(features, name) + self.clock_offset
                for name in ("stamp", "previous_stamp")
            }
            event = replace(event, features=replace(features, **stamps))  # type: ignore[call-arg]
        return event

    def get_arrival_stamp(self, image_stamp: int) -> int:
        """Return when an image is published: after the latency, and never before its stamp."""
        latency = round(self.scenario.latency * 1e9)
        return image_stamp + max(0, latency - self.installation.stamp_delay)

    def get_camera_pose(self, state: GroundTruthState) -> Pose:
        """Return the true optical frame in the world."""
        body_rotation = rotation_from_quaternion(state.orientation)
        return Pose(state.position, body_rotation @ self.installation.true_mount)

    def get_rendered_poses(self, state: GroundTruthState) -> tuple[Pose, PlanarPose]:
        """Return the poses of the camera and of the target, after any rounding to cells."""
        pose, target = self.get_camera_pose(state), state.target
        if not self.scenario.snaps_to_cells:
            return pose, target
        # A view of even width is centered on a cell corner, a target of odd width on a cell center.
        return (
            Pose(np.round(pose.position), pose.rotation),
            PlanarPose(np.floor(target.position) + 0.5, target.heading),
        )

    def get_rendered_pixel(self, state: GroundTruthState) -> Array:
        """Return the pixel (2,) at which a perfect detector finds the target."""
        pose, target = self.get_rendered_poses(state)
        return self.true_camera.project(pose.to_local(self.relief.lift_points(target.position)))
