"""ByteTrack, OC-SORT and BoT-SORT from `trackers`. BoT-SORT is given the true camera motion."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import supervision as sv
from trackers import BoTSORTTracker, ByteTrackTracker, OCSORTTracker
from trackers.utils.iou import BIoU, GIoU, IoU

from benchmarks.traffic.metrics import Assignments, compute_tuning_cost, to_corners
from benchmarks.traffic.search import search_parameters
from benchmarks.traffic.sequences import DetectionSequence

_SIMILARITIES = {
    "IoU": IoU,
    "GIoU": GIoU,
    **{f"BIoU {r}": lambda r=r: BIoU(r) for r in (0.2, 0.5, 1.0)},
}
_COMMON_CHOICES = {
    "similarity": ("BIoU 0.5", "IoU", "GIoU", "BIoU 0.2", "BIoU 1.0"),
    "per_label": (False, True),
    "high_conf_det_threshold": (0.4, 0.2, 0.6),
    "lost_track_buffer": (60, 30, 120),
    "minimum_consecutive_frames": (2, 1, 3),
}
PEERS = {
    "ByteTrack": (
        ByteTrackTracker,
        {
            "minimum_iou_threshold": (0.1, 0.02, 0.25),
            "track_activation_threshold": (0.7, 0.5, 0.85),
        },
    ),
    "OC-SORT": (
        OCSORTTracker,
        {"minimum_iou_threshold": (0.15, 0.03, 0.3), "direction_consistency_weight": (0.2, 0.0)},
    ),
    "BoT-SORT": (
        BoTSORTTracker,
        {
            "minimum_iou_threshold_first_assoc": (0.1, 0.02, 0.2),
            "minimum_iou_threshold_second_assoc": (0.3, 0.5),
            "track_activation_threshold": (0.7, 0.5, 0.85),
        },
    ),
}


def track_sequence(name: str, sequence: DetectionSequence, parameters: dict) -> Assignments:
    """Run the peer `name`; with `per_label`, one instance for each class."""
    options = dict(parameters)
    per_label, similarity = options.pop("per_label"), _SIMILARITIES[options.pop("similarity")]
    labels = (
        sorted({c.label for scan in sequence.scans for c in scan.candidates})
        if per_label
        else [None]
    )
    assignments = [{} for _ in sequence.scans]
    motions = sequence.image_motions or [None] * len(assignments)
    for group, label in enumerate(labels):
        tracker = PEERS[name][0](iou=similarity(), **options)
        # In place of an image, `update` is passed the transform that its estimator should find.
        tracker.cmc = SimpleNamespace(estimate=lambda transform, boxes: transform)
        for scan, motion, assigned in zip(sequence.scans, motions, assignments, strict=True):
            indices = [i for i, c in enumerate(scan.candidates) if label in (None, c.label)]
            candidates = [scan.candidates[index] for index in indices]
            detections = sv.Detections(
                to_corners([c.pixel for c in candidates], [c.box_size for c in candidates]),
                confidence=np.array([c.confidence for c in candidates]),
                data={"index": np.array(indices, int)},
            )
            tracked = tracker.update(detections, motion if name == "BoT-SORT" else None)
            for index, track_id in zip(
                tracked.data.get("index", []), tracked.tracker_id, strict=True
            ):
                if track_id >= 0:
                    assigned[index] = track_id * len(labels) + group
    return assignments


def tune_parameters(name: str, sequences: Sequence[DetectionSequence]) -> dict:
    return search_parameters(
        lambda values: compute_tuning_cost(
            sequences, [track_sequence(name, s, values) for s in sequences]
        ),
        _COMMON_CHOICES | PEERS[name][1],
    )
