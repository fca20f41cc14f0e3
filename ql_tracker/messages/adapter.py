"""Messages into a `Tracker`: the one path of the fusion node and of `replay`."""

import operator
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ql_tracker.errors import Cause, Diagnostic, InputError
from ql_tracker.fleet.fleet import Fleet
from ql_tracker.geometry.pose import Pose
from ql_tracker.messages import fields
from ql_tracker.messages.diagnostics import DiagnosticLog
from ql_tracker.messages.drone import DroneAdapter, Estimates, Input
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.messages.transforms import TransformBuffer
from ql_tracker.settings import apply_overrides, get_parameter_specs
from ql_tracker.tracking.calibration_summary import CalibrationSummary
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import TrackEstimate

MAX_DEPTH_BELOW_GROUND = 3.0
"""Meters. Odometry further below `ground.height` suggests a z axis that points down."""
REFERENCE_TIMEOUT_COUNT = 150
"""Without the first drone's odometry, another becomes the reference after this many samples."""


class MessageAdapter:
    """An adapter and a tracker for each drone, the inputs that they share, and their fusion.

    With the setting `drones`, a `Fleet` fuses their tracks in the reference drone's frame.
    """

    def __init__(
        self,
        settings: FusionSettings,
        store_smoother_steps: bool = False,
        diagnostics: DiagnosticLog | None = None,
        get_drone_parameters: Callable[[str], dict[str, Any]] = lambda namespace: {},
    ) -> None:
        """`get_drone_parameters` returns one drone's own values, which override `settings`."""
        self.settings = settings
        self.transforms = TransformBuffer()
        self.diagnostics = diagnostics or DiagnosticLog()
        self.fleet = Fleet() if settings.drone_namespaces else None
        self.drones: list[DroneAdapter] = []
        self.origins: dict[str, Pose] = {}
        """Each fused drone's odometry frame in the common frame, by its namespace."""
        self.find_origin: Callable[[DroneAdapter, int], Pose | None] = lambda drone, stamp: None
        self._reference: DroneAdapter | None = None
        self._on_tracks: Callable[[DroneAdapter, int, Estimates], None] | None = None
        self._fleet_estimates: Estimates = []
        for index, namespace in enumerate(settings.drone_namespaces or [""]):
            # The datum is the first drone's origin.
            values: dict[str, Any] = {"datum": (0, 0, 0)} if index else {}
            own_settings = apply_overrides(
                settings, values | (get_drone_parameters(namespace) if namespace else {})
            )
            tracker = Tracker(own_settings, store_smoother_steps and not self.fleet)
            drone = DroneAdapter(
                own_settings, tracker, self.transforms, self.diagnostics, namespace
            )
            self.drones.append(drone)
            if self.fleet:
                self.fleet.add_drone(namespace, tracker)
                tracker.on_tracks = partial(self._fuse_tracks, self.fleet, drone, tracker.on_tracks)

    @property
    def reference(self) -> DroneAdapter:
        """The drone in whose odometry frame every output is."""
        return self._reference or self.drones[0]

    @property
    def tracker(self) -> Tracker:
        """The reference drone's tracker."""
        return self.reference.tracker

    @property
    def world_frame(self) -> str:
        """The frame of every output."""
        return self.reference.world_frame

    @property
    def target(self) -> TrackEstimate | None:
        """The selected track at the last image."""
        return self.fleet.target if self.fleet else self.tracker.latest

    def get_tracks(self) -> Estimates:
        """Return every confirmed track at the last image."""
        return self.fleet.tracks if self.fleet else self.tracker.get_tracks()

    def set_track_listener(
        self, listener: Callable[[DroneAdapter, int, Estimates], None] | None
    ) -> None:
        """Pass each image's drone, stamp and tracks to `listener`; None saves their cost."""
        self._on_tracks = listener
        if not self.fleet:
            self.tracker.on_tracks = partial(listener, self.reference) if listener else None

    def collect_estimates(self, drone_estimates: Estimates | None) -> Estimates:
        """Return the estimates to output for a handler's result: those, or the fleet's instead."""
        if not self.fleet:
            return drone_estimates or []
        estimates, self._fleet_estimates = self._fleet_estimates, []
        return estimates

    def count_dropped(self) -> Counter[str]:
        """Return the number of messages that the trackers did not use, by cause."""
        return sum((drone.tracker.dropped for drone in self.drones), Counter())

    def get_inputs(self) -> list[Input]:
        """Return the topics that belong to no single drone."""
        inputs = [
            Input(
                "select", "target/select", "geometry_msgs/msg/PointStamped", self.handle_selection
            ),
            Input("select_id", "target/select_id", "std_msgs/msg/UInt32", self.handle_id_selection),
        ]
        if self.settings.use_tf:
            for topic, is_static in (("/tf", False), ("/tf_static", True)):
                handler = partial(self.handle_transforms, is_static=is_static)
                inputs.append(Input(topic[1:], topic, "tf2_msgs/msg/TFMessage", handler, is_static))
        return inputs

    def handle_selection(self, message: Any) -> None:
        """Follow the object nearest to a `PointStamped`."""
        point, frame_id = fields.read_vector(message.point), message.header.frame_id
        if frame_id and self.world_frame and frame_id != self.world_frame:
            raise InputError(
                f"the point is in {frame_id}, not in the odometry's frame, {self.world_frame}",
                Cause.FRAME_MISMATCH,
            )
        if not np.isfinite(point).all():
            raise InputError(f"the point must be finite; got {point.tolist()}")
        (self.fleet or self.tracker).select_target(point)

    def handle_id_selection(self, message: Any) -> None:
        """Follow the track whose ID a `UInt32` holds."""
        (self.fleet or self.tracker).select_track(message.data)

    def handle_transforms(self, message: Any, is_static: bool) -> Estimates:
        """Add a `TFMessage`."""
        self.transforms.add_message(message, is_static)
        return [estimate for drone in self.drones for estimate in drone.release_waiting()]

    def flush_inputs(self) -> Estimates:
        """Use or reject every input that still waits, at the end of a recording."""
        return [e for drone in self.drones for e in drone.release_waiting(is_final=True)]

    def update_settings(self, settings: FusionSettings) -> None:
        """Apply new values of the settings that are declared `dynamic`."""
        getters = {name: operator.attrgetter(name) for name in get_parameter_specs(FusionSettings)}
        changes = {
            n: get(settings) for n, get in getters.items() if get(settings) != get(self.settings)
        }
        self.settings = settings
        for drone in self.drones:
            drone.tracker.update_settings(apply_overrides(drone.tracker.settings, changes))
            changes.pop("datum", None)

    def reset(self) -> None:
        """Delete every track, and accept new frame IDs."""
        (self.fleet or self.tracker).reset()
        for drone in self.drones:
            drone.reset()

    def summarize_calibrations(self) -> dict[str, CalibrationSummary]:
        """Return what each drone has learned so far, by its namespace."""
        summaries = {
            drone.namespace: drone.tracker.summarize_calibration() for drone in self.drones
        }
        return {namespace: summary for namespace, summary in summaries.items() if summary}

    def diagnose_drone(self, drone: DroneAdapter) -> Diagnostic | None:
        """Return why a drone's estimates are missing, stale or not fused, if they are."""
        problem, samples = drone.tracker.get_diagnostic(), drone.tracker.platform.odometry.samples
        ground_height = drone.settings.ground.height
        if (
            problem
            and samples
            and (z := samples[-1].position[2]) < ground_height - MAX_DEPTH_BELOW_GROUND
        ):
            problem = Diagnostic(
                Cause.FRAME_CONVENTION,
                f"{problem.message}; the odometry's z is {z:.1f} m and ground.height is "
                f"{ground_height:g} m: if the odometry is NED, publish it as east-north-up",
            )
        if self.fleet and not problem and drone.namespace not in self.origins:
            problem = Diagnostic(
                Cause.MISSING_INPUT,
                f"it is not fused, as nothing ties its frame to {self.reference.namespace}'s; "
                "publish drone/fix for both, or TF between their odometry frames",
            )
        if problem and self.fleet:
            return problem._replace(message=f"{drone.namespace}: {problem.message}")
        return problem

    def _fuse_tracks(
        self, fleet: Fleet, drone: DroneAdapter, add_tracks: Any, stamp: int, tracks: Estimates
    ) -> None:
        if self._reference is None:
            if not self.drones[0].odometry_count and drone.odometry_count < REFERENCE_TIMEOUT_COUNT:
                return
            self._reference = self.drones[0] if self.drones[0].odometry_count else drone
        is_reference = drone is self._reference
        origin = Pose(np.zeros(3), np.eye(3)) if is_reference else self.find_origin(drone, stamp)
        if origin is None:  # As after a reset of the odometry, until the next fix.
            self.origins.pop(drone.namespace, None)
            return
        self.origins[drone.namespace] = origin
        fleet.set_origin(drone.namespace, origin)
        previous_tracks = fleet.tracks
        add_tracks(stamp, tracks)
        if fleet.tracks is not previous_tracks:
            self._fleet_estimates += [fleet.target] if fleet.target else []
            if self._on_tracks:
                self._on_tracks(drone, stamp, fleet.tracks)
