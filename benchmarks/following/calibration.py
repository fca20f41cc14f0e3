"""Fit the box tracker's `ERROR_MODELS` on the tuning sequences."""

from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import minimize

from benchmarks.following.sequences import (
    FRAME_PERIOD_NS,
    TUNING,
    Sequence,
    get_tracker_directory,
)
from ql_tracker.detection.box_tracking.error_models import ErrorModel
from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.detection.box_tracking.siamese import load_siamese_network
from ql_tracker.detection.box_tracking.tracker import SEARCH_SCALES, BoxTracker
from ql_tracker.detection.image_network import NetworkSettings
from ql_tracker.detection.noise import PixelNoise

TRIAL_COUNT = 3
STALE_HIT_WEIGHT = 0.3
"""A lost object is visible in fewer images than the recorded matches suggest."""
CHI2_95 = 5.991
_WEIGHT_BOUNDS = [(None, None), *[(0, None)] * 5, (None, -0.5)]
"""The trials have few look-alikes, so a penalty on the distance is imposed."""


class SupervisedTracker(BoxTracker):
    """Accepts exactly the right matches, and records the evidence of every match."""

    def __init__(self, sequence, start, network, rows):
        box = Box(sequence.centers[start], sequence.boxes[start, 2:])
        super().__init__(sequence.read_frame(start), box, network)
        self.sequence, self.rows = sequence, rows

    def process_frame(self, index, image, is_visible):
        self.index, self.is_visible = index, is_visible
        self.detect_objects(image, PixelNoise(0, 0, 1), index * FRAME_PERIOD_NS)
        if not is_visible and self._is_lost:  # What the stale model makes of the unhidden object.
            source, self.is_visible = PatchSource(self.sequence.read_frame(index)), True
            size = self.sequence.boxes[index, 2:]
            scales = np.array(SEARCH_SCALES)
            scale = scales[np.abs(np.log(scales * self._box.length / size.prod() ** 0.5)).argmin()]
            box = Box(self.sequence.centers[index], scale * self._box.size)
            self._evaluate_region(source, box, box.length / 2, self.prior)

    def _evaluate_region(self, source, box, std, prior, is_remote=False):
        hypothesis = super()._evaluate_region(source, box, std, prior, is_remote)
        box, self.prior = hypothesis.match.box, prior
        is_hit = self.is_visible and self.sequence.is_hit(self.index, box.center)
        error = box.center - self.sequence.centers[self.index]
        if self._image_count > 1:
            self.rows.append([is_hit, *error, *box.size, *hypothesis.evidence])
        return hypothesis._replace(logit=5.0 if is_hit else -5.0)


def collect_matches(model: str) -> np.ndarray:
    """Return rows of: hit, error (2), size (2), evidence; on whole sequences and on trials."""
    directory = Path(get_tracker_directory(model))
    network = None if model == "box" else load_siamese_network(directory, NetworkSettings())
    rows = []
    for sequence in map(Sequence, TUNING):
        runs = [(0, ((i, sequence.read_frame(i), True) for i in range(min(len(sequence), 200))))]
        for number, start in enumerate(sequence.get_trial_starts(TRIAL_COUNT)):
            runs.append((start, sequence.iter_trial(start, is_occluded=number != 1)))
        for start, frames in runs:
            tracker = SupervisedTracker(sequence, start, network, rows)
            for frame in frames:
                tracker.process_frame(*frame)
    return np.array(rows, float)


def fit_logistic_weights(rows: np.ndarray, hit_weight: float, miss_weight: float) -> tuple:
    """Fit a weighted ridge logistic regression in which each sign is constrained."""
    signs, evidence = 2 * rows[:, 0] - 1, rows[:, 5:12]
    row_weights = np.where(signs > 0, hit_weight, miss_weight)

    def compute_loss(weights):
        penalty = np.square(weights[1:]).sum() / 8
        return row_weights @ np.logaddexp(0, -signs * (evidence @ weights)) + penalty

    return tuple(minimize(compute_loss, np.zeros(7), bounds=_WEIGHT_BOUNDS).x.round(2).tolist())


def fit_error_model(rows: np.ndarray) -> ErrorModel:
    """Fit both logistic models, and the stds by likelihood, scaled to cover 96.5%."""
    is_redetection = rows[:, 12] > 0
    weights = fit_logistic_weights(rows[~is_redetection], 1, 1)
    redetection_weights = fit_logistic_weights(rows[is_redetection], STALE_HIT_WEIGHT, 1)
    hits = rows[(rows[:, 0] > 0) & ~is_redetection]

    def compute_distances(parameters):
        model = ErrorModel((), (), *parameters)
        stds = np.array([model.compute_stds(row[3:5], row[5:]) for row in hits])
        return np.square(hits[:, 1:3] / stds).sum(axis=1), np.log(stds).sum(axis=1)

    def compute_error_loss(parameters):
        distances, log_areas = compute_distances(parameters)
        return np.mean(distances / 2 + log_areas)

    bounds = [(0.3, 5), (0.01, 1), (0, 3)]
    floor, relative, gain = minimize(compute_error_loss, [1, 0.1, 0.5], bounds=bounds, tol=1e-5).x
    scale = np.sqrt(np.quantile(compute_distances([floor, relative, gain])[0], 0.965) / CHI2_95)
    parameters = np.round([scale * floor, scale * relative, gain], 3).tolist()
    return ErrorModel(weights, redetection_weights, *parameters)


def measure() -> str:
    cv2.setNumThreads(1)
    models = ("box", "nanotrack_v2", "vittrack")
    return "\n".join(f"{model}: {fit_error_model(collect_matches(model))}" for model in models)
