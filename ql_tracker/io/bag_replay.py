"""A bag's messages into a `Replay`."""

import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tqdm import tqdm

from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.errors import Cause, InputError
from ql_tracker.io.autopilot_topics import find_topics
from ql_tracker.io.bag_reader import BagReader, Record
from ql_tracker.io.replay import Replay
from ql_tracker.io.topic_selection import TopicSelector
from ql_tracker.io.truth import TRUTH_TYPES, Truth
from ql_tracker.messages.drone import DroneAdapter, Estimates, Input
from ql_tracker.messages.fields import read_stamp
from ql_tracker.messages.images import read_image

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
TOPIC_OPTIONS = {
    "image": "Image or CompressedImage",
    "camera_info": "CameraInfo",
    "odom": "Odometry",
    "gimbal": "QuaternionStamped",
    "fix": "NavSatFix",
    "range": "Range, of a downward rangefinder",
    "detections": "Detection2DArray, CandidateArray or PixelDetection",
}
"""The roles whose topic an option can name, and their types."""


class BagReplay:
    """Routes each topic of a bag to the handler that the nodes would give it to."""

    def __init__(
        self, bag: BagReader, replay: Replay, given_topics: Mapping[str, str | None]
    ) -> None:
        """`given_topics` has the user's choice, if any, for each of `TOPIC_OPTIONS`."""
        self._bag, self._replay, self._given_topics = bag, replay, given_topics
        self._unverified_fix_topic = ""
        self.handlers: dict[str, list[Callable[[Any], Estimates | None]]] = defaultdict(list)
        for bridge in replay.bridges:
            self._route_drone(bridge)
        for source in replay.adapter.get_inputs():
            topic = posixpath.join("/", source.topic)
            if topic in bag.topics and bag.topics[topic].type_name == source.type_name:
                self.handlers[topic].append(source.handle_message)

    def route_truth(self, given_name: str | None) -> None:
        """Score against the topic `given_name`, or else against a simulated flight's own truth."""
        topic = (
            TopicSelector(self._bag.topics).select_topic(
                "truth", TRUTH_TYPES, "sim/target", given_name
            )
            if given_name
            else "/sim/target"
        )
        if topic and topic in self._bag.topics and not self._replay.truth:
            self._replay.truth = Truth()
            self.handlers[topic].append(self._replay.truth.handle_message)

    def process_messages(self) -> None:
        """Replay the whole bag. A first pass reads the latched transforms and the frames."""
        bag, transform_topics = self._bag, self.handlers.keys() & {"/tf", "/tf_static"}
        for record in bag.iter_records(transform_topics) if transform_topics else ():
            if record.topic == "/tf_static":
                self._process_record(record)
                continue
            with contextlib.suppress(InputError):  # The second pass reports it.
                self._replay.adapter.transforms.announce_frames(bag.deserialize_record(record))
        topics = self.handlers.keys() - {"/tf_static"}
        total = sum(bag.topics[topic].message_count for topic in topics)
        for record in tqdm(bag.iter_records(topics), total=total, unit="message", disable=None):
            self._process_record(record)
        if self._unverified_fix_topic and not self._replay.bridges[0].georeference.is_verified:
            self._replay.adapter.diagnostics.add_warning(
                Cause.MULTIPLE_SOURCES,
                f"{self._unverified_fix_topic} is not used, as it was not seen to move with the "
                "odometry; if it is the drone's own, name it with --fix",
            )
        if bag.read_error:
            self._replay.adapter.diagnostics.add_warning(
                Cause.DAMAGED_RECORDING,
                f"the bag is cut short or damaged ({bag.read_error}); what is readable was used",
            )

    def _process_record(self, record: Record) -> None:
        self._replay.arrival_stamp = record.log_time
        for handler in self.handlers[record.topic]:
            with self._replay.record_errors(record.topic):
                self._replay.add_estimates(handler(self._bag.deserialize_record(record)) or [])

    def _route_drone(self, bridge: AutopilotBridge) -> None:
        drone = bridge.drone
        selector, given = TopicSelector(self._bag.topics, drone.namespace), self._given_topics
        inputs: dict[str, list[Input]] = defaultdict(list)
        for source in bridge.get_drone_inputs():
            inputs[source.role].append(source)
        for source in inputs.pop("fix", []):
            self._route_fix(selector, source)
        self._route_autopilot(selector, bridge)
        image_topic = None
        if not given.get("detections"):
            image_topic = selector.select_topic(
                "image", IMAGE_TYPES, "camera/image_raw", given.get("image"), True
            )
        if image_topic:
            self.handlers[image_topic].append(partial(self._handle_image, drone))
            self._replay.recorder.frame_rate = self._bag.get_rate(image_topic)
            del inputs["detections"], inputs["features"]
            if not given.get("camera_info"):
                given = {
                    **given,
                    "camera_info": selector.select_camera_info(image_topic, IMAGE_TYPES),
                }
        for role, sources in inputs.items():
            topic = self._route_role(selector, drone, sources, given.get(role))
            if role == "detections" and not topic:
                raise selector.build_error("no detections, and no topic", "image", IMAGE_TYPES)
            if role == "camera_info" and topic:
                self.handlers[topic].append(lambda m: drone.precompute_prediction(read_stamp(m)))
            if role == "odom" and not topic and drone.namespace:
                raise selector.build_error(
                    f"under {drone.namespace} no topic", role, [sources[0].type_name]
                )
            if role == "odom" and not topic:
                self._replay.has_poses = False
                message = "the bag has no Odometry topic, so there are only detections"
                self._replay.adapter.diagnostics.add_warning(Cause.MISSING_INPUT, message)
            drone.has_gimbal |= role == "gimbal" and topic is not None
        if image_topic:
            self._replay.load_detector(drone)

    def _route_autopilot(self, selector: TopicSelector, bridge: AutopilotBridge) -> None:
        for source in bridge.get_autopilot_inputs():
            topics = find_topics(selector, source.topic, source.type_name)
            if len(topics) > 1:
                raise InputError(
                    f"the bag has several autopilots ({', '.join(topics)}): set autopilot.prefix"
                )
            if source.role == "odom" and not topics:
                raise selector.build_error(
                    f"no topic {source.topic}", "autopilot", [source.type_name]
                )
            for topic in topics:
                self.handlers[topic].append(source.handle_message)

    def _route_fix(self, selector: TopicSelector, source: Input) -> None:
        """A `NavSatFix` under an unusual name may be a base station's, or the target's."""
        type_names, given_name = [source.type_name], self._given_topics.get("fix")
        topic = selector.select_topic("fix", type_names, source.topic, given_name)
        topic = topic or selector.select_topic("fix", type_names, "global_position/global")
        if not topic and len(candidates := selector.list_topics(type_names)) == 1:
            topic = self._unverified_fix_topic = candidates[0]
            self._replay.requires_verified_fix = True
        if topic:
            self.handlers[topic].append(source.handle_message)

    def _route_role(
        self,
        selector: TopicSelector,
        drone: DroneAdapter,
        sources: Sequence[Input],
        given_name: str | None,
    ) -> str | None:
        """Route the first of a role's alternative `sources` that the bag has; return its topic."""
        role, type_names = sources[0].role, [source.type_name for source in sources]
        topics = (selector.select_topic(role, [s.type_name], s.topic) for s in sources)
        topic = None if given_name else next(filter(None, topics), None)
        is_required = role in ("odom", "camera_info", "detections") or (
            role == "gimbal" and drone.settings.gimbal.frame != "none"
        )
        topic = topic or selector.select_topic(
            role, type_names, sources[0].topic, given_name, is_required
        )
        if role == "gimbal" and not topic:
            topic = next(
                (t for t in selector.list_topics(type_names) if "gimbal" in t.lower()), None
            )
        if topic:
            source = sources[type_names.index(self._bag.topics[topic].type_name)]
            self.handlers[topic].append(source.handle_message)
        return topic

    def _handle_image(self, drone: DroneAdapter, message: Any) -> None:
        self._replay.add_image(
            drone, read_image(message), read_stamp(message), message.header.frame_id
        )
