"""Message definitions, for serializing without ROS."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import typesys
from rosbags.interfaces import Nodetype
from rosbags.typesys.store import Typestore

from ql_tracker.messages.autopilot_definitions import AUTOPILOT_DEFINITIONS

_MESSAGE_DIRECTORY = Path(__file__).parents[1] / "msg"
# Humble's SQLite bags store no definitions.
_VISION_MSGS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\n"
    "geometry_msgs/PoseWithCovariance pose",
    "Detection2D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox2D bbox\nstring id",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox3D bbox\nstring id",
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
}


@cache
def get_typestore() -> Typestore:
    """Return the standard types, ours and `vision_msgs`; all distributions agree on those used."""
    typestore = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    definitions = {f"vision_msgs/msg/{name}": text for name, text in _VISION_MSGS.items()}
    for path in _MESSAGE_DIRECTORY.glob("*.msg"):
        definitions[f"ql_tracker_msgs/msg/{path.stem}"] = path.read_text()
    for type_name, text in definitions.items():
        typestore.register(typesys.get_types_from_msg(text, type_name))
    return typestore


@cache
def get_autopilot_typestore() -> Typestore:
    """Return the standard types with the autopilots'. A bag's own definitions take precedence."""
    typestore = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    for type_name, fields in AUTOPILOT_DEFINITIONS.items():
        typestore.register(typesys.get_types_from_msg(fields.replace(", ", "\n"), type_name))
    return typestore


def create_message(type_name: str, typestore: Typestore | None = None) -> Any:
    """Create a zero-initialized message of a type such as `nav_msgs/msg/Odometry`."""
    typestore = typestore or get_typestore()
    fields: Any = typestore.fielddefs[type_name][1]
    return typestore.types[type_name](
        **{name: _create_field(typestore, *field) for name, field in fields}
    )


def _create_field(typestore: Typestore, node_type: Nodetype, detail: Any) -> Any:
    if node_type == Nodetype.NAME:
        return create_message(detail, typestore)
    if node_type == Nodetype.BASE:
        return "" if detail[0] == "string" else 0
    (item_node_type, item), length = detail
    if item_node_type == Nodetype.NAME or item[0] == "string":
        return []
    return np.zeros(length if node_type == Nodetype.ARRAY else 0, item[0])
