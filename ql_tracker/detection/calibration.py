"""Calibration of a backend's raw outputs to a covariance and a confidence."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ql_tracker.gaussian import Array
from ql_tracker.settings import Settings, declare_setting
from ql_tracker.types import Candidate, MarkerAxes

MIN_PIXEL_VARIANCE = 1e-6
"""Variance, px², that keeps the covariance invertible in a noise-free image."""


@dataclass(frozen=True)
class RawDetection:
    """One detection before calibration, in image pixels."""

    pixel: Array
    logit: float
    """The log-odds that the detection is true."""
    size: float
    """The object's length, px; 0 if unknown."""
    predicted_std: float
    """The predicted standard deviation, px, of the error that is not due to pixel noise."""
    noise_covariance: Array
    """(2, 2), px²: pixel noise propagated through the network."""
    box_size: Array | None = None
    """Width and height (2,), px; None stands for a square of side `size`."""
    label: str = ""
    marker_axes: MarkerAxes | None = None
    axis_scales: Array | tuple[float, float] = (1.0, 1.0)
    """Factors of `predicted_std` along u and v."""


@dataclass(frozen=True)
class UncertaintyCalibration(Settings):
    """Σ = noise_scale · Σ_noise + (spread_scale · predicted_std² + floor) · I; Platt scaling."""

    noise_scale: float = declare_setting(1.0, "Weight of the propagated covariance", minimum=0)
    spread_scale: float = declare_setting(1.0, "Weight of the predicted variance", minimum=0)
    floor: float = declare_setting(0.0, "Variance added to every detection, px²", minimum=0)
    slope: float = declare_setting(1.0, "Slope of the Platt scaling", minimum=0)
    bias: float = declare_setting(0.0, "Intercept of the Platt scaling, as log-odds")
    frames: int = declare_setting(0, "Number of labeled frames in the fit", minimum=0)

    def compute_confidence(self, raw_logit: float) -> float:
        """Return the probability that a detection with this logit is true."""
        return float(expit(self.slope * raw_logit + self.bias))

    def compute_min_score(self, min_confidence: float) -> float:
        """Return the network's own probability at which the confidence is `min_confidence`."""
        return float(expit((logit(min_confidence) - self.bias) / max(self.slope, 1e-6)))

    def apply(self, detection: RawDetection, appearance: Array | None = None) -> Candidate:
        """Return the detection with its total covariance and its confidence."""
        stds = np.multiply(detection.predicted_std, detection.axis_scales)
        variances = self.spread_scale * stds**2 + self.floor + MIN_PIXEL_VARIANCE
        box_size = detection.box_size
        if box_size is None and detection.size:
            box_size = np.full(2, detection.size)
        return Candidate(
            detection.pixel,
            self.noise_scale * detection.noise_covariance + np.diag(variances),
            self.compute_confidence(detection.logit),
            # The propagated part must not exceed the total.
            min(self.noise_scale, 1) * detection.noise_covariance,
            box_size,
            detection.label,
            self.frames > 0 or self is UNCALIBRATED,
            appearance,
            detection.marker_axes,
        )


UNCALIBRATED = UncertaintyCalibration(spread_scale=0.0)
"""Propagated noise only, as in the paper."""
