"""Run the three nodes, print what a subscriber receives on target/pose_cov, and score it."""

import argparse
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import Popen

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped

from ql_tracker.errors import InputError
from ql_tracker.evaluation.metrics import bootstrap_mean, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import TrackingResult
from ql_tracker.gaussian import CHI2_95, Array, Gaussian
from ql_tracker.messages.fields import read_stamp, read_vector
from ql_tracker.ros.processes import build_node_command, run_processes
from ql_tracker.ros.startup import start_ros
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker_msgs.msg import PixelDetection, TrackStatus

STARTUP_TIMEOUT_S = 60.0
"""The timeout for the first pose."""


class TrackSubscriber:
    """Stores the received ground truth, detections and poses by stamp."""

    def __init__(self, print_row: Callable[[str], None] = lambda row: None) -> None:
        """`print_row` is called with a table row once per second."""
        self._print_row = print_row
        self.node = node = rclpy.create_node("listener")
        self.truth: dict[int, Array] = {}
        self.poses: dict[int, Gaussian] = {}
        self.detected: set[int] = set()
        self.start_stamp: int | None = None
        """The stamp of the first pose."""
        self._diagnostic_message = "no message has arrived from the nodes; is loopback UDP blocked?"
        self._last_printed_stamp = 0
        node.create_subscription(PoseStamped, "sim/target", self._on_truth, 100)
        node.create_subscription(PixelDetection, "target/detection", self._on_detection, 100)
        node.create_subscription(PoseWithCovarianceStamped, "target/pose_cov", self._on_pose, 100)
        node.create_subscription(TrackStatus, "target/status", self._on_status, 1)

    def spin_for(self, seconds: float, processes: Sequence[Popen]) -> None:
        """Spin for `seconds` of flight, plus 0.5 s for the last frames' poses."""
        executor = rclpy.get_global_executor()
        executor.add_node(self.node)
        deadline = time.monotonic() + STARTUP_TIMEOUT_S
        while (
            not self.start_stamp
            or next(reversed(self.truth)) < self.start_stamp + (seconds + 0.5) * 1e9
        ):
            executor.spin_once(timeout_sec=0.2)
            if any(process.poll() is not None for process in processes):
                raise InputError("a node has stopped; its own message is above")
            if not self.start_stamp and time.monotonic() > deadline:
                raise InputError(f"there is no track: {self._diagnostic_message}")

    def result(self, seconds: float) -> tuple[TrackingResult, int]:
        """Return the track with its ground truth, and the number of frames that were detected."""
        start = self.start_stamp or 0
        stamps = [stamp for stamp in self.truth if 0 <= stamp - start < seconds * 1e9]
        missing = Gaussian(np.full(2, np.nan), np.full((2, 2), np.nan))
        poses = [self.poses.get(stamp, missing) for stamp in stamps]
        track = Gaussian(*map(np.array, zip(*poses, strict=True)))
        times, ones = (np.array(stamps) - start) / 1e9, np.ones(len(stamps))
        target = np.array([self.truth[stamp] for stamp in stamps])
        result = TrackingResult(times, target, 0 * target, track, track, ones > 0, ones, ones)
        return result, len(self.detected.intersection(stamps))

    def _on_truth(self, message: PoseStamped) -> None:
        self.truth[read_stamp(message)] = read_vector(message.pose.position)[:2]

    def _on_status(self, message: TrackStatus) -> None:
        self._diagnostic_message = message.trouble
        if self.node.count_publishers("drone/odom") > 1:
            raise InputError("another drone is publishing here; stop it, or set ROS_DOMAIN_ID")

    def _on_detection(self, message: PixelDetection) -> None:
        self.detected.add(read_stamp(message))

    def _on_pose(self, message: PoseWithCovarianceStamped) -> None:
        stamp, mean = read_stamp(message), read_vector(message.pose.pose.position)[:2]
        covariance = message.pose.covariance.reshape(6, 6)[:2, :2]
        self.poses[stamp] = Gaussian(mean, covariance)
        if stamp in self.truth and stamp > self._last_printed_stamp + 0.99e9:
            if not self.start_stamp:
                self.start_stamp = stamp
                self._print_row(
                    f"{'t (s)':>6} {'x (m)':>8} {'y (m)':>8} {'95% (m)':>8} {'error (m)':>10}"
                )
            self._last_printed_stamp = stamp
            radius = np.sqrt(CHI2_95 * np.linalg.eigvalsh(covariance)[-1])
            error = np.linalg.norm(mean - self.truth[stamp])
            row = f"{mean[0]:8.2f} {mean[1]:8.2f} {radius:8.2f} {error:10.2f}"
            self._print_row(f"{(stamp - self.start_stamp) / 1e9:6.1f} {row}")


def run_demo(seconds: float, ground: str, output_directory: Path) -> None:
    """Run, score and plot one aerial flight."""
    if not 2 <= seconds <= 3600:
        raise InputError(f"seconds must be from 2 to 3600, not {seconds:g}")
    output_directory.mkdir(parents=True, exist_ok=True)
    print("Starting the simulator, the detector and fusion; listening to /target/pose_cov")
    simulator = build_node_command("simulator", *(["-p", f"ground:={ground!r}"] if ground else []))
    with run_processes(
        simulator, build_node_command("detector"), build_node_command("fusion")
    ) as processes:
        start_ros()
        subscriber = TrackSubscriber(lambda row: print(row, flush=True))
        subscriber.spin_for(seconds, processes)
    result, detected = subscriber.result(seconds)
    metrics, frame_count = compute_frame_metrics([result]), len(result.times)
    poses = np.isfinite(result.position.mean[:, 0]).sum()
    print(f"\nOf {frame_count} frames, {detected} were processed and {poses} gave a pose")
    print(f"RMSE {bootstrap_mean(metrics.squared_error).compute_sqrt().value:.3f} m")
    coverage = bootstrap_mean(metrics.covered).value
    print(f"The truth was inside the 95% ellipse in {coverage:.1%} of frames")

    from ql_tracker.visualization.plots import plot_track

    texture = Simulation(SimulatorSettings(ground=ground)).ground
    plot_track(
        output_directory / "track.png", result.times, result.position, result.target, ground=texture
    )
    print(f"The track is drawn in {output_directory / 'track.png'}")


def main() -> None:
    """Run the command line of ./run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20.0, help="How long to fly")
    parser.add_argument("--ground", default="", help="A top-down photo to fly over")
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        default=Path("out"),
        help="The output directory",
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        run_demo(**vars(parser.parse_args()))
    except (InputError, OSError) as error:
        sys.exit(f"ql_tracker: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        rclpy.try_shutdown()


if __name__ == "__main__":
    main()
