"""A simulated flight as a ROS 2 bag."""

from pathlib import Path

from ql_tracker.io.bag_writer import open_bag
from ql_tracker.io.simulated_drone import TOPIC_TYPES, build_drone_messages, iter_drone_events
from ql_tracker.messages.definitions import create_message
from ql_tracker.sim.simulation import Simulation

START_STAMP = 10**9
"""Nanoseconds. ROS takes a stamp of zero to mean "not set"."""


def record_simulation(
    simulation: Simulation, frame_count: int, path: Path, sqlite: bool = False
) -> None:
    """Write what the simulator node would publish during `frame_count` frames."""
    with open_bag(path, sqlite) as write_message:
        for event in iter_drone_events(simulation, frame_count):
            for topic, message in build_drone_messages(
                event, simulation.camera, START_STAMP, lambda t: create_message(TOPIC_TYPES[t])
            ):
                write_message(f"/{topic}", START_STAMP + event.arrival_stamp, message)
