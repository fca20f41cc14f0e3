"""A selected target among twenty identical objects 4 m apart, for 60 s under `field`."""

import itertools
from dataclasses import replace

import numpy as np

from benchmarks.markdown import format_table
from benchmarks.tracking.run_cache import load_tracker_settings
from benchmarks.traffic.context import Context
from benchmarks.traffic.sequences import IDS_PER_GENERATION, DetectionSequence, project_sequence
from ql_tracker.sim.disturbances import add_disturbances
from ql_tracker.sim.ground_truth import PlanarPose
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Scan

FLIGHT_COUNT, OCCLUDED_FLIGHT_COUNT = 20, 8
SPACING_M, SWAY_M = 4.0, 0.4
SELECTION_TIME_NS = 10**9
PROBABILITY_BINS = (0, 0.5, 0.9, 0.99, 1.001)
FORMATION_STREAM = 2**22
_OFFSETS = SPACING_M * np.array(
    sorted(itertools.product(range(-2, 3), repeat=2), key=lambda cell: np.hypot(*cell))[1:21]
)


class Formation(Simulation):
    """The aerial flight. The look-alikes keep their offsets from the target, with a sway."""

    def __init__(self, seed: int, episode: int, has_occlusions: bool) -> None:
        super().__init__(SimulatorSettings("aerial", "field", seed), episode)
        self.scenario = replace(self.scenario, frame_count=1800)
        self._has_occlusions = has_occlusions

    def iter_ground_truth(self):
        rng, states = self.create_rng(FORMATION_STREAM), super().iter_ground_truth()
        rates, phases = rng.uniform(0.3, 1.2, _OFFSETS.shape), rng.uniform(0, 7, _OFFSETS.shape)
        for tick, state in enumerate(
            add_disturbances(states, rng) if self._has_occlusions else states
        ):
            if tick % self.scenario.ticks_per_frame == 0:
                sway = SWAY_M * np.sin(rates * state.stamp / 1e9 + phases)
                positions = state.target.position + _OFFSETS + sway
                state = replace(
                    state, others=tuple(PlanarPose(p, state.target.heading) for p in positions)
                )
            yield state


def follow_target(sequence: DetectionSequence) -> tuple[bool, np.ndarray]:
    """Select object 0 by ID. Return whether its ID lasts, and rows of (probability, is right).

    A row is recorded for each image in which the selected track has a true detection.
    """
    tracker = Tracker(load_tracker_settings("aerial", **sequence.parameters))
    tracker.set_camera(sequence.camera)
    true_ids = dict(
        zip((scan.stamp for scan in sequence.scans), sequence.candidate_ids, strict=True)
    )

    def get_object(estimate) -> int | None:
        index = estimate.candidate_index
        true_id = -1 if index is None else true_ids[estimate.stamp][index]
        return true_id % IDS_PER_GENERATION if true_id >= 0 else None

    selected_id, selection_stamp, rows, last = None, np.inf, [], []
    for message in sequence.messages:
        add_message = tracker.add_detection if isinstance(message, Scan) else tracker.add_odometry
        estimates = add_message(message)
        if selected_id is None and message.stamp > SELECTION_TIME_NS:
            for track in tracker.get_tracks():
                if selected_id is None and get_object(track) == 0:
                    selected_id, selection_stamp = track.track_id, message.stamp
                    tracker.select_track(selected_id)
        for estimate in estimates:
            if (
                estimate.stamp > selection_stamp + 2e8
                and (index := get_object(estimate)) is not None
            ):
                rows.append((estimate.identity_probability, index == 0))
                last.append((estimate.stamp, estimate.track_id == selected_id and index == 0))
    final = [is_kept for stamp, is_kept in last if stamp > sequence.scans[-1].stamp - 3e9]
    return bool(final) and np.mean(final) > 0.5, np.reshape(rows, (-1, 2))


def measure_look_alikes(context: Context) -> str:
    """How often the ID lasts, and the calibration of `identity_probability`."""
    rows, samples = [], []
    for has_occlusions, count in ((False, FLIGHT_COUNT), (True, OCCLUDED_FLIGHT_COUNT)):
        seed, count = context.split.seed + 20_000 + 2 * has_occlusions, context.scale_count(count)
        simulations = (Formation(seed, episode, has_occlusions) for episode in range(count))
        results = [follow_target(project_sequence(s, ("car",) * 21, 2)) for s in simulations]
        name = "target occluded 15% of the time" if has_occlusions else "10% misses"
        rows.append([name, f"{sum(is_kept for is_kept, _ in results)} of {count}"])
        samples += [each for _, each in results]
    probability, is_right = np.vstack(samples).T
    bins = np.digitize(probability, PROBABILITY_BINS) - 1
    calibration = [
        [
            f"{PROBABILITY_BINS[index]:g} to {PROBABILITY_BINS[index + 1]:.2g}",
            str((bins == index).sum()),
            *(f"{100 * values[bins == index].mean():.1f}" for values in (probability, is_right)),
        ]
        for index in np.unique(bins)
    ]
    return "\n\n".join(
        [
            format_table(["Detections", "Flights that keep the ID"], rows),
            format_table(["Reported probability", "Frames", "Mean (%)", "Right (%)"], calibration),
        ]
    )
