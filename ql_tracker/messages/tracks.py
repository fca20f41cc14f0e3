"""Track estimates as our messages and `vision_msgs`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ql_tracker.gaussian import Gaussian
from ql_tracker.messages.detections import MessageFactory
from ql_tracker.messages.fields import write_vector
from ql_tracker.types import TrackEstimate

UNKNOWN_ANGLE_VARIANCE = math.pi**2 / 3
"""The variance of a uniformly distributed angle."""


def write_position(field: Any, position: Gaussian, yaw: tuple[float, float] | None = None) -> None:
    """Write `position` (3,), and any `yaw` and its variance, into a `PoseWithCovariance`."""
    write_vector(field.pose.position, position.mean)
    field.pose.orientation.w = 1.0
    covariance = field.covariance.reshape(6, 6)
    covariance[:3, :3] = (position.covariance + position.covariance.T) / 2
    covariance[3, 3] = covariance[4, 4] = covariance[5, 5] = UNKNOWN_ANGLE_VARIANCE
    if yaw:
        orientation, covariance[5, 5] = field.pose.orientation, yaw[1]
        orientation.z, orientation.w = math.sin(yaw[0] / 2), math.cos(yaw[0] / 2)


def write_velocity(field: Any, velocity: Gaussian) -> None:
    """Write a horizontal `velocity` (2,) into a `TwistWithCovariance`."""
    write_vector(field.twist.linear, np.append(velocity.mean, 0.0))
    field.covariance.reshape(6, 6)[:2, :2] = velocity.covariance


def write_track_array(
    message: Any, tracks: Sequence[TrackEstimate], create_message: MessageFactory
) -> None:
    """Append `tracks` to a `TrackArray`."""
    for track in tracks:
        item = create_message("ql_tracker_msgs/msg/Track")
        item.id, item.label, item.state = track.track_id, track.label, track.status.value
        write_position(item.pose, track.position, track.yaw)
        write_velocity(item.twist, track.velocity)
        message.tracks.append(item)


def write_detection_3d_array(
    message: Any, tracks: Sequence[TrackEstimate], create_message: MessageFactory
) -> None:
    """Append `tracks` to a `vision_msgs/Detection3DArray` whose header is set."""
    for track in tracks:
        detection = create_message("vision_msgs/msg/Detection3D")
        result = create_message("vision_msgs/msg/ObjectHypothesisWithPose")
        result.hypothesis.class_id, result.hypothesis.score = track.label, 1.0
        write_position(result.pose, track.position, track.yaw)
        detection.header, detection.id = message.header, str(track.track_id)
        detection.results, detection.bbox.center = [result], result.pose.pose
        message.detections.append(detection)
