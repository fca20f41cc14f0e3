"""Subscriptions that adapt to their publishers' type and QoS."""

import importlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks

from ql_tracker.errors import Cause, Diagnostic, InputError

INTERLEAVING_WINDOW_S = 3.0
MIN_INTERLEAVING_COUNT = 3
"""Sequence numbers that fall this often within the window come from two active publishers."""
_HAS_MESSAGE_INFO = hasattr(Subscription, "CallbackType")  # Not in Humble.


def import_message_type(type_name: str) -> Any:
    """Return the class of a type such as `nav_msgs/msg/Odometry`; None if it is not installed."""
    module_name, _, class_name = type_name.replace("/", ".").rpartition(".")
    try:
        return getattr(importlib.import_module(module_name), class_name, None)
    except ImportError:
        return None


class PublisherProfile(NamedTuple):
    """The type, topic and QoS that match a topic's publishers."""

    message_type: type
    topic: str
    is_reliable: bool = True
    is_latched: bool = False

    def build_qos(self, depth: int) -> QoSProfile:
        """Return a subscription's QoS."""
        qos = QoSProfile(depth=depth)
        if not self.is_reliable:
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        if self.is_latched:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        return qos


class AdaptiveSubscription:
    """Receives a topic from reliable and from best-effort publishers.

    A reliable subscription receives nothing from a best-effort publisher, and a best-effort one
    loses large messages that a reliable publisher would resend. `match_publishers` therefore
    subscribes again when the publishers change.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        message_type: type,
        callback: Callable[[Any], object],
        on_error: Callable[[str, Exception], None],
        *,
        depth: int = 200,
        is_latched: bool = False,
        is_stream: bool = False,
        alternatives: Sequence[tuple[type, str]] = (),
        is_raw: bool = False,
    ) -> None:
        """With `is_latched`, a message that was published before the node started arrives too.

        With `is_stream`, messages are rejected while two publishers send one frame ID.
        `alternatives` are further types, each with a suffix for the topic.
        With `is_raw`, the callback gets the serialized bytes.
        """
        self._node, self._callback, self._on_error = node, callback, on_error
        self._depth, self._is_latched, self._is_raw = depth, is_latched, is_raw
        self._variants = [(message_type, ""), *alternatives]
        self._last_message_time = time.monotonic()
        self._sequence_numbers: dict[str, int] = {}
        self._interleaving_times: deque[float] = deque(maxlen=MIN_INTERLEAVING_COUNT)
        self._other_type_name = ""
        self.is_stream = is_stream
        self.topic = node.resolve_topic_name(topic)
        self.message_count = 0
        self.has_publisher = False
        self.last_error: Exception | None = None
        """Why the last message was rejected, if it was."""
        self.profile = PublisherProfile(message_type, self.topic, is_latched=topic == "/tf_static")
        self._subscription = self._subscribe()

    @property
    def seconds_since_last_message(self) -> float:
        """Wall time, from the end of the last callback."""
        return time.monotonic() - self._last_message_time

    def match_publishers(self) -> None:
        """Subscribe again if the current publishers need another profile."""
        profile = self._find_profile()
        self.has_publisher = profile is not None
        if profile and profile != self.profile:
            self._node.destroy_subscription(self._subscription)
            self.profile = profile
            self._subscription = self._subscribe()

    def diagnose_type(self) -> Diagnostic | None:
        """Report a topic whose only publishers have another type."""
        if self.has_publisher or not self._other_type_name:
            return None
        expected = " or ".join(dict.fromkeys(cls.__name__ for cls, _ in self._variants))
        message = f"{self.topic} has the type {self._other_type_name}, not {expected}; remap it"
        return Diagnostic(Cause.WRONG_TYPE, message)

    def _receive_message(self, message: Any, info: Any = None) -> None:
        self.message_count += 1
        self.has_publisher, self.last_error = True, None
        try:
            if self.is_stream and info:
                self._check_sequence(message, info.get("publication_sequence_number"))
            self._callback(message)
        except Exception as error:  # No message may terminate the node.
            self.last_error = error
            self._on_error(self.profile.topic, error)
        self._last_message_time = time.monotonic()

    def _check_sequence(self, message: Any, sequence_number: int | None) -> None:
        """Detect active publishers, since the graph also lists idle and killed ones."""
        if not sequence_number:
            return
        frame_id = message.header.frame_id if hasattr(message, "header") else ""
        now, times = time.monotonic(), self._interleaving_times
        if sequence_number <= self._sequence_numbers.get(frame_id, 0):
            times.append(now)
        if len(self._sequence_numbers) > 100:
            self._sequence_numbers.clear()
        self._sequence_numbers[frame_id] = sequence_number
        if len(times) == MIN_INTERLEAVING_COUNT and now - times[0] < INTERLEAVING_WINDOW_S:
            publishers = self._node.get_publishers_info_by_topic(self.profile.topic)
            names = ", ".join(sorted({publisher.node_name for publisher in publishers}))
            raise InputError(
                f"two publishers are sending at once ({names}); give each its own topic",
                Cause.MULTIPLE_SOURCES,
            )

    def _find_profile(self) -> PublisherProfile | None:
        self._other_type_name = ""
        for message_type, suffix in self._variants:
            profiles = []
            for publisher in self._node.get_publishers_info_by_topic(self.topic + suffix):
                if publisher.topic_type.endswith(f"/{message_type.__name__}"):
                    profiles.append(publisher.qos_profile)
                elif not suffix:
                    self._other_type_name = publisher.topic_type
            if profiles:
                is_reliable = all(q.reliability == ReliabilityPolicy.RELIABLE for q in profiles)
                is_latched = all(q.durability == DurabilityPolicy.TRANSIENT_LOCAL for q in profiles)
                topic = self.topic + suffix
                return PublisherProfile(
                    message_type, topic, is_reliable, is_latched and self._is_latched
                )
        return None

    def _subscribe(self) -> Any:
        # rclpy passes the message's metadata only to a callback that requires two arguments.
        def receive_with_info(message: Any, info: Any) -> None:
            self._receive_message(message, info)

        return self._node.create_subscription(
            self.profile.message_type,
            self.profile.topic,
            receive_with_info if _HAS_MESSAGE_INFO else self._receive_message,
            self.profile.build_qos(self._depth),
            # The default handler warns of the mismatch that `match_publishers` then removes.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            raw=self._is_raw,
        )
