"""What the nodes share: startup and shutdown, parameters, subscriptions and diagnostics."""

import contextlib
import gc
import operator
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import cv2
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.qos import QoSProfile

from ql_tracker.errors import Cause, Diagnostic, InputError, InputWarning
from ql_tracker.messages.diagnostics import DiagnosticLog
from ql_tracker.messages.fields import set_header
from ql_tracker.parameter_file import match_node_name, parse_ros_arguments
from ql_tracker.ros.inputs import AdaptiveSubscription, import_message_type
from ql_tracker.ros.startup import start_ros
from ql_tracker.ros.watchdog import ConnectionWatchdog
from ql_tracker.settings import (
    BUILTIN_PARAMETERS,
    ParameterSpec,
    Settings,
    apply_overrides,
    get_parameter_specs,
    select_drone_parameters,
    select_parameters,
)

TFMessage = import_message_type("tf2_msgs/msg/TFMessage")
"""None where tf2 is not installed, as among the ROS wheels."""

S = TypeVar("S", bound=Settings)

STARTUP_TIMEOUT_S = 8.0
"""The time that other nodes have to start before their absence is logged."""
MATCHING_PERIOD_S = 0.2
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def create_ros_message(type_name: str) -> Any:
    """Create an empty message of a type such as `nav_msgs/msg/Odometry`."""
    return import_message_type(type_name)()


class SettingsNode(Node, Generic[S]):
    """A node whose parameters are the fields of a `Settings` dataclass."""

    def __init__(self, name: str, defaults: S, previous: "SettingsNode[S] | None" = None) -> None:
        """A `previous` node, which lost its connection, passes on its settings and diagnostics."""
        super().__init__(name)
        self.stopping = False
        self.is_disconnected = False
        self.diagnostics: DiagnosticLog = previous.diagnostics if previous else DiagnosticLog()
        self.inputs: list[AdaptiveSubscription] = []
        self.watchdog = ConnectionWatchdog(self.inputs)
        self._start_time = time.monotonic()
        self._logged_times: dict[tuple[Cause, str], float] = {}
        settings = self._read_settings(defaults)
        self.settings: S = previous.settings if previous else settings
        for key, spec in get_parameter_specs(type(defaults)).items():
            value = operator.attrgetter(key)(self.settings)
            descriptor = ParameterDescriptor(
                description=spec.description,
                additional_constraints=_describe_constraints(spec),
                read_only=not spec.dynamic,
                dynamic_typing=True,  # Accepts 1 for 1.0; the settings check the type.
            )
            self.declare_parameter(
                key, list(value) if isinstance(value, tuple) else value, descriptor
            )
        self.add_on_set_parameters_callback(self._on_parameters)

    def update_settings(self, settings: S) -> None:
        """Apply changed parameters."""
        self.settings = settings

    def create_reliable_publisher(
        self, message_type: type, topic: str, qos: QoSProfile | int = 10
    ) -> Publisher:
        """Create a publisher without the event handlers that slow each executor iteration."""
        callbacks = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_publisher(message_type, topic, qos, event_callbacks=callbacks)

    def create_adaptive_subscription(
        self, topic: str, message_type: type, callback: Callable[[Any], object], **options: Any
    ) -> AdaptiveSubscription:
        """Subscribe, and keep matching the publishers. `options` are `AdaptiveSubscription`'s."""
        if not self.inputs:
            self.create_steady_timer(MATCHING_PERIOD_S, self._check_inputs)
        self.inputs.append(
            AdaptiveSubscription(
                self, topic, message_type, callback, self._reject_message, **options
            )
        )
        return self.inputs[-1]

    def create_steady_timer(self, period: float, callback: Callable[[], None]) -> None:
        """Create a timer on the wall clock, which runs whether or not /clock is published."""
        self.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def start_diagnostics(
        self, get_diagnostics: Callable[[], tuple[Diagnostic | None, dict[str, Any]]]
    ) -> None:
        """Publish the current problem, if any, and named values, once a second."""
        publisher = self.create_reliable_publisher(DiagnosticArray, "/diagnostics")

        def publish_diagnostics() -> None:
            problem, values = get_diagnostics()
            log = self.diagnostics
            problem = log.get_current() or problem
            values |= {f"dropped: {cause.value}": count for cause, count in log.counts.items()}
            values |= {f"warning {n}": w.message for n, w in enumerate(log.warnings, start=1)}
            shown = problem or next(iter(log.warnings), None)
            values["cause"] = shown.cause.value if shown else ""
            status = DiagnosticStatus(
                level=DiagnosticStatus.WARN if shown else DiagnosticStatus.OK,
                name=self.get_fully_qualified_name()[1:],
                hardware_id="ql_tracker",
                message=shown.message if shown else "ok",
                values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
            )
            now = self.get_clock().now().nanoseconds
            publisher.publish(set_header(DiagnosticArray(status=[status]), now, ""))
            is_started = time.monotonic() - self._start_time > STARTUP_TIMEOUT_S
            for diagnostic in filter(
                None, [problem if is_started else log.get_current(), *log.warnings]
            ):
                self._log_once(diagnostic)

        self.create_steady_timer(1.0, publish_diagnostics)

    @contextlib.contextmanager
    def record_warnings(self, cause: Cause) -> Iterator[None]:
        """Add each `InputWarning` of the block to the diagnostics, and log it."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", InputWarning)
            yield
        for warning in caught:
            if warning.category is InputWarning:
                self.diagnostics.add_warning(cause, str(warning.message))
                self._log_once(Diagnostic(cause, str(warning.message)))

    def spin(self, executor: SingleThreadedExecutor) -> None:
        """Run callbacks until the node is stopped or disconnected."""
        while not (self.stopping or self.is_disconnected):
            executor.spin_once()

    def read_drone_parameters(self, namespace: str) -> dict[str, Any]:
        """Return the values that the parameter files give only to one drone's namespace."""
        blocks, _ = parse_ros_arguments(sys.argv)
        return select_drone_parameters(
            blocks, self.get_fully_qualified_name(), namespace, type(self.settings)
        )

    def _read_settings(self, defaults: S) -> S:
        blocks, _ = parse_ros_arguments(sys.argv)
        full_name = self.get_fully_qualified_name()
        # Unlike a file's wildcard block, `-p` cannot be meant for another node.
        assignments, _ = parse_ros_arguments(sys.argv, should_read_files=False)
        own_block = {full_name: assignments.get("/**", {})}
        with self.record_warnings(Cause.CONFIGURATION):
            values = select_parameters(own_block, full_name)
            values |= select_parameters(blocks, full_name, type(defaults))
            settings = apply_overrides(defaults, values)
        for pattern, block in blocks.items():
            if "use_sim_time" in block and match_node_name(pattern, full_name):
                if not isinstance(value := block["use_sim_time"], bool):
                    raise InputError(f"use_sim_time must be true or false, not {value!r}")
                self.set_parameters([Parameter("use_sim_time", value=value)])
        return settings

    def _check_inputs(self) -> None:
        for subscription in self.inputs:
            subscription.match_publishers()
        if topic := self.watchdog.find_disconnected_topic():
            self.get_logger().warning(f"{topic} is being sent but not received; reconnecting")
            self.is_disconnected = True

    def _reject_message(self, topic: str, error: Exception) -> None:
        self.diagnostics.record_error(topic, error)
        if not isinstance(error, InputError):
            self.get_logger().error(traceback.format_exc(), throttle_duration_sec=10)

    def _log_once(self, diagnostic: Diagnostic) -> None:
        """Log a problem when it starts, however its numbers change while it lasts."""
        now = time.monotonic()
        recent = {key: logged for key, logged in self._logged_times.items() if now - logged < 10}
        if diagnostic.key not in recent:
            self.get_logger().warning(diagnostic.message)
        self._logged_times = recent | {diagnostic.key: now}

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        values = {p.name: p.value for p in parameters if not p.name.startswith(BUILTIN_PARAMETERS)}
        try:
            self.update_settings(apply_overrides(self.settings, values))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)


def _describe_constraints(spec: ParameterSpec) -> str:
    if spec.choices:
        return "one of " + ", ".join(spec.choices)
    bounds = {"at least": spec.minimum, "at most": spec.maximum}
    return ", ".join(f"{name} {bound:g}" for name, bound in bounds.items() if bound is not None)


def run_node(create_node: Callable[..., SettingsNode]) -> None:
    """Run a node until SIGINT or SIGTERM. Invalid settings exit with one line and status 1.

    A node that loses its connection is replaced by `create_node(previous)`, in a new participant.
    """
    cv2.setNumThreads(1)
    node: SettingsNode | None = None
    while node is None or not node.stopping:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        try:
            start_ros()
            node = create_node(node) if node else create_node()
        except InputError as error:
            sys.exit(f"ql_tracker: {error}")
        _spin_node(node)
    # Ctrl-C under `ros2 launch` arrives twice, and the second may find Python already closing.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _spin_node(node: SettingsNode) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: setattr(node, "stopping", True))
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    gc.freeze()  # A collection over all the imported modules would delay a frame.
    node.get_logger().info("ready")
    try:
        node.spin(executor)
    finally:
        node.watchdog.stop()
    executor.shutdown()
    node.destroy_node()
    rclpy.shutdown()
