"""Three sources of the landing target: our pipeline, raw marker detections, and the truth."""

from typing import Any

import numpy as np

from benchmarks.closed_loop.firmware import COMPANION_URL, TrueState
from benchmarks.closed_loop.mavros import EPOCH_NS, MavrosConverter
from benchmarks.closed_loop.world import BOARD, World
from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.autopilot.mavlink import MavlinkConnection
from ql_tracker.autopilot.output import MAV_FRAME_BODY_FRD, LandingTarget, TargetOutput
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import NADIR, rotation_from_quaternion
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.camera_info import write_camera
from ql_tracker.messages.definitions import create_message
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.settings import apply_overrides

PAD_DETECTOR = {"model": "aruco", "fiducial.board": BOARD}


class Companion:
    """Sends nothing; each subclass uses some of the inputs."""

    needs_images = True
    lag = 0.02
    """ArduPilot's PLND_LAG for this source, s."""

    def __init__(self, world: World, mode: str) -> None:
        self.connection = MavlinkConnection(COMPANION_URL, FusionSettings().output.system_id)
        self._camera = world.simulation.camera

    def handle_mavlink(self, message: Any, position_offset: Array, velocity_offset: Array) -> None:
        """Take a message of the firmware."""

    def handle_image(self, image: Array, stamp: int) -> None:
        """Take an image, stamped in nanoseconds since the firmware's boot."""

    def handle_truth(self, state: TrueState, target_position: Array) -> None:
        """Take the true state at each tick."""

    def _send_vector(self, stamp: int, vector: Array) -> None:
        distance = float(np.linalg.norm(vector))
        self.connection.send_target(LandingTarget(stamp, MAV_FRAME_BODY_FRD, vector, distance))


class TrackerCompanion(Companion):
    """The detector and the fusion node's code, with only the interface and the output set."""

    def __init__(self, world: World, mode: str) -> None:
        super().__init__(world, mode)
        parameters = {"autopilot.interface": "mavros", "output.mode": mode}
        settings = apply_overrides(FusionSettings(), parameters)
        detector_parameters = PAD_DETECTOR if mode == "landing" else {"model": "aerial"}
        self._detector = Detector(apply_overrides(DetectorSettings(), detector_parameters))
        self.adapter, self._converter = MessageAdapter(settings), MavrosConverter()
        bridge = AutopilotBridge(self.adapter.drones[0], lambda: 0)
        bridge.on_odometry = self._send_target
        self._handlers = {entry.topic: entry.handle_message for entry in bridge.get_inputs()}
        self.output = TargetOutput(settings.output, self.adapter.tracker, bridge.georeference)
        info = create_message("sensor_msgs/msg/CameraInfo")
        write_camera(info, self._camera)
        self._handlers["camera/camera_info"](info)

    def handle_mavlink(self, message: Any, position_offset: Array, velocity_offset: Array) -> None:
        for topic, converted in self._converter.convert_message(
            message, position_offset, velocity_offset
        ):
            try:
                self._handlers[topic](converted)
            except InputError as error:
                self.adapter.diagnostics.record_error(topic, error)

    def handle_image(self, image: Array, stamp: int) -> None:
        self.adapter.drones[0].add_image_result(self._detector.detect(image, EPOCH_NS + stamp))

    def _send_target(self) -> None:
        if target := self.output.build_target(self.connection.firmware):
            self.connection.send_target(target)


class RawCompanion(Companion):
    """Each detection's ray through the nominal mount, at the depth that the markers' size gives."""

    lag = 0.09
    """The mean delay from an exposure to the firmware."""

    def __init__(self, world: World, mode: str) -> None:
        super().__init__(world, mode)
        self._detector = Detector(apply_overrides(DetectorSettings(), PAD_DETECTOR))

    def handle_image(self, image: Array, stamp: int) -> None:
        for candidate in self._detector.detect(image, stamp).candidates[:1]:
            pixels = candidate.pixel + 1e-3 * np.vstack([[0, 0], candidate.marker_axes.jacobian.T])
            center, *ends = self._camera.undistort_points(pixels)
            depth = 1e-3 / np.sqrt(abs(np.linalg.det(ends - center)))
            self._send_vector(stamp, NADIR @ np.append(center, 1) * depth)


class ExactCompanion(Companion):
    """The true vector at 50 Hz: the firmware's own limit."""

    needs_images = False

    def handle_truth(self, state: TrueState, target_position: Array) -> None:
        if round(state.time * 100) % 2 == 0:
            rotation = rotation_from_quaternion(state.orientation)
            self._send_vector(
                round(state.time * 1e9), (target_position - state.position) @ rotation
            )


COMPANIONS = {"tracker": TrackerCompanion, "raw": RawCompanion, "exact": ExactCompanion}
