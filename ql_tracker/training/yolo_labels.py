"""Parse YOLO text labels: boxes, polygons and pose keypoints, in fractions of the image size."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array

COORDINATE_TOLERANCE = 0.01
"""Exporters round coordinates to this far outside 0..1."""
KEYPOINT_MARGIN = 0.25
"""A keypoint lies within this fraction of the box size outside its box."""


class LabelRow(NamedTuple):
    """One line of a label file."""

    location: str
    """The file, the line number and the text, for error messages."""
    class_id: int
    values: tuple[float, ...]


def read_label_rows(path: Path) -> list[LabelRow]:
    """Read a label file's rows, without comments, blank lines and duplicates."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    rows = {}
    for line_number, line in enumerate(lines, 1):
        if fields := _split_fields(line.partition("#")[0]):
            location = f"{path}, line {line_number}: {line.strip()[:60]!r}"
            try:
                class_id, *values = map(float, fields)
            except ValueError:
                raise _build_format_error(location) from None
            if not (math.isfinite(class_id) and class_id >= 0 and class_id.is_integer()):
                raise _build_format_error(location)
            rows[(class_id, *values)] = LabelRow(location, int(class_id), tuple(values))
    return list(rows.values())


def compute_box(row: LabelRow, has_keypoints: bool) -> Array:
    """Return a row's center, width and height (4,). A confidence after a box is ignored."""
    values = np.array(row.values[:4] if has_keypoints else row.values)
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    is_normalized = (abs(values - 0.5) <= 0.5 + COORDINATE_TOLERANCE).all()
    if is_polygon:
        vertices = values.reshape(-1, 2)
        values = np.append((vertices.min(0) + vertices.max(0)) / 2, np.ptp(vertices, axis=0))
    if not (is_normalized and len(values) in (4, 5) and values[2:4].min() > 0):
        raise _build_format_error(row.location)
    return values[:4]


def has_pose_format(rows: Sequence[LabelRow], directory: Path) -> bool:
    """Whether a data set's long rows are a box and keypoints, rather than polygons.

    `kpt_shape` or `task` in a `data.yaml` in or above `directory` decides; else the geometry does.
    """
    rows = [row for row in rows if len(row.values) > 5]
    if not rows:
        return False
    if (is_pose := _read_declared_format(directory)) is not None:
        return is_pose
    if len({len(row.values) for row in rows}) > 1:  # The keypoint count is fixed.
        return False
    table = np.array([row.values for row in rows])
    if (table.shape[1] - 4) % 3 == 0 and np.isin(table[:, 6::3], (0, 1, 2)).all():
        return True  # Every third value is a visibility flag.
    if table.shape[1] % 2:
        return False
    centers, sizes = table[:, None, :2], table[:, None, 2:4]
    points = table[:, 4:].reshape(len(rows), -1, 2)
    points = np.where(points.any(2, keepdims=True), points, centers)  # (0, 0) is an absent point.
    if (abs(points - centers) > (0.5 + KEYPOINT_MARGIN) * sizes).any():
        return False
    # Read as a polygon, a pose row has the outlying vertex (width, height).
    points = np.concatenate([centers, points], axis=1)
    extents = np.linalg.norm(np.ptp(points, axis=1), axis=1)
    if np.median(np.linalg.norm(points - sizes, axis=2).min(1) - 1.5 * extents) > 0:
        return True
    if np.median(extents - 0.3 * np.linalg.norm(sizes[:, 0], axis=1)) < 0:
        return False
    raise InputError(
        f"{rows[0].location} can be a polygon, or a box with keypoints: "
        f"write 'task: segment' or 'task: pose' in {directory / 'data.yaml'}"
    )


def _read_declared_format(directory: Path) -> bool | None:
    for parent in (directory, *list(directory.parents)[:2]):
        if (path := parent / "data.yaml").is_file():
            try:
                document = yaml.safe_load(path.read_bytes())
            except yaml.YAMLError:
                raise InputError(f"{path} is not valid YAML") from None
            if isinstance(document, dict) and document.keys() & {"kpt_shape", "task"}:
                return "kpt_shape" in document or document["task"] == "pose"
    return None


def _split_fields(line: str) -> list[str]:
    """Split at whitespace, semicolons or commas. A comma between digits may be a decimal mark."""
    fields = re.findall(r'[^\s;"]+', re.sub(r",(?!\d)", " ", line.replace('","', " ")))
    if len(fields) > 1 and "." not in line:
        return [field.replace(",", ".") for field in fields]
    return [part for field in fields for part in field.split(",") if part]


def _build_format_error(location: str) -> InputError:
    return InputError(f"{location} is not 'class x y width height', with the last four in 0..1")
