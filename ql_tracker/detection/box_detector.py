"""The backend of third-party box detectors: whole images, tiles, and windows around objects."""

import itertools
import math
import warnings
from collections.abc import Sequence

import numpy as np

from ql_tracker.detection.box_network import NMS_IOU_THRESHOLD, BoxNetwork, suppress_duplicates
from ql_tracker.detection.box_noise import BoxNoisePropagator, DetectedBox, NoiseState
from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.camera_motion import CameraMotionEstimator
from ql_tracker.detection.heads import compute_logit
from ql_tracker.detection.image_network import ImageNetwork, NetworkSettings
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.errors import InputWarning
from ql_tracker.gaussian import Array
from ql_tracker.types import BOX_STD_FRACTION

MAX_BOX_COUNT = 4096
"""Per inference pass."""
TILE_OVERLAP = 0.2
BORDER_MARGIN = 3.0
"""A box within this many input pixels of a window's inner border may be truncated."""
MIN_KNOWN_SCORE = 0.2
"""An object of this score is searched for in the following images."""
MAX_MISS_COUNT = 5
"""The number of images for which a known object is searched for after its last detection."""
MAX_SCENE_SHIFT = 0.2
"""A shift of more than this fraction of the image starts a scan of all tiles."""
WHOLE_IMAGE_INTERVAL = 12
"""While one object is followed, the whole image is searched once in this many images."""
FOLLOWING_BONUS = 0.3
"""Added to the score of the followed object, so that a similar one does not replace it."""
MIN_BOX_STD = 0.5
"""The default std of a small box's center, in input pixels."""


class BoxDetector:
    """Runs a YOLO-like network. With `max_count` 1 it follows one object through a window."""

    has_confidence_output = True

    def __init__(self, network: BoxNetwork, settings: NetworkSettings, max_count: int) -> None:
        self._network, self._settings, self._max_count = network, settings, max_count
        self._propagator = BoxNoisePropagator(network)
        self._propagator.compile_network(network.get_network(network.size))
        if max_count == 1:
            self._propagator.compile_network(self._get_window_network())
        self._motion_estimator = CameraMotionEstimator()
        self._known: list[tuple[DetectedBox, int]] = []
        """Recent boxes, each with the index of its image."""
        self._image_index = self._tile_index = 0
        self._whole_image_index = -WHOLE_IMAGE_INTERVAL
        class_count = network.layout.class_count or 1
        if class_count > 1 and not settings.classes and not settings.is_given("target_class"):
            warnings.warn(
                f"only class {network.get_label(settings.target_class)!r} of the model's "
                f"{class_count} is reported: set network.classes to a list of names, or to all",
                InputWarning,
                stacklevel=2,
            )

    def detect_objects(
        self, image: np.ndarray, noise: PixelNoise, stamp: int
    ) -> list[RawDetection]:
        self._image_index += 1
        reduction = float(np.divide(image.shape[1::-1], self._network.size).max())
        is_tiled = reduction > self._settings.max_reduction
        is_new_scene = (is_tiled or self._max_count == 1) and self._compensate_motion(image)
        boxes: list[DetectedBox] = []
        is_following = self._max_count == 1 and bool(self._known)
        if is_following:
            boxes = self._search_followed(image)
        # A miss shortens the interval, but a flickering object must not double the cost.
        is_found = any(box.score >= MIN_KNOWN_SCORE for box in boxes)
        interval = (WHOLE_IMAGE_INTERVAL if is_found else 4) if is_following else 1
        if is_new_scene or self._image_index - self._whole_image_index >= interval:
            self._whole_image_index = self._image_index
            boxes += self._search_whole_image(image, reduction, is_tiled)
            if is_tiled:
                boxes += self._search_tiles(image, boxes, is_new_scene)
        boxes = self._merge_boxes(boxes)
        self._update_known(boxes)
        self._propagator.update_sensitivities(boxes)
        return [self._build_detection(box, noise) for box in boxes]

    def _get_window_network(self) -> ImageNetwork:
        side = max(self._network.size) // 2
        return self._network.get_network((side, side))

    def _compensate_motion(self, image: np.ndarray) -> bool:
        """Shift the known boxes with the background, and return whether the scene is new."""
        shift = self._motion_estimator.estimate_shift(image)
        if shift is None:
            return True
        for box, _ in self._known:
            box.pixel = box.pixel + shift
        return bool((np.abs(shift) > MAX_SCENE_SHIFT * np.array(image.shape[1::-1])).any())

    def _search_whole_image(
        self, image: np.ndarray, reduction: float, is_tiled: bool
    ) -> list[DetectedBox]:
        size = self._network.size
        if (is_tiled or self._max_count == 1) and self._settings.letterbox:
            size = (
                round(image.shape[1] / reduction),
                round(image.shape[0] / reduction),
            )  # No padding.
        return self._detect_boxes(self._network.get_network(size), image, np.zeros(2))

    def _search_followed(self, image: np.ndarray) -> list[DetectedBox]:
        followed, _ = self._known[0]
        step = followed.inference_pass.network_input.step.max()
        step = max(step, 2 * (followed.size / self._get_window_network().size).max())
        return self._search_window(image, followed.pixel, step)[0]

    def _search_tiles(
        self, image: np.ndarray, found: Sequence[DetectedBox], is_new_scene: bool
    ) -> list[DetectedBox]:
        """Search the next tile, or all in a new scene, then the objects that are still missing."""
        size, image_size = np.array(self._get_window_network().size), np.array(image.shape[1::-1])
        counts = np.ceil((image_size - size).clip(0) / (size * (1 - TILE_OVERLAP))).astype(int) + 1
        axes = map(np.linspace, size / 2, image_size - size / 2, counts)
        centers = [np.array(center) for center in itertools.product(*axes)]
        self._tile_index = (self._tile_index + 1) % len(centers)
        boxes: list[DetectedBox] = []
        pending = [box for box, _ in self._known]
        for center in centers if is_new_scene else [centers[self._tile_index]]:
            complete, truncated = self._search_window(image, center, 1.0)
            boxes += complete
            pending += [box for box in truncated if box.score >= MIN_KNOWN_SCORE]
        matches = _match_boxes(pending, [b for b in (*found, *boxes) if b.score >= MIN_KNOWN_SCORE])
        pending = [box for box, match in zip(pending, matches, strict=True) if match is None]
        pending = [box for box in pending if (box.size < 0.75 * size).all()]
        while pending:  # One window covers all the objects that fit in it.
            low, high, remaining = np.full(2, np.inf), np.full(2, -np.inf), []
            for box in pending:
                new_low = np.minimum(low, box.pixel - box.size / 2)
                new_high = np.maximum(high, box.pixel + box.size / 2)
                if (new_high - new_low < 0.85 * size).all():
                    low, high = new_low, new_high
                else:
                    remaining.append(box)
            boxes += self._search_window(image, (low + high) / 2, 1.0)[0]
            pending = remaining
        return _remove_parts(boxes, [box for box in found if box.score >= MIN_KNOWN_SCORE])

    def _search_window(
        self, image: np.ndarray, center: Array, step: float
    ) -> tuple[list[DetectedBox], list[DetectedBox]]:
        """Return the complete and the truncated boxes in a window around `center`."""
        network, image_size = self._get_window_network(), np.array(image.shape[1::-1])
        size = np.minimum(np.round(np.multiply(network.size, step)), image_size).astype(int)
        low = np.round(center - size / 2).clip(0, image_size - size).astype(int)
        high = low + size
        boxes = self._detect_boxes(network, image[low[1] : high[1], low[0] : high[0]], low)
        inner_low = np.where(low > 0, low + BORDER_MARGIN * step, -np.inf)
        inner_high = np.where(high < image_size, high - 1 - BORDER_MARGIN * step, np.inf)
        complete, truncated = [], []
        for box in boxes:
            is_inside = (box.pixel - box.size / 2 > inner_low) & (
                box.pixel + box.size / 2 < inner_high
            )
            if is_inside.all():
                complete.append(box)
            else:
                truncated.append(box)
        return complete, truncated

    def _detect_boxes(
        self, network: ImageNetwork, region: np.ndarray, corner: Array
    ) -> list[DetectedBox]:
        inference_pass = self._network.run_pass(network, region, corner)
        pixels, sizes = inference_pass.get_image_boxes()
        return [
            DetectedBox(pixels[index], sizes[index], score, inference_pass, index, NoiseState())
            for index, score in enumerate(inference_pass.boxes.scores[:MAX_BOX_COUNT].tolist())
        ]

    def _merge_boxes(self, boxes: list[DetectedBox]) -> list[DetectedBox]:
        """Remove the duplicates between passes, and keep the best `max_count`."""
        if len({id(box.inference_pass) for box in boxes}) > 1:
            scores = np.array([box.score for box in boxes])
            kept = suppress_duplicates(*_stack_boxes(boxes), scores, NMS_IOU_THRESHOLD)
            boxes = [boxes[index] for index in kept]
        if self._max_count == 1 and boxes:
            matches = _match_boxes(boxes, [box for box, _ in self._known])
            bonuses = [FOLLOWING_BONUS * (match is not None) for match in matches]
            return [boxes[int(np.argmax(np.add([box.score for box in boxes], bonuses)))]]
        return boxes[: self._max_count]

    def _update_known(self, boxes: Sequence[DetectedBox]) -> None:
        """Pass each known object's noise state on to its new box, and forget the lost ones."""
        remaining = dict(enumerate(self._known))
        current = []
        for box, match in zip(boxes, _match_boxes(boxes, [b for b, _ in self._known]), strict=True):
            is_known = match in remaining
            if match is not None and is_known:
                box.noise_state = remaining.pop(match)[0].noise_state
            if is_known or box.score >= MIN_KNOWN_SCORE or self._max_count == 1:
                current.append((box, self._image_index))
        recent = [
            item for item in remaining.values() if self._image_index - item[1] < MAX_MISS_COUNT
        ]
        self._known = (current + recent)[: self._max_count]

    def _build_detection(self, box: DetectedBox, noise: PixelNoise) -> RawDetection:
        step = math.sqrt(math.prod(box.inference_pass.network_input.step.tolist()))
        length = max(box.size.tolist())
        sensitivity = box.noise_state.sensitivity
        if sensitivity is None:
            sensitivity = self._propagator.typical_sensitivity
        # Real texture reads as correlated noise, which a reduced image would weigh 20 times more.
        variance = noise.white * (length / step) ** 2
        return RawDetection(
            box.pixel,
            compute_logit(box.score),
            length,
            max(BOX_STD_FRACTION * length, MIN_BOX_STD * step),
            np.zeros((2, 2)) if sensitivity is None else sensitivity * variance,
            box.size,
            self._network.get_label(box.class_id),
        )


def _stack_boxes(boxes: Sequence[DetectedBox]) -> tuple[Array, Array]:
    return np.array([box.pixel for box in boxes]), np.array([box.size for box in boxes])


def _remove_parts(boxes: list[DetectedBox], wholes: Sequence[DetectedBox]) -> list[DetectedBox]:
    """Remove each box that lies inside a much larger one of its class, of which it is a part."""
    if not boxes or not wholes:
        return boxes
    (pixels, sizes), (whole_pixels, whole_sizes) = _stack_boxes(boxes), _stack_boxes(wholes)
    is_part = (np.abs(pixels[:, None] - whole_pixels) < whole_sizes / 2).all(axis=2)
    is_part &= np.less.outer(2 * sizes.prod(axis=1), whole_sizes.prod(axis=1))
    is_part &= np.equal.outer([box.class_id for box in boxes], [box.class_id for box in wholes])
    return list(itertools.compress(boxes, ~is_part.any(axis=1)))


def _match_boxes(boxes: Sequence[DetectedBox], others: Sequence[DetectedBox]) -> list[int | None]:
    """Return for each box the index of the nearest other box of a similar size, if it is near."""
    if not boxes or not others:
        return [None] * len(boxes)
    (pixels, sizes), (other_pixels, other_sizes) = _stack_boxes(boxes), _stack_boxes(others)
    lengths, other_lengths = sizes.max(axis=1, keepdims=True), other_sizes.max(axis=1)
    distances = np.linalg.norm(pixels[:, None] - other_pixels, axis=2) / lengths
    distances += np.abs(np.log(lengths / other_lengths))
    return [int(row.argmin()) if row.min() < 1 else None for row in distances]
