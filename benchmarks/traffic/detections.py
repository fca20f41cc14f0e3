"""A seeded model of a detector, applied to true boxes. Every tracker receives its output."""

from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.types import Candidate

MISS_PROBABILITY = 0.1
MISS_PERSISTENCE = 0.5
"""The probability that a miss is followed by another."""
CLUTTER_PER_FRAME = 1.0
CENTER_STD_PX, CENTER_STD_FRACTION = 0.4, 0.03
"""The std of a box's center is the first plus the second times the root of its area."""
BIAS_FRACTION, BIAS_RETENTION = 0.4, 0.9
"""This fraction of the center's variance is an AR(1) process with this coefficient."""
LOG_SIZE_STD = 0.07
LABEL_ERROR_PROBABILITY = 0.02


class TrueBoxes(NamedTuple):
    """The n objects that are visible in one image."""

    ids: Array
    centers: Array
    sizes: Array
    labels: Array


class DetectorModel:
    """Misses come in bursts, errors persist, and scores are not probabilities."""

    def __init__(self, image_size: tuple[int, int], rng: np.random.Generator) -> None:
        self._image_size, self._rng = image_size, rng
        self._biases: dict[int, Array] = {}
        self._missed: set[int] = set()

    def detect_boxes(self, truth: TrueBoxes) -> tuple[tuple[Candidate, ...], Array]:
        """Return the candidates, best first, and each one's true ID, which is -1 for clutter."""
        rng, count = self._rng, len(truth.ids)
        if not count:
            return (), np.zeros(0, int)
        onset = MISS_PROBABILITY * (1 - MISS_PERSISTENCE) / (1 - MISS_PROBABILITY)
        was_missed = np.isin(truth.ids, list(self._missed))
        is_missed = rng.random(count) < np.where(was_missed, MISS_PERSISTENCE, onset)
        self._missed = set(truth.ids[is_missed].tolist())
        innovations, white = rng.standard_normal((2, count, 2))
        for identity, innovation in zip(truth.ids.tolist(), innovations, strict=True):
            previous = self._biases[identity] if identity in self._biases else rng.normal(size=2)
            self._biases[identity] = (
                BIAS_RETENTION * previous + (1 - BIAS_RETENTION**2) ** 0.5 * innovation
            )
        biases = np.array([self._biases[identity] for identity in truth.ids.tolist()])
        errors = BIAS_FRACTION**0.5 * biases + (1 - BIAS_FRACTION) ** 0.5 * white

        clutter_count = rng.poisson(CLUTTER_PER_FRAME)
        rows = np.append(np.flatnonzero(~is_missed), rng.integers(count, size=clutter_count))
        is_clutter = np.arange(len(rows)) >= len(rows) - clutter_count
        std = CENTER_STD_PX + CENTER_STD_FRACTION * np.sqrt(truth.sizes[rows].prod(1))
        centers = truth.centers[rows] + std[:, None] * errors[rows]
        centers[is_clutter] = rng.uniform(0, self._image_size, (clutter_count, 2))
        sizes = truth.sizes[rows] * np.exp(rng.normal(0, LOG_SIZE_STD, (len(rows), 2)))
        scores = np.where(is_clutter, rng.beta(2, 4, len(rows)), rng.beta(6, 2, len(rows)))
        is_mislabeled = rng.random(len(rows)) < LABEL_ERROR_PROBABILITY
        labels = np.where(is_mislabeled, rng.choice(truth.labels, len(rows)), truth.labels[rows])
        order = np.argsort(-scores)
        candidates = tuple(
            Candidate(
                centers[i],
                std[i] ** 2 * np.eye(2),
                float(scores[i]),
                box_size=sizes[i],
                label=str(labels[i]),
                is_calibrated=False,
            )
            for i in order
        )
        return candidates, np.where(is_clutter, -1, truth.ids[rows])[order]
