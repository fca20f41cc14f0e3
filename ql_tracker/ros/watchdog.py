"""Detects a DDS participant that receives nothing from a publisher that is sending.

Fast DDS can lose a running participant's shared-memory port, which all of its subscriptions
share. A temporary second participant tells that apart from an idle publisher.
"""

import threading
import time
from collections.abc import Sequence

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from ql_tracker.ros.inputs import AdaptiveSubscription

SILENCE_TIMEOUT_S = 4.0
MAX_PROBE_INTERVAL_S = 60.0
"""The interval between probes of an idle publisher doubles from the timeout up to this."""
PROBE_DURATION_S = 3.5
CONFIRMATION_TICK_COUNT = 3
"""Calls of `find_disconnected_topic` after a probe's message, in which the node can receive it."""


class ConnectionWatchdog:
    """Probes the streams that have a publisher, but no recent message."""

    def __init__(self, subscriptions: Sequence[AdaptiveSubscription]) -> None:
        self._subscriptions = subscriptions
        self._interval = SILENCE_TIMEOUT_S
        self._last_probe_time = time.monotonic()
        self._thread: threading.Thread | None = None
        self._stop_event = threading.Event()
        self._evidence: tuple[AdaptiveSubscription, int] | None = None
        """A subscription whose topic the probe received, and its message count before that."""
        self._tick_count = 0

    def find_disconnected_topic(self) -> str | None:
        """Return a topic that only the probe receives. Call this periodically."""
        now = time.monotonic()
        if self._evidence:
            subscription, message_count = self._evidence
            self._tick_count += 1
            if subscription.message_count > message_count:
                self._evidence, self._tick_count = None, 0
            return subscription.topic if self._tick_count > CONFIRMATION_TICK_COUNT else None
        silent = [
            subscription
            for subscription in self._subscriptions
            if subscription.is_stream
            and subscription.has_publisher
            and subscription.seconds_since_last_message > SILENCE_TIMEOUT_S
        ]
        if not silent:
            self._interval, self._last_probe_time = 1.0, now
        elif now - self._last_probe_time > self._interval and not (
            self._thread and self._thread.is_alive()
        ):
            self._interval = min(
                max(2 * self._interval, 2 * SILENCE_TIMEOUT_S), MAX_PROBE_INTERVAL_S
            )
            self._last_probe_time = now
            self._thread = threading.Thread(target=self._run_probe, args=(silent,))
            self._thread.start()
        return None

    def stop(self) -> None:
        """End any running probe."""
        self._stop_event.set()
        if self._thread:
            self._thread.join()

    def _run_probe(self, subscriptions: Sequence[AdaptiveSubscription]) -> None:
        context = rclpy.Context()
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        node = rclpy.create_node(
            "_ql_tracker_probe",
            context=context,
            enable_rosout=False,
            start_parameter_services=False,
        )
        received: list[tuple[AdaptiveSubscription, int]] = []
        for subscription in subscriptions:
            profile, evidence = subscription.profile, (subscription, subscription.message_count)
            node.create_subscription(
                profile.message_type,
                profile.topic,
                lambda _, evidence=evidence: received.append(evidence),
                profile.build_qos(1),
                raw=True,
            )
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(node)
        deadline = time.monotonic() + PROBE_DURATION_S
        while not (received or self._stop_event.is_set()) and time.monotonic() < deadline:
            executor.spin_once(timeout_sec=0.1)
        executor.shutdown()
        node.destroy_node()
        context.shutdown()
        context.destroy()
        self._evidence = next(iter(received), None)
