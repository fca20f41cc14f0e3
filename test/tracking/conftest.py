import itertools

import numpy as np
import pytest

from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import NADIR, Pose, quaternion_from_angles, rotation_from_quaternion
from ql_tracker.settings import apply_overrides
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Candidate, Odometry, Scan

EXACT_INSTALLATION = {
    **dict.fromkeys(["ground.height_std", "ground.slope_std", "ground.relief_std"], 0),
    **{f"calibration.{name}_std": 0 for name in ("mount", "stamp_offset", "focal", "readout_time")},
}


class SyntheticScenario:
    """A rolling drone over ground objects, with noise-free messages. Times are in seconds."""

    camera = Camera.from_focal_length(640, 480, 450, (-0.1, 0.02))
    covariance = np.diag([0.05**2] * 3 + [0.002**2] * 3)
    epoch = 1_800_000_000 * 10**9

    def __init__(self):
        self.mount = Pose(np.zeros(3), NADIR)
        self.height = 0.0
        self.get_objects = lambda t: [(self.get_target(t), 0.95)]

    def get_stamp(self, t):
        return self.epoch + round(t * 1e9)

    def get_target(self, t):
        return np.array([3 + 2.0 * t, -2 + 1.0 * t])

    def create_odometry(self, t):
        orientation = quaternion_from_angles(0.2 * np.sin(2 * t), 0.1, 0.7 + 0.1 * t)
        velocity = np.array([2, 1, 0.0]) @ rotation_from_quaternion(orientation)
        return Odometry(
            self.get_stamp(t), np.array([2 * t, t, 30.0]), orientation, velocity, self.covariance
        )

    def get_camera_pose(self, t):
        odometry = self.create_odometry(t)
        return Pose(odometry.position, rotation_from_quaternion(odometry.orientation)).compose(
            self.mount
        )

    def create_scan(self, t):
        candidates = [
            Candidate(
                self.camera.project(self.get_camera_pose(t).to_local(np.append(xy, self.height))),
                np.eye(2) / 4,
                c,
            )
            for xy, c in self.get_objects(t)
        ]
        return Scan(self.get_stamp(t), tuple(sorted(candidates, key=lambda c: -c.confidence)))

    def generate_messages(self, start, end, latency=0.06):
        timed = itertools.chain(
            (
                (k / 50, self.create_odometry(k / 50))
                for k in range(round(start * 50), round(end * 50) + 1)
            ),
            (
                (k / 30 + latency, self.create_scan(k / 30))
                for k in range(round(start * 30), round(end * 30))
            ),
        )
        return [message for _, message in sorted(timed, key=lambda pair: pair[0])]

    def create_tracker(self, values=(), store_smoother_steps=False):
        tracker = Tracker(apply_overrides(TrackerSettings(), dict(values)), store_smoother_steps)
        tracker.set_camera(self.camera)
        return tracker

    @staticmethod
    def process_messages(tracker, messages):
        add = {Odometry: tracker.add_odometry, Scan: tracker.add_detection}
        return [estimate for message in messages for estimate in add[type(message)](message)]

    def get_time(self, estimate):
        return (estimate.stamp - self.epoch) / 1e9

    def compute_error(self, estimate, truth=None):
        return np.linalg.norm(
            estimate.position.mean[:2] - (truth or self.get_target)(self.get_time(estimate))
        )


@pytest.fixture
def scenario():
    return SyntheticScenario()


@pytest.fixture
def exact_scenario():
    """The scenario, with trackers whose installation and ground are declared exact."""
    scenario, create_tracker = SyntheticScenario(), SyntheticScenario.create_tracker
    scenario.create_tracker = lambda values=(), **options: create_tracker(
        scenario, EXACT_INSTALLATION | dict(values), **options
    )
    return scenario


@pytest.fixture
def exact_overrides():
    return EXACT_INSTALLATION
