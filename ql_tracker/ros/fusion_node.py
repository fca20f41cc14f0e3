"""The fusion node: detections and odometry in, the tracks out."""

import itertools
import posixpath
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from std_srvs.srv import Trigger

from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.autopilot.drone_origins import DroneOrigins
from ql_tracker.errors import Cause, Diagnostic, InputError
from ql_tracker.io.calibration_file import write_calibration
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.drone import DroneAdapter, Input
from ql_tracker.messages.fields import read_stamp, set_header
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.output_files import check_outputs_are_not_inputs
from ql_tracker.ros import markers
from ql_tracker.ros.autopilot_output import AutopilotOutput
from ql_tracker.ros.inputs import AdaptiveSubscription, import_message_type
from ql_tracker.ros.node import SettingsNode, run_node
from ql_tracker.ros.outputs import EstimatePublisher
from ql_tracker.ros.pixel_selection import PixelSelectionPublisher
from ql_tracker.types import TrackState
from ql_tracker_msgs.msg import TrackStatus

INPUT_TIMEOUTS_S = {"odom": 1.5, "detections": 4.0}
"""The silence after which a required input is reported; a detector may take 3 s for an image."""
STATUS_PERIOD_S = 0.5
_STATE_PRECEDENCE = TrackState.TRACKING, TrackState.COASTING, TrackState.LOST, TrackState.SEARCHING


class FusionNode(SettingsNode[FusionSettings]):
    """Publishes one pose for each image's detections while there is a target."""

    def __init__(self, previous: "FusionNode | None" = None) -> None:
        super().__init__("fusion", FusionSettings(), previous)
        self._adapter: MessageAdapter = (
            previous._adapter
            if previous
            else MessageAdapter(self.settings, False, self.diagnostics, self.read_drone_parameters)
        )
        self._bridges: list[AutopilotBridge] = (
            previous._bridges
            if previous
            else [AutopilotBridge(drone, lambda: 0) for drone in self._adapter.drones]
        )
        self._origins = DroneOrigins(self._adapter, self._bridges)
        self._outputs = EstimatePublisher(self, self._adapter, self._origins.get_transform)
        self._autopilot_output: AutopilotOutput | None = None
        if previous and previous._autopilot_output:
            previous._autopilot_output.close()
        if self.settings.output.mode != "none":
            self._autopilot_output = AutopilotOutput(self, self._bridges[0])
        self._pixel_selection = PixelSelectionPublisher(self, self._adapter)
        self._status_publisher = self.create_reliable_publisher(TrackStatus, "target/status")
        self._state = ""
        self._last_marker_time = 0.0
        self._odometry_arrivals = {drone: (0, time.monotonic()) for drone in self._adapter.drones}
        """Each drone's count of accepted samples, and the wall time of the last."""
        self._inputs_by_role: dict[tuple[str, str], list[AdaptiveSubscription]] = defaultdict(list)
        """By the drone's namespace and the input's role."""
        for bridge in self._bridges:
            bridge.get_arrival_stamp = lambda: self.get_clock().now().nanoseconds
            for source in bridge.get_inputs():
                self._subscribe(source, bridge.drone)
        for source in self._adapter.get_inputs():
            self._subscribe(source, None)
        self.create_service(Trigger, "target/reset", self._on_reset)
        self.create_service(Trigger, "calibration/save", self._on_save_calibration)
        self.create_steady_timer(STATUS_PERIOD_S, self._publish_status)
        self.start_diagnostics(self._get_diagnostics)

    def update_settings(self, settings: FusionSettings) -> None:
        """Apply changed parameters."""
        super().update_settings(settings)
        self._adapter.update_settings(settings)

    def _subscribe(self, source: Input, drone: DroneAdapter | None) -> None:
        if message_type := import_message_type(source.type_name):
            namespace = drone.namespace if drone else ""
            topic = posixpath.join(namespace, source.topic)
            if version := getattr(message_type, "MESSAGE_VERSION", 0):  # As PX4 names its topics.
                topic += f"_v{version}"
            subscription = self.create_adaptive_subscription(
                topic,
                message_type,
                partial(self._on_message, source, drone),
                is_latched=source.is_latched,
                is_stream=source.is_stream,
            )
            self._inputs_by_role[namespace, source.role].append(subscription)
        elif source.role == "odom":
            package = source.type_name.partition("/")[0]
            raise InputError(
                f"{source.topic} needs the package {package}: build its branch for your firmware, "
                "and source it",
                Cause.CONFIGURATION,
            )
        elif source.type_name.startswith(("mavros_msgs", "geographic_msgs")):
            message = f"{source.topic} is not read, as {source.type_name} is not installed"
            self.diagnostics.add_warning(Cause.CONFIGURATION, message)

    def _on_message(self, source: Input, drone: DroneAdapter | None, message: Any) -> None:
        for estimate in self._adapter.collect_estimates(source.handle_message(message)):
            self._outputs.publish_estimate(estimate)
        self._outputs.publish_tracks()
        if source.role == "select":
            self._pixel_selection.publish_selection(message)
        if drone and source.role == "camera_info":  # A driver sends one with each image.
            drone.precompute_prediction(read_stamp(message))
        if drone and drone.odometry_count != self._odometry_arrivals[drone][0]:
            self._odometry_arrivals[drone] = drone.odometry_count, (now := time.monotonic())
            self._outputs.publish_prediction()
            if now - self._last_marker_time > markers.MARKER_PERIOD_S:
                self._last_marker_time = now
                self._outputs.publish_markers()
        if self._get_state() != self._state:
            self._publish_status()

    def _on_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._adapter.reset()
        self._publish_status()
        response.success, response.message = True, "every track is deleted"
        return response

    def _on_save_calibration(
        self, _: Trigger.Request, response: Trigger.Response
    ) -> Trigger.Response:
        path = Path(self.settings.calibration_output).expanduser().resolve()
        try:
            arguments = itertools.pairwise(sys.argv)
            check_outputs_are_not_inputs([path], [b for a, b in arguments if a == "--params-file"])
            if not write_calibration(path, self._adapter):
                raise InputError("there is no calibration yet, or the inputs contradict each other")
            response.success, response.message = True, str(path)
        except (InputError, OSError) as error:
            response.message = str(error)
        return response

    def _get_state(self) -> str:
        now, arrivals = time.monotonic(), self._odometry_arrivals
        states = [drone.tracker.get_state(now - last) for drone, (_, last) in arrivals.items()]
        return min(states, key=_STATE_PRECEDENCE.index).value

    def _publish_status(self) -> None:
        self._state = self._get_state()
        problem = self.diagnostics.get_current() or self._diagnose()
        message = TrackStatus(state=self._state, trouble=problem.message if problem else "")
        stamps = self._adapter.tracker.platform.odometry.stamps
        header = stamps[-1] if stamps else 0, self._adapter.world_frame
        self._status_publisher.publish(set_header(message, *header))

    def _diagnose(self) -> Diagnostic | None:
        """Return why there is no current position, if there is none."""
        wrong_type = next(filter(None, (each.diagnose_type() for each in self.inputs)), None)
        problems = [self._diagnose_drone(drone) for drone in self._adapter.drones]
        problem = problems[0] if all(problems) else None  # One working drone is enough.
        if (
            not problem
            and self._autopilot_output
            and (text := self._autopilot_output.get_problem())
        ):
            return Diagnostic(Cause.OUTPUT_WITHHELD, text)
        return (problem and wrong_type) or problem

    def _diagnose_drone(self, drone: DroneAdapter) -> Diagnostic | None:
        for role, timeout in INPUT_TIMEOUTS_S.items():
            name, inputs = (
                role.replace("odom", "odometry"),
                self._inputs_by_role[drone.namespace, role],
            )
            if not (published := [each for each in inputs if each.has_publisher]):
                topics = " or ".join(each.topic for each in inputs)
                return Diagnostic(Cause.MISSING_INPUT, f"no {name}: nobody publishes {topics}")
            newest = min(published, key=lambda each: each.seconds_since_last_message)
            if (silence := newest.seconds_since_last_message) > timeout:
                return Diagnostic(
                    Cause.MISSING_INPUT, f"no {name} on {newest.topic} for {silence:.0f} s"
                )
        (info,) = self._inputs_by_role[drone.namespace, "camera_info"]
        if info.last_error:
            return Diagnostic(Cause.INVALID_CALIBRATION, f"{info.topic}: {info.last_error}")
        if not drone.has_camera_info:
            return Diagnostic(Cause.NO_CALIBRATION, f"no calibration has arrived on {info.topic}")
        return self._adapter.diagnose_drone(drone)

    def _get_diagnostics(self) -> tuple[Diagnostic | None, dict[str, Any]]:
        values: dict[str, Any] = {"state": self._state}
        for drone in self._adapter.drones:
            prefix = f"{drone.namespace}: " if drone.namespace else ""
            if prefix:
                problem = self._diagnose_drone(drone)
                values[f"{prefix}status"] = problem.message if problem else "ok"
            values[f"{prefix}mount from"] = drone.mount_source
            for role, name in (("odom", "odometry"), ("detections", "detections")):
                inputs = self._inputs_by_role[drone.namespace, role]
                values[prefix + name] = max((each.message_count for each in inputs), default=0)
        for namespace, summary in self._adapter.summarize_calibrations().items():
            values |= {f"{namespace} calibration: {f.name}".lstrip(): f for f in summary.figures}
        if (target := self._adapter.target) and target.identity_probability is not None:
            values["target"] = target.track_id
            values["identity probability"] = f"{target.identity_probability:.3f}"
        values["latitude and longitude"] = self._origins.reference.describe_georeference()
        if output := self._autopilot_output:
            values["sent to the autopilot"] = output.sent_count
            values["autopilot output"] = output.get_problem() or "sending"
        values |= {
            f"dropped: {cause}": count for cause, count in self._adapter.count_dropped().items()
        }
        return self._diagnose(), values


def main() -> None:
    """Run the node."""
    run_node(FusionNode)


if __name__ == "__main__":
    main()
