"""Estimates and detections as compact tables, so that a long replay needs little memory."""

import array
from collections.abc import Iterable

import numpy as np

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.types import Scan, TrackEstimate

UPPER_TRIANGLE = [0, 0, 1], [0, 1, 1]
"""Indexes xx, xy and yy of a covariance."""
_ROW_TYPE = np.dtype(
    [
        ("stamp", "i8"),
        ("track_id", "i8"),
        ("status", "O"),
        ("label", "O"),
        ("position", "f8", 3),
        ("variances", "f8", 3),
        ("velocity", "f8", 2),
        ("camera_position", "f4", 2),
        ("nis", "f4"),
        ("identity_probability", "f4"),
    ]
)


class TrackTable:
    """One row for each estimate."""

    def __init__(self) -> None:
        self._storage = np.zeros(64, _ROW_TYPE)
        self._row_count = 0

    def __len__(self) -> int:
        return self._row_count

    @property
    def rows(self) -> Array:
        """A structured array with the fields of `_ROW_TYPE`."""
        return self._storage[: self._row_count]

    def add_estimates(self, estimates: Iterable[TrackEstimate]) -> None:
        """Append `estimates`."""
        for estimate in estimates:
            if self._row_count == len(self._storage):
                self._storage = np.concatenate([self._storage, np.zeros_like(self._storage)])
            self._storage[self._row_count] = (
                estimate.stamp,
                estimate.track_id,
                estimate.status.value,
                estimate.label,
                estimate.position.mean,
                estimate.position.covariance[UPPER_TRIANGLE],
                estimate.velocity.mean,
                estimate.camera_pose.position[:2],
                np.nan if estimate.nis is None else estimate.nis,
                np.nan if estimate.identity_probability is None else estimate.identity_probability,
            )
            self._row_count += 1

    def split_tracks(self) -> dict[int, Array]:
        """Return each track's rows, by ID."""
        rows = self.rows[np.argsort(self.rows["track_id"], kind="stable")]
        track_ids, starts = np.unique(rows["track_id"], return_index=True)
        return dict(zip(track_ids.tolist(), np.split(rows, starts[1:]), strict=False))


def get_horizontal_positions(rows: Array) -> Gaussian:
    """Return the horizontal positions (..., 2) of a `TrackTable`'s rows, or of one row."""
    return Gaussian(rows["position"][..., :2], rows["variances"][..., [[0, 1], [1, 2]]])


class DetectionTable:
    """One row for each image: its best candidate's confidence, pixel, covariance and box size."""

    def __init__(self) -> None:
        self.stamps = array.array("q")
        self._values = array.array("d")

    @property
    def rows(self) -> Array:
        """(n, 8); NaN where unknown."""
        return np.array(self._values).reshape(-1, 8)

    def add_scan(self, scan: Scan) -> None:
        """Append the best candidate of `scan`."""
        row = np.array([0.0] + [np.nan] * 7)
        if best := next(iter(scan.candidates), None):
            row[:6] = best.confidence, *best.pixel, *best.covariance[UPPER_TRIANGLE]
            row[6:] = np.nan if best.box_size is None else best.box_size
        self.stamps.append(scan.stamp)
        self._values.extend(row)
