"""The detector node: images in, candidates with their covariances out."""

import time
from typing import Any

import rclpy
from geometry_msgs.msg import PointStamped
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, RegionOfInterest

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.errors import Cause, Diagnostic
from ql_tracker.messages import detections
from ql_tracker.messages.definitions import get_typestore
from ql_tracker.messages.fields import read_stamp, set_header
from ql_tracker.messages.images import read_image, write_image
from ql_tracker.messages.sources import FrameGuard
from ql_tracker.ros.frame_rate import FrameRateMonitor, get_transport_hint
from ql_tracker.ros.inputs import import_message_type
from ql_tracker.ros.node import SettingsNode, create_ros_message, run_node
from ql_tracker.types import Scan
from ql_tracker.visualization.annotation import annotate_image
from ql_tracker_msgs.msg import CandidateArray, GroundFeatures, PixelDetection

Detection2DArray = import_message_type("vision_msgs/msg/Detection2DArray")


class DetectorNode(SettingsNode[DetectorSettings]):
    """Publishes the detections of each image that it has time for."""

    def __init__(self, previous: "DetectorNode | None" = None) -> None:
        super().__init__("detector", DetectorSettings(), previous)
        with self.record_warnings(Cause.DETECTOR):
            self._detector: Detector = previous._detector if previous else Detector(self.settings)
        self._typestore = get_typestore()
        self._frame_rate = FrameRateMonitor(time.monotonic())
        self._frame_guard = FrameGuard("give each camera its own topic and detector")
        create_publisher = self.create_reliable_publisher
        self._candidates = create_publisher(CandidateArray, "target/candidates", 100)
        self._detections = create_publisher(PixelDetection, "target/detection", 100)
        self._features = create_publisher(GroundFeatures, "ground/features", 100)
        self._boxes = Detection2DArray and create_publisher(Detection2DArray, "detections_2d")
        self._annotated = create_publisher(Image, "target/image", 1)
        self._images = self.create_adaptive_subscription(
            "camera/image_raw",
            Image,
            self._on_image,
            depth=1,  # A newer image replaces one that is still waiting.
            alternatives=[(CompressedImage, ""), (CompressedImage, "/compressed")],
            is_raw=True,
            is_stream=True,
        )
        # A driver sends one of these small messages with each image, so they reveal lost images.
        self.create_adaptive_subscription("camera/camera_info", CameraInfo, self._on_camera_info)
        self.create_adaptive_subscription("target/box", RegionOfInterest, self._on_box)
        self.create_adaptive_subscription("target/pixel", PointStamped, self._on_pixel)
        self.start_diagnostics(self._get_diagnostics)

    def update_settings(self, settings: DetectorSettings) -> None:
        """Apply a changed `box`."""
        if settings.box != self.settings.box:
            self._detector.follow_box(settings.box)
        super().update_settings(settings)

    def _on_box(self, message: RegionOfInterest) -> None:
        box = message.x_offset, message.y_offset, message.width, message.height
        self._detector.follow_box(box)

    def _on_pixel(self, message: PointStamped) -> None:
        self._detector.follow_pixel((message.point.x, message.point.y))

    def _on_image(self, data: bytes) -> None:
        start_time = time.monotonic()
        type_name = f"sensor_msgs/msg/{self._images.profile.message_type.__name__}"
        # rosbags returns a view of the pixels, which rclpy would copy twice.
        message: Any = self._typestore.deserialize_cdr(memoryview(data), type_name)
        stamp, frame_id = read_stamp(message), message.header.frame_id
        self._frame_guard.check_frame(frame_id, stamp)
        image = read_image(message)

        def create_result(message_type: Any) -> Any:
            result = message_type(image_width=image.shape[1], image_height=image.shape[0])
            return set_header(result, stamp, frame_id)

        with self.record_warnings(Cause.DETECTOR):
            scan = self._detector.detect_objects(image, stamp)
        detections.write_candidate_array(candidates := create_result(CandidateArray), scan)
        self._candidates.publish(candidates)
        detections.write_pixel_detection(
            best := create_result(PixelDetection), scan, create_ros_message
        )
        self._detections.publish(best)
        if features := self._detector.add_features(image, scan).features:
            detections.write_ground_features(matches := create_result(GroundFeatures), features)
            self._features.publish(matches)
        self._publish_optional_outputs(image, scan, best.header)
        self._frame_rate.record_image(start_time, time.monotonic())

    def _publish_optional_outputs(self, image: Any, scan: Scan, header: Any) -> None:
        if self._boxes and self._boxes.get_subscription_count():
            boxes = Detection2DArray(header=header)
            detections.write_detection_2d_array(boxes, scan, create_ros_message)
            self._boxes.publish(boxes)
        if self._annotated.get_subscription_count():
            write_image(annotated := Image(header=header), annotate_image(image, scan))
            self._annotated.publish(annotated)

    def _on_camera_info(self, message: CameraInfo) -> None:
        self._frame_rate.record_camera_info(time.monotonic(), read_stamp(message))

    def _get_diagnostics(self) -> tuple[Diagnostic | None, dict[str, Any]]:
        images = self._images
        if not images.has_publisher:
            missing = Diagnostic(Cause.MISSING_INPUT, f"no images: nobody publishes {images.topic}")
            return images.diagnose_type() or missing, {}
        if self._detector.is_waiting_for_box:
            advice = "publish a box on target/box, set the parameter box, or choose a point in rviz"
            return Diagnostic(Cause.MISSING_INPUT, f"no object to follow: {advice}"), {}
        hint = get_transport_hint(
            rclpy.get_rmw_implementation_identifier(), images.profile.is_reliable
        )
        return self._frame_rate.get_diagnostics(time.monotonic(), images.profile.topic, hint)


def main() -> None:
    """Run the node."""
    run_node(DetectorNode)


if __name__ == "__main__":
    main()
