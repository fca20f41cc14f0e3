"""Marginal association probabilities for joint probabilistic data association (JPDA)."""

import numpy as np

from ql_tracker.gaussian import Array

LBP_ITERATION_COUNT = 4


def compute_lbp_messages(odds: Array, measurement_indices: Array) -> Array:
    """Return the probability (t, k) that no other track claims each gated measurement.

    `odds` (t, k) is the likelihood ratio of "track i caused measurement
    `measurement_indices[i, j]`" to "track i is undetected". This is Williams and Lau's loopy
    belief propagation (LBP), which is exact where the association graph is a tree.
    """
    messages = np.ones_like(odds)
    other_measurements = 1 - np.eye(odds.shape[1])
    for _ in range(LBP_ITERATION_COUNT):
        claims = odds / (1 + (odds * messages) @ other_measurements)
        totals = np.bincount(measurement_indices.ravel(), claims.ravel())
        messages = 1 / (1 + (totals[measurement_indices] - claims))
    return messages
