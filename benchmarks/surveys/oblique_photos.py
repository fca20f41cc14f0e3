"""Four oblique RTK photos over a surface model, with `orthority` as the reference."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from orthority import FrameCameras
from rasterio import warp
from scipy.spatial.transform import Rotation

from benchmarks.surveys.single_view import build_gimbal_rotation, locate_pixel, summarize_views
from benchmarks.tracking.run_cache import load_tracker_settings
from benchmarks.tracking.variants import EXACT_INSTALLATION
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.elevation import ElevationModel
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.geometry.pose import Pose, rotation_from_angles
from ql_tracker.tracking.elevation_source import build_elevation_function
from ql_tracker.tracking.settings import TrackerSettings

POINTS_PER_PHOTO = 100
ADJUSTED_PARAMETERS = EXACT_INSTALLATION | {
    "odometry__position_std": [0.03] * 3,
    "odometry__attitude_std": [0.03] * 3,
}


def evaluate_photos(root: Path) -> Iterator[list[str]]:
    """Locate random visible cells of the model, at the pixels where `orthority` projects them."""
    reconstruction_path, model_path = root / "opensfm/reconstruction.json", root / "odm_dem/dsm.tif"
    (reconstruction,) = json.loads(reconstruction_path.read_text())
    (intrinsics,) = reconstruction["cameras"].values()
    camera, datum = _build_camera(intrinsics), Datum(**reconstruction["reference_lla"])
    with rasterio.open(model_path) as dataset:
        crs, heights = dataset.crs, dataset.read(1, masked=True)
        inverse = np.array(~dataset.transform).reshape(3, 3)[:2]
        rows, columns = np.nonzero(np.isfinite(heights.filled(np.nan)))
        cells = np.array([*dataset.xy(rows, columns), heights.data[rows, columns]])

    def to_world(points: Array) -> Array:
        longitude, latitude = warp.transform(crs, "EPSG:4326", *points[:2])
        return datum.to_world(np.column_stack([latitude, longitude, points[2]]))

    # The reconstruction has the axes of the projected CRS, about the reference point.
    origin = np.append(warp.transform("EPSG:4326", crs, [datum.longitude], [datum.latitude]), 0)
    east, north, _ = to_world(np.add(origin, [100, 0, 0])[:, None])[0]
    convergence = rotation_from_angles(0, 0, np.arctan2(north, east))
    cameras, model = (
        FrameCameras(reconstruction_path, reconstruction_path),
        ElevationModel(model_path),
    )
    settings = load_tracker_settings("aerial", **ADJUSTED_PARAMETERS), TrackerSettings()
    rng, estimates, references = np.random.default_rng(0), ([], []), []
    for name, shot in reconstruction["shots"].items():
        path, rotation = (
            root / "images" / f"{name}.tif",
            Rotation.from_rotvec(shot["rotation"]).inv(),
        )
        center = origin - rotation.apply(shot["translation"])
        position = to_world(center[:, None])[0]
        poses = Pose(position, convergence @ rotation.as_matrix()), _read_recorded_pose(path, datum)
        elevation = build_elevation_function(model, datum, position)
        pixels = cameras.get(path).world_to_pixel(cells).T
        local = poses[0].to_local(to_world(cells))
        is_in_view = (np.abs(pixels - camera.center) < camera.center).all(1)
        is_in_view &= (
            np.hypot(*local.T[:2]) < 1.2 * local[:, 2]
        )  # Distortion folds wider rays back.
        indices = rng.permutation(np.flatnonzero(is_in_view))
        visible = (i for i in indices if _is_visible(cells[:, i], center, heights, inverse))
        for index in itertools.islice(visible, POINTS_PER_PHOTO):
            references.append(to_world(cells[:, [index]])[0, :2])
            for results, pose, each in zip(estimates, poses, settings, strict=True):
                results.append(locate_pixel(camera, pose, pixels[index], each, elevation))
    for name, results in zip(
        ("adjusted poses", "recorded poses, defaults"), estimates, strict=True
    ):
        yield [f"oblique photos, {name}", *summarize_views(results, np.array(references))]


def _is_visible(cell: Array, center: Array, heights: np.ma.MaskedArray, inverse: Array) -> bool:
    """Return whether the line from 1 m off `cell` to the camera's `center` clears the surface."""
    length = np.linalg.norm(center - cell)
    line = cell + np.arange(1, length, 0.2)[:, None] * (center - cell) / length
    columns, rows = (line[:, :2] @ inverse[:, :2].T + inverse[:, 2]).astype(int).T
    surface = heights[rows.clip(0, heights.shape[0] - 1), columns.clip(0, heights.shape[1] - 1)]
    return not (surface.filled(-np.inf) > line[:, 2]).any()


def _build_camera(intrinsics: dict) -> Camera:
    """Convert OpenSfM's model, whose lengths are fractions of the image's longer side."""
    width, height = intrinsics["width"], intrinsics["height"]
    fx, fy, cx, cy = (width * intrinsics[key] for key in ("focal_x", "focal_y", "c_x", "c_y"))
    matrix = np.array([[fx, 0, cx + (width - 1) / 2], [0, fy, cy + (height - 1) / 2], [0, 0, 1]])
    return Camera(
        width, height, matrix, np.array([intrinsics[k] for k in ("k1", "k2", "p1", "p2", "k3")])
    )


def _read_recorded_pose(path: Path, datum: Datum) -> Pose:
    tags = dict(re.findall(rb'drone-dji:(\w+)(?:="|>)([-+\d.]+)', path.read_bytes()))
    longitude = tags.get(b"GpsLongitude") or tags[b"GpsLongtitude"]
    geodetic = np.array([tags[b"GpsLatitude"], longitude, tags[b"AbsoluteAltitude"]]).astype(float)
    angles = (float(tags[b"Gimbal%sDegree" % axis]) for axis in (b"Yaw", b"Pitch", b"Roll"))
    return Pose(datum.to_world(geodetic), build_gimbal_rotation(*angles))
