"""What is sent to the autopilot, decoded from the packets."""

import socket
import time
from dataclasses import replace

import numpy as np
import pytest
from autopilot_flight import ENU_FROM_NED, ORIGIN_AMSL, PROJECT, Flight, create_message

from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.autopilot.mavlink import MavlinkConnection, MavlinkEncoder
from ql_tracker.autopilot.output import LandingTarget, TargetOutput
from ql_tracker.errors import InputError
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.settings import apply_overrides

mavlink = pytest.importorskip("pymavlink.dialects.v20.common")


def run_output(flight, mode, is_kept=lambda stamp, topic: True, **parameters):
    """Return the decoded messages, and the output."""
    parameters |= {"autopilot.interface": flight.interface, "output.mode": mode}
    parameters |= {"ground.slope_std": 0.0}
    settings = apply_overrides(FusionSettings(), parameters)
    adapter = MessageAdapter(settings)
    bridge = AutopilotBridge(adapter.drones[0], lambda: 0)
    output, targets = TargetOutput(settings.output, adapter.tracker, bridge.georeference), []
    bridge.on_odometry = lambda: targets.append(output.build_target(flight.firmware))
    handlers = {f"/{entry.topic}": entry.handle_message for entry in bridge.get_inputs()}
    for stamp, topic, message in flight.iter_messages(create_message):
        if is_kept(stamp - flight.epoch, topic):
            handlers[topic.removesuffix("_v1")](message)
    packets = map(MavlinkEncoder(200).encode_target, filter(None, targets))
    return mavlink.MAVLink(None).parse_buffer(b"".join(packets)) or [], output


@pytest.mark.parametrize("interface", ["mavros", "ardupilot"])
def test_ardupilot_gets_a_body_vector_from_30_m(interface):
    flight = Flight(interface)
    messages, _ = run_output(flight, "landing")
    last = messages[-1]
    position, _, body, _ = flight.get_true_state((last.time_usec * 1000 - flight.epoch) / 1e9)
    expected = body.inv().apply(ENU_FROM_NED @ (flight.target - position))
    assert len(messages) > 50
    assert (last.frame, last.position_valid) == (mavlink.MAV_FRAME_BODY_FRD, 1)
    np.testing.assert_allclose([last.x, last.y, last.z], expected, atol=0.15)
    assert last.distance == pytest.approx(np.linalg.norm([last.x, last.y, last.z]))


def test_px4_gets_a_local_point():
    flight = Flight("px4", "px4")
    last = run_output(flight, "landing")[0][-1]
    assert last.frame == mavlink.MAV_FRAME_LOCAL_NED
    np.testing.assert_allclose([last.x, last.y, last.z], ENU_FROM_NED @ flight.target, atol=0.15)


@pytest.mark.parametrize(
    ("interface", "firmware"), [("mavros", "px4"), ("px4", "px4"), ("ardupilot", "ardupilot")]
)
def test_follow_target_is_in_the_firmwares_projection(interface, firmware):
    flight = Flight(interface, firmware)
    last = run_output(flight, "follow")[0][-1]
    point = PROJECT[firmware](flight.origin, last.lat / 1e7, last.lon / 1e7)
    np.testing.assert_allclose(point, flight.target[:2], atol=0.1)
    assert last.alt == pytest.approx(ORIGIN_AMSL, abs=0.2)
    assert (last.est_capabilities, last.get_srcSystem()) == (3, 200)


def test_nothing_is_sent_while_coasting():
    flight = Flight("mavros", duration=4.0)
    messages, output = run_output(
        flight, "landing", lambda age, topic: topic != "/target/detection" or age < 1.5e9
    )
    assert 1.3e9 < messages[-1].time_usec * 1000 - flight.epoch < 2.6e9
    assert "coasting" in output.withheld_reason


def test_an_uncertain_target_is_withheld_with_its_reason():
    messages, output = run_output(Flight("mavros"), "landing", **{"output.max_std_fraction": 0.0})
    assert not messages
    assert "output.max_std_fraction" in output.withheld_reason


def test_following_needs_a_sea_level_altitude():
    def is_kept(_, topic):
        return "gpsstatus" not in topic

    messages, output = run_output(Flight("mavros"), "follow", is_kept)
    assert not messages
    messages, _ = run_output(
        Flight("mavros"), "follow", is_kept, **{"autopilot.geoid_height": 47.0}
    )
    assert "autopilot.geoid_height" in output.withheld_reason
    assert messages[-1].alt == pytest.approx(ORIGIN_AMSL, abs=0.2)


def test_connection_identifies_the_firmware_and_sends_no_command():
    with socket.socket(type=socket.SOCK_DGRAM) as autopilot:
        autopilot.bind(("127.0.0.1", 0))
        autopilot.settimeout(10)
        connection = MavlinkConnection(f"udpout:127.0.0.1:{autopilot.getsockname()[1]}", 200)
        connection.poll_messages()
        heartbeat, address = autopilot.recvfrom(300)
        protocol = mavlink.MAVLink(None, 1, 1)
        reply = protocol.heartbeat_encode(2, mavlink.MAV_AUTOPILOT_PX4, 0, 0, 4)
        connection.send_target(LandingTarget(0, 1, np.ones(3), 1.0))
        received = protocol.parse_buffer(heartbeat + autopilot.recv(300))
        autopilot.sendto(reply.pack(protocol), address)
        for _ in range(1000):
            connection.poll_messages()
            if connection.firmware != "auto":
                break
            time.sleep(0.01)
        connection.close()
    assert connection.firmware == "px4"
    assert [message.get_type() for message in received] == ["HEARTBEAT", "LANDING_TARGET"]


def test_a_refused_connection_is_reported():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        connection = MavlinkConnection(f"tcp:127.0.0.1:{unlistening.getsockname()[1]}", 200)
        connection.poll_messages()
    assert "cannot use output.connection" in connection.error


def test_output_is_off_by_default_and_takes_only_endpoints():
    assert FusionSettings().output.mode == "none"
    with pytest.raises(InputError, match=r"output\.connection must be"):
        replace(FusionSettings().output, connection="flight.tlog")


def test_gimbal_stays_in_use_after_a_parameter_change():
    flight = Flight("mavros", gimbal_flags=32, duration=0.5)
    settings = apply_overrides(FusionSettings(), {"autopilot.interface": "mavros"})
    adapter = MessageAdapter(settings)
    inputs = AutopilotBridge(adapter.drones[0], lambda: 0).get_inputs()
    handlers, estimates = {f"/{entry.topic}": entry.handle_message for entry in inputs}, []
    for _, topic, message in flight.iter_messages(create_message):
        if topic == "/target/detection":
            adapter.update_settings(settings)
        estimates += handlers[topic](message) or []
    np.testing.assert_allclose(estimates[-1].position.mean, flight.target, atol=0.3)
