"""Real vehicle motion in drone video, without poses: the camera is assumed to hover and look down.

Its height is set so that the median box is 4.5 m long, and the installation is declared exact, so
any motion of the camera appears to every tracker as motion of the vehicles.
"""

from pathlib import Path

import numpy as np

from benchmarks.tracking.variants import EXACT_INSTALLATION
from benchmarks.traffic.detections import DetectorModel, TrueBoxes
from benchmarks.traffic.sequences import DetectionSequence
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera, compute_focal_length
from ql_tracker.types import Odometry, Scan

FRAME_INTERVAL_NS = 10**9 // 30
CAR_LENGTH_M = 4.5
UAVDT_FRAME_COUNT = 150
"""The length of each UAVDT excerpt, from the sequence's start."""
PARAMETERS = EXACT_INSTALLATION | {
    "odometry__position_std": [0.01] * 3,
    "odometry__attitude_std": [0.01] * 3,
}


def load_uavdt(root: Path, is_tuning: bool) -> list[DetectionSequence]:
    """Return 4 of the 50 sequences for tuning, or 13 others for evaluation."""
    paths = sorted(root.glob("trans_UAV_for_yolov5jde/GT/*_gt_whole.txt"))
    sequences = []
    for path in paths[::16] if is_tuning else paths[1::4]:
        rows = np.loadtxt(path, delimiter=",")
        rows = rows[rows[:, 0] < rows[:, 0].min() + UAVDT_FRAME_COUNT]
        rows[:, 2:4] += rows[:, 4:6] / 2
        sequences.append(build_sequence(rows[:, :6], rows[:, 8], (1024, 540), int(path.name[1:5])))
    return sequences


def load_geo_trax(data: Path) -> DetectionSequence:
    """Return the 144 vehicles that geo-trax tracked in 5 s of 4K video."""
    rows = np.loadtxt(data / "traffic" / "geo_trax_tracks.txt", delimiter=",", usecols=range(11))
    return build_sequence(rows[:, :6], rows[:, 10], (3840, 2160), 0)


def build_sequence(
    rows: Array, classes: Array, image_size: tuple[int, int], seed: int
) -> DetectionSequence:
    """Detect the boxes of `rows` (n, 6): frame, ID, center and size."""
    camera = Camera.from_focal_length(*image_size, compute_focal_length(image_size[0], 70))
    height = camera.matrix[0, 0] * CAR_LENGTH_M / np.median(rows[:, 4:6].max(1))
    detector = DetectorModel(image_size, np.random.default_rng(seed))
    messages, scans, candidate_ids, truths = [], [], [], []
    for frame in range(int(rows[:, 0].min()), int(rows[:, 0].max()) + 1):
        indices = np.flatnonzero(rows[:, 0] == frame)
        ids, first = np.unique(rows[indices, 1].astype(int), return_index=True)
        boxes, labels = rows[indices[first], 2:], classes[indices[first]].astype(int)
        truths.append(TrueBoxes(ids, boxes[:, :2], boxes[:, 2:], labels))
        candidates, true_ids = detector.detect_boxes(truths[-1])
        scans.append(Scan((frame + 1) * FRAME_INTERVAL_NS, candidates))
        candidate_ids.append(true_ids)
        messages += [Odometry(scans[-1].stamp, np.array([0, 0, height]), np.eye(4)[3]), scans[-1]]
    return DetectionSequence(camera, PARAMETERS, messages, scans, candidate_ids, truths)
