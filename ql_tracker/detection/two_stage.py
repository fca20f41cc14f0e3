"""The backend of the models that `ql-tracker train` writes: proposal, then refinement."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.image_adapter import create_image_adapter
from ql_tracker.detection.model import Model
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.detection.proposal import (
    Proposal,
    ProposalNetwork,
    Region,
    find_duplicates,
    get_coarse_regions,
    get_fine_tiles,
    get_regions_around,
    select_distinct,
)
from ql_tracker.detection.pyramid import Pyramid
from ql_tracker.detection.refinement import RefinedProposal, RefinementNetwork

HIGH_CONFIDENCE_THRESHOLD = 0.5
"""A detection of this confidence is searched for in the next image."""
FULL_SCAN_TILE_COUNT = 16
"""The fine tiles of a 640×480 image."""
FULL_SCAN_INTERVAL_NS = 500_000_000
"""For this long after a detection or a full scan, only one tile is scanned per image."""
TILES_PER_OBJECT = 0.25
"""The number of fine tiles scanned per image for each object in view."""
MIN_STILL_INTERVAL_NS = 1_500_000_000
"""An image this long after the previous one is a still photo, and all its tiles are scanned."""
MAX_MISS_COUNT = 3


class TwoStageDetector:
    """Detects objects at any scale.

    The coarse pyramid levels are searched completely in every image, so their detections depend
    on that image only. The fine levels are searched around the previous detections, and scanned a
    few tiles per image.
    """

    has_confidence_output = True

    def __init__(self, model: Model, method: str, min_confidence: float, max_count: int) -> None:
        self._channel_count = model.network.graph.input[0].type.tensor_type.shape.dim[1].dim_value
        self._calibration = model.info.calibration
        self._adapter = create_image_adapter(model)
        self._proposal_network = ProposalNetwork(model)
        self._refinement_network = RefinementNetwork(model, method)
        self._min_confidence, self._max_count = min_confidence, max_count
        self._known: list[tuple[Proposal, int]] = []
        """Recent objects, each with the number of images since its detection."""
        self._scan_stamp = self._previous_stamp = -math.inf
        self._tile_index, self._tile_credit = 0, 0.0

    def detect_objects(
        self, image: np.ndarray, noise: PixelNoise, stamp: int
    ) -> list[RawDetection]:
        pyramid = self._adapter.build_pyramid(image, self._channel_count)
        found = self._search_regions(pyramid, get_coarse_regions(pyramid))
        previous = [proposal for proposal, _ in self._known]
        confident = [item.proposal for item in found if self._is_confident(item)]
        missing = itertools.compress(previous, ~find_duplicates(previous, confident).any(axis=1))
        regions = list(get_regions_around(pyramid, list(missing)))
        found += _select_new(self._search_regions(pyramid, regions), found)
        scanned = self._search_regions(pyramid, self._schedule_tiles(pyramid, found, stamp))
        found += _select_new([item for item in scanned if self._is_confident(item)], found)

        found.sort(key=lambda item: -item.proposal.logit)
        proposals = [item.proposal for item in found]
        is_duplicate = find_duplicates(proposals, proposals)
        kept = [
            _select_lowest_std(found[index], itertools.compress(found, is_duplicate[index]))
            for index in select_distinct(is_duplicate)[: self._max_count]
        ]
        self._update_known([item.proposal for item in kept if self._is_confident(item)], stamp)
        return [self._refinement_network.propagate_noise(item, noise) for item in kept]

    def _schedule_tiles(
        self, pyramid: Pyramid, found: Sequence[RefinedProposal], stamp: int
    ) -> list[Region]:
        """Return the fine tiles to scan for new objects in this image."""
        is_still = not 0 <= stamp - self._previous_stamp < MIN_STILL_INTERVAL_NS
        self._previous_stamp = stamp
        confident_count = sum(map(self._is_confident, found))
        if confident_count >= self._max_count:
            return []
        tiles = get_fine_tiles(pyramid)
        if is_still or not tiles:
            return tiles
        if confident_count:  # A new object is the more probable, the more objects there are.
            self._tile_credit += min(TILES_PER_OBJECT * confident_count, FULL_SCAN_TILE_COUNT)
        elif 0 < stamp - self._scan_stamp < FULL_SCAN_INTERVAL_NS:
            self._tile_credit += 1
        else:
            self._tile_credit, self._scan_stamp = FULL_SCAN_TILE_COUNT, stamp
        count, self._tile_credit = min(int(self._tile_credit), len(tiles)), self._tile_credit % 1
        self._tile_index += count
        return [tiles[(self._tile_index - count + offset) % len(tiles)] for offset in range(count)]

    def _update_known(self, confident: list[Proposal], stamp: int) -> None:
        """Keep the undetected objects for a while; if nothing is detected, keep them all."""
        if confident:
            is_detected = find_duplicates([item for item, _ in self._known], confident).any(axis=1)
            missed = itertools.compress(self._known, ~is_detected)
            self._known = [(proposal, 0) for proposal in confident]
            self._known += [(item, count + 1) for item, count in missed if count < MAX_MISS_COUNT]
            self._scan_stamp = stamp

    def _search_regions(self, pyramid: Pyramid, regions: Sequence[Region]) -> list[RefinedProposal]:
        if not regions:
            return []
        proposals = self._proposal_network.generate_proposals(pyramid, regions)
        height, width = pyramid.levels[0].shape[:2]
        return [
            item
            for item in self._refinement_network.refine_proposals(pyramid, proposals)
            if self._compute_confidence(item) >= self._min_confidence
            and -0.5 <= item.proposal.pixel[0] <= width - 0.5
            and -0.5 <= item.proposal.pixel[1] <= height - 0.5
        ]

    def _compute_confidence(self, item: RefinedProposal) -> float:
        return self._calibration.compute_confidence(item.proposal.logit)

    def _is_confident(self, item: RefinedProposal) -> bool:
        return self._compute_confidence(item) >= HIGH_CONFIDENCE_THRESHOLD


def _select_lowest_std(
    item: RefinedProposal, duplicates: Iterable[RefinedProposal]
) -> RefinedProposal:
    """Return the confident duplicate of `item` with the lowest predicted std, with its logit."""
    confident = (other for other in duplicates if other.proposal.logit > 2)
    best = min(confident, key=lambda other: other.predicted_std, default=item)
    return best._replace(proposal=best.proposal._replace(logit=item.proposal.logit))


def _select_new(
    items: Sequence[RefinedProposal], others: Sequence[RefinedProposal]
) -> list[RefinedProposal]:
    is_duplicate = find_duplicates([i.proposal for i in items], [o.proposal for o in others])
    return list(itertools.compress(items, ~is_duplicate.any(axis=1)))
