"""Connects one drone's adapter to its autopilot's topics, its global position and the output."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ql_tracker.autopilot.ardupilot import ArduPilotInput
from ql_tracker.autopilot.clock import ClockTranslator
from ql_tracker.autopilot.events import (
    Event,
    GimbalAttitude,
    GlobalPosition,
    HomePosition,
    RangeMeasurement,
)
from ql_tracker.autopilot.fix_messages import read_fix
from ql_tracker.autopilot.georeference import Georeference, GeoTransform
from ql_tracker.autopilot.mavros import MavrosInput
from ql_tracker.autopilot.px4 import Px4Input
from ql_tracker.errors import Cause, InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import (
    get_yaw,
    multiply_quaternions,
    quaternion_from_angles,
    rotation_from_quaternion,
)
from ql_tracker.messages.drone import DroneAdapter, Estimates, Input
from ql_tracker.messages.fields import read_stamp
from ql_tracker.settings import apply_overrides
from ql_tracker.tracking.elevation_source import ElevationSource
from ql_tracker.types import Odometry

INTERFACES: dict[str, type[MavrosInput | Px4Input | ArduPilotInput]] = {
    "mavros": MavrosInput,
    "px4": Px4Input,
    "ardupilot": ArduPilotInput,
}
WORLD_FRAME, BODY_FRAME = "map", "base_link"
"""The frame IDs of the native interfaces, whose messages name none that is usable."""


class AutopilotBridge:
    """`get_inputs` replaces the drone's. `get_arrival_stamp` times the current message."""

    def __init__(self, drone: DroneAdapter, get_arrival_stamp: Callable[[], int]) -> None:
        self.drone, self.get_arrival_stamp = drone, get_arrival_stamp
        self._settings = settings = drone.settings.autopilot
        self._source = INTERFACES[settings.interface]() if settings.interface != "none" else None
        self.firmware = settings.firmware
        """px4, ardupilot, or auto while unknown."""
        if settings.interface in ("px4", "ardupilot"):
            self.firmware = settings.interface
        is_known = self.firmware != "auto"
        default_projection = "ardupilot" if self._source else "tangent plane"
        self.georeference = Georeference(
            self.firmware if is_known else default_projection, is_known, bool(self._source)
        )
        self.clock = ClockTranslator()
        self.elevation = ElevationSource(drone.tracker)
        self.on_odometry: Callable[[], None] = lambda: None
        """Called when the tracker has a newer odometry sample."""
        self._odometry_stamp: int | None = None
        self._frames = WORLD_FRAME, BODY_FRAME
        self._has_gimbal = False
        self._home: list[float] | None = None

    def get_drone_inputs(self) -> list[Input]:
        """Return the drone's own topics; with an autopilot, without those that it replaces."""
        inputs = [
            entry._replace(handle_message=partial(self._handle_drone_message, entry))
            for entry in self.drone.get_inputs()
            if not (self._source and entry.role == "odom")
        ]
        fix = Input("fix", "drone/fix", "sensor_msgs/msg/NavSatFix", self.handle_fix)
        return inputs if self._source else [*inputs, fix]

    def get_autopilot_inputs(self) -> list[Input]:
        """Return the autopilot's topics, without version suffixes. The pose has the role odom."""
        if self._source is None:
            return []
        prefix = self._settings.prefix.rstrip("/") or self._source.default_prefix
        return [
            Input(
                "odom" if is_pose else name,
                f"{prefix}/{name}",
                type_name,
                partial(self._handle_autopilot_message, convert_message, is_pose),
                is_latched="home" in name,
                is_stream=is_pose,
            )
            for name, type_name, convert_message, is_pose in self._source.topics
        ]

    def get_inputs(self) -> list[Input]:
        """Return every topic of the drone."""
        return self.get_drone_inputs() + self.get_autopilot_inputs()

    def handle_fix(self, message: Any) -> None:
        """Add a `NavSatFix` of the drone."""
        for fix in read_fix(message):
            self._add_event(fix)

    def get_transform(self, image_stamp: int) -> GeoTransform | None:
        """Return the map to the earth at an image's stamp: by the fix, else by `datum`."""
        settings = self.drone.tracker.settings
        transform = self.georeference.get_transform(settings.detection.shift_stamp(image_stamp))
        origin = getattr(settings, "origin", None)
        return transform or (GeoTransform.from_datum(origin) if origin else None)

    def describe_georeference(self) -> str:
        """Return the source of latitude and longitude, and the altitude's datum."""
        if transform := self.georeference.get_transform(self._odometry_stamp or 0):
            datum = "above the WGS 84 ellipsoid"
            if math.isnan(transform.altitude_offset):
                datum = "NaN, as the height above the ellipsoid needs autopilot.geoid_height"
            return f"from the drone's position, {transform.projection} projection; altitude {datum}"
        if self.get_transform(0):
            return "from datum; altitude above the WGS 84 ellipsoid"
        return self.georeference.mismatch or "none: the drone's global position has not arrived"

    def _handle_drone_message(self, entry: Input, message: Any) -> Estimates | None:
        if self._source and entry.role in ("camera_info", "detections"):
            self.clock.add_camera_stamp(read_stamp(message), self.get_arrival_stamp())
        self._enable_gimbal()
        estimates = entry.handle_message(message)
        self._notify_odometry()
        return estimates

    def _handle_autopilot_message(
        self, convert_message: Callable[[Any], Sequence[Event]], is_pose: bool, message: Any
    ) -> Estimates:
        is_mavros = self._settings.interface == "mavros"  # It synchronizes the clocks itself.
        if is_mavros and is_pose:
            self._frames = message.header.frame_id, message.child_frame_id
        self._enable_gimbal()
        estimates = []
        for event in convert_message(message):
            if isinstance(event, Odometry) and not is_mavros:
                self.clock.add_autopilot_stamp(event.stamp, self.get_arrival_stamp())
            estimates += self._add_event(replace(event, stamp=event.stamp + self.clock.offset))
        self._notify_odometry()
        return estimates

    def _add_event(self, event: Event) -> Estimates:
        if isinstance(event, Odometry):
            return self._add_odometry(event)
        if isinstance(event, GimbalAttitude):
            return self._add_gimbal(event)
        if isinstance(event, RangeMeasurement):
            return self.drone.tracker.add_range(event.stamp, event.distance)
        if isinstance(event, HomePosition):
            self._add_home(event)
        else:
            self._add_fix(event)
        return []

    def _add_odometry(self, odometry: Odometry) -> Estimates:
        is_body_twist = self.drone.tracker.settings.odometry.twist_frame == "body"
        if is_body_twist and odometry.orientation.any():
            rotation = rotation_from_quaternion(odometry.orientation)
            odometry = replace(odometry, velocity=odometry.velocity @ rotation)
        return self.drone.add_odometry(odometry, *self._frames)

    def _add_gimbal(self, gimbal: GimbalAttitude) -> Estimates:
        settings, tracker = self.drone.settings, self.drone.tracker
        is_declared_fixed = settings.gimbal.is_given("frame") and settings.gimbal.frame == "none"
        if self._settings.gimbal == "ignore" or is_declared_fixed:
            return []
        if self._settings.gimbal == "auto" and settings.mount.is_given("angles"):
            raise InputError(
                "the autopilot reports a gimbal, which is ignored since mount.angles is given: "
                "set autopilot.gimbal to use if it carries the camera, or else to ignore",
                Cause.UNKNOWN_MOUNT,
            )
        if not self._has_gimbal:
            self._has_gimbal = True
            self._enable_gimbal()
            tracker.reset()  # Its tracks were projected through the fixed mount.
        orientation = gimbal.orientation
        if gimbal.is_heading_relative:
            stamps = tracker.platform.odometry.stamps
            if not (state := stamps and tracker.platform.get_state(min(gimbal.stamp, stamps[-1]))):
                return []
            heading = quaternion_from_angles(0, 0, get_yaw(state.body.rotation))
            orientation = multiply_quaternions(heading, orientation)
        return self.drone.add_gimbal(gimbal.stamp, orientation)

    def _enable_gimbal(self) -> None:
        """Set the tracker's gimbal convention, which a change of any parameter resets."""
        tracker = self.drone.tracker
        gimbal = tracker.settings.gimbal
        if self._has_gimbal and (gimbal.frame != "world" or gimbal.ned):
            overrides = {"gimbal.frame": "world", "gimbal.ned": False}
            tracker.update_settings(apply_overrides(tracker.settings, overrides))

    def _add_home(self, home: HomePosition) -> None:
        if not np.isfinite(home.position).all():
            return
        if home.coordinates:
            self.georeference.set_anchor(home.position, home.coordinates)
        if home.position.tolist() != self._home:
            self._home = home.position.tolist()
            self.drone.tracker.add_ground_point(home.stamp, home.position)

    def _add_fix(self, fix: GlobalPosition) -> None:
        if self._settings.is_given("geoid_height"):
            if math.isnan(fix.altitude):
                fix = replace(fix, altitude=fix.amsl_altitude + self._settings.geoid_height)
            elif math.isnan(fix.amsl_altitude):
                fix = replace(fix, amsl_altitude=fix.altitude - self._settings.geoid_height)
        self.georeference.add_fix(fix)

    def _notify_odometry(self) -> None:
        odometry = self.drone.tracker.platform.odometry
        if odometry.stamps and odometry.stamps[-1] != self._odometry_stamp:
            self._odometry_stamp = odometry.stamps[-1]
            # The adapter may have held back the sample after a jump.
            for stamp, sample in zip(odometry.stamps[-2:], odometry.samples[-2:], strict=True):
                self.georeference.add_position(stamp, sample.position)
            if self.elevation.is_update_due(odometry.stamps[-1]):
                self._update_elevation(odometry.stamps[-1], odometry.samples[-1].position)
            self.on_odometry()

    def _update_elevation(self, stamp: int, position: Array) -> None:
        transform = self.georeference.get_transform(stamp)
        origin = getattr(self.drone.tracker.settings, "origin", None)
        self.elevation.update_datum(transform.fit_datum(position) if transform else origin, stamp)
