"""The detector node, with various camera drivers."""

import array
import itertools

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from ql_tracker.messages.fields import read_stamp, set_header
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker_msgs.msg import PixelDetection

STAMPS = itertools.count(10**12, 10**10)
"""Ten seconds apart, so that no image's search is steered by the one before."""


@pytest.fixture(scope="module")
def frame():
    return next(Simulation(SimulatorSettings(seed=2)).iter_frames())


def build_image(pixels, encoding, padding=0):
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)))
    return Image(
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=int(pixels.dtype.byteorder == ">"),
        step=rows.shape[1],
        data=array.array("B", rows.tobytes()),
    )


def encode_yuv422(rgb, luma):
    """With the luma in byte `luma` of each pair."""
    y, cr, cb = np.moveaxis(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb).astype(float), -1, 0)
    chroma = np.stack([cb[:, ::2] + cb[:, 1::2], cr[:, ::2] + cr[:, 1::2]], -1).reshape(y.shape) / 2
    planes = [128 + (chroma - 128) * 224 / 255, 16 + y * 219 / 255]
    return np.dstack(planes if luma else planes[::-1]).round().astype(np.uint8)


@pytest.fixture
def camera(harness):
    """Starts the detector; `camera()` connects a driver, and gives a function that detects."""
    harness.start_node("detector")
    detections = harness.record_topic(PixelDetection, "target/detection")

    def connect(message_type=Image, topic="camera/image_raw", qos=5):
        publisher = harness.probe.create_publisher(message_type, topic, qos)

        def detect(message):
            stamp = read_stamp(set_header(message, next(STAMPS), "optical"))
            answer = lambda: next((d for d in detections if read_stamp(d) == stamp), None)  # noqa: E731
            return harness.wait_until(answer, lambda: publisher.publish(message))

        detect.publisher = publisher
        return detect

    return connect


def test_encodings_give_the_same_detection(camera, harness, frame):
    detect, rgb = camera(), frame.image
    annotated_images = harness.record_topic(Image, "target/image", 1)
    clean = detect(build_image(rgb, "rgb8"))
    assert clean.pixel == pytest.approx(frame.pixel, abs=3)
    assert clean.confidence > 0.5 and clean.header.frame_id == "optical"
    assert 0 < clean.noise_covariance[0] < clean.covariance[0]
    for message, tolerance in [
        (build_image(rgb[..., ::-1], "bgr8", padding=13), 0.05),
        (build_image((rgb.astype(int) * 257 // 256 * 256).astype(">u2"), "rgb16"), 0.1),
        (build_image(encode_yuv422(rgb, 1), "yuv422"), 0.5),
        (build_image(encode_yuv422(rgb, 0), "yuv422_yuy2", padding=64), 0.5),
    ]:
        assert detect(message).pixel == pytest.approx(clean.pixel, abs=tolerance), message.encoding
    assert harness.wait_until(lambda: annotated_images)[-1].encoding == "rgb8"


def test_driver_may_restart_as_best_effort_or_compressed(camera, harness, frame):
    jpeg = array.array("B", cv2.imencode(".jpg", frame.image[..., ::-1])[1].tobytes())
    for driver, message in [
        ({"qos": qos_profile_sensor_data}, build_image(frame.image, "rgb8")),
        (
            {"message_type": CompressedImage, "topic": "camera/image_raw/compressed"},
            CompressedImage(format="jpeg", data=jpeg),
        ),
        ({}, build_image(frame.image, "rgb8")),
    ]:
        detect = camera(**driver)
        assert detect(message).pixel == pytest.approx(frame.pixel, abs=3)
        harness.probe.destroy_publisher(detect.publisher)


def test_4k_and_an_empty_scene(camera, frame):
    detect = camera()
    large = np.full((2160, 3840, 3), np.median(frame.image, axis=(0, 1)), np.uint8)
    assert detect(build_image(large[:480, :640], "rgb8")).confidence == 0
    large[1500:1980, 3000:3640] = frame.image
    assert detect(build_image(large, "rgb8")).pixel - [3000, 1500] == pytest.approx(
        frame.pixel, abs=3
    )


def test_invalid_and_lost_images_are_diagnosed(camera, harness, frame):
    harness.wait_for_diagnostic("detector", "nobody publishes")
    detect = camera()
    infos = harness.probe.create_publisher(CameraInfo, "camera/camera_info", 10)
    lost = harness.wait_for_diagnostic(
        "detector",
        "loses frames",
        lambda: infos.publish(set_header(CameraInfo(), next(STAMPS), "")),
    )
    assert "FASTRTPS_DEFAULT_PROFILES_FILE" in lost.message
    for message, expected_message in [
        (build_image(frame.image, "h264"), "unknown image encoding"),
        (build_image(frame.image[:8, :8], "rgb8"), "8x8"),
        (build_image(np.full((64, 64), np.nan, np.float32), "32FC1"), "must be finite"),
    ]:
        message.header.frame_id = "optical"
        harness.wait_for_diagnostic(
            "detector", expected_message, lambda m=message: detect.publisher.publish(m)
        )
    assert detect(build_image(frame.image, "rgb8")).confidence > 0.5


def test_stalled_detector_skips_to_the_newest_frame(camera, harness, frame):
    psutil = pytest.importorskip("psutil")
    detect, message = camera(qos=50), build_image(frame.image[:64, :64], "rgb8")
    detect(message)
    process = psutil.Process(harness.processes["detector"].pid)
    slow = build_image(np.tile(frame.image, (4, 6, 1)), "rgb8")
    detect.publisher.publish(set_header(slow, next(STAMPS), "optical"))
    process.suspend()
    stamps = [next(STAMPS) for _ in range(40)]
    for stamp in stamps:
        detect.publisher.publish(set_header(message, stamp, "optical"))
    process.resume()
    received = harness.received["target/detection"]
    harness.wait_until(lambda: read_stamp(received[-1]) == stamps[-1])
    assert sum(read_stamp(detection) in stamps for detection in received) < 20
