"""Kill and restart each node in flight, and time it from ready to the first correct pose."""

import contextlib
import time

import numpy as np
import rclpy
from rcl_interfaces.msg import Log
from rclpy.qos import DurabilityPolicy, QoSProfile

from benchmarks.markdown import format_table
from benchmarks.reliability.nodes import NODE_NAMES
from ql_tracker.ros.demo import TrackSubscriber
from ql_tracker.ros.processes import build_node_command, run_processes
from ql_tracker.ros.startup import start_ros

REPETITION_COUNT, TIMEOUT_NS = 10, 30 * 10**9


def measure() -> str:
    start_ros()
    subscriber, ready_stamps, rows = TrackSubscriber(), {}, []
    latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)

    def on_log(message: Log) -> None:
        if message.msg == "ready":
            ready_stamps[message.name] = message.stamp.sec * 10**9 + message.stamp.nanosec

    def has_recovered(name: str, kill_stamp: int) -> bool:
        """Return whether the node is ready, and the newest pose is correct and after the kill."""
        stamp = next(reversed(subscriber.poses), 0)
        if name not in ready_stamps or stamp < kill_stamp or stamp not in subscriber.truth:
            return False
        return np.linalg.norm(subscriber.poses[stamp].mean - subscriber.truth[stamp]) < 0.5

    subscriber.node.create_subscription(Log, "/rosout", on_log, latched)
    subscriber.node.count_publishers = lambda _: 1  # A killed node stays in the graph.
    with contextlib.ExitStack() as stack:
        children = {
            name: stack.enter_context(run_processes(build_node_command(name)))[0]
            for name in NODE_NAMES
        }
        for name in NODE_NAMES[::-1]:
            durations = []
            for _ in range(REPETITION_COUNT):
                subscriber.start_stamp = max(subscriber.truth, default=None)
                subscriber.spin_for(6, children.values())
                children[name].kill()
                kill_stamp = time.time_ns()
                ready_stamps.pop(name, None)
                children[name] = stack.enter_context(run_processes(build_node_command(name)))[0]
                while (
                    not has_recovered(name, kill_stamp) and time.time_ns() < kill_stamp + TIMEOUT_NS
                ):
                    rclpy.get_global_executor().spin_once(timeout_sec=1)
                durations.append(np.diff([kill_stamp, ready_stamps[name], time.time_ns()]) / 1e9)
            cells = *np.median(durations, axis=0), np.max(durations, axis=0)[1]
            rows.append([name, *(f"{seconds:.2f}" for seconds in cells)])
    rclpy.shutdown()
    return format_table(["Killed", "Start-up (s)", "Then back: median (s)", "Worst (s)"], rows)
