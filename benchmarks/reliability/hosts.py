"""The detector on one host and fusion on another, over a link that loses and delays packets.

The hosts are network namespaces, each with a TUN device. This process is the link between them,
so the kernel needs no netem. The simulator flies on the detector's host.
"""

import contextlib
import fcntl
import heapq
import os
import select
import struct
import subprocess
import sys
import time

import numpy as np

from benchmarks.markdown import format_table
from benchmarks.reliability.nodes import SUMMARY_COLUMNS, summarize_track
from ql_tracker.ros.demo import TrackSubscriber
from ql_tracker.ros.processes import build_node_command, run_processes
from ql_tracker.ros.startup import start_ros

TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
DISCOVERY_RANGE_VARIABLE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
DURATION_S = 120
LOSS_PROBABILITY, DELAY_S = 0.2, 0.1
"""In each direction."""


@contextlib.contextmanager
def create_host(index):
    """Create a network namespace. Yield its TUN device and the prefix to run a command in it."""
    name = f"ql{os.getpid()}_{index}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        with open("/dev/net/tun", "r+b", buffering=0) as device:
            fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), TUN_WITHOUT_HEADER))
            for command in (
                f"link set {name} netns {name}",
                f"-n {name} link set lo up",
                f"-n {name} address add 192.0.2.{index}/24 dev {name}",
                f"-n {name} link set {name} up multicast on",
                f"-n {name} route add default dev {name}",
            ):
                subprocess.run(["ip", *command.split()], check=True)
            # The subnet is only these two hosts.
            yield device, ["ip", "netns", "exec", name, "env", f"{DISCOVERY_RANGE_VARIABLE}=SUBNET"]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


def forward_packets(devices, rng, should_continue):
    """Forward packets both ways, dropped or delayed by `DELAY_S` ± 50%. Return their count."""
    queue, count = [], 0
    while should_continue():
        timeout = max(queue[0][0] - time.monotonic(), 0) if queue else 0.1
        for device in select.select(devices, [], [], timeout)[0]:
            packet, count = device.read(65536), count + 1
            if rng.random() >= LOSS_PROBABILITY:
                delivery_time = time.monotonic() + DELAY_S * rng.uniform(0.5, 1.5)
                heapq.heappush(queue, (delivery_time, 1 - devices.index(device), packet))
        while queue and queue[0][0] <= time.monotonic():
            _, index, packet = heapq.heappop(queue)
            devices[index].write(packet)
    return count


def print_score() -> None:
    """Subscribe on fusion's host, and print the score."""
    start_ros()
    subscriber = TrackSubscriber()
    subscriber.spin_for(5, [])  # Wait until every topic is discovered.
    subscriber.start_stamp = max(subscriber.truth)
    subscriber.spin_for(DURATION_S + 2, [])
    print(format_table(SUMMARY_COLUMNS, [summarize_track(subscriber, DURATION_S)]))


def measure() -> str:
    with (
        create_host(1) as (drone_device, drone_prefix),
        create_host(2) as (station_device, station_prefix),
        run_processes(
            drone_prefix + build_node_command("simulator"),
            drone_prefix + build_node_command("detector"),
            station_prefix + build_node_command("fusion"),
            [*station_prefix, sys.executable, "-m", __name__],
        ) as (*_, subscriber),
    ):
        count = forward_packets(
            [drone_device, station_device],
            np.random.default_rng(0),
            lambda: subscriber.poll() is None,
        )
    return f"\n{count} packets were offered to the link."


if __name__ == "__main__":
    print_score()
