"""A replay's tables as CSV and GeoJSON."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ql_tracker.autopilot.transform_history import TransformHistory
from ql_tracker.gaussian import Array
from ql_tracker.io.track_table import DetectionTable, TrackTable, get_horizontal_positions

TRACK_COLUMNS = "t,track,status,x,y,z,var_xx,var_xy,var_yy,vx,vy,latitude,longitude".split(",")  # noqa: SIM905
DETECTION_COLUMNS = ["t", "confidence", "u", "v", "var_uu", "var_uv", "var_vv"]


def write_tracks(
    path: Path, table: TrackTable, transforms: TransformHistory, has_labels: bool = False
) -> None:
    """Write a row for each estimate, in meters, seconds and degrees."""
    rows = table.rows
    numbers = np.hstack([rows["position"], rows["variances"], rows["velocity"]])
    geodetic = transforms.to_geodetic(rows["stamp"], rows["position"])
    write_table(
        path,
        TRACK_COLUMNS + ["label"] * has_labels,
        (
            [
                *(format_stamp(int(row["stamp"])), row["track_id"], row["status"]),
                *format_numbers(values, ".9g"),
                *format_numbers(coordinates[:2], ".9f"),
                *[escape_text(row["label"])] * has_labels,
            ]
            for row, values, coordinates in zip(rows, numbers, geodetic, strict=True)
        ),
    )


def write_detections(path: Path, table: DetectionTable) -> None:
    """Write a row for each image, with its best candidate in pixels."""
    rows = (
        [format_stamp(stamp), f"{row[0]:.4g}", *format_numbers(row[1:6], ".6g")]
        for stamp, row in zip(table.stamps, table.rows, strict=True)
    )
    write_table(path, DETECTION_COLUMNS, rows)


def write_geojson(
    path: Path, tables: Mapping[str, TrackTable], transforms: TransformHistory
) -> None:
    """Write each track of each named table as a line, and its last 95% ellipse.

    GeoJSON has only longitude and latitude. Without `transforms` each geometry is null, and
    the property `east_north` holds the coordinates in meters.
    """

    def build_feature(
        geometry_type: str, points: Array, stamps: Array, **properties: Any
    ) -> dict[str, Any]:
        geometry = None
        if transforms:
            line = transforms.to_geodetic(stamps, points)[:, [1, 0]].round(9).tolist()
            shapes = {"Point": line[0], "LineString": line, "Polygon": [[*line[:-1], line[0]]]}
            geometry = {"type": geometry_type, "coordinates": shapes[geometry_type]}
        else:
            properties["east_north"] = points[:, :2].round(4).tolist()
        return {"type": "Feature", "geometry": geometry, "properties": properties}

    features = []
    for name, table in tables.items():
        for track_id, rows in table.split_tracks().items():
            identity = {"track": track_id, "label": rows[-1]["label"]}
            geometry_type, times = "LineString" if len(rows) > 1 else "Point", rows["stamp"] / 1e9
            features.append(
                build_feature(
                    geometry_type,
                    rows["position"],
                    rows["stamp"],
                    name=name,
                    **identity,
                    times=times.tolist(),
                )
            )
            position = get_horizontal_positions(rows[-1])
            outline = position.compute_ellipse_points()
            is_counterclockwise = np.linalg.det(outline[:2] - position.mean) > 0
            outline = np.c_[
                outline if is_counterclockwise else outline[::-1],
                np.full(len(outline), rows[-1]["position"][2]),
            ]
            features.append(
                build_feature("Polygon", outline, rows["stamp"][-1], name=f"{name} 95%", **identity)
            )
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(rows)


def format_stamp(stamp: int) -> str:
    """Return nanoseconds as exact decimal seconds."""
    return "{}{}.{:09d}".format("-" * (stamp < 0), *divmod(abs(stamp), 10**9))


def format_numbers(values: Array, format_spec: str) -> list[str]:
    """Format `values`, with an empty cell for NaN."""
    return [format(value, format_spec) if value == value else "" for value in values.tolist()]


def escape_text(text: str) -> str:
    """Return `text` as a cell that a spreadsheet does not evaluate as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
