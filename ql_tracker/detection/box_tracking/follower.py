"""The backend that starts a `BoxTracker` on the image after each request."""

from collections.abc import Sequence

import numpy as np

from ql_tracker.detection.box_tracking.selection import convert_box, segment_box
from ql_tracker.detection.box_tracking.siamese import SiameseNetwork
from ql_tracker.detection.box_tracking.tracker import BoxTracker
from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.image_adapter import ResamplingAdapter
from ql_tracker.detection.model import ModelInfo
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.errors import InputError

NOISE_ESTIMATION_INTERVAL = 5


class BoxTrackerAdapter(ResamplingAdapter):
    """Estimates the noise in only some images, because that costs a tenth of the tracker's time."""

    def __init__(self) -> None:
        super().__init__(ModelInfo())
        self._noise, self._image_count = PixelNoise(0.0, 0.0, 1.0), 0

    def estimate_noise(self, image: np.ndarray) -> PixelNoise:
        if self._image_count % NOISE_ESTIMATION_INTERVAL == 0:
            self._noise = super().estimate_noise(image)
        self._image_count += 1
        return self._noise


class BoxFollower:
    """Follows the object of the last request, and reports nothing without one."""

    has_confidence_output = True

    def __init__(self, network: SiameseNetwork | None, min_logit: float) -> None:
        self._network, self._min_logit = network, min_logit
        self._request: Sequence[float] = ()
        self._tracker: BoxTracker | None = None
        self._image_size = (0, 0)

    @property
    def is_active(self) -> bool:
        """Whether an object has been requested."""
        return len(self._request) > 0

    def set_request(self, request: Sequence[float]) -> None:
        """Follow a box (left, top, width, height), the object at a pixel (u, v), or () nothing."""
        self._request, self._tracker = request, None

    def detect_objects(
        self, image: np.ndarray, noise: PixelNoise, stamp: int
    ) -> list[RawDetection]:
        if not self.is_active:
            return []
        height, width = image.shape[:2]
        if self._tracker is None:
            if len(self._request) == 2:
                box = segment_box(image, np.array(self._request, float))
            else:
                box = convert_box(self._request, np.array([width, height]))
            self._tracker, self._image_size = BoxTracker(image, box, self._network), (width, height)
        if (width, height) != self._image_size:
            raise InputError(
                "the box was drawn in a {}x{} image, but this one is {}x{}: draw a new box".format(
                    *self._image_size, width, height
                )
            )
        detections = self._tracker.detect_objects(image, noise, stamp)
        return [detection for detection in detections if detection.logit >= self._min_logit]
