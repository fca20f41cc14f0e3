"""Everything that the fusion node publishes of its estimates."""

import posixpath
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from nav_msgs.msg import Odometry, Path
from sensor_msgs.msg import NavSatFix
from visualization_msgs.msg import MarkerArray

from ql_tracker.autopilot.georeference import GeoTransform
from ql_tracker.gaussian import Gaussian
from ql_tracker.geometry.pose import Pose
from ql_tracker.messages import tracks as track_messages
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.drone import DroneAdapter
from ql_tracker.messages.fields import set_header, write_vector
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.ros import markers
from ql_tracker.ros.inputs import import_message_type
from ql_tracker.ros.node import SettingsNode, TFMessage, create_ros_message
from ql_tracker.types import TrackEstimate, TrackState
from ql_tracker_msgs.msg import TrackArray

Detection3DArray = import_message_type("vision_msgs/msg/Detection3DArray")
_IDENTITY = Pose(np.zeros(3), np.eye(3))


class EstimatePublisher:
    """The publishers. Expensive messages are built only while they have a subscriber."""

    def __init__(
        self,
        node: SettingsNode[FusionSettings],
        adapter: MessageAdapter,
        get_transform: Callable[[int], GeoTransform | None],
    ) -> None:
        self._get_transform = get_transform
        self._node, self._adapter = node, adapter
        create_publisher = node.create_reliable_publisher
        self._pose = create_publisher(PoseWithCovarianceStamped, "target/pose_cov", 100)
        self._relative = {
            drone: create_publisher(
                PoseWithCovarianceStamped, posixpath.join(drone.namespace, "target/relative"), 100
            )
            for drone in adapter.drones
        }
        self._odometry = create_publisher(Odometry, "target/odom")
        self._fix = create_publisher(NavSatFix, "target/fix")
        self._markers = create_publisher(MarkerArray, "target/markers")
        self._tracks = create_publisher(TrackArray, "tracks", 100)
        self._boxes = Detection3DArray and create_publisher(Detection3DArray, "detections_3d")
        self._tf = TFMessage and create_publisher(TFMessage, "/tf", 100)
        self._path = markers.PathPublisher(create_publisher(Path, "target/path"))
        self._target_frame = f"{node.get_namespace()}/target".lstrip("/")
        self._track_id: int | None = None
        self._track_sets: list[tuple[DroneAdapter, int, list[TrackEstimate]]] = []
        self._update_track_listener()
        node.create_steady_timer(0.2, self._update_track_listener)

    def publish_estimate(self, estimate: TrackEstimate) -> None:
        """Publish the target's estimate for one image."""
        position = estimate.position
        pose = self._build_message(PoseWithCovarianceStamped, estimate, position)
        self._pose.publish(pose)
        if self._adapter.fleet:  # The fleet's target is not extrapolated.
            self._publish_odometry(estimate)
        else:
            self._publish_relative(self._adapter.reference, estimate)
        if self._fix.get_subscription_count() and (
            transform := self._get_transform(estimate.stamp)
        ):
            fix = set_header(NavSatFix(), estimate.stamp, self._target_frame)
            fix.latitude, fix.longitude, fix.altitude = transform.to_geodetic(
                position.mean
            ).tolist()
            fix.status.status = fix.status.STATUS_FIX
            # A fix that is less accurate than the odometry dominates the error.
            excess = max(transform.variance - position.covariance.diagonal()[:2].min(), 0.0)
            fix.position_covariance = (position.covariance + excess * np.eye(3)).flatten()
            fix.position_covariance_type = NavSatFix.COVARIANCE_TYPE_KNOWN
            self._fix.publish(fix)
        if self._tf:
            target = TransformStamped(header=pose.header, child_frame_id=self._target_frame)
            write_vector(target.transform.translation, position.mean)
            self._tf.publish(TFMessage(transforms=[target]))
        if estimate.track_id != self._track_id:
            if self._track_id is not None:
                message = f"the target changed from track {self._track_id} to {estimate.track_id}"
                self._node.get_logger().warning(message)
            self._track_id = estimate.track_id
            self._path.clear()
        self._path.add_pose(pose.header, pose.pose.pose)

    def publish_tracks(self) -> None:
        """Publish all tracks, for each image that has been filtered since the last call."""
        while self._track_sets:
            drone, stamp, tracks = self._track_sets.pop(0)
            target = next((t for t in tracks if t.identity_probability is not None), None)
            if target and self._adapter.fleet:
                self._publish_relative(drone, target)
            header = stamp, self._adapter.world_frame
            if self._tracks.get_subscription_count():
                message = set_header(TrackArray(), *header)
                track_messages.write_track_array(message, tracks, create_ros_message)
                if target:
                    message.selected_id = target.track_id
                    message.identity_probability = float(target.identity_probability or 0.0)
                self._tracks.publish(message)
            if self._boxes and self._boxes.get_subscription_count():
                message = set_header(Detection3DArray(), *header)
                track_messages.write_detection_3d_array(message, tracks, create_ros_message)
                self._boxes.publish(message)

    def publish_prediction(self) -> None:
        """Publish the target's position and velocity at the newest odometry."""
        is_needed = not self._adapter.fleet and self._odometry.get_subscription_count()
        if is_needed and (estimate := self._adapter.tracker.predict_target()):
            self._publish_odometry(estimate)

    def publish_markers(self) -> None:
        """Publish each drone now, and its frustum and the tracks at the last image."""
        if not self._markers.get_subscription_count():
            return
        adapter, shapes = self._adapter, []
        target, frame_id = adapter.target, adapter.world_frame
        for index, drone in enumerate(adapter.drones):
            platform, origin = (
                drone.tracker.platform,
                adapter.origins.get(drone.namespace, _IDENTITY),
            )
            stamps, local_target = platform.odometry.stamps, drone.tracker.latest
            if not (stamps and (state := platform.get_state(stamps[-1]))):
                continue
            own_shapes = [markers.build_drone_marker(frame_id, origin.compose(state.body))]
            if (
                local_target
                and platform.camera
                and drone.tracker.get_state() is not TrackState.LOST
            ):
                pose, height = (
                    origin.compose(local_target.camera_pose),
                    local_target.position.mean[2] + origin.position[2],
                )
                own_shapes.append(
                    markers.build_frustum_marker(frame_id, platform.camera, pose, height)
                )
            for shape in own_shapes:
                shape.id = index
            shapes += own_shapes
        status = target.status if target and adapter.fleet else adapter.tracker.get_state()
        if target and status is not TrackState.LOST:
            shapes.append(
                markers.build_ellipse_marker(
                    frame_id, target.position, status is TrackState.TRACKING
                )
            )
        shapes += markers.build_track_markers(
            frame_id, adapter.get_tracks(), target.track_id if target else None
        )
        self._markers.publish(MarkerArray(markers=shapes))

    def _publish_odometry(self, estimate: TrackEstimate) -> None:
        message = self._build_message(Odometry, replace(estimate, yaw=None), estimate.position)
        message.child_frame_id = self._target_frame  # Its axes are the world's.
        track_messages.write_velocity(message.twist, estimate.velocity)
        self._odometry.publish(message)

    def _publish_relative(self, drone: DroneAdapter, estimate: TrackEstimate) -> None:
        self._relative[drone].publish(
            self._build_message(PoseWithCovarianceStamped, estimate, estimate.relative)
        )

    def _update_track_listener(self) -> None:
        is_needed = any(p and p.get_subscription_count() for p in (self._tracks, self._boxes))
        self._adapter.set_track_listener(
            self._store_tracks if is_needed or self._adapter.fleet else None
        )

    def _store_tracks(self, drone: DroneAdapter, stamp: int, tracks: list[TrackEstimate]) -> None:
        self._track_sets.append((drone, stamp, tracks))  # They follow the target's pose.

    def _build_message(
        self, message_type: type, estimate: TrackEstimate, position: Gaussian
    ) -> Any:
        message = set_header(message_type(), estimate.stamp, self._adapter.world_frame)
        track_messages.write_position(message.pose, position, estimate.yaw)
        return message
