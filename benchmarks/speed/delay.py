"""The delay from publishing an image to receiving its pose, beside two empty rclpy nodes.

Each frame goes through our nodes and through the empty ones, in alternating order.
"""

import sys
import time
from dataclasses import replace

import numpy as np
import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import Image

from benchmarks.markdown import format_table
from ql_tracker.geometry.camera import Camera, compute_focal_length
from ql_tracker.io.simulated_drone import build_drone_messages, iter_drone_events
from ql_tracker.messages.fields import read_stamp
from ql_tracker.ros.processes import build_node_command, run_processes
from ql_tracker.ros.simulator_node import MESSAGE_TYPES
from ql_tracker.ros.startup import start_ros
from ql_tracker.sim.sensor import ColorSensor
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker_msgs.msg import PixelDetection

FRAME_COUNT, SEED = 600, 11
RELAY_TOPICS = {
    "detector": (Image, "camera/image_raw", PixelDetection, "target/detection"),
    "fusion": (PixelDetection, "target/detection", PoseWithCovarianceStamped, "target/pose_cov"),
}


def run_relay_node(name):
    """Republish each message's header, without any processing."""
    input_type, topic, output_type, output_topic = RELAY_TOPICS[name]
    start_ros()
    node = rclpy.create_node(name, namespace="empty")
    publisher = node.create_publisher(output_type, output_topic, 10)
    node.create_subscription(
        input_type, topic, lambda m: publisher.publish(output_type(header=m.header)), 1
    )
    rclpy.spin(node)


def create_simulation(width, height):
    """Return the aerial flight with a camera of `width` × `height` pixels."""
    simulation = Simulation(SimulatorSettings(seed=SEED))
    if width != simulation.camera.width:
        simulation.camera = Camera.from_focal_length(width, height, compute_focal_length(width, 70))
        simulation.scenario = replace(
            simulation.scenario, create_sensor=lambda rng: ColorSensor(height, width, rng)
        )
    return simulation


def measure_delays(simulation):
    """Return the delays in milliseconds, by pipeline."""
    node = rclpy.create_node("camera")
    executor = rclpy.executors.SingleThreadedExecutor()
    executor.add_node(node)
    ours = {
        topic: node.create_publisher(input_type, f"ours/{topic}", 10)
        for topic, input_type in MESSAGE_TYPES.items()
    }
    images = {"ours": ours["camera/image_raw"]}
    images["empty"] = node.create_publisher(Image, "empty/camera/image_raw", 10)
    arrivals, delays_by_pipeline = {}, {name: [] for name in images}
    for name in images:
        node.create_subscription(
            PoseWithCovarianceStamped,
            f"{name}/target/pose_cov",
            lambda m, name=name: arrivals.setdefault((name, read_stamp(m)), time.perf_counter()),
            10,
        )
    while not all(publisher.get_subscription_count() for publisher in images.values()):
        time.sleep(0.1)
    time.sleep(2)

    order, epoch = list(images), time.time_ns()
    for event in iter_drone_events(simulation, FRAME_COUNT + 15):
        messages = dict(
            build_drone_messages(event, simulation.camera, epoch, lambda t: MESSAGE_TYPES[t]())
        )
        if "drone/odom" in messages:
            ours["drone/odom"].publish(messages["drone/odom"])
            continue
        order.reverse()
        for name in order:
            time.sleep(0.015)  # Every node is idle again, as it is between a camera's frames.
            key, start = (name, read_stamp(messages["camera/image_raw"])), time.perf_counter()
            images[name].publish(messages["camera/image_raw"])
            if name == "ours":  # As a camera driver does. The empty nodes do not receive it.
                ours["camera/camera_info"].publish(messages["camera/camera_info"])
            while key not in arrivals and time.perf_counter() < start + 1:
                executor.spin_once(timeout_sec=1)
            delays_by_pipeline[name].append((arrivals.get(key, np.inf) - start) * 1e3)
    node.destroy_node()
    return {name: np.array(values[15:]) for name, values in delays_by_pipeline.items()}


def measure() -> str:
    start_ros()
    rows = []
    for width, height in ((640, 480), (1920, 1080)):
        commands = [build_node_command(name, "-r", "__ns:=/ours") for name in RELAY_TOPICS]
        commands += [[sys.executable, "-m", __name__, name] for name in RELAY_TOPICS]
        with run_processes(*commands):
            delays_by_pipeline = measure_delays(create_simulation(width, height))
        ours, empty = (
            np.percentile(d, [50, 99], method="nearest") for d in delays_by_pipeline.values()
        )
        cells = [f"{median:.2f}, {percentile:.1f}" for median, percentile in (ours, empty)]
        rows.append([f"{width}×{height}", *cells, f"{ours[0] / empty[0]:.2f}"])
    rclpy.shutdown()
    return format_table(
        ["Image", "Ours: median, 99% (ms)", "Empty nodes", "Ratio of medians"], rows
    )


if __name__ == "__main__":
    run_relay_node(sys.argv[1])
