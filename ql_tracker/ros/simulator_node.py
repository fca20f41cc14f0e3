"""The simulator node: publishes a simulated flight in real time."""

import time
from typing import Any

from geometry_msgs.msg import PoseStamped, TransformStamped
from nav_msgs.msg import Odometry, Path
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, Image, NavSatFix
from visualization_msgs.msg import Marker

from ql_tracker.io.simulated_drone import (
    BODY_FRAME,
    FIX_TOPIC,
    OPTICAL_FRAME,
    TRUTH_TOPIC,
    WORLD_FRAME,
    build_drone_messages,
    get_prefixes,
    iter_drone_events,
)
from ql_tracker.messages.fields import read_vector, write_quaternion, write_vector
from ql_tracker.ros.ground_marker import build_ground_marker
from ql_tracker.ros.markers import PathPublisher
from ql_tracker.ros.node import SettingsNode, TFMessage, run_node
from ql_tracker.sim.ground_truth import Frame
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

MESSAGE_TYPES = {
    "drone/odom": Odometry,
    "camera/camera_info": CameraInfo,
    "camera/image_raw": Image,
    TRUTH_TOPIC: PoseStamped,
    FIX_TOPIC: NavSatFix,
}
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
MAX_CATCH_UP_RATE = 1.25
"""After a stall the flight runs at most this much faster than real time, and sends no burst."""
SERVICE_POLL_INTERVAL_S = 0.15
"""The interval between polls of the parameter services, each of which takes about 1 ms."""


class SimulatorNode(SettingsNode[SimulatorSettings]):
    """Runs until stopped. With `use_sim_time` it is the source of /clock."""

    def __init__(self) -> None:
        super().__init__("simulator", SimulatorSettings())
        self._simulation = Simulation(self.settings)
        prefixes = get_prefixes(self.settings.drones)
        topic_types = {
            topic if topic == TRUTH_TOPIC else prefix + topic: message_type
            for prefix in prefixes
            for topic, message_type in MESSAGE_TYPES.items()
            if prefix or topic != FIX_TOPIC
        }
        self._topic_publishers = {
            topic: self.create_reliable_publisher(message_type, topic)
            for topic, message_type in topic_types.items()
        }
        simulation = self._simulation
        ground = build_ground_marker(
            simulation.ground, simulation.relief, prefixes[0] + WORLD_FRAME
        )
        self.create_reliable_publisher(Marker, "sim/ground", LATCHED).publish(ground)
        self._path_publisher = PathPublisher(self.create_reliable_publisher(Path, "sim/path"))
        self._tf = self.create_reliable_publisher(TFMessage, "/tf", 100) if TFMessage else None
        if TFMessage:
            mounts = TFMessage(transforms=list(map(self._build_mount_transform, prefixes)))
            self.create_reliable_publisher(TFMessage, "/tf_static", LATCHED).publish(mounts)

    def _build_mount_transform(self, prefix: str) -> TransformStamped:
        mount = TransformStamped(child_frame_id=prefix + OPTICAL_FRAME)
        mount.header.frame_id = prefix + BODY_FRAME
        rotation = Rotation.from_matrix(self._simulation.installation.nominal_mount)
        write_quaternion(mount.transform.rotation, rotation.as_quat())
        return mount

    def spin(self, executor: SingleThreadedExecutor) -> None:
        """Publish each event when it is due."""
        uses_sim_time = self.get_parameter("use_sim_time").value
        clock = self.create_reliable_publisher(Clock, "/clock") if uses_sim_time else None
        epoch, start, next_frame_time, last_poll_time = 0, None, 0.0, 0.0
        scenario = self._simulation.scenario
        for event in iter_drone_events(self._simulation):
            if self.stopping:
                return
            if start is None:  # The first frame is ready, so initialization is complete.
                epoch, start = 0 if uses_sim_time else time.time_ns(), time.monotonic()
            is_frame = isinstance(event.event, Frame) and event.has_truth
            publish_time = max(
                start + event.arrival_stamp / 1e9, next_frame_time if is_frame else 0.0
            )
            time.sleep(max(publish_time - time.monotonic(), 0.0))
            if is_frame:
                next_frame_time = (
                    time.monotonic() + scenario.tick * scenario.ticks_per_frame / MAX_CATCH_UP_RATE
                )
            if clock:
                clock.publish(Clock(clock=Time(nanoseconds=event.arrival_stamp).to_msg()))
            camera = self._simulation.camera
            for topic, message in build_drone_messages(
                event, camera, epoch, lambda t: MESSAGE_TYPES[t]()
            ):
                self._publish(topic, message)
            if is_frame and time.monotonic() > last_poll_time + SERVICE_POLL_INTERVAL_S:
                last_poll_time = time.monotonic()
                executor.spin_once(timeout_sec=0)

    def _publish(self, topic: str, message: Any) -> None:
        self._topic_publishers[topic].publish(message)
        if topic == TRUTH_TOPIC:
            self._path_publisher.add_pose(message.header, message.pose)
        elif topic.endswith("drone/odom") and self._tf:
            body = TransformStamped(header=message.header, child_frame_id=message.child_frame_id)
            write_vector(body.transform.translation, read_vector(message.pose.pose.position))
            body.transform.rotation = message.pose.pose.orientation
            self._tf.publish(TFMessage(transforms=[body]))


def main() -> None:
    """Run the node."""
    run_node(SimulatorNode)


if __name__ == "__main__":
    main()
