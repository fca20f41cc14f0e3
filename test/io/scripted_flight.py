"""A short flight over a parked target, as a list of messages that a test may corrupt.

The geometry is independent of the package's. Each image is tiny and carries the target's pixel in
its first two values, which `PixelReader` returns in the place of a detector.
"""

import csv
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ql_tracker.io.bag_writer import open_bag
from ql_tracker.messages.definitions import create_message
from ql_tracker.messages.fields import set_header, write_quaternion, write_vector
from ql_tracker.messages.images import write_image
from ql_tracker.types import Candidate, Scan

WIDTH, HEIGHT = 64, 48
K = np.array([[50.0, 0, 31.5], [0, 50, 23.5], [0, 0, 1]])
NADIR = Rotation.from_matrix([[0, -1, 0], [-1, 0, 0], [0, 0, -1]])
TARGET = np.array([7.0, -4.0, 0.0])
PIXEL_STD = 0.1
START_TIME = 1000.0
ODOMETRY, INFO, IMAGE = "/drone/odom", "/camera/camera_info", "/camera/image_raw"


class PixelReader:
    """Replaces `Detector`."""

    def __init__(self, settings=None):
        self.settings = settings

    def detect(self, image, stamp):
        pixel = image[0, :2].astype(float)
        is_visible = 0 < pixel[0] < WIDTH and 0 < pixel[1] < HEIGHT
        return Scan(stamp, (Candidate(pixel, np.eye(2) * PIXEL_STD**2, 0.99),) * bool(is_visible))


@dataclass
class Event:
    """A message, and the flight time at which it is recorded."""

    time: float
    topic: str
    message: Any


def get_stamp(time):
    return round((START_TIME + time) * 1e6) * 1000


def create_stamped(type_name, time, frame_id):
    return set_header(create_message(type_name), get_stamp(time), frame_id)


def build_transform(time, parent, child, rotation, position=(0, 0, 0), topic="/tf"):
    transform = create_stamped("geometry_msgs/msg/TransformStamped", time, parent)
    transform.child_frame_id = child
    write_vector(transform.transform.translation, position)
    write_quaternion(transform.transform.rotation, rotation.as_quat())
    message = create_message("tf2_msgs/msg/TFMessage")
    message.transforms = [transform]
    return Event(time, topic, message)


@dataclass
class Flight:
    """East at 3 m/s and 30 m, nose north, rolling. `get_mount` and `get_k` give the truth."""

    duration: float = 4.0
    latency: float = 0.03
    frame_id: str = "camera_optical"
    offset: Any = (0.0, 0.0, 0.0)
    get_mount: Any = lambda time: NADIR
    get_k: Any = lambda time: K
    roll: float = 10.0
    seed: int = 0

    def get_pose(self, time):
        attitude = Rotation.from_euler("xz", [self.roll * np.sin(2 * time), 90], degrees=True)
        return np.array([3 * time, 0, 30]) + self.offset, attitude

    def project_point(self, time, point=TARGET):
        position, attitude = self.get_pose(time)
        axes = attitude * self.get_mount(time)
        ray = self.get_k(time) @ axes.inv().apply(point - position)
        return ray[:2] / ray[2]

    def build_odometry(self, rate=50):
        events = []
        for time in np.arange(0, self.duration + 0.11, 1 / rate):
            position, attitude = self.get_pose(time)
            message = create_stamped("nav_msgs/msg/Odometry", time, "map")
            message.child_frame_id = "base_link"
            write_vector(message.pose.pose.position, position)
            write_quaternion(message.pose.pose.orientation, attitude.as_quat())
            write_vector(message.twist.twist.linear, attitude.inv().apply([3, 0, 0]))
            message.pose.covariance[::7] = [0.05**2] * 3 + [1e-5] * 3
            events.append(Event(time, ODOMETRY, message))
        return events

    def build_camera(self, rate=10, phase=0.05):
        events, rng = [], np.random.default_rng(self.seed)
        for time in np.arange(phase, self.duration, 1 / rate):
            info = create_stamped("sensor_msgs/msg/CameraInfo", time, self.frame_id)
            info.width, info.height, info.distortion_model = WIDTH, HEIGHT, "plumb_bob"
            info.k = self.get_k(time).flatten()
            pixels = np.zeros((HEIGHT, WIDTH), np.float32)
            pixels[0, :2] = self.project_point(time) + rng.normal(0, PIXEL_STD / 2, 2)
            write_image(
                image := create_stamped("sensor_msgs/msg/Image", time, self.frame_id), pixels
            )
            events += [Event(time, INFO, info), Event(time + self.latency, IMAGE, image)]
        return events

    def build_events(self):
        return self.build_odometry() + self.build_camera()


def select_messages(events, topic, start_time=-np.inf):
    return [e.message for e in events if e.topic == topic and e.time >= start_time]


def write_bag(path, events, sqlite=False):
    with open_bag(path, sqlite) as write_message:
        for event in sorted(events, key=lambda event: event.time):
            write_message(event.topic, get_stamp(event.time), event.message)
    return path


def score_track(path, target=TARGET):
    """Return the errors (m) of a track.csv, and their squared Mahalanobis distances."""
    rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    columns = "t", "x", "y", "var_xx", "var_xy", "var_yy"
    table = np.array([[float(row[name]) for name in columns] for row in rows]).reshape(-1, 6)
    error, covariance = table[:, 1:3] - target[:2], table[:, [[3, 4], [4, 5]]]
    nees = np.einsum("ni,nij,nj->n", error, np.linalg.inv(covariance), error)
    return SimpleNamespace(times=table[:, 0] - START_TIME, errors=np.hypot(*error.T), nees=nees)
