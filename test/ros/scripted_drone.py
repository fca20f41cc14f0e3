"""A drone and a detector that send what a test scripts. The geometry is independent of ours."""

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo

from ql_tracker.messages.fields import (
    read_stamp,
    read_vector,
    set_header,
    write_quaternion,
    write_vector,
)
from ql_tracker_msgs.msg import PixelDetection, TrackStatus

K = np.array([[500.0, 0, 319.5], [0, 500, 239.5], [0, 0, 1]])
NADIR_ROTATION = Rotation.from_matrix([[0, -1, 0], [-1, 0, 0], [0, 0, -1]])


class ScriptedDrone:
    """Flies east at 3 m/s, nose north, rolling by 15°, over a parked target. Times are seconds."""

    def __init__(self, harness, odometry_qos, prefix=""):
        self.harness = harness
        self.target = np.array([6.0, -4.0, 0.0])
        self.epoch, self.time = 1000.0, 0.0
        self.poses = harness.record_topic(PoseWithCovarianceStamped, "target/pose_cov")
        self.statuses = harness.record_topic(TrackStatus, "target/status")
        self.odometries = self.connect_publisher(Odometry, f"{prefix}drone/odom", odometry_qos)
        self.infos = self.connect_publisher(CameraInfo, f"{prefix}camera/camera_info")
        self.detections = self.connect_publisher(PixelDetection, f"{prefix}target/detection")
        harness.wait_until(lambda: self.statuses)

    def connect_publisher(self, message_type, topic, qos=1000):
        publisher = self.harness.probe.create_publisher(message_type, topic, qos)
        self.harness.wait_until(publisher.get_subscription_count)
        return publisher

    def get_stamp(self, t):
        return round((self.epoch + t) * 1e6) * 1000

    def get_pose(self, t):
        attitude = Rotation.from_euler("xz", [np.radians(15) * np.sin(2 * t), np.pi / 2])
        return np.array([3 * t, 0, 30]), attitude

    def get_camera_pose(self, t):
        position, attitude = self.get_pose(t)
        return position, attitude * NADIR_ROTATION

    def publish_calibration(self, k=K, p=K):
        projection = np.c_[p, np.zeros(3)].ravel()
        self.infos.publish(CameraInfo(width=640, height=480, k=k.flatten(), p=projection))

    def build_odometry(self, t):
        position, attitude = self.get_pose(t)
        message = set_header(Odometry(child_frame_id="base_link"), self.get_stamp(t), "map")
        write_vector(message.pose.pose.position, position)
        write_quaternion(message.pose.pose.orientation, attitude.as_quat())
        write_vector(message.twist.twist.linear, attitude.inv().apply([3, 0, 0]))
        message.pose.covariance = np.diag([1e-2] * 3 + [1e-5] * 3).ravel()
        return message

    def project_point(self, t, point):
        position, axes = self.get_camera_pose(t)
        ray = K @ axes.inv().apply(point - position)
        return ray[:2] / ray[2]

    def build_detection(self, t):
        message = PixelDetection(
            pixel=self.project_point(t, self.target), covariance=np.eye(2).ravel(), confidence=0.99
        )
        return set_header(message, self.get_stamp(t), "camera")

    def fly(self, start, end, odometry=None, detection=None, wait_for_pose=True):
        """Send 50 Hz odometry, and 10 Hz detections stamped between its messages.

        `odometry` and `detection` may alter each message. Returns the poses that come back.
        """
        earlier_count = len(self.poses)
        for tick in range(round(start * 50), round(end * 50)):
            message = self.build_odometry(tick / 50)
            if odometry:
                odometry(message)
            self.odometries.publish(message)
            if tick % 5 == 3:
                last = self.build_detection(tick / 50 - 0.01)
                if detection:
                    detection(last)
                self.detections.publish(last)
        if wait_for_pose:
            self.harness.wait_until(
                lambda: read_stamp(last) in map(read_stamp, self.poses[earlier_count:])
            )
        return self.poses[earlier_count:]

    def advance_flight(self, **changes):
        """Fly for 0.1 s, without waiting for a pose."""
        self.fly(self.time, self.time + 0.1, wait_for_pose=False, **changes)
        self.time += 0.1

    def compute_error(self, pose):
        return np.linalg.norm(read_vector(pose.pose.pose.position) - self.target)

    def wait_for_values(self, **expected):
        """Return fusion's diagnostic values, once they include `expected`."""
        for _ in range(60):
            values = {
                pair.key: pair.value for pair in self.harness.wait_for_diagnostic("fusion").values
            }
            if all(values[key] == str(value) for key, value in expected.items()):
                return values
        raise AssertionError(values)
