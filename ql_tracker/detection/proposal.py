"""The first stage: a fully convolutional proposal network, at a bounded cost per image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from ql_tracker.detection.image_adapter import create_image_adapter
from ql_tracker.detection.model import Model, extract_subgraph
from ql_tracker.detection.pyramid import Pyramid, build_network_input, convert_channels
from ql_tracker.gaussian import Array
from ql_tracker.network import open_session

STRIDE = 4
"""Level pixels per cell of the network's map. A cell holds a logit, two offsets, a log length."""
OBJECT_LENGTH_RANGE = (9.0, 22.0)
"""The object lengths, in level pixels, that the network is trained to detect."""
NOMINAL_OBJECT_LENGTH = math.sqrt(OBJECT_LENGTH_RANGE[0] * OBJECT_LENGTH_RANGE[1])
MIN_PROPOSAL_LOGIT = -4.5
STRONG_PROPOSAL_LOGIT = -1.0
MIN_PROPOSAL_COUNT, MAX_PROPOSAL_COUNT = 6, 2048
"""All strong proposals are refined, and weak ones up to the minimum count."""
MAX_COARSE_PIXEL_COUNT = 48_000
"""A level of at most this many pixels is searched completely in every image."""
TILE_SIDE = 160
TILE_MARGIN = 20
"""Pixels read around a tile, so that its cells have their full receptive field."""
DUPLICATE_DISTANCE = 0.35
"""Detections closer than this fraction of the larger length are the same object."""
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


class Proposal(NamedTuple):
    """A possible object, in image pixels."""

    logit: float
    pixel: Array
    size: float


class Region(NamedTuple):
    """A square of one pyramid level, with its corner on the network's grid."""

    level: int
    left: int
    top: int
    side: int


def get_coarse_regions(pyramid: Pyramid) -> list[Region]:
    """Return the levels that are small enough to search in every image."""
    return [
        Region(level, 0, 0, max(image.shape[:2]))
        for level, image in enumerate(pyramid.levels)
        if _is_coarse(image)
    ]


def get_fine_tiles(pyramid: Pyramid) -> list[Region]:
    """Return tiles that cover the other levels, coarsest first."""
    return [
        Region(level, left, top, TILE_SIDE)
        for level, image in reversed(list(enumerate(pyramid.levels)))
        if not _is_coarse(image)
        for top, left in itertools.product(*(range(0, n, TILE_SIDE) for n in image.shape[:2]))
    ]


def get_regions_around(pyramid: Pyramid, proposals: Sequence[Proposal]) -> Iterator[Region]:
    """Yield regions around earlier detections, in each fine level that matches their size."""
    min_length, max_length = OBJECT_LENGTH_RANGE
    for level, image in enumerate(pyramid.levels):
        if _is_coarse(image):
            break
        corners = {
            tuple(((item.pixel / 2**level - TILE_SIDE / 4) // STRIDE * STRIDE).astype(int).tolist())
            for item in proposals
            if min_length * (level > 0) <= item.size / 2**level <= max_length
        }
        if len(corners) * (TILE_SIDE // 2 + 2 * TILE_MARGIN) ** 2 > math.prod(image.shape[:2]):
            yield Region(level, 0, 0, max(image.shape[:2]))
        else:
            yield from (Region(level, left, top, TILE_SIDE // 2) for left, top in sorted(corners))


def find_duplicates(first: Sequence[Proposal], second: Sequence[Proposal]) -> np.ndarray:
    """Return (m, n): whether two proposals are too close to be different objects."""
    if not first or not second:
        return np.zeros((len(first), len(second)), bool)
    distances = cdist([item.pixel for item in first], [item.pixel for item in second])
    sizes = np.maximum.outer([item.size for item in first], [item.size for item in second])
    return distances < DUPLICATE_DISTANCE * sizes


def select_distinct(is_duplicate: np.ndarray) -> list[int]:
    """Return the indices that duplicate no earlier selected index, given (n, n) duplicates."""
    is_suppressed, indices = np.zeros(len(is_duplicate), bool), []
    for index, row in enumerate(is_duplicate):
        if not is_suppressed[index]:
            indices.append(index)
            is_suppressed |= row
    return indices


def _count_kept(logits: Sequence[float]) -> int:
    """Return how many of the proposals with these decreasing logits to refine."""
    strong_count = sum(logit > STRONG_PROPOSAL_LOGIT for logit in logits)
    return min(max(strong_count + 2, MIN_PROPOSAL_COUNT), MAX_PROPOSAL_COUNT)


def _is_coarse(image: np.ndarray) -> bool:
    return image.shape[0] * image.shape[1] <= MAX_COARSE_PIXEL_COUNT


class ProposalNetwork:
    """Runs a model's `map` subgraph."""

    def __init__(self, model: Model) -> None:
        self._session = open_session(extract_subgraph(model.network, "map", any_size=True))
        self._adapter = create_image_adapter(model)

    def generate_proposals(self, pyramid: Pyramid, regions: Sequence[Region]) -> list[Proposal]:
        """Return the strongest distinct proposals in the regions, by decreasing logit."""
        gain = self._adapter.compute_gains(pyramid.levels[-1][None])
        proposals = [p for region in regions for p in self._scan_region(pyramid, region, gain)]
        proposals.sort(key=lambda proposal: -proposal.logit)
        sizes = np.array([proposal.size for proposal in proposals])
        # A proposal of another size may be another object, such as two vehicles merged.
        is_similar = np.minimum.outer(sizes, sizes) > 0.75 * np.maximum.outer(sizes, sizes)
        indices = select_distinct(find_duplicates(proposals, proposals) & is_similar)
        distinct = [proposals[index] for index in indices]
        return distinct[: _count_kept([proposal.logit for proposal in distinct])]

    def _scan_region(
        self, pyramid: Pyramid, region: Region, gain: Array | None
    ) -> Iterator[Proposal]:
        level, left, top, side = region
        x, y = max(left - TILE_MARGIN, 0), max(top - TILE_MARGIN, 0)
        image = pyramid.levels[level][y : top + side + TILE_MARGIN, x : left + side + TILE_MARGIN]
        if min(image.shape[:2]) < STRIDE:
            return
        batch = build_network_input(convert_channels(image, pyramid.channels)[None], gain)
        cells = self._session.run(None, {"image": batch})[0][0]
        if cv2.minMaxLoc(cells[0])[1] < MIN_PROPOSAL_LOGIT:
            return
        threshold = np.maximum(cv2.dilate(cells[0], _NEIGHBORHOOD), MIN_PROPOSAL_LOGIT)
        rows, columns = (cells[0] >= threshold).nonzero()
        values = *cells[:, rows, columns].tolist(), rows.tolist(), columns.tolist()
        peaks = sorted(zip(*values, strict=True), reverse=True)
        for logit, du, dv, log_size, row, column in peaks[: _count_kept([p[0] for p in peaks])]:
            u, v = x + STRIDE * column, y + STRIDE * row
            if left <= u < left + side and top <= v < top + side:
                position = np.array([u + STRIDE * (0.5 + du), v + STRIDE * (0.5 + dv)])
                length = NOMINAL_OBJECT_LENGTH * math.exp(min(max(log_size, -1), 1))
                yield Proposal(logit, position * 2**level - 0.5, length * 2**level)
