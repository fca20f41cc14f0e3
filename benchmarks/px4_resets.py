"""Count the odometry resets that the tracker takes from real PX4 logs, against their counters.

Each log's local position and attitude become the `VehicleOdometry` that EKF2 would publish.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pyulog import ULog

from benchmarks.markdown import format_table
from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.errors import InputError
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.settings import apply_overrides

POSITION_COUNTERS = ("xy_reset_counter", "z_reset_counter", "vxy_reset_counter", "vz_reset_counter")


def iter_odometry(path: Path) -> Iterator[SimpleNamespace]:
    log = ULog(str(path), ["vehicle_local_position", "vehicle_attitude"])
    local, attitude = (log.get_dataset(f"vehicle_{n}").data for n in ("local_position", "attitude"))
    attitude_indices = np.searchsorted(attitude["timestamp"], local["timestamp"], "right") - 1
    for index, attitude_index in enumerate(attitude_indices.clip(0)):
        counts = [local[name][index] for name in POSITION_COUNTERS]
        if "quat_reset_counter" in attitude:
            counts.append(attitude["quat_reset_counter"][attitude_index])
        yield SimpleNamespace(
            timestamp=local["timestamp"][index],
            pose_frame=1,
            velocity_frame=1,
            position=np.array([local[axis][index] for axis in "xyz"]),
            velocity=np.array([local[f"v{axis}"][index] for axis in "xyz"]),
            q=np.array([attitude[f"q[{n}]"][attitude_index] for n in range(4)]),
            position_variance=np.square([local[name][index] for name in ("eph", "eph", "epv")]),
            orientation_variance=np.zeros(3),
            velocity_variance=np.zeros(3),
            reset_counter=sum(map(int, counts)) % 256,
        )


def count_resets(path: Path) -> list[int]:
    """Return the counts of samples, rejected samples, counter changes and the tracker's resets."""
    adapter = MessageAdapter(apply_overrides(FusionSettings(), {"autopilot.interface": "px4"}))
    bridge, platform = AutopilotBridge(adapter.drones[0], lambda: 0), adapter.tracker.platform
    handle_message = next(e.handle_message for e in bridge.get_inputs() if e.role == "odom")
    messages = list(iter_odometry(path))
    rejected_count = reset_count = 0
    previous_stamp = None
    for message in messages:
        try:
            handle_message(message)
        except InputError:
            rejected_count += 1
        if stamps := platform.odometry.stamps:
            reset_count += len(platform.get_state(stamps[-1], previous_stamp).resets)
            previous_stamp = stamps[-1]
    change_count = np.count_nonzero(np.diff([message.reset_counter for message in messages]))
    return [len(messages), rejected_count, change_count, reset_count]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+", help="ULog files")
    rows = [[path.name, *map(str, count_resets(path))] for path in parser.parse_args().logs]
    print(format_table(["Log", "Samples", "Rejected", "Counter changes", "Resets"], rows))
