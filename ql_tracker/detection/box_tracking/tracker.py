"""The backend that follows one object from a box: prediction, search, loss and re-detection."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.detection.box_tracking.appearance import AppearanceModel, Match
from ql_tracker.detection.box_tracking.color_model import ColorModel, ColorSample
from ql_tracker.detection.box_tracking.correlation_filter import CorrelationFilter
from ql_tracker.detection.box_tracking.error_models import ERROR_MODELS, STD_MARGIN
from ql_tracker.detection.box_tracking.noise_response import NoiseResponse
from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.detection.box_tracking.redetection import propose_centers
from ql_tracker.detection.box_tracking.siamese import SiameseModel, SiameseNetwork
from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.camera_motion import CameraMotionEstimator
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.gaussian import Array

MIN_BOX_SIDE = 4.0
FOLLOW_LOGIT = -1.0
"""A match of this log-odds moves the box."""
ADAPT_LOGIT = 0.5
"""A match of this log-odds also updates the appearance model."""
JUMP_LOGIT = 2.0
"""A match elsewhere needs this log-odds to replace an object that is not lost yet."""
MAX_LOGIT = 4.0
"""No evidence in one image excludes a lock on a similar object."""
VELOCITY_GAIN = 0.5
LOST_VELOCITY_DECAY = 0.95
MIN_ADAPTATION_INTERVAL_NS, MAX_ADAPTATION_INTERVAL_COUNT = 80_000_000, 3
"""The model adapts at about 10 Hz, so that its memory does not depend on the frame rate."""
MIN_STILL_INTERVAL_NS = 1_000_000_000
"""An image this long after the previous one is a still photo: the velocity does not apply."""
PROPOSAL_COUNT = 7
"""Three of them are verified per image, and all in a still photo."""
SEARCH_SCALES = (1.0, 1.6, 1.0, 0.65)
"""The sizes at which a lost object is searched for in turn, relative to its last one."""
REFINE_LOGIT = -4.0
MAX_JUMP = 0.8
"""A match more stds or lengths than this from the prediction is compared with the nearest."""
LOST_MISS_COUNT = 2
"""The object counts as lost after this many images without a match."""


class Hypothesis(NamedTuple):
    """A match, with the evidence that it shows the object."""

    match: Match
    colors: ColorSample
    evidence: Array
    logit: float


class _Prior(NamedTuple):
    """Where the object is expected."""

    center: Array
    std: float

    def measure_distance(self, pixel: Array) -> float:
        return math.dist(pixel.tolist(), self.center.tolist()) / self.std


class BoxTracker:
    """Follows the object that `box` shows in `image`, with `network` or a correlation filter."""

    has_confidence_output = True

    def __init__(self, image: np.ndarray, box: Box, network: SiameseNetwork | None) -> None:
        source = PatchSource(image)
        self._color_model = ColorModel(source, box)
        self._model: AppearanceModel = (
            SiameseModel(network, source, box, self._color_model)
            if network
            else CorrelationFilter(source, box, self._color_model)
        )
        self._error_model = ERROR_MODELS[self._model.name]
        self._motion_estimator, self._noise_response = CameraMotionEstimator(), NoiseResponse()
        self._box = box
        self._velocity = np.zeros(2)
        """Relative to the background, px per image."""
        self._innovation_rms = 0.3 * box.length
        self._usual_score = 0.0
        self._stamp = self._adaptation_stamp = 0
        self._image_count = self._miss_count = self._images_since_adaptation = 0

    def detect_objects(
        self, image: np.ndarray, noise: PixelNoise, stamp: int
    ) -> list[RawDetection]:
        """Return the best match. The first call must be on the image that shows the first box."""
        source = PatchSource(image)
        is_still = abs(stamp - self._stamp) >= MIN_STILL_INTERVAL_NS
        predicted = self._predict_box(source, is_still)
        self._stamp = stamp
        self._image_count += 1
        best = self._search_image(source, predicted, is_still)
        covariance = self._noise_response.compute_covariance(best.match, noise, source.gain)
        box = best.match.box
        if self._image_count == 1:
            box, self._usual_score = self._box, best.match.score
            best = best._replace(logit=MAX_LOGIT)
        else:
            self._update_state(best, predicted, source)
        stds = self._error_model.compute_stds(box.size, best.evidence)
        logit, length = min(best.logit, MAX_LOGIT), float(box.size.max())
        return [
            RawDetection(
                box.center, logit, length, STD_MARGIN, covariance, box.size, axis_scales=stds
            )
        ]

    @property
    def _is_lost(self) -> bool:
        return self._miss_count >= LOST_MISS_COUNT

    def _predict_box(self, source: PatchSource, is_still: bool) -> Box:
        shift = self._motion_estimator.estimate_shift(source.image)
        if is_still:
            self._velocity = np.zeros(2)
        center = self._box.center + self._velocity + (0 if shift is None else shift)
        return Box(center.clip(0, source.size - 1), self._box.size)

    def _search_image(self, source: PatchSource, predicted: Box, is_still: bool) -> Hypothesis:
        """Search around the prediction, and in the whole image if the object is not there."""
        position_std = (0.3 * predicted.length + 3 * self._innovation_rms) * (
            1 + self._miss_count / 2
        )
        prior = _Prior(predicted.center, float(source.size.max()) if is_still else position_std)
        best = self._evaluate_region(source, predicted, prior.std, prior)
        if self._image_count == 1:
            return best
        max_jump = MAX_JUMP * min(prior.std, predicted.length)
        if (
            not self._is_lost
            and prior.std * prior.measure_distance(best.match.box.center) > max_jump
        ):
            nearest = self._evaluate_region(source, predicted, max_jump / 3, prior)
            best = max(best, nearest, key=lambda hypothesis: hypothesis.logit)
        if best.logit >= (ADAPT_LOGIT if self._miss_count else FOLLOW_LOGIT) and not is_still:
            return best
        scale = SEARCH_SCALES[self._miss_count % len(SEARCH_SCALES)] if self._is_lost else 1
        size = (predicted.size * scale).clip(MIN_BOX_SIDE, source.size)
        centers = propose_centers(
            source, self._color_model, Box(predicted.center, size), prior.std, PROPOSAL_COUNT
        )
        if not is_still:
            centers = [centers[0], *centers[1 + self._miss_count % 3 :: 3]]
        hypotheses = (
            self._evaluate_region(source, Box(center, size), predicted.length / 2, prior, True)
            for center in centers
        )
        other = max(hypotheses, key=lambda hypothesis: hypothesis.logit)
        if not (self._is_lost or is_still):
            return other if other.logit > max(best.logit, JUMP_LOGIT) else best
        best = max(best, other, key=lambda hypothesis: hypothesis.logit)
        return self._refine_hypothesis(source, best, prior) if best.logit > REFINE_LOGIT else best

    def _refine_hypothesis(
        self, source: PatchSource, best: Hypothesis, prior: _Prior
    ) -> Hypothesis:
        """Search again, centered on the match and at its size."""
        box = best.match.box
        refined = self._evaluate_region(source, box, box.length / 2, prior)
        return max(best, refined, key=lambda hypothesis: hypothesis.logit)

    def _evaluate_region(
        self, source: PatchSource, box: Box, std: float, prior: _Prior, is_remote: bool = False
    ) -> Hypothesis:
        """Find the best match within about `std` px of `box`, and judge it."""
        match = self._model.find_match(source, box, std)
        colors = self._color_model.sample_colors(source, match.box)
        evidence = np.array(
            [
                1.0,
                match.score,
                min(match.score - self._usual_score, 0),
                *self._color_model.compare_sample(colors),
                math.log1p(prior.measure_distance(match.box.center) ** 2),
                is_remote or self._is_lost,
            ]
        )
        return Hypothesis(match, colors, evidence, self._error_model.compute_logit(evidence))

    def _update_state(self, best: Hypothesis, predicted: Box, source: PatchSource) -> None:
        if best.logit < (0 if self._is_lost else FOLLOW_LOGIT):
            self._box, self._miss_count = predicted, self._miss_count + 1
            self._velocity = LOST_VELOCITY_DECAY * self._velocity
            return
        box = best.match.box if self._is_lost else Box(best.match.box.center, predicted.size)
        innovation = box.center - predicted.center
        if math.hypot(*innovation) < 2 * box.length + 3 * self._innovation_rms:
            self._velocity = self._velocity + VELOCITY_GAIN * innovation / (1 + self._miss_count)
            self._innovation_rms += 0.2 * (math.hypot(*innovation) - self._innovation_rms)
        else:  # A re-detection elsewhere says nothing about the velocity.
            self._velocity, self._innovation_rms = np.zeros(2), 0.5 * box.length
        self._images_since_adaptation += 1
        is_due = (
            abs(self._stamp - self._adaptation_stamp) >= MIN_ADAPTATION_INTERVAL_NS
            or self._images_since_adaptation >= MAX_ADAPTATION_INTERVAL_COUNT
        )
        if best.logit >= ADAPT_LOGIT and is_due:
            box = best.match.adapt()
            self._color_model.update_model(best.colors)
            self._usual_score += max(0.1, 1 / self._image_count) * (
                best.match.score - self._usual_score
            )
            self._adaptation_stamp, self._images_since_adaptation = self._stamp, 0
        self._box = Box(box.center, box.size.clip(MIN_BOX_SIDE, source.size))
        self._miss_count = 0
