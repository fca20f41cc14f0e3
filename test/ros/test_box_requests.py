"""The box tracker's requests: a box on a topic or in a parameter, and a point chosen in rviz."""

import itertools

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PointStamped
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image, RegionOfInterest

from ql_tracker.messages.fields import read_vector, set_header, write_vector
from ql_tracker.messages.images import write_image
from ql_tracker_msgs.msg import PixelDetection


def test_detector_follows_each_type_of_request(harness, rng):
    pixels = rng.integers(90, 110, (240, 320, 3), dtype=np.uint8)
    for center, color in (
        ((60, 60), (220, 30, 30)),
        ((160, 180), (30, 30, 220)),
        ((260, 70), (0, 0, 0)),
    ):
        cv2.circle(pixels, center, 14, color, -1)
    harness.start_node("detector", model="box")
    detections = harness.record_topic(PixelDetection, "target/detection")
    image_publisher = harness.probe.create_publisher(Image, "camera/image_raw", 5)
    stamps = itertools.count(10**12, 10**8)

    def publish_image():
        write_image(message := set_header(Image(), next(stamps), "optical"), pixels)
        image_publisher.publish(message)

    def wait_for_pixel(expected, topic="", request=None):
        if request:
            publisher = harness.probe.create_publisher(type(request), topic, 5)
            harness.wait_until(publisher.get_subscription_count)
            publisher.publish(request)
        return harness.wait_until(
            lambda: (
                detections and np.hypot(*(detections[-1].pixel - expected)) < 3 and detections[-1]
            ),
            publish_image,
        )

    assert harness.wait_for_diagnostic("detector", "no object to follow", publish_image)
    box = RegionOfInterest(x_offset=45, y_offset=45, width=31, height=31)
    assert wait_for_pixel((60, 60), "target/box", box).confidence > 0.5
    write_vector((selection := PointStamped()).point, np.array([165.0, 176, 0]))
    assert wait_for_pixel((160, 180), "target/pixel", selection).confidence > 0.5
    parameter = Parameter("box", value=[245, 55, 31, 31]).to_parameter_msg()
    request = SetParameters.Request(parameters=[parameter])
    response = harness.call_service(SetParameters, "detector/set_parameters", request)
    assert response.results[0].successful
    assert wait_for_pixel((260, 70)).confidence > 0.5


def test_fusion_projects_the_selected_point(drone, harness):
    drone = drone()
    pixels = harness.record_topic(PointStamped, "target/pixel")
    drone.publish_calibration()
    drone.fly(0, 1)
    write_vector((selection := PointStamped()).point, drone.target)
    publisher = drone.connect_publisher(PointStamped, "target/select")
    message = harness.wait_until(lambda: pixels, lambda: publisher.publish(selection))[-1]
    seconds = message.header.stamp.sec + message.header.stamp.nanosec / 1e9 - drone.epoch
    expected = drone.project_point(seconds, drone.target)
    assert read_vector(message.point)[:2] == pytest.approx(expected, abs=0.5)
