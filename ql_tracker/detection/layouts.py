"""The output layouts of box detectors: recognition and decoding."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import numpy as np

from ql_tracker.detection.anchors import Size, build_grid, infer_strides
from ql_tracker.detection.image_network import ImageNetwork
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array

COCO_CLASS_COUNT = 80
MAX_QUERY_COUNT = 3000
"""The most rows of an output that lists detections, rather than anchors."""


class Boxes(NamedTuple):
    """n decoded boxes, in pixels measured from the corner of the first pixel."""

    centers: Array
    """(n, 2)."""
    sizes: Array
    """(n, 2): width and height before the rotation."""
    angles: Array
    """(n,), rad."""
    scores: Array
    class_ids: np.ndarray
    rows: np.ndarray
    """(n,): each box's row in the network's output."""

    def select_boxes(self, indices: np.ndarray) -> "Boxes":
        """Return the boxes at `indices`."""
        return Boxes(*(values[indices] for values in self))


@dataclass(frozen=True)
class BoxLayout:
    """The meaning of an output's columns. The first four are the box."""

    class_count: int | None
    """None if unknown, which is possible only with `has_class_index`."""
    is_columns_first: bool = False
    has_corners: bool = False
    """The box is x1, y1, x2, y2; otherwise its center and size."""
    has_objectness: bool = False
    """Column 4 multiplies the class scores."""
    has_class_index: bool = False
    """Columns 4 and 5 are the score and the class; otherwise each class has a score column."""
    has_angle: bool = False
    """The last column is the box's rotation."""
    is_set_prediction: bool = False
    """The rows are distinct objects already."""
    unit: tuple[float, float] = (1.0, 1.0)
    """Input pixels per unit of the box's columns."""
    grid_strides: tuple[int, ...] = ()
    """If not empty, boxes are YOLOX's: offsets from the cells of this grid, and log sizes."""

    def decode_boxes(
        self, output: np.ndarray, size: Size, classes: list[int] | None, min_score: float
    ) -> Boxes:
        """Decode the rows whose best score among `classes` reaches `min_score`."""
        columns = output[0] if self.is_columns_first else output[0].T
        if self.has_class_index:
            scores = columns[4] * (1 if classes is None else np.isin(columns[5], classes))
            rows = np.flatnonzero((scores >= min_score) & (scores > 0))
            class_ids = columns[5, rows].astype(int)
        else:
            class_scores = columns[4 + self.has_objectness :][: self.class_count]
            class_scores = class_scores if classes is None else class_scores[classes]
            scores = class_scores.max(axis=0) * (columns[4] if self.has_objectness else 1)
            rows = np.flatnonzero(scores >= min_score)
            class_ids = class_scores[:, rows].argmax(axis=0)
            class_ids = class_ids if classes is None else np.take(classes, class_ids)
        first, second = (columns[i : i + 2, rows].T.astype(float) * self.unit for i in (0, 2))
        if self.has_corners:
            first, second = (first + second) / 2, second - first
        elif self.grid_strides:
            grid = build_grid(size, self.grid_strides)[:, rows].T
            first, second = (first + grid[:, :2]) * grid[:, 2:], np.exp(second) * grid[:, 2:]
        angles = columns[-1, rows].astype(float) if self.has_angle else np.zeros(len(rows))
        boxes = Boxes(first, second, angles, scores[rows].astype(float), class_ids, rows)
        return boxes.select_boxes(
            np.isfinite(first + second).all(axis=1) & (second > 0).all(axis=1)
        )

    def build_center_seeds(self, shape: tuple[int, ...], size: Size, rows: np.ndarray) -> Array:
        """Return the derivatives (2, *shape) of the sum of the centers in `rows`."""
        seeds = np.zeros((2, *shape[1:]), np.float32)
        columns = seeds if self.is_columns_first else seeds.swapaxes(1, 2)
        strides = build_grid(size, self.grid_strides)[2, rows] if self.grid_strides else 1
        for axis in range(2):
            columns[axis, axis, rows] = self.unit[axis] * strides / (1 + self.has_corners)
            if self.has_corners:
                columns[axis, axis + 2, rows] = self.unit[axis] / 2
        return seeds


def infer_layout(network: ImageNetwork, probe: np.ndarray, requested_layout: str) -> BoxLayout:
    """Infer the layout from the metadata and from `probe`, the output for a black image.

    Raises `InputError` for an output that matches no known layout.
    """
    if probe.ndim != 3 or probe.shape[0] != 1:
        _reject_output(probe, "boxes have shape (1, columns, anchors) or (1, rows, columns)")
    _, first, second = probe.shape
    is_columns_first = bool(_find_anchor_strides(network.size, second)) and second > 40
    is_columns_first &= not _find_anchor_strides(network.size, first) or first < second
    is_columns_first |= first < second and not _has_class_index(probe[0].T)
    columns = probe[0] if is_columns_first else probe[0].T
    if len(columns) < 5:
        _reject_output(probe, "a row must have a box and a score")
    has_angle = network.metadata.get("task") == "obb"
    layout = BoxLayout(len(network.read_class_names()) or None, is_columns_first)
    layout = replace(layout, has_angle=has_angle)
    anchor_strides = _find_anchor_strides(network.size, columns.shape[1])
    is_query_list = not is_columns_first and not anchor_strides
    if is_query_list and columns.shape[1] > MAX_QUERY_COUNT:
        _reject_output(probe, f"{columns.shape[1]} rows match no anchor grid")
    is_normalized = bool(columns[:4].any() and np.abs(columns[:2]).max() < 2)
    unit = (float(network.size[0]), float(network.size[1])) if is_normalized else (1.0, 1.0)
    layout = replace(layout, unit=unit, is_set_prediction=is_query_list)

    is_ultralytics = "task" in network.metadata
    if not is_columns_first and _has_class_index(columns) and (is_query_list or is_ultralytics):
        if len(columns) > 6 and not is_ultralytics:
            _reject_output(probe, "without metadata, rows with a class index have 6 columns")
        is_detr = "RTDETR" in network.metadata.get("head", "")
        is_detr |= is_normalized and not (columns[2:4] >= columns[:2]).all()
        has_corners = not is_detr and not has_angle
        return replace(
            layout, has_class_index=True, has_corners=has_corners, is_set_prediction=True
        )
    if is_query_list and not is_normalized and requested_layout == "auto":
        _reject_output(probe, "rows of class scores are neither anchors nor RT-DETR's queries")
    cell_strides = infer_strides(network.size, columns.shape[1])
    if cell_strides and _has_grid_offsets(columns, network.size, cell_strides):
        layout = replace(layout, has_objectness=True, unit=(1.0, 1.0), grid_strides=cell_strides)
    else:
        has_objectness = _has_objectness(network, probe, layout, requested_layout)
        layout = replace(layout, has_objectness=has_objectness, has_corners=_has_corners(columns))

    score_count = len(columns) - 4 - layout.has_objectness - _count_extra_columns(network)
    class_count = layout.class_count or score_count
    scores = columns[4 : 4 + layout.has_objectness + class_count]
    if not 1 <= class_count <= score_count:
        _reject_output(probe, f"the columns do not hold the scores of {class_count} classes")
    if not -1e-3 <= scores.min() <= scores.max() <= 1 + 1e-3:
        _reject_output(probe, "the class scores are not in 0..1")
    return replace(layout, class_count=class_count)


def _find_anchor_strides(size: Size, row_count: int) -> tuple[int, ...]:
    strides = infer_strides(size, row_count) or infer_strides(size, row_count / 3)
    # A single level of 3 anchors per cell has 300 rows at 320 or 640 px, as query lists do.
    return strides if len(strides) > 1 else ()


def _has_class_index(columns: np.ndarray) -> bool:
    return (
        len(columns) >= 6
        and bool((columns[5] == columns[5].round()).all() and columns[5].min() >= 0)
        and bool(columns[4].min() >= 0 and columns[4].max() <= 1)
    )


def _has_corners(columns: np.ndarray) -> bool:
    """From one anchor to the next, x2 advances as x1 does, whereas a width does not."""
    first_step, second_step = np.median(np.diff(columns[[0, 2]]), axis=1)
    return bool(second_step > first_step / 2 > 0)


def _has_grid_offsets(columns: np.ndarray, size: Size, strides: tuple[int, ...]) -> bool:
    """Offsets are small and do not grow with the cell's column, as normalized centers do."""
    if not 0 < np.median(np.abs(columns[:2])) < 4 or np.abs(columns[:4]).max() > 20:
        return False
    column, _, stride = build_grid(size, strides)
    return bool(np.median(np.abs(columns[0] - (column + 0.5) * stride / size[0])) > 0.1)


def _has_objectness(
    network: ImageNetwork, probe: np.ndarray, layout: BoxLayout, requested_layout: str
) -> bool:
    if requested_layout != "auto":
        return requested_layout == "yolov5"
    if layout.is_columns_first or layout.is_set_prediction or "task" in network.metadata:
        return False
    _, row_count, column_count = probe.shape
    if not infer_strides(network.size, row_count):
        return True  # Three anchors per cell: YOLOv5 and YOLOv7.
    extra_count = column_count - 4 - (layout.class_count or COCO_CLASS_COUNT)
    if extra_count not in (0, 1):
        _reject_output(probe, "set network.layout to say whether column 4 is an objectness")
    return extra_count == 1


def _count_extra_columns(network: ImageNetwork) -> int:
    """Return the number of mask coefficients, which is that of the prototypes in another output."""
    shapes = [shape for shape in network.output_shapes.values() if len(shape) == 4]
    return 32 if len(shapes) == 1 and shapes[0][1] == 32 else 0


def _reject_output(probe: np.ndarray, reason: str) -> NoReturn:
    raise InputError(
        f"the model's output of shape {probe.shape} has no known layout: {reason}. Supported: a "
        "point, a heat map, YOLOv5, v8, 11, 26, YOLOX and RT-DETR; network.output selects another"
    )


def compute_bounding_sizes(boxes: Boxes) -> Array:
    """Return the (n, 2) sizes of the axis-aligned boxes that contain the rotated ones."""
    cosines, sines = np.abs(np.cos(boxes.angles)), np.abs(np.sin(boxes.angles))
    return boxes.sizes * cosines[:, None] + boxes.sizes[:, ::-1] * sines[:, None]


def convert_to_rotated_rects(boxes: Boxes) -> list[tuple[list[float], list[float], float]]:
    """Return the boxes as OpenCV's rotated rectangles."""
    degrees = (boxes.angles * (180 / math.pi)).tolist()
    return list(zip(boxes.centers.tolist(), boxes.sizes.tolist(), degrees, strict=True))
