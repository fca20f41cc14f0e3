"""HOTA and ID switches in the image, by TrackEval, and GOSPA on the ground."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.traffic.sequences import DetectionSequence, project_ground_points
from ql_tracker.gaussian import Array

GOSPA_CUTOFF_M = 4.0

Assignments = list[dict[int, int]]
"""For each image, the track ID of each candidate index that a tracker reports."""


class IdentityMetrics(NamedTuple):
    hota: float
    """In percent."""
    switch_count: int

    def format_cells(self) -> list[str]:
        return [f"{self.hota:.1f}", str(self.switch_count)]


def to_corners(centers: Array, sizes: Array) -> Array:
    """Return boxes (n, 4) as left, top, right, bottom."""
    centers, sizes = np.reshape(centers, (-1, 2)), np.reshape(sizes, (-1, 2))
    return np.hstack([centers - sizes / 2, centers + sizes / 2])


def compute_identity_metrics(
    sequences: Sequence[DetectionSequence], outputs: Sequence[Assignments]
) -> IdentityMetrics:
    """Score each tracker by the boxes of the candidates that it assigned, over all `sequences`."""
    from trackeval.metrics import CLEAR, HOTA

    # A person's box is about 6 px wide, so the usual IoU of 0.5 would count noise as misses.
    hota, clear = HOTA(), CLEAR({"PRINT_CONFIG": False, "THRESHOLD": 0.3})
    inputs = [_build_trackeval_input(*pair) for pair in zip(sequences, outputs, strict=True)]
    combined = hota.combine_sequences(dict(enumerate(map(hota.eval_sequence, inputs))))
    switch_count = sum(clear.eval_sequence(data)["IDSW"] for data in inputs)
    return IdentityMetrics(100 * float(combined["HOTA"].mean()), int(switch_count))


def compute_tuning_cost(
    sequences: Sequence[DetectionSequence], outputs: Sequence[Assignments]
) -> float:
    """Return minus HOTA, plus one point for each factor of e in ID switches."""
    hota, switch_count = compute_identity_metrics(sequences, outputs)
    return np.log1p(switch_count) - hota


def _build_trackeval_input(sequence: DetectionSequence, assignments: Assignments) -> dict:
    from trackeval.datasets._base_dataset import _BaseDataset

    data = {"num_timesteps": len(assignments), "similarity_scores": []}
    for scan, truth, assigned in zip(sequence.scans, sequence.truth, assignments, strict=True):
        candidates = [scan.candidates[index] for index in assigned]
        boxes = to_corners([c.pixel for c in candidates], [c.box_size for c in candidates])
        true_boxes = to_corners(truth.centers, truth.sizes)
        overlaps = _BaseDataset._calculate_box_ious(true_boxes, boxes, "x0y0x1y1")
        data["similarity_scores"].append(overlaps)
    for name, ids in (
        ("gt", [truth.ids for truth in sequence.truth]),
        ("tracker", [list(assigned.values()) for assigned in assignments]),
    ):
        unique = np.unique(np.concatenate(ids))
        data[f"{name}_ids"] = [np.searchsorted(unique, frame_ids) for frame_ids in ids]
        data[f"num_{name}_ids"], data[f"num_{name}_dets"] = len(unique), sum(map(len, ids))
    return data


def compute_gospa(sequence: DetectionSequence, estimates: Sequence[Array]) -> float:
    """Return the RMS GOSPA (p = 2, α = 2) of each image's positions (n, 2) inside the view."""
    simulation, squares = sequence.run.simulation, []
    for state, *point_sets in zip(sequence.run.states, sequence.positions, estimates, strict=True):
        pose = simulation.get_camera_pose(state)
        truth, tracks = (
            points[project_ground_points(simulation, pose, points)[1]]
            if len(points)
            else np.zeros((0, 2))
            for points in point_sets
        )
        costs = np.minimum(cdist(truth, tracks), GOSPA_CUTOFF_M) ** 2
        cardinality_cost = abs(len(truth) - len(tracks)) * GOSPA_CUTOFF_M**2 / 2
        squares.append(costs[linear_sum_assignment(costs)].sum() + cardinality_cost)
    return float(np.sqrt(np.mean(squares)))
