"""Online estimates of a detector's clutter, detection probability and white noise.

Another detector's scores are not probabilities, and its covariance may be a guess.
"""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array

CONFIDENCE_BIN_COUNT = 5
MIN_CLUTTER_RATE = 0.02
"""The expected number per scan of fully confident candidates that belong to no track."""
CLUTTER_GAIN = 0.02
OCCLUSION_RATE_HZ = 0.2
REAPPEARANCE_RATE_HZ = 1.0
MIN_SWITCH_PROBABILITY = 0.02
MAX_PRIOR_SWITCH_PROBABILITIES = 0.2, 0.8
MAX_SWITCH_PROBABILITIES = 0.5, 0.9
"""The bounds, per scan, of occlusion and reappearance in the Markov chain of visibility."""
PRIOR_OBSERVATION_COUNT = 30.0
COUNT_RETENTION = 0.995
MEDIAN_NIS = 2 * math.log(2)
CALIBRATED_NIS_TOLERANCE = 2.0
"""A calibrated covariance is widened only where the median NIS is this many times too large."""
MAX_NOISE_NIS = 400.0
"""A candidate further than this from a track says nothing of the noise."""
NOISE_GAIN = 0.08
MAX_NOISE_GAIN = 0.3
MIN_UNCALIBRATED_NOISE_SCALE = 0.1
MAX_NOISE_SCALE = 400.0


class DetectorStatistics(NamedTuple):
    """Immutable, like the filter state that holds it."""

    clutter_rates: Array = np.zeros(CONFIDENCE_BIN_COUNT)
    """The mean number per scan of unassociated candidates, by confidence."""
    switch_counts: Array = np.zeros((2, 2))
    """Occlusions and reappearances (columns): their count, and their opportunities (rows)."""
    noise_scale: float = 1.0
    """The factor on the white part of the reported covariances."""

    def get_clutter_rates(self, confidences: Array) -> Array:
        """Return the expected number per scan (c,) of clutter like each candidate."""
        prior = np.maximum(1 - confidences, MIN_CLUTTER_RATE)
        return prior + self.clutter_rates[_find_bins(confidences)]

    def get_detection_probabilities(self, visibility: Array, dt: float) -> Array:
        """Predict whether tracks in view are detected, from their last `visibility` (t,)."""
        counts, opportunities = self.switch_counts.tolist()
        occlusion, reappearance = (
            min(
                max(min(-math.expm1(-rate * dt), prior_limit), measured, MIN_SWITCH_PROBABILITY),
                limit,
            )
            for rate, prior_limit, limit, measured in zip(
                (OCCLUSION_RATE_HZ, REAPPEARANCE_RATE_HZ),
                MAX_PRIOR_SWITCH_PROBABILITIES,
                MAX_SWITCH_PROBABILITIES,
                (
                    c / (n + PRIOR_OBSERVATION_COUNT)
                    for c, n in zip(counts, opportunities, strict=True)
                ),
                strict=True,
            )
        )
        return visibility * (1 - occlusion) + (1 - visibility) * reappearance

    def record_association(
        self, confidences: Array, clutter: Array, visibility_before: Array, visibility: Array
    ) -> "DetectorStatistics":
        """Add one scan: its candidates' probabilities of being `clutter`, and tracks in view."""
        rates = np.bincount(_find_bins(confidences), clutter, CONFIDENCE_BIN_COUNT)
        detected, both = float(visibility_before.sum()), float(visibility_before @ visibility)
        switches = [detected - both, float(visibility.sum()) - both]
        counts = np.array([switches, [detected, len(visibility) - detected]])
        return self._replace(
            clutter_rates=self.clutter_rates + CLUTTER_GAIN * (rates - self.clutter_rates),
            switch_counts=COUNT_RETENTION * self.switch_counts + counts,
        )

    def record_innovations(self, nis: Array, is_calibrated: bool) -> "DetectorStatistics":
        """Step the noise scale towards the median of each track's nearest candidate's `nis`."""
        if not (count := int((nis < MAX_NOISE_NIS).sum())):
            return self
        expected = MEDIAN_NIS * (CALIBRATED_NIS_TOLERANCE if is_calibrated else 1)
        balance = 1 - 2 * int((nis < expected).sum()) / count
        scale = self.noise_scale * math.exp(min(NOISE_GAIN * count**0.5, MAX_NOISE_GAIN) * balance)
        minimum = 1.0 if is_calibrated else MIN_UNCALIBRATED_NOISE_SCALE
        return self._replace(noise_scale=min(max(scale, minimum), MAX_NOISE_SCALE))


def _find_bins(confidences: Array) -> Array:
    return np.minimum((confidences * CONFIDENCE_BIN_COUNT).astype(int), CONFIDENCE_BIN_COUNT - 1)
