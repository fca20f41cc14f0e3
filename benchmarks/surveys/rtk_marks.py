"""The 92 marks of 10 surveyed points in a Mavic 3E's RTK flight at 104 m."""

from pathlib import Path

import numpy as np
from rasterio import warp

from benchmarks.surveys.single_view import build_gimbal_rotation, locate_pixel, summarize_views
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.geometry.pose import Pose
from ql_tracker.tracking.settings import TrackerSettings

NOMINAL_CAMERA = Camera.from_focal_length(5280, 3956, 12.29e-3 / 3.3e-6)
"""A 12.29 mm lens over 3.3 µm pixels. Its distortion is not modeled."""


def evaluate_marks(root: Path) -> list[str]:
    """Use the recorded poses and default settings, with z = 0 at the first surveyed point."""
    crs, *lines = (root / "gcp_list.txt").read_text().strip().splitlines()
    marks = [line.split() for line in lines]
    x, y, z, u, v = np.array([mark[:5] for mark in marks], float).T
    longitude, latitude = warp.transform(crs, "EPSG:4326", x, y)
    datum = Datum(latitude[0], longitude[0], z[0])
    poses = {}
    for line in (root / "geo_RTK.txt").read_text().strip().splitlines()[1:]:
        name, *values = line.split()
        east, north, altitude, *angles = map(float, values[:6])
        position = datum.to_world(np.array([north, east, altitude]))
        poses[name] = Pose(position, build_gimbal_rotation(*angles))
    estimates = [
        locate_pixel(NOMINAL_CAMERA, poses[mark[5]], pixel, TrackerSettings())
        for mark, pixel in zip(marks, np.column_stack([u, v]), strict=True)
    ]
    return summarize_views(
        estimates, datum.to_world(np.column_stack([latitude, longitude, z]))[:, :2]
    )
