"""ArduCopter's software-in-the-loop simulator, advanced in lockstep.

The simulator blocks before each physics step until its "ride-along" JSON peer has sent a packet,
and then sends that peer the true state, so a slow machine adds no latency. The firmware's own
threads still make two runs of one seed differ.
"""

import json
import math
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as dialect

from ql_tracker.autopilot.frames import convert_ned_attitude, swap_frd_flu, swap_ned_enu
from ql_tracker.gaussian import Array

HOME = (47.0, 8.0, 400.0)
"""Latitude, longitude and altitude above mean sea level."""
PHYSICS_RATE_HZ, TICK_RATE_HZ = 800, 100
GROUND_STATION_ADDRESS, RIDE_ALONG_ADDRESS = ("127.0.0.1", 5760), ("127.0.0.1", 9012)
COMPANION_URL = "tcp:127.0.0.1:5762"
SERVO_PACKET = struct.pack("<HHI16H", 18458, PHYSICS_RATE_HZ, 0, *[0] * 16)
TIMEOUT_S = 60
REST_POSITION = np.array([0.0, 0.0, 0.1])
"""Where the simulator puts a vehicle that stands on the ground."""


class TrueState(NamedTuple):
    """The simulated vehicle, east-north-up from home."""

    time: float
    position: Array
    velocity: Array
    orientation: Array
    angular_velocity: Array
    """In body axes."""


class Firmware:
    """The ground station's link to a running simulator."""

    def __init__(self, link: socket.socket, ride_along: socket.socket) -> None:
        self._link, self._ride_along = link, ride_along
        self.mav = dialect.MAVLink(self, srcSystem=255)
        self.mav.robust_parsing = True
        self.latest: dict[str, Any] = {}
        """The newest message of each type."""

    def write(self, packet: bytes) -> None:
        self._link.sendall(packet)

    def advance_tick(self) -> tuple[TrueState, list[Any]]:
        """Run one tick, and return the state after it and the MAVLink messages sent during it."""
        step_count = PHYSICS_RATE_HZ // TICK_RATE_HZ
        for _ in range(step_count):
            self._ride_along.sendto(SERVO_PACKET, RIDE_ALONG_ADDRESS)
        state = json.loads([self._ride_along.recv(1024) for _ in range(step_count)][-1])
        try:
            messages = self.mav.parse_buffer(self._link.recv(65536, socket.MSG_DONTWAIT)) or []
        except BlockingIOError:
            messages = []
        self.latest |= {message.get_type(): message for message in messages}
        true_state = TrueState(
            state["timestamp"],
            swap_ned_enu(state["position"]) - REST_POSITION,
            swap_ned_enu(state["velocity"]),
            convert_ned_attitude(np.roll(state["quaternion"], -1)),
            swap_frd_flu(state["imu"]["gyro"]),
        )
        return true_state, messages

    def send_command(self, name: str, *parameters: float) -> None:
        command = getattr(dialect, f"MAV_CMD_{name}")
        self.mav.command_long_send(1, 1, command, 0, *parameters, *[0] * (7 - len(parameters)))

    def set_mode(self, name: str) -> None:
        self.send_command("DO_SET_MODE", 1, getattr(dialect, f"COPTER_MODE_{name}"))

    def set_parameter(self, name: str, value: float) -> None:
        self.mav.param_set_send(1, 1, name.encode(), value, dialect.MAV_PARAM_TYPE_REAL32)

    def request_message(self, name: str, rate_hz: float) -> None:
        message_id = getattr(dialect, f"MAVLINK_MSG_ID_{name}")
        self.send_command("SET_MESSAGE_INTERVAL", message_id, 1e6 / rate_hz)


@contextmanager
def run_firmware(program: Path, parameters: Mapping[str, float], yaw: float) -> Iterator[Firmware]:
    """Start the simulator with a heading of `yaw` radians from north, and stop it afterwards."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("the simulator opens ports: it needs a namespace with only loopback")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lines = [f"{name} {value}\n" for name, value in parameters.items()]
        (directory / "defaults.parm").write_text("".join(lines))
        home = ",".join(map(str, (*HOME, math.degrees(yaw))))
        options = (
            f"--model + --speedup 1000 --slave 1 --wipe --home {home} --defaults defaults.parm"
        )
        process = subprocess.Popen(
            [program, *options.split()],
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        link = stack.enter_context(_connect_link())
        ride_along = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        ride_along.settimeout(TIMEOUT_S)
        yield Firmware(link, ride_along)


def _connect_link() -> socket.socket:
    for _ in range(10 * TIMEOUT_S):
        try:
            link = socket.create_connection(GROUND_STATION_ADDRESS)
        except ConnectionRefusedError:
            time.sleep(0.1)
        else:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return link
    raise TimeoutError(f"the simulator did not open {GROUND_STATION_ADDRESS}")
