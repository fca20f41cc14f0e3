"""One drone's messages into a `Tracker`. Inputs that do not belong together are rejected here."""

import math
import re
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ql_tracker.errors import Cause, Diagnostic, InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.messages import detections, fields
from ql_tracker.messages.diagnostics import DiagnosticLog
from ql_tracker.messages.intrinsics import Intrinsics, IntrinsicsHistory
from ql_tracker.messages.mount import MountResolver
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.messages.sources import FrameGuard, OdometryGate
from ql_tracker.messages.transforms import TransformBuffer
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import NANOSECONDS_PER_SECOND, GroundFeatures, Odometry, Scan, TrackEstimate

Estimates = list[TrackEstimate]

MAX_WAIT_NS = 1_200_000_000
MAX_WAITING_COUNT = 128
"""An image's results wait this long, and this many at most, for its CameraInfo or transform."""
CANDIDATE_ARRAY_PRECEDENCE_NS = 5 * NANOSECONDS_PER_SECOND
"""A `PixelDetection` this near in time to a `CandidateArray` of its frame repeats that stream."""
MAX_CAMERA_COUNT = 16
MAX_RANGEFINDER_TILT = math.radians(10)
_NED_FRAME_PATTERN = re.compile(r"(^|[_/])(ned|frd)($|[_/])", re.IGNORECASE)
_TOPICS = (
    ("odom", "drone/odom", "nav_msgs/msg/Odometry", True),
    ("detections", "target/candidates", "ql_tracker_msgs/msg/CandidateArray", True),
    ("detections", "target/detection", "ql_tracker_msgs/msg/PixelDetection", True),
    ("detections", "detections", "vision_msgs/msg/Detection2DArray", True),
    ("gimbal", "gimbal/attitude", "geometry_msgs/msg/QuaternionStamped", True),
    ("range", "drone/range", "sensor_msgs/msg/Range", True),
    ("camera_info", "camera/camera_info", "sensor_msgs/msg/CameraInfo", False),
    ("features", "ground/features", "ql_tracker_msgs/msg/GroundFeatures", False),
)
"""Each `Input`'s role, topic, type and `is_stream`."""


class Input(NamedTuple):
    """A topic that the fusion node subscribes to, and that `replay` looks for in a bag."""

    role: str
    """Names `replay`'s option for the topic; inputs of one role are alternatives."""
    topic: str
    type_name: str
    handle_message: Callable[[Any], Estimates | None]
    """Returns the target's estimates that the message completes; raises `InputError`."""
    is_latched: bool = False
    is_stream: bool = False
    """Whether messages arrive continuously, from one publisher for each frame ID."""


class _ImageResult(NamedTuple):
    value: Scan | GroundFeatures
    image_size: tuple[int, int]
    """Zeros if unknown."""


class DroneAdapter:
    """Joins each image's results with the intrinsics and extrinsics of its frame and stamp.

    `handle_…` takes a message and `add_…` one of our types. Both return the target's estimates
    that the input completes.
    """

    def __init__(
        self,
        settings: FusionSettings,
        tracker: Tracker,
        transforms: TransformBuffer,
        diagnostics: DiagnosticLog,
        namespace: str = "",
    ) -> None:
        self.settings, self.tracker, self.namespace = settings, tracker, namespace
        self.world_frame = self.body_frame = ""
        self.mount_source = "settings"
        self.odometry_count = 0
        """The number of samples passed to the tracker."""
        self.has_gimbal = False
        """Whether a gimbal's attitude is known to be published."""
        self.on_scan: Callable[[Scan], None] | None = None
        """Called with each scan, before it is checked."""
        self._diagnostics, self._transforms = diagnostics, transforms
        self._mounts = MountResolver(settings, transforms, diagnostics)
        self._intrinsics: dict[str, IntrinsicsHistory] = {}
        self._waiting: deque[_ImageResult] = deque()
        self._odometry_gate = OdometryGate()
        self._odometry_guard = FrameGuard("give each publisher its own topic")
        self._gimbal_guard = FrameGuard("give each gimbal its own topic")
        self._range_guard = FrameGuard("give the downward rangefinder its own topic")
        self._camera_guard = FrameGuard("give each camera its own topics, or its mount in TF")
        self._last_camera: Camera | None = None
        self._last_mount: Pose | None = None
        self._frames_with_settings_mount: set[str] = set()
        self._candidate_array_stamps: dict[str, int] = {}
        self._pixel_detection_key: tuple[str, int] | None = None

    @property
    def has_camera_info(self) -> bool:
        """Whether any `CameraInfo` has arrived."""
        return bool(self._intrinsics)

    def get_inputs(self) -> list[Input]:
        """Return the drone's topics, relative to its namespace."""
        handlers = {
            "drone/odom": self.handle_odometry,
            "target/candidates": self.handle_candidate_array,
            "target/detection": self.handle_pixel_detection,
            "detections": self.handle_detection_2d_array,
            "gimbal/attitude": self.handle_gimbal,
            "drone/range": self.handle_range,
            "camera/camera_info": self.handle_camera_info,
            "ground/features": self.handle_features,
        }
        return [
            Input(role, topic, type_name, handlers[topic], role == "camera_info", is_stream)
            for role, topic, type_name, is_stream in _TOPICS
        ]

    def handle_odometry(self, message: Any) -> Estimates:
        """Add a `nav_msgs/Odometry`."""
        odometry = fields.read_odometry(message)
        return self.add_odometry(odometry, message.header.frame_id, message.child_frame_id)

    def handle_gimbal(self, message: Any) -> Estimates:
        """Add a `QuaternionStamped`."""
        self.has_gimbal = True
        if self.settings.gimbal.frame == "none":
            return []
        stamp = fields.read_stamp(message)
        self._gimbal_guard.check_frame(message.header.frame_id, stamp)
        return self.add_gimbal(stamp, fields.read_quaternion(message.quaternion))

    def handle_range(self, message: Any) -> Estimates:
        """Add a `Range` along the body's −z axis. TF, where it has the sensor, gives its height."""
        stamp, frame_id = fields.read_stamp(message), message.header.frame_id
        self._range_guard.check_frame(frame_id, stamp)
        if not message.min_range < message.range < (message.max_range or math.inf):
            return []  # Sensors report "no return" as infinity, or as either limit.
        distance = float(message.range)
        if pose := self._transforms.lookup_transform(frame_id, self.body_frame, stamp):
            if (depression := -pose.rotation[2, 0]) < math.cos(MAX_RANGEFINDER_TILT):
                self._diagnostics.add_warning(
                    Cause.FRAME_CONVENTION,
                    f"the range is not used: in TF, the x axis of {frame_id!r} does not point down",
                )
                return []
            distance = distance * depression - pose.position[2]
        return self.tracker.add_range(stamp, distance)

    def handle_camera_info(self, message: Any) -> Estimates:
        """Add a `CameraInfo`."""
        frame_id = message.header.frame_id.lstrip("/")
        if frame_id not in self._intrinsics:
            if len(self._intrinsics) == MAX_CAMERA_COUNT:
                raise InputError(f"there are over {MAX_CAMERA_COUNT} frame IDs")
            self._intrinsics[frame_id] = IntrinsicsHistory(self.settings)
        self._last_camera = self._intrinsics[frame_id].add_message(message).camera
        self.tracker.set_camera(self._last_camera)
        return self.release_waiting()

    def handle_candidate_array(self, message: Any) -> Estimates:
        """Add a `CandidateArray`, unless its image's `PixelDetection` came first."""
        scan = detections.read_candidate_array(message)
        if len(self._candidate_array_stamps) > MAX_CAMERA_COUNT:
            self._candidate_array_stamps.clear()
        self._candidate_array_stamps[scan.source] = scan.stamp
        if (scan.source, scan.stamp) == self._pixel_detection_key:
            return []
        return self.add_image_result(scan, (message.image_width, message.image_height))

    def handle_pixel_detection(self, message: Any) -> Estimates:
        """Add a `PixelDetection`, unless its detector also publishes `CandidateArray`."""
        frame_id, stamp = message.header.frame_id, fields.read_stamp(message)
        array_stamp = self._candidate_array_stamps.get(frame_id)
        if array_stamp is not None and abs(stamp - array_stamp) < CANDIDATE_ARRAY_PRECEDENCE_NS:
            return []
        self._pixel_detection_key = frame_id, stamp
        scan = detections.read_pixel_detection(message)
        return self.add_image_result(scan, (message.image_width, message.image_height))

    def handle_detection_2d_array(self, message: Any) -> Estimates:
        """Add a `vision_msgs/Detection2DArray`."""
        return self.add_image_result(self.read_detection_2d_array(message))

    def read_detection_2d_array(self, message: Any) -> Scan:
        """Return the boxes that the settings select, in image pixels."""
        names = self.settings.detections_classes.split(",")
        class_ids = [name.strip() for name in names if name.strip()]
        return detections.read_detection_2d_array(
            message, self.settings.detections_scale, class_ids
        )

    def handle_features(self, message: Any) -> Estimates:
        """Add a `GroundFeatures`."""
        features = detections.read_ground_features(message)
        return self.add_image_result(features, (message.image_width, message.image_height))

    def add_odometry(self, odometry: Odometry, world_frame: str, body_frame: str) -> Estimates:
        """Add the pose of `body_frame` in `world_frame`."""
        frames = f"{world_frame} → {body_frame}"
        is_new = (world_frame, body_frame) != (self.world_frame, self.body_frame)
        if is_new and any(map(_NED_FRAME_PATTERN.search, (world_frame, body_frame))):
            raise InputError(
                f"the frames {frames} are north-east-down or forward-right-down; "
                "publish east-north-up odometry of a forward-left-up body",
                Cause.FRAME_CONVENTION,
            )
        if self._odometry_guard.check_frame(frames, odometry.stamp):
            self.tracker.reset()
        self.world_frame, self.body_frame = world_frame, body_frame
        gate = self._odometry_gate
        outlier_count, was_alternating = gate.outlier_count, gate.is_alternating
        samples = gate.filter_sample(odometry)
        if was_alternating:  # The source that remains may not be the one that came first.
            self.tracker.reset()
        if gate.outlier_count > outlier_count:
            message = "an odometry sample jumped in pose or stamp, and the next one returned"
            self._diagnostics.record(Diagnostic(Cause.ODOMETRY_OUTLIER, message), is_current=False)
        return self._add_odometry_samples(samples) + self.release_waiting(odometry.stamp)

    def add_gimbal(self, stamp: int, quaternion: Array) -> Estimates:
        """Add the gimbal's attitude, in the frame that `gimbal.frame` names."""
        return self.tracker.add_gimbal(stamp, quaternion)

    def add_image_result(
        self, value: Scan | GroundFeatures, image_size: tuple[int, int] = (0, 0)
    ) -> Estimates:
        """Add the scan or the features of an image of this width and height."""
        if self.on_scan and isinstance(value, Scan):
            self.on_scan(value)
        self._waiting.append(_ImageResult(value, image_size))
        return self.release_waiting(self.tracker.settings.detection.shift_stamp(value.stamp))

    def release_waiting(self, now: int | None = None, is_final: bool = False) -> Estimates:
        """Pass on the image results that are complete, or that have waited too long by `now`."""
        estimates = self._add_odometry_samples(
            self._odometry_gate.flush_samples() if is_final else []
        )
        while self._waiting:
            result = self._waiting[0]
            stamp = self.tracker.settings.detection.shift_stamp(result.value.stamp)
            is_overdue = now is not None and abs(now - stamp) > MAX_WAIT_NS
            can_wait = not (is_final or is_overdue or len(self._waiting) > MAX_WAITING_COUNT)
            try:
                if (value := self._complete_result(result, stamp, can_wait)) is None:
                    break
                self._waiting.popleft()
                estimates += self._add_to_tracker(value)
            except InputError as error:
                if self._waiting and self._waiting[0] is result:
                    self._waiting.popleft()
                self._diagnostics.record_error(f"{self.namespace} images".lstrip(), error)
        return estimates

    def precompute_prediction(self, stamp: int) -> None:
        """Prepare for the scan of the image at `stamp`, while the detector runs."""
        self.tracker.precompute_prediction(stamp, self._last_mount, self._last_camera)

    def reset(self) -> None:
        """Accept new frame IDs."""
        for guard in (self._odometry_guard, self._gimbal_guard, self._camera_guard):
            guard.unlock_frame()

    def _add_odometry_samples(self, samples: list[Odometry]) -> Estimates:
        self.odometry_count += len(samples)
        return [estimate for sample in samples for estimate in self.tracker.add_odometry(sample)]

    def _add_to_tracker(self, value: Scan | GroundFeatures) -> Estimates:
        if isinstance(value, GroundFeatures):
            return self.tracker.add_features(value)
        estimates = self.tracker.add_detection(value)
        if self.tracker.latest:
            for guard in (self._odometry_guard, self._gimbal_guard, self._camera_guard):
                guard.lock_frame()
        return estimates

    def _complete_result(
        self, result: _ImageResult, odometry_stamp: int, can_wait: bool
    ) -> Scan | GroundFeatures | None:
        """Return the result with its camera and mount; None while it should wait for them."""
        value, frame_id = result.value, result.value.source.lstrip("/")
        history = None if value.camera else self._find_history(frame_id)
        if (
            can_wait
            and not value.camera
            and (not history or history.is_message_expected(value.stamp))
        ):
            return None
        if can_wait and not self.odometry_count:
            return None  # The body's frame is not known yet.
        try:
            mount = self._mounts.lookup_mount(
                frame_id, self.body_frame or "base_link", odometry_stamp
            )
        except InputError:
            if can_wait:
                return None
            raise
        if value.camera:
            intrinsics = Intrinsics(value.camera)
        elif history:
            intrinsics = history.get_intrinsics(value.stamp)
        else:
            raise InputError("no calibration (CameraInfo) has arrived", Cause.NO_CALIBRATION)
        intrinsics.check_image_size(result.image_size)
        self._check_mount(frame_id, value.stamp, mount)
        value = intrinsics.unrotate_result(value)
        return replace(value, source=frame_id, camera=intrinsics.camera, mount=mount)

    def _find_history(self, frame_id: str) -> IntrinsicsHistory | None:
        """Return the intrinsics of an image's frame; an empty frame ID matches a single camera."""
        histories = self._intrinsics
        for name in (self.settings.camera_info_frame.lstrip("/") or frame_id, ""):
            if name in histories and (name or len(histories) == 1):
                return histories[name]
        if not histories or (not frame_id and len(histories) == 1):
            return next(iter(histories.values()), None)
        raise InputError(
            f"their frame ID is {frame_id!r}, but the calibration is for "
            f"{', '.join(map(repr, histories))}; choose this camera's camera_info topic, "
            "or set camera_info_frame if it is the same camera",
            Cause.FRAME_MISMATCH,
        )

    def _check_mount(self, frame_id: str, stamp: int, mount: Pose | None) -> None:
        """Raise unless the settings' mount, or TF's `mount`, is known to describe this frame."""
        gimbal = self.settings.gimbal
        if mount is None and self.has_gimbal and not gimbal.is_given("frame"):
            raise InputError(
                "a gimbal's attitude is published, but gimbal.frame is not set; set it to body, "
                "heading or world, or to none if this camera is not on the gimbal",
                Cause.UNKNOWN_MOUNT,
            )
        if mount is None or gimbal.frame != "none":
            if self._camera_guard.check_frame(frame_id, stamp):
                self.tracker.reset()
            if mount is None and len(self._frames_with_settings_mount) < MAX_CAMERA_COUNT:
                self._frames_with_settings_mount.add(frame_id)
        if mount is not None and frame_id in self._frames_with_settings_mount:
            self._frames_with_settings_mount.remove(frame_id)
            self.tracker.reset()
            message = f"TF gave {frame_id!r} late; the images before that had the default mount"
            self._diagnostics.record(Diagnostic(Cause.UNKNOWN_MOUNT, message))
        self._last_mount, self.mount_source = mount, "settings" if mount is None else "TF"
