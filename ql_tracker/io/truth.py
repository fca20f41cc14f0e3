"""The user's own ground truth, from a file or a topic, and the scores against it."""

import contextlib
import math
import re
import warnings
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from ql_tracker.autopilot.projections import compute_offset
from ql_tracker.autopilot.transform_history import TransformHistory
from ql_tracker.errors import InputError, InputWarning
from ql_tracker.gaussian import CHI2_95, Array
from ql_tracker.io.track_table import TrackTable, get_horizontal_positions
from ql_tracker.io.user_tables import Row, read_rows
from ql_tracker.messages.fields import read_stamp

TRUTH_TYPES = (
    "sensor_msgs/msg/NavSatFix",
    "nav_msgs/msg/Odometry",
    *(f"geometry_msgs/msg/{name}Stamped" for name in ("Pose", "PoseWithCovariance", "Point")),
)
MAX_GAP_S = 2.0
"""The truth is not interpolated across a longer gap."""
_ALIASES = {
    **dict.fromkeys(["time", "timestamp", "stamp", "utc"], "t"),
    **dict.fromkeys(["lon", "lng", "long"], "longitude"),
    **dict.fromkeys(["name", "id"], "label"),
    "lat": "latitude",
}


class Truth:
    """The target's trajectory, or fixed points by label; in latitude and longitude, or x and y."""

    def __init__(self) -> None:
        self.is_geodetic = False
        self._trajectory: dict[int, tuple[float, float]] = {}
        self._points: dict[str, tuple[float, float]] = {}

    @classmethod
    def from_file(cls, path: Path) -> "Truth":
        """Read a CSV with `latitude,longitude` or `x,y`, and `t`, or `label`, or a single row."""
        truth, rows = cls(), read_rows(path, [("latitude", "longitude"), ("x", "y")], _ALIASES)
        truth.is_geodetic = any(row.cells.get("latitude") for row in rows)
        names = ("latitude", "longitude") if truth.is_geodetic else ("x", "y")
        for row in rows:
            if not any(row.cells.get(name) for name in names):
                continue
            point = row.parse_number(names[0]), row.parse_number(names[1])
            if truth.is_geodetic and (abs(point[0]) > 90 or abs(point[1]) > 180):
                raise InputError(f"{row.location}: {point} is not a latitude and a longitude")
            if "t" in row.cells and len(rows) > 1:
                samples, key = truth._trajectory, _parse_stamp(row)
            else:
                samples, key = truth._points, row.cells.get("label", "")  # type: ignore[assignment]
            if samples.setdefault(key, point) != point:
                raise InputError(f"{row.location}: each position needs a t or a label of its own")
        return truth

    def handle_message(self, message: Any) -> None:
        """Add a message of one of `TRUTH_TYPES`."""
        self.is_geodetic = hasattr(message, "latitude")
        if self.is_geodetic:
            point = (
                (message.latitude, message.longitude)
                if message.status.status >= 0
                else (math.nan, 0)
            )
        else:
            field = message
            while not hasattr(field, "x"):
                field = next(
                    getattr(field, n) for n in ("pose", "position", "point") if hasattr(field, n)
                )
            point = field.x, field.y
        if math.isfinite(sum(point)):
            self._trajectory[read_stamp(message)] = point

    def interpolate_positions(self, rows: Array, transforms: TransformHistory) -> Array:
        """Return the true positions (n, 2) for a `TrackTable`'s `rows`; NaN where unknown."""
        if self._trajectory:
            stamps, points = (
                np.array(each) for each in zip(*sorted(self._trajectory.items()), strict=True)
            )
            times, query = (stamps - stamps[0]) / 1e9, (rows["stamp"] - stamps[0]) / 1e9
            points = np.stack(
                [np.interp(query, times, axis, np.nan, np.nan) for axis in points.T], 1
            )
            after = np.searchsorted(times, query).clip(0, len(times) - 1)
            is_gap = (times[after] - times[np.maximum(after - 1, 0)] > MAX_GAP_S) & (
                times[after] != query
            )
            points[is_gap] = np.nan
        else:
            default = self._points.get("", (np.nan, np.nan))
            points = np.reshape(
                [self._points.get(label, default) for label in rows["label"]], (-1, 2)
            )
        if not self.is_geodetic:
            return points
        estimated = transforms.to_geodetic(rows["stamp"], rows["position"]).tolist()
        offsets = [
            compute_offset(start, (*end, start[2]))
            if math.isfinite(start[0] + end[0])
            else (np.nan, np.nan)
            for start, end in zip(estimated, points.tolist(), strict=True)
        ]
        return rows["position"][:, :2] + np.reshape(offsets, (-1, 2))

    def score_tables(
        self, tables: Mapping[str, TrackTable], tracks: TrackTable, transforms: TransformHistory
    ) -> dict[str, str]:
        """Return the error and coverage of the target's `tables`, or of labeled `tracks`."""
        has_labels = any(self._points)
        rows_by_name = {name: table.rows for name, table in tables.items()}
        if has_labels:  # The last estimate of each track.
            last_indices = dict(zip(tracks.rows["track_id"], range(len(tracks)), strict=True))
            rows_by_name = {"labeled points": tracks.rows[list(last_indices.values())]}
        scores = {}
        for name, rows in rows_by_name.items():
            points = self.interpolate_positions(rows, transforms)
            if not (is_known := np.isfinite(points[:, 0])).any():
                warnings.warn(
                    f"nothing is scored: {self._explain_mismatch(rows, transforms)}",
                    InputWarning,
                    stacklevel=2,
                )
                break
            estimates = get_horizontal_positions(rows[is_known])
            errors = estimates.mean - points[is_known]
            covered_count = (
                estimates.compute_squared_mahalanobis(points[is_known]) < CHI2_95
            ).sum()
            scores[f"RMSE, {name} (m)"] = f"{_compute_rms(errors):.3f}"
            scores[f"Truth inside the 95% ellipse, {name}"] = (
                f"{covered_count / len(errors):.1%} ({covered_count} of {len(errors)})"
            )
            if has_labels and len(errors) > 1:
                scores["Measured shared offset (m)"] = "{:.2f} east, {:.2f} north".format(
                    *errors.mean(0)
                )
                scores["RMSE without that offset (m)"] = (
                    f"{_compute_rms(errors - errors.mean(0)):.3f}"
                )
        return scores

    def _explain_mismatch(self, rows: Array, transforms: TransformHistory) -> str:
        if self.is_geodetic and not transforms:
            return "the truth has latitudes and longitudes, but the track has none; give --datum"
        if self._trajectory and len(rows):
            spans = [
                f"{min(s) / 1e9:.1f} to {max(s) / 1e9:.1f} s"
                for s in (self._trajectory, rows["stamp"])
            ]
            return "the truth covers {}, and the track {}; put both on one clock".format(*spans)
        return "no track has a label or a time that the truth has"


def _parse_stamp(row: Row) -> int:
    """Return nanoseconds, from seconds or from an ISO 8601 time, in UTC unless it has a zone."""
    if ":" not in (text := row.cells["t"]):
        return round(row.parse_number("t") * 1e6) * 1000
    with contextlib.suppress(ValueError):
        text = re.sub(r"[.,](\d+)", lambda match: f".{match[1][:6]:0<6}", text)  # For Python 3.10.
        time = datetime.fromisoformat(text.replace("/", "-").replace("Z", "+00:00"))
        return round(time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp() * 1e6) * 1000
    raise InputError(
        f"{row.location}: t must be seconds or an ISO 8601 time, not {row.cells['t']!r}"
    )


def _compute_rms(errors: Array) -> float:
    return float(np.square(errors).sum(axis=1).mean() ** 0.5)
