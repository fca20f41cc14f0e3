"""Forwards a point chosen in rviz to each drone's detector, as a pixel."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PointStamped

from ql_tracker.gaussian import Array
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.fields import read_vector, set_header, write_vector
from ql_tracker.ros.node import SettingsNode
from ql_tracker.tracking.tracker import Tracker


class PixelSelectionPublisher:
    """Publishes `target/select` on `target/pixel`, for the box trackers that see the point."""

    def __init__(self, node: SettingsNode, adapter: MessageAdapter) -> None:
        self._adapter = adapter
        self._publishers = [
            node.create_reliable_publisher(
                PointStamped,
                f"{drone.namespace}/target/pixel" if drone.namespace else "target/pixel",
            )
            for drone in adapter.drones
        ]

    def publish_selection(self, message: Any) -> None:
        """Project a validated `PointStamped`. With several drones, their frames must be one."""
        for drone, publisher in zip(self._adapter.drones, self._publishers, strict=True):
            if drone.world_frame == self._adapter.world_frame and (
                result := _project_point(drone.tracker, read_vector(message.point))
            ):
                selection = set_header(PointStamped(), result[0], "")
                write_vector(selection.point, np.append(result[1], 0))
                publisher.publish(selection)


def _project_point(tracker: Tracker, point: Array) -> tuple[int, Array] | None:
    """Return the newest pose's stamp and the point's pixel; None if it is outside the image."""
    platform = tracker.platform
    camera, stamps = platform.camera, platform.odometry.stamps
    if camera is None or not stamps:
        return None
    stamp = min([stamps[-1], *platform.gimbal.stamps[-1:]])
    if (pose := platform.get_camera_pose(stamp, stamps[-1])) is None:
        return None
    if (local := pose.to_local(point))[2] <= 0:
        return None
    pixel = camera.project(local)
    return (stamp, pixel) if (np.abs(pixel - camera.center) <= camera.center).all() else None
