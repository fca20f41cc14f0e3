"""Procedural farmland: fields, hedges, roads, farms and trees."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.sim.ground_texture import GroundTexture

SCALE = 0.1
"""Meters per pixel. Lengths in this module are in pixels."""

_FIELD_COLORS = np.array(
    [
        (84, 112, 58),
        (104, 126, 66),
        (68, 96, 54),
        (128, 134, 78),
        (172, 154, 104),
        (152, 138, 92),
        (122, 98, 74),
        (98, 80, 64),
    ]
)
_ROOF_COLORS = np.array([(146, 92, 72), (112, 114, 120), (176, 176, 170), (84, 92, 104)])
_SHADOW_OFFSET = np.array([9, 12])

Box = tuple[int, int, int, int]


def generate_ground_texture(rng: np.random.Generator, size: int = 1536) -> GroundTexture:
    """Return a square of farmland `size` pixels wide."""
    image: Array = np.empty((size, size, 3), np.uint8)
    fields = list(_partition_box((0, 0, size, size), rng))
    for field in fields:
        _draw_field(image, field, rng)
    _draw_road(image, rng, is_paved=False)
    roadside_points = _draw_road(image, rng, is_paved=True)
    for point in roadside_points[rng.choice(len(roadside_points), 4, replace=False)]:
        _draw_farm(image, point, rng)
    trees = [point for field in fields for point in _sample_tree_positions(field, rng)]
    _draw_trees(image, np.array(trees).reshape(-1, 2), rng)
    shading = 1 + sum(
        amplitude * _generate_value_noise(size, cell_size, rng)
        for cell_size, amplitude in ((300, 0.05), (70, 0.04), (16, 0.03), (4, 0.04), (2, 0.035))
    )
    image = cv2.GaussianBlur(image, (3, 3), 0.7)
    return GroundTexture(cv2.multiply(image, cv2.merge([shading] * 3), dtype=cv2.CV_8U), SCALE)  # type: ignore[list-item]


def _generate_value_noise(size: int, cell_size: int, rng: np.random.Generator) -> Array:
    """Return smooth noise (size, size) of about unit variance."""
    lattice = rng.standard_normal((size // cell_size + 2,) * 2, dtype=np.float32)
    return cv2.resize(lattice, (size, size), interpolation=cv2.INTER_CUBIC)


def _partition_box(box: Box, rng: np.random.Generator) -> Iterator[Box]:
    left, top, right, bottom = box
    if max(right - left, bottom - top) < rng.uniform(380, 700):
        yield box
    elif right - left > bottom - top:
        split = int(left + (right - left) * rng.uniform(0.35, 0.65))
        yield from _partition_box((left, top, split, bottom), rng)
        yield from _partition_box((split, top, right, bottom), rng)
    else:
        split = int(top + (bottom - top) * rng.uniform(0.35, 0.65))
        yield from _partition_box((left, top, right, split), rng)
        yield from _partition_box((left, split, right, bottom), rng)


def _draw_field(image: Array, box: Box, rng: np.random.Generator) -> None:
    """Fill a field with rows of one crop, and draw a grass border."""
    left, top, right, bottom = box
    field = image[top:bottom, left:right]
    if rng.random() < 0.5:
        field = field.swapaxes(0, 1)
    columns = np.arange(field.shape[1])
    rows = np.sin(columns * rng.uniform(0.4, 0.9)) + rng.normal(0, 0.5, len(columns))
    rows -= 2.0 * np.isin(columns % 120, (50, 51, 52, 68, 69, 70))
    color = rng.choice(_FIELD_COLORS) + rng.normal(0, 4, 3)
    field[:] = (color * (1 + rng.choice([0.0, 0.04, 0.08]) * rows[:, None])).astype(np.uint8)
    cv2.rectangle(image, (left, top), (right, bottom), (88, 106, 60), 14)


def _draw_road(image: Array, rng: np.random.Generator, is_paved: bool) -> Array:
    """Draw a winding road from edge to edge, and return points (n, 2) beside it."""
    size = len(image)
    distances = np.linspace(0, size, 48)
    offsets = sum(rng.normal(0, 70 / k) * np.cos(k * np.pi * distances / size) for k in (1, 2, 3))
    path = np.stack([distances, size * rng.uniform(0.3, 0.7) + offsets], axis=-1)
    layers = [(84, (104, 112, 76)), (68, (150, 146, 136)), (60, (92, 93, 96))]
    if not is_paved:
        path = path[:, ::-1]
        layers = [(36, (140, 128, 98)), (26, (168, 152, 122)), (8, (122, 124, 84))]
    points = path.astype(np.int32)
    for width, color in layers:
        cv2.polylines(image, [points], False, color, width, cv2.LINE_AA)
    if is_paved:
        cv2.polylines(image, list(points.reshape(-1, 2, 2)), False, (205, 205, 196), 1, cv2.LINE_AA)
    return path[::6] + rng.choice([-125, 125], (8, 1)) * np.array([0, 1])


def _draw_farm(image: Array, center: Array, rng: np.random.Generator) -> None:
    """Draw a yard and a house with a gable roof."""
    angle = rng.normal(0, 0.15)
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    half_size = rng.uniform((45, 28), (80, 42))
    square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    roof = rng.choice(_ROOF_COLORS)
    parts = [
        (square * (half_size + 42) @ axes, np.array([156, 148, 130])),
        (square * half_size @ axes + _SHADOW_OFFSET, np.array([72, 70, 68])),
        (square * half_size @ axes, roof * 0.78),
        (np.minimum(square, (1, 0)) * half_size @ axes, roof),
    ]
    for outline, color in parts:
        cv2.fillConvexPoly(image, (center + outline).astype(np.int32), color.tolist(), cv2.LINE_AA)


def _sample_tree_positions(box: Box, rng: np.random.Generator) -> Iterator[Any]:
    """Yield positions along random edges of a field and, at random, in a cluster inside it."""
    left, top, right, bottom = box
    for end in ((right, top), (left, bottom)):
        if rng.random() < 0.45:
            count = int(np.hypot(end[0] - left, end[1] - top) / 30)
            yield from np.linspace((left, top), end, count) + rng.normal(0, 7, (count, 2))
    if rng.random() < 0.18:
        yield from rng.normal(rng.uniform((left, top), (right, bottom)), 60, (36, 2))


def _draw_trees(image: Array, positions: Array, rng: np.random.Generator) -> None:
    """Draw each tree as a shadow under discs of foliage, brighter toward the sun."""
    road = (np.abs(image[..., 2].astype(np.int16) - image[..., 1]) < 14)[::8, ::8]
    cells = (positions // 8).astype(int).clip(0, len(road) - 1)
    positions = positions[~road[cells[:, 1], cells[:, 0]]]
    radii = rng.uniform(13, 32, len(positions))
    for position, radius in zip(positions, radii, strict=True):
        cv2.circle(
            image, (position + _SHADOW_OFFSET).astype(int).tolist(), int(radius), (36, 48, 34), -1
        )
    for position, radius in zip(positions, radii, strict=True):
        green = np.array([56, 84, 44]) + rng.normal(0, 4, 3)
        offsets = rng.normal(0, 0.42, (70, 2)).clip(-0.85, 0.85)
        brightness = 1 - 0.25 * offsets.sum(-1) + rng.normal(0, 0.13, 70)
        leaves = (position + radius * offsets).astype(int).tolist()
        for leaf, color in zip(leaves, np.outer(brightness, green).tolist(), strict=True):
            cv2.circle(image, leaf, int(radius / 5) + 1, color, -1)
