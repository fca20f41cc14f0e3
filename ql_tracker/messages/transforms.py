"""A tree of frames from `tf2_msgs/TFMessage`. tf2 itself needs ROS, which a replay lacks."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ql_tracker.errors import Cause, InputError
from ql_tracker.filtering.buffers import TimeSeriesBuffer
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import Pose, interpolate_pose
from ql_tracker.messages.fields import read_quaternion, read_stamp, read_vector

MAX_FRAME_COUNT = 1000
MAX_CONSTANT_AGE_NS = 1_200_000_000
"""A transform on /tf that has never changed is used this long after its last message."""
MAX_INTERPOLATED_ANGLE = math.radians(10)
"""Interpolation between samples further apart than this is too inaccurate."""


@dataclass
class _Edge:
    """A frame's pose vectors (7,) in its parent."""

    parent: str
    is_static: bool
    newest: Array
    is_constant: bool = True
    history: TimeSeriesBuffer[Array] = field(default_factory=TimeSeriesBuffer)


class TransformBuffer:
    """The recent transforms of every frame."""

    def __init__(self) -> None:
        self._edges: dict[str, _Edge] = {}
        self.announced_frames: set[str] = set()
        """Frames that are known to get a transform, as a recording shows in advance."""

    def announce_frames(self, message: Any) -> None:
        """Add the child frames of a message that is still to come to `announced_frames`."""
        self.announced_frames.update(item.child_frame_id.lstrip("/") for item in message.transforms)

    def add_message(self, message: Any, is_static: bool) -> None:
        """Add a message from /tf or /tf_static. An invalid transform does not block the others."""
        error = None
        for item in message.transforms:
            child, parent = item.child_frame_id.lstrip("/"), item.header.frame_id.lstrip("/")
            position = read_vector(item.transform.translation)
            quaternion = read_quaternion(item.transform.rotation)
            norm = math.hypot(*quaternion)
            if not (math.hypot(*position) < 1e9 and 0.5 < norm < 2):
                error = f"the transform from {parent} to {child} is not a pose"
            elif child not in self._edges and len(self._edges) == MAX_FRAME_COUNT:
                error = f"there are over {MAX_FRAME_COUNT} frames"
            else:
                pose = np.concatenate([position, quaternion / norm])
                edge = self._edges.get(child)
                if edge is None or is_static or edge.is_static or edge.parent != parent:
                    edge = self._edges[child] = _Edge(parent, is_static, pose)
                edge.is_constant = edge.is_constant and pose.tobytes() == edge.newest.tobytes()
                edge.newest = pose
                edge.history.add_sample(read_stamp(item), pose)
        if error:
            raise InputError(error)

    def get_root(self, frame_id: str) -> str | None:
        """Return the root of a frame's tree; None if the frame has no parent."""
        ancestors = self._list_ancestors(frame_id)
        return ancestors[-1] if len(ancestors) > 1 else None

    def lookup_transform(self, frame_id: str, base_frame_id: str, stamp: int) -> Pose | None:
        """Return the pose of a frame in a base frame at `stamp`; None if they are unconnected.

        Raises `InputError` with `Cause.STALE_TRANSFORM` if an edge has no data at `stamp`.
        """
        chain, base_chain = self._list_ancestors(frame_id), self._list_ancestors(base_frame_id)
        common = next((name for name in chain if name in base_chain), None)
        if common is None or chain[0] == base_chain[0]:
            return None
        pose = self._compose_chain(chain[: chain.index(common)], stamp)
        base = self._compose_chain(base_chain[: base_chain.index(common)], stamp)
        return Pose(base.to_local(pose.position), base.rotation.T @ pose.rotation)

    def _list_ancestors(self, frame_id: str) -> list[str]:
        chain = [frame_id.lstrip("/")]
        while (edge := self._edges.get(chain[-1])) and edge.parent not in chain:
            chain.append(edge.parent)
        return chain

    def _compose_chain(self, chain: list[str], stamp: int) -> Pose:
        pose = Pose(np.zeros(3), np.eye(3))
        for child in chain:
            pose = self._interpolate_edge(child, stamp).compose(pose)
        return pose

    def _interpolate_edge(self, child: str, stamp: int) -> Pose:
        edge = self._edges[child]
        history, age = edge.history, stamp - edge.history.stamps[-1]
        is_fixed = edge.is_constant and len(history.stamps) > 1 and age < MAX_CONSTANT_AGE_NS
        if edge.is_static or is_fixed:
            return interpolate_pose(edge.newest, edge.newest, 0.0)
        problem = f"has no data at the image's stamp, {age / 1e9:+.2f} s from its newest"
        if bracket := history.find_bracket(stamp):
            start, end = history.samples[bracket.before], history.samples[bracket.after]
            angle = 2 * math.acos(min(abs(start[3:] @ end[3:]), 1.0))
            if angle < MAX_INTERPOLATED_ANGLE:
                return interpolate_pose(start, end, bracket.fraction)
            problem = f"rotates by {math.degrees(angle):.0f}° between two messages"
        raise InputError(
            f"the transform from {edge.parent} to {child} {problem}; publish it continuously, "
            "from one node and on the odometry's clock, or on /tf_static if it is fixed",
            Cause.STALE_TRANSFORM,
        )
