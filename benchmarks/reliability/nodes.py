"""The three nodes in one long flight: their rate, processor time and memory."""

import time

import numpy as np
import psutil
import rclpy

from benchmarks.markdown import format_table
from ql_tracker.evaluation.metrics import bootstrap_mean, compute_frame_metrics
from ql_tracker.ros.demo import TrackSubscriber
from ql_tracker.ros.processes import build_node_command, run_processes
from ql_tracker.ros.startup import start_ros

NODE_NAMES = ("simulator", "detector", "fusion")
INTERVAL_COUNT, INTERVAL_MINUTES = 5, 3
SUMMARY_COLUMNS = "Frames processed", "Poses", "RMSE (m)", "Coverage"


def summarize_track(subscriber: TrackSubscriber, seconds: float) -> list[str]:
    """Return the cells of `SUMMARY_COLUMNS`."""
    result, detected = subscriber.result(seconds)
    metrics, poses = compute_frame_metrics([result]), np.isfinite(result.position.mean[:, 0]).sum()
    error, covered = (
        bootstrap_mean(metrics.squared_error).compute_sqrt().value,
        bootstrap_mean(metrics.covered).value,
    )
    return [f"{detected} of {len(result.times)}", str(poses), f"{error:.3f}", f"{covered:.1%}"]


def get_cpu_seconds(processes: list[psutil.Process]) -> np.ndarray:
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def measure() -> str:
    start_ros()
    rows = []
    with run_processes(*map(build_node_command, NODE_NAMES)) as children:
        processes, subscriber = [psutil.Process(child.pid) for child in children], TrackSubscriber()
        subscriber.spin_for(1, children)
        for interval in range(1, INTERVAL_COUNT + 1):
            subscriber.start_stamp = max(subscriber.truth)
            before, start = get_cpu_seconds(processes), time.monotonic()
            subscriber.spin_for(60 * INTERVAL_MINUTES, children)
            flight_seconds = (max(subscriber.truth) - subscriber.start_stamp) / 1e9
            cores = (get_cpu_seconds(processes) - before) / flight_seconds
            cells = (
                f"{30 * flight_seconds / (time.monotonic() - start):.1f}",
                ", ".join(f"{fraction:.2f}" for fraction in cores),
                ", ".join(f"{process.memory_info().rss / 1e6:.0f}" for process in processes),
            )
            rows.append(
                [
                    str(interval * INTERVAL_MINUTES),
                    *cells,
                    *summarize_track(subscriber, 60 * INTERVAL_MINUTES),
                ]
            )
        children[0].terminate()
        time.sleep(2)
        before = get_cpu_seconds(processes[1:])
        time.sleep(10)
        idle = (get_cpu_seconds(processes[1:]) - before) / 10
    rclpy.shutdown()
    header = "Up to minute", "Hz", f"Cores: {', '.join(NODE_NAMES)}", "MB", *SUMMARY_COLUMNS
    return (
        f"{format_table(header, rows)}\n\nIdle, detector and fusion take {idle.round(3)} of a core."
    )
