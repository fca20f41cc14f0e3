"""The fitted confidence and error of each appearance model.

`python -m benchmarks.following --only calibration` refits them on the tuning sequences.
"""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array

MAX_DISSIMILARITY = 0.7
STD_MARGIN = 1.6
"""Scales the fitted stds: on other videos the box also drifts, or covers part of the object."""


class ErrorModel(NamedTuple):
    """A logistic model of a match being right, and a model of its center's error."""

    weights: tuple[float, ...]
    """Of the evidence: 1, the score, its excess over the usual one, the relative color contrast,
    the histogram similarity, the template similarity, and the log of the normalized distance
    from the prediction."""
    redetection_weights: tuple[float, ...]
    """Used if the last element of the evidence is 1: for a lost object, or a remote proposal."""
    floor_std: float
    """px."""
    relative_std: float
    """As a fraction of the box's side."""
    dissimilarity_gain: float
    """The log of the std rises by this per unit of template dissimilarity."""

    def compute_logit(self, evidence: Array) -> float:
        """Return the log-odds that a match shows the object."""
        return float(
            np.dot(self.redetection_weights if evidence[7] else self.weights, evidence[:7])
        )

    def compute_stds(self, size: Array, evidence: Array) -> Array:
        """Return the std (2,), px, of the center of a box of `size`, without pixel noise."""
        relative_std = self.relative_std * math.exp(
            self.dissimilarity_gain * min(1 - evidence[5], MAX_DISSIMILARITY)
        )
        return np.hypot(self.floor_std, relative_std * np.sqrt(size * math.sqrt(size.prod())))


ERROR_MODELS = {
    "correlation_filter": ErrorModel(
        (4.03, 2.26, 0.27, 2.74, 0.76, 3.22, -3.38),
        (1.48, 3.66, 0.0, 0.0, 9.53, 1.74, -0.5),
        1.304,
        0.085,
        3.0,
    ),
    "nanotrack": ErrorModel(
        (-0.35, 0.0, 1.34, 3.63, 2.95, 3.45, -3.96),
        (-7.13, 0.0, 0.67, 0.39, 6.15, 8.75, -0.5),
        0.464,
        0.068,
        2.923,
    ),
    "vittrack": ErrorModel(
        (2.3, 0.76, 1.28, 1.51, 3.25, 2.29, -4.25),
        (-3.01, 1.69, 1.64, 0.0, 4.75, 4.99, -0.5),
        1.183,
        0.038,
        3.0,
    ),
}
