"""Sends the target to the autopilot, through MAVROS or on a MAVLink connection."""

import struct
from typing import Any

from rclpy.qos import qos_profile_sensor_data

from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.autopilot.mavlink import MavlinkConnection, MavlinkEncoder
from ql_tracker.autopilot.output import FollowTarget, LandingTarget, TargetOutput
from ql_tracker.errors import Cause, InputError
from ql_tracker.messages.fields import set_header, write_vector
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.ros.inputs import import_message_type
from ql_tracker.ros.node import SettingsNode

POLL_PERIOD_S = 0.1
MAVLINK_HEADER = struct.Struct("<7B")
MAVLINK_HEADER_FIELDS = ("magic", "len", "incompat_flags", "compat_flags", "seq", "sysid", "compid")


class MavrosConnection:
    """Publishes a landing target to MAVROS's plugin, and a follow target as a MAVLink frame."""

    def __init__(self, node: SettingsNode[FusionSettings], firmware: str) -> None:
        self.firmware, self._node, output = firmware, node, node.settings.output
        is_landing = output.mode == "landing"
        if is_landing and firmware == "auto":
            raise InputError(
                "a landing target through MAVROS needs autopilot.firmware: px4 or ardupilot",
                Cause.CONFIGURATION,
            )
        self._message_type = import_message_type(
            "mavros_msgs/msg/LandingTarget" if is_landing else "mavros_msgs/msg/Mavlink"
        )
        if self._message_type is None:
            raise InputError(
                "output.connection is mavros, but mavros_msgs is not installed: install it, or "
                "name a MAVLink endpoint",
                Cause.CONFIGURATION,
            )
        if is_landing:
            autopilot = node.settings.autopilot
            prefix = autopilot.prefix.rstrip("/") if autopilot.interface == "mavros" else ""
            topic = f"{prefix or 'mavros'}/landing_target/raw"
            self._publisher = node.create_reliable_publisher(self._message_type, topic)
        else:
            self._encoder = MavlinkEncoder(output.system_id)
            self._publisher = node.create_reliable_publisher(
                self._message_type, f"{output.mavros_uas}/mavlink_sink", qos_profile_sensor_data
            )

    @property
    def error(self) -> str:
        """Why the autopilot is not receiving; empty if there is no sign of that."""
        if self._publisher.get_subscription_count():
            return ""
        is_landing = self._node.settings.output.mode == "landing"
        remedy = (
            "set listen_lt of MAVROS's landing_target" if is_landing else "set output.mavros_uas"
        )
        return f"nobody subscribes to {self._publisher.topic_name}: {remedy}"

    def send_target(self, target: LandingTarget | FollowTarget) -> None:
        message = set_header(self._message_type(), target.stamp, "")
        if isinstance(target, LandingTarget):
            # `frame` is passed on as MAVLink's number; the message's own constants differ.
            message.frame, message.distance = target.frame, target.distance
            message.type = message.VISION_OTHER
            write_vector(message.pose.position, target.position)
        else:
            write_mavlink_frame(message, self._encoder.encode_target(target))
        self._publisher.publish(message)


def write_mavlink_frame(message: Any, packet: bytes) -> None:
    """Fill a `mavros_msgs/Mavlink` from an unsigned MAVLink 2 `packet`."""
    for name, value in zip(MAVLINK_HEADER_FIELDS, MAVLINK_HEADER.unpack_from(packet), strict=True):
        setattr(message, name, value)
    message.framing_status = message.FRAMING_OK
    message.msgid = int.from_bytes(packet[7:10], "little")
    message.checksum = int.from_bytes(packet[-2:], "little")
    payload = packet[10:-2]
    message.payload64 = [
        int.from_bytes(payload[start : start + 8], "little") for start in range(0, len(payload), 8)
    ]


class AutopilotOutput:
    """Sends after each odometry sample."""

    def __init__(self, node: SettingsNode[FusionSettings], bridge: AutopilotBridge) -> None:
        settings = node.settings.output
        self.sent_count = 0
        self._bridge = bridge
        self._output = TargetOutput(settings, bridge.drone.tracker, bridge.georeference)
        self._connection: MavrosConnection | MavlinkConnection
        if settings.connection == "mavros":
            self._connection = MavrosConnection(node, bridge.firmware)
        else:
            self._connection = MavlinkConnection(settings.connection, settings.system_id)
            node.create_steady_timer(POLL_PERIOD_S, self._connection.poll_messages)
        bridge.on_odometry = self._send_target

    def get_problem(self) -> str:
        """Return why the autopilot is not getting the target; empty if it is."""
        if error := self._connection.error:
            return error
        reason = self._output.withheld_reason
        return reason and f"the target is withheld from the autopilot: {reason}"

    def close(self) -> None:
        if isinstance(self._connection, MavlinkConnection):
            self._connection.close()

    def _send_target(self) -> None:
        firmware = self._bridge.firmware
        if target := self._output.build_target(
            self._connection.firmware if firmware == "auto" else firmware
        ):
            self._connection.send_target(target)
            self.sent_count += 1
