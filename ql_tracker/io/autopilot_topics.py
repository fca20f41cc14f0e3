"""Finds an autopilot's topics in a bag, under any namespace and version suffix."""

import re
from collections.abc import Mapping

from ql_tracker.autopilot.bridge import INTERFACES
from ql_tracker.io.bag_reader import TopicInfo
from ql_tracker.io.topic_selection import TopicSelector


def find_topics(selector: TopicSelector, name: str, type_name: str) -> list[str]:
    """Return the topics that end in `name`. ArduPilot may put /vN after its first part."""
    prefix, _, rest = name.strip("/").partition("/")
    pattern = rf"(^|/){re.escape(prefix)}(/v\d+)?/{re.escape(rest)}(_v\d+)?$"
    return [topic for topic in selector.list_topics([type_name]) if re.search(pattern, topic)]


def detect_interface(topics: Mapping[str, TopicInfo], odometry_topic: str | None) -> str:
    """Return the interface whose pose the bag has, unless it has or names another odometry."""
    if not odometry_topic and any(f"/{topic}".endswith("/drone/odom") for topic in topics):
        return "none"
    for interface, source_type in INTERFACES.items():
        source = source_type()
        pose = next(topic for topic in source.topics if topic.is_pose)
        name = f"{source.default_prefix}/{pose.name}"
        matches = [t.lstrip("/") for t in find_topics(TopicSelector(topics), name, pose.type_name)]
        if matches and (not odometry_topic or matches == [odometry_topic.lstrip("/")]):
            return interface
    return "none"
