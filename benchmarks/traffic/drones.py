"""One, two and four drones with plain GPS over the same traffic, each at 10 Hz."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.markdown import format_table
from benchmarks.tracking.run_cache import load_tracker_settings
from benchmarks.traffic.context import Context
from benchmarks.traffic.ours import score_tracks
from benchmarks.traffic.sequences import (
    IDS_PER_GENERATION,
    DetectionSequence,
    create_simulation,
    project_sequence,
)
from ql_tracker.evaluation.metrics import bootstrap_mean
from ql_tracker.fleet.fleet import Fleet
from ql_tracker.geometry.pose import Pose
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Scan, TrackEstimate

FLIGHT_COUNT, LOSSY_FLIGHT_COUNT = 12, 3
FRAME_COUNT, FRAME_STRIDE = 600, 3
SCORING_START_NS = 8 * 10**9
GROUPS = ((0,), (1,), (2,), (3,), (0, 1), (2, 3), (0, 1, 2, 3))
LOSS_PROBABILITY, DELAY_RANGE_NS, KILL_TIME_NS = 0.2, (50e6, 150e6), 12 * 10**9


class FleetScore:
    """Scores a fleet's tracks at each scan of each member: those with a true detection in it."""

    def __init__(self, sequences: Sequence[DetectionSequence]) -> None:
        self.rows, self.switch_count, self.scan_count = [], 0, 0
        self._sequences = sequences
        self._images = [
            {scan.stamp + each.run.simulation.clock_offset: i for i, scan in enumerate(each.scans)}
            for each in sequences
        ]
        self._track_ids: dict[tuple[int, int], int] = {}

    def add_tracks(self, name: str, stamp: int, tracks: list[TrackEstimate]) -> None:
        drone, self.scan_count = int(name), self.scan_count + 1
        sequence, image = self._sequences[drone], self._images[drone][stamp]
        ids = sequence.candidate_ids[image]
        tracks = [
            t for t in tracks if t.candidate_index is not None and ids[t.candidate_index] >= 0
        ]
        if stamp < SCORING_START_NS or not tracks:
            return
        true_ids = ids[[track.candidate_index for track in tracks]]
        for track, true_id in zip(tracks, true_ids.tolist(), strict=True):
            self.switch_count += (
                self._track_ids.get((drone, true_id), track.track_id) != track.track_id
            )
            self._track_ids[drone, true_id] = track.track_id
        self.rows.append(
            score_tracks(tracks, true_ids % IDS_PER_GENERATION, sequence.positions[image], image)
        )

    def summarize(self) -> list[float]:
        """Return the MSE, the coverage, and the ID switches per thousand scored detections."""
        rows = np.vstack(self.rows)
        return [*rows[:, 2:].mean(0), 1e3 * self.switch_count / len(rows)]


def fuse_drones(
    sequences: Sequence[DetectionSequence], groups: Sequence[Sequence[int]], is_lossy: bool
) -> tuple[list[FleetScore], float]:
    """Run each drone's tracker once, and a fleet for each group. Also return seconds per scan.

    A lossy link drops and delays each message independently, and drone 0 stops at `KILL_TIME_NS`.
    """
    trackers = [Tracker(load_tracker_settings("traffic", **each.parameters)) for each in sequences]
    scores, listeners = [FleetScore(sequences) for _ in groups], defaultdict(list)
    for group, score in zip(groups, scores, strict=True):
        fleet = Fleet()
        fleet.on_tracks = score.add_tracks
        for drone in group:
            origin = Pose(sequences[drone].run.simulation.origin, np.eye(3))
            fleet.add_drone(str(drone), trackers[drone], origin)
            listeners[drone].append(trackers[drone].on_tracks)
    rng, queue = np.random.default_rng(0), []
    for drone, (sequence, tracker) in enumerate(zip(sequences, trackers, strict=True)):
        tracker.set_camera(sequence.camera)
        tracker.on_tracks = partial(
            lambda calls, *args: [call(*args) for call in calls], listeners[drone]
        )
        simulation = sequence.run.simulation
        for message in sequence.messages:
            is_scan = isinstance(message, Scan)
            arrival = simulation.get_arrival_stamp(message.stamp) if is_scan else message.stamp
            if is_lossy:
                if rng.random() < LOSS_PROBABILITY or (drone == 0 and arrival > KILL_TIME_NS):
                    continue
                arrival += rng.uniform(*DELAY_RANGE_NS)
            add_message = tracker.add_detection if is_scan else tracker.add_odometry
            queue.append((arrival, add_message, simulation.to_drone_frame(message)))
    start = time.process_time()
    for _, add_message, message in sorted(queue, key=lambda entry: entry[0]):
        add_message(message)
    return scores, (time.process_time() - start) / scores[-1].scan_count


def measure_drones(context: Context) -> str:
    """Error and coverage by the number of drones, and with a lossy link and a killed drone."""
    results, seconds = defaultdict(list), []
    for flight in range(context.scale_count(FLIGHT_COUNT)):
        simulations = (
            create_simulation(context.split, 100 + flight, drone, FRAME_COUNT, receiver="gps")
            for drone in range(4)
        )
        sequences = [
            project_sequence(simulation, stride=FRAME_STRIDE) for simulation in simulations
        ]
        scores, _ = fuse_drones(sequences, GROUPS, False)
        for count in (1, 2, 4):
            summaries = [
                s.summarize() for s, g in zip(scores, GROUPS, strict=True) if len(g) == count
            ]
            results[str(count)].append(np.mean(summaries, axis=0))
        if flight < context.scale_count(LOSSY_FLIGHT_COUNT):
            (score,), scan_seconds = fuse_drones(sequences, GROUPS[-1:], True)
            results["4, lossy, one killed"].append(score.summarize())
            seconds.append(scan_seconds)
    rows = []
    for name, values in results.items():
        mse, coverage, switches = np.transpose(values)
        ratio = np.sqrt(mse.mean() / np.mean(results["1"][: len(mse)], axis=0)[0])
        cells = (
            f"{bootstrap_mean(mse).compute_sqrt():.2f}",
            f"{ratio:.2f}",
            f"{bootstrap_mean(100 * coverage):.1f}",
        )
        rows.append([name, str(len(mse)), *cells, f"{switches.mean():.1f}"])
    header = (
        "Drones",
        "Flights",
        "RMSE (m)",
        "× one drone",
        "Coverage (%)",
        "ID switches per 1,000 detections",
    )
    timing = f"A scan takes {1e3 * np.mean(seconds):.1f} ms in the lossy case."
    return f"{format_table(header, rows)}\n\n{timing}"
