"""MAVLink 2 through pymavlink. Only HEARTBEAT, LANDING_TARGET and FOLLOW_TARGET are ever sent."""

import math
import time
from typing import Any

from ql_tracker.autopilot import frames
from ql_tracker.autopilot.output import MAV_FRAME_BODY_FRD, FollowTarget, LandingTarget
from ql_tracker.errors import Cause, InputError

MAV_COMP_ID_ONBOARD_COMPUTER = 191
FIRMWARE_BY_AUTOPILOT_ID = {3: "ardupilot", 12: "px4"}
POSITION_AND_VELOCITY_CAPABILITIES = 0b11
HEARTBEAT_PERIOD_S = 1.0
HEARTBEAT_TIMEOUT_S = 5.0
MAX_MESSAGES_PER_POLL = 500


class MavlinkEncoder:
    """Serializes targets, with consecutive sequence numbers."""

    def __init__(self, system_id: int) -> None:
        try:
            from pymavlink.dialects.v20 import common
        except ImportError:
            raise InputError(
                "this output needs pymavlink: pip install pymavlink pyserial", Cause.CONFIGURATION
            ) from None
        self._dialect: Any = common
        self._protocol = self._dialect.MAVLink(None, system_id, MAV_COMP_ID_ONBOARD_COMPUTER)

    def encode_target(self, target: LandingTarget | FollowTarget) -> bytes:
        """Return the packet of `target`."""
        if isinstance(target, FollowTarget):
            return self._pack_message(
                self._protocol.follow_target_encode(
                    target.stamp // 10**6,
                    POSITION_AND_VELOCITY_CAPABILITIES,
                    round(target.latitude * 1e7),
                    round(target.longitude * 1e7),
                    target.amsl_altitude,
                    frames.swap_ned_enu(target.velocity).tolist(),
                    acc=[0] * 3,
                    attitude_q=[0] * 4,
                    rates=[0] * 3,
                    position_cov=[0] * 3,
                    custom_state=0,
                )
            )
        convert = frames.swap_frd_flu if target.frame == MAV_FRAME_BODY_FRD else frames.swap_ned_enu
        x, y, z = convert(target.position).tolist()
        return self._pack_message(
            self._protocol.landing_target_encode(
                target.stamp // 1000,
                target_num=0,
                frame=target.frame,
                angle_x=0,
                angle_y=0,
                distance=target.distance,
                size_x=0,
                size_y=0,
                x=x,
                y=y,
                z=z,
                q=[1, 0, 0, 0],
                type=self._dialect.LANDING_TARGET_TYPE_VISION_OTHER,
                position_valid=1,
            )
        )

    def encode_heartbeat(self) -> bytes:
        """Return the packet that announces an onboard computer to MAVLink routers."""
        identity = self._dialect.MAV_TYPE_ONBOARD_CONTROLLER, self._dialect.MAV_AUTOPILOT_INVALID
        state = self._dialect.MAV_STATE_ACTIVE
        return self._pack_message(self._protocol.heartbeat_encode(*identity, 0, 0, state))

    def _pack_message(self, message: Any) -> bytes:
        packet = bytes(message.pack(self._protocol))
        self._protocol.seq = (self._protocol.seq + 1) % 256
        return packet


class MavlinkConnection:
    """An endpoint that is reopened after an error, and that identifies the firmware."""

    def __init__(self, url: str, system_id: int) -> None:
        self.firmware = "auto"
        """px4 or ardupilot, once its heartbeat has arrived."""
        self.error = ""
        """Why the autopilot may not be receiving; empty if there is no sign of that."""
        self._url, self._system_id, self._encoder = url, system_id, MavlinkEncoder(system_id)
        self._endpoint: Any = None
        self._sent_time = self._received_time = -math.inf

    def poll_messages(self) -> None:
        """Open the endpoint if needed, exchange heartbeats, and discard all other messages."""
        now = time.monotonic()
        try:
            if now - self._sent_time >= HEARTBEAT_PERIOD_S:
                self._sent_time = now
                self._maintain_endpoint(now)
                self._endpoint.write(self._encoder.encode_heartbeat())
            for _ in range(MAX_MESSAGES_PER_POLL if self._endpoint else 0):
                if (message := self._endpoint.recv_msg()) is None:
                    break
                if message.get_type() == "HEARTBEAT":
                    self._handle_heartbeat(message, now)
        except (OSError, ImportError, ValueError, OverflowError) as error:
            self._handle_error(error)

    def send_target(self, target: LandingTarget | FollowTarget) -> None:
        """Send `target`, if the endpoint is open."""
        try:
            if self._endpoint:
                self._endpoint.write(self._encoder.encode_target(target))
        except OSError as error:
            self._handle_error(error)

    def close(self) -> None:
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            endpoint.close()

    def _maintain_endpoint(self, now: float) -> None:
        from pymavlink import mavutil

        if self._endpoint and now - self._received_time > HEARTBEAT_TIMEOUT_S:
            self.error = f"no autopilot heartbeat on output.connection {self._url}"
            if not self._url.startswith("udp"):
                self.close()
        if self._endpoint is None:
            self._endpoint = mavutil.mavlink_connection(self._url, retries=0)
            self._received_time = now

    def _handle_heartbeat(self, message: Any, now: float) -> None:
        if firmware := FIRMWARE_BY_AUTOPILOT_ID.get(message.autopilot):
            self.firmware, self._received_time, self.error = firmware, now, ""
            if message.get_srcSystem() == self._system_id:
                self.error = f"output.system_id must differ from the vehicle's, {self._system_id}"

    def _handle_error(self, error: Exception) -> None:
        self.error = f"cannot use output.connection {self._url}: {error}"
        self.close()
