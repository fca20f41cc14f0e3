"""Messages for rviz: the drone, its frustum, the tracks' ellipses and IDs, and paths."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import Point, PoseStamped
from geometry_msgs.msg import Pose as PoseMessage
from nav_msgs.msg import Path
from rclpy.duration import Duration
from rclpy.publisher import Publisher
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.messages.fields import read_stamp, write_vector
from ql_tracker.types import TrackEstimate

MARKER_PERIOD_S = 0.1
MAX_PATH_POSE_COUNT = 300
MAX_DRAWN_TRACK_COUNT = 200
ELLIPSE_ELEVATION = 0.05
"""Meters above the track; at the ground's own height the ellipse would z-fight with it."""


class PathPublisher:
    """Publishes a `Path` of the last `MAX_PATH_POSE_COUNT` poses, one per `MARKER_PERIOD_S`."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._poses: deque[PoseStamped] = deque(maxlen=MAX_PATH_POSE_COUNT)

    def add_pose(self, header: Header, pose: PoseMessage) -> None:
        """Append `pose`, unless the last one is too recent."""
        stamped_pose = PoseStamped(header=header, pose=pose)
        if self._poses:
            interval = (read_stamp(stamped_pose) - read_stamp(self._poses[-1])) / 1e9
            if -1 < interval < 0.99 * MARKER_PERIOD_S:
                return
            if interval < 0:
                self.clear()
        self._poses.append(stamped_pose)
        if self._publisher.get_subscription_count():
            self._publisher.publish(Path(header=header, poses=list(self._poses)))

    def clear(self) -> None:
        """Start a new path."""
        self._poses.clear()


def build_ellipse_marker(frame_id: str, position: Gaussian, is_detected: bool) -> Marker:
    """Return the 95% ellipse of `position` (3,): green while detected, and otherwise orange."""
    color = build_color(0.2, 1, 0.2) if is_detected else build_color(1, 0.6, 0)
    points = _compute_outline(position, 48)
    return _build_marker(frame_id, "ellipse", Marker.LINE_STRIP, color, 0.12, points)


def build_track_markers(
    frame_id: str, tracks: Sequence[TrackEstimate], selected_id: int | None
) -> list[Marker]:
    """Return each track's ID and label, and the ellipses of all but the selected one."""
    tracks = tracks[:MAX_DRAWN_TRACK_COUNT]
    outlines = [_compute_outline(t.position, 13) for t in tracks if t.track_id != selected_id]
    segments = np.reshape([outline.repeat(2, axis=0)[1:-1] for outline in outlines], (-1, 3))
    color = build_color(1, 1, 0.3)
    shapes = (
        [_build_marker(frame_id, "tracks", Marker.LINE_LIST, color, 0.12, segments)]
        if outlines
        else []
    )
    for track in tracks:
        text = _build_marker(frame_id, "track_ids", Marker.TEXT_VIEW_FACING, color, 0.0)
        # rviz draws a space far too wide.
        text.id, text.text = track.track_id, f"{track.track_id}:{track.label}".rstrip(":")
        text.scale.z = 1.5
        write_vector(text.pose.position, track.position.mean + np.array([0, 0, 2.5]))
        shapes.append(text)
    return shapes


def build_drone_marker(frame_id: str, body: Pose) -> Marker:
    """Return a quadcopter, 3 m across so that it is visible from a distance."""
    hubs = np.array([[1, 1, 0], [-1, -1, 0], [1, -1, 0], [-1, 1, 0]])
    angles = np.linspace(0, math.tau, 13).repeat(2)[1:-1]
    rotor = 0.6 * np.c_[np.cos(angles), np.sin(angles), np.zeros_like(angles)]
    points = body.position + np.vstack([hubs, *(hub + rotor for hub in hubs)]) @ body.rotation.T
    return _build_marker(frame_id, "drone", Marker.LINE_LIST, build_color(1, 1, 1), 0.2, points)


def build_frustum_marker(frame_id: str, camera: Camera, pose: Pose, height: float) -> Marker:
    """Return the frustum of a camera at `pose`, down to z = `height`."""
    corners = pose.intersect_plane(camera.unproject_pixels(camera.get_corners()), height)
    edges = [(pose.position, corner) for corner in corners]
    segments = np.array([*edges, *zip(corners, np.roll(corners, 1, axis=0), strict=True)])
    points = segments[np.isfinite(segments).all(axis=(1, 2))].reshape(-1, 3)
    return _build_marker(frame_id, "view", Marker.LINE_LIST, build_color(0.4, 0.8, 1), 0.12, points)


def build_points(points: Array) -> list[Point]:
    """Convert `points` (n, 3) to messages."""
    return [Point(x=x, y=y, z=z) for x, y, z in points.tolist()]


def build_color(red: float, green: float, blue: float) -> ColorRGBA:
    """Return an opaque color."""
    return ColorRGBA(r=float(red), g=float(green), b=float(blue), a=1.0)


def _compute_outline(position: Gaussian, point_count: int) -> Array:
    outline = position.compute_ellipse_points(point_count)
    return np.c_[outline, np.full(point_count, position.mean[2] + ELLIPSE_ELEVATION)]


def _build_marker(
    frame_id: str,
    namespace: str,
    marker_type: int,
    color: ColorRGBA,
    line_width: float,
    points: Array | None = None,
) -> Marker:
    marker = Marker(ns=namespace, type=marker_type, color=color)
    marker.header.frame_id, marker.scale.x = frame_id, line_width
    if points is not None:
        marker.points = build_points(points)
    marker.lifetime = Duration(seconds=2).to_msg()  # rviz expires nothing by itself.
    return marker
