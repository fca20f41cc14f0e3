"""Hard negative mining: the detector's false positives on whole photos without the target."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.detection.model import Model
from ql_tracker.detection.pyramid import Pyramid
from ql_tracker.detection.two_stage import MIN_STILL_INTERVAL_NS
from ql_tracker.training.sampling import NO_TARGETS, LabeledImage, sample_affine_transform

MAX_MINED_COUNT = 200
"""Per round."""
MIN_MINED_CONFIDENCE = 0.02
CONTEXT_SIDE = 64
"""The side of a stored region, in which the object has the refinement window's scale."""


class FalsePositive(NamedTuple):
    """A detection in a photo that does not show the target."""

    detection: RawDetection
    region: np.ndarray
    """(CONTEXT_SIDE, CONTEXT_SIDE, 3) float32 in 0..1, centered on it."""


def find_false_positives(model: Model, photos: Sequence[np.ndarray]) -> list[FalsePositive]:
    """Return the strongest detections in the photos, by decreasing logit."""

    def iter_detections() -> Iterator[FalsePositive]:
        settings = DetectorSettings(min_confidence=MIN_MINED_CONFIDENCE)
        detector = Detector(settings, model)
        for index, photo in enumerate(photos):
            pyramid = Pyramid(photo, 3)
            for detection in detector.detect_raw(photo, index * MIN_STILL_INTERVAL_NS)[0]:
                step = detection.size / model.info.length
                region = pyramid.extract_window(detection.pixel, step, CONTEXT_SIDE)
                yield FalsePositive(detection, region)

    return heapq.nlargest(MAX_MINED_COUNT, iter_detections(), lambda item: item.detection.logit)


def sample_false_positive(
    false_positives: Sequence[FalsePositive], side: int, rng: np.random.Generator
) -> LabeledImage:
    """Sample a window of one of the first, most often, at another angle, scale, color and noise."""
    region = false_positives[int(len(false_positives) * rng.random() ** 2)].region
    transform = sample_affine_transform(rng, rng.lognormal(0, 0.15))
    corner = rng.normal((CONTEXT_SIDE - 1) / 2, 1.5, 2) - transform.sum(axis=1) * (side - 1) / 2
    window = cv2.warpAffine(
        region,
        np.column_stack([transform, corner]),
        (side, side),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT,
    )
    noise = rng.normal(0, 0.02 * rng.random(), window.shape)
    return LabeledImage((window * rng.lognormal(0, 0.04, 3) + noise).astype(np.float32), NO_TARGETS)
