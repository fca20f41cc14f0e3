"""The fusion node on each autopilot's topics, and its output, over DDS."""

import socket

import numpy as np
import pytest
from autopilot_flight import PROJECT, Flight, create_message

PACKAGES = {"mavros": "mavros_msgs", "px4": "px4_msgs", "ardupilot": "geographic_msgs"}
mavlink = pytest.importorskip("pymavlink.dialects.v20.common")


def publish_flight(harness, flight, condition):
    """Publish a flight with the autopilots' QoS, without the messages that are not installed."""
    from rclpy.qos import qos_profile_sensor_data

    from ql_tracker.ros.inputs import import_message_type

    def create(type_name):
        message_type = import_message_type(type_name)
        return message_type() if message_type else create_message(type_name)

    publishers = {}
    messages = (
        (stamp, topic.lstrip("/"), message)
        for stamp, topic, message in flight.iter_messages(create)
        if not hasattr(message, "__msgtype__")
    )

    def publish_one_image_period():
        for _, topic, message in messages:
            if topic not in publishers:
                qos = qos_profile_sensor_data
                publishers[topic] = harness.probe.create_publisher(type(message), topic, qos)
            publishers[topic].publish(message)
            if topic == "target/detection":
                break

    return harness.wait_until(condition, publish_one_image_period)


def create_flight(interface, firmware):
    return Flight(interface, firmware, duration=100.0, epoch=10**9)


@pytest.mark.parametrize("interface", PACKAGES)
def test_target_fix_from_the_upstream_messages(harness, interface):
    pytest.importorskip(f"{PACKAGES[interface]}.msg")
    from sensor_msgs.msg import NavSatFix

    flight = create_flight(interface, "px4" if interface == "px4" else "ardupilot")
    fixes = harness.record_topic(NavSatFix, "target/fix")
    harness.start_node("fusion", autopilot__interface=interface)
    publish_flight(harness, flight, lambda: len(fixes) > 10)
    point = PROJECT[flight.firmware](flight.origin, fixes[-1].latitude, fixes[-1].longitude)
    np.testing.assert_allclose(point, flight.target[:2], atol=0.15)
    expected_altitude = np.nan if interface == "ardupilot" else 447
    np.testing.assert_allclose(fixes[-1].altitude, expected_altitude, atol=0.3)


def test_landing_target_on_a_mavlink_connection(harness):
    with socket.socket(type=socket.SOCK_DGRAM) as autopilot:
        autopilot.bind(("127.0.0.1", 0))
        autopilot.setblocking(False)
        harness.start_node(
            "fusion",
            autopilot__interface="ardupilot",
            ground__slope_std=0.0,
            output__mode="landing",
            output__connection=f"udpout:127.0.0.1:{autopilot.getsockname()[1]}",
        )

        def receive_target():
            try:
                (message,) = mavlink.MAVLink(None).parse_buffer(autopilot.recv(300))
            except BlockingIOError:
                return None
            return message.get_type() == "LANDING_TARGET" and message

        target = publish_flight(harness, create_flight("ardupilot", "ardupilot"), receive_target)
    assert (target.frame, target.distance) == (12, pytest.approx(31.5, abs=1.5))


@pytest.mark.parametrize("mode", ["landing", "follow"])
def test_output_through_mavros(harness, mode):
    messages = pytest.importorskip("mavros_msgs.msg")
    from rclpy.qos import qos_profile_sensor_data

    flight = create_flight("mavros", "px4")
    if mode == "landing":
        received = harness.record_topic(messages.LandingTarget, "mavros/landing_target/raw")
    else:
        received = harness.record_topic(
            messages.Mavlink, "uas1/mavlink_sink", qos_profile_sensor_data
        )
    parameters = {"autopilot__firmware": "px4", "output__mode": mode, "output__mavros_uas": "uas1"}
    harness.start_node("fusion", autopilot__interface="mavros", ground__slope_std=0.0, **parameters)
    publish_flight(harness, flight, lambda: len(received) > 5)
    last = received[-1]
    if mode == "landing":
        point = last.pose.position.x, last.pose.position.y
        assert last.frame == 1
    else:
        header = last.magic, last.len, 0, 0, last.seq, last.sysid, last.compid, last.msgid, 0, 0
        payload = np.array(last.payload64, "<u8").tobytes()[: last.len]
        packet = bytes(header) + payload + last.checksum.to_bytes(2, "little")
        (target,) = mavlink.MAVLink(None).parse_buffer(packet)
        point = PROJECT["px4"](flight.origin, target.lat / 1e7, target.lon / 1e7)
    np.testing.assert_allclose(point, flight.target[:2], atol=0.15)
