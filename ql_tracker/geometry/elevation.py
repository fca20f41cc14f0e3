"""A GeoTIFF elevation model, read in tiles on demand."""

import itertools
import math
import re
import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.geodesy import Datum

TILE_SIDE = 256
TILE_MARGIN = 64
"""Holes are filled from valid cells up to this far outside a tile, otherwise from the overview."""
CACHED_TILE_COUNT = 64
OVERVIEW_SIDE = 512
VALID_HEIGHT_RANGE_M = (-1000.0, 10_000.0)
"""Heights outside this range are an undeclared nodata value."""
TYPICAL_SLOPE = 0.1
"""A height's std is this times the cell size plus the distance to the nearest valid cell."""
MAX_HEIGHT_STD_M = 300.0
LOCAL_RADIUS_M = 30_000.0
"""Within this distance of a datum, a cubic polynomial replaces the coordinate transformation."""
METERS_PER_DEGREE = 111_195.0

_METERS_PER_UNIT = {
    r"(us.?)?(survey.?)?f(oo|ee)t.?us|us.?(survey.?)?f(oo|ee)?t|ftus": 1200 / 3937,
    r"f(oo|ee)?t": 0.3048,
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
}


class ElevationModel:
    """Heights in meters above the file's own vertical datum."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._dataset = dataset = _open_dataset(self.path)
        wkt = dataset.crs.to_wkt(version="WKT2_2019")
        vertical_crs = re.search(r'VERTCRS\["([^"]*)"(.*)', wkt)
        self.is_ellipsoidal = is_ellipsoidal = "ellipsoidal height" in wkt.lower()
        """Whether the file declares heights above the ellipsoid, as a `NavSatFix` has them."""
        self.vertical_datum = "ellipsoid" if is_ellipsoidal else vertical_crs and vertical_crs[1]
        """The declared vertical datum's name, or None. A geoid is up to 107 m off the ellipsoid."""
        self._meters_per_unit = _get_height_unit(dataset, vertical_crs[2] if vertical_crs else "")
        self._size = np.array([dataset.width, dataset.height])
        self._cell_size = _get_cell_size(dataset)
        self._load_tile = lru_cache(CACHED_TILE_COUNT)(self._read_tile)

    def get_height(self, latitude: Array, longitude: Array) -> tuple[Array, Array]:
        """Return the heights (m) and their variances (m²) at WGS 84 coordinates of any shape.

        Holes and points outside the raster take the nearest valid height, with a variance that
        grows with the distance to it. The variance excludes the vertical datum's offset.
        """
        latitude, longitude = np.broadcast_arrays(latitude, longitude)
        heights, variances = self._interpolate(self._locate(latitude.ravel(), longitude.ravel()))
        return heights.reshape(latitude.shape), variances.reshape(latitude.shape)

    def contains_point(self, latitude: float, longitude: float) -> bool:
        """Return whether the raster's bounds contain the point."""
        pixel = self._locate(np.array([latitude]), np.array([longitude]))
        return bool(((pixel >= -0.5) & (pixel <= self._size - 0.5)).all())

    def build_local_function(self, datum: Datum) -> Callable[[Array], tuple[Array, Array]]:
        """Return a fast `get_height` of world points (n, 2), less `datum.altitude`."""
        grid = np.array(list(itertools.product(np.linspace(-1, 1, 7), repeat=2)))
        geodetic = datum.to_geodetic(np.column_stack([grid * LOCAL_RADIUS_M, np.zeros(len(grid))]))
        pixels = self._locate(geodetic[:, 0], geodetic[:, 1])
        coefficients = np.linalg.lstsq(_build_cubic_basis(grid), pixels, rcond=None)[0]

        def get_local_height(points: Array) -> tuple[Array, Array]:
            basis = _build_cubic_basis((points / LOCAL_RADIUS_M).clip(-3, 3))
            heights, variances = self._interpolate(basis @ coefficients)
            return heights - datum.altitude, variances

        return get_local_height

    def _locate(self, latitude: Array, longitude: Array) -> Array:
        """Return the columns and rows (n, 2); the first cell's center is (0, 0)."""
        from rasterio import warp

        dataset = self._dataset
        try:
            x, y = np.array(warp.transform("EPSG:4326", dataset.crs, longitude, latitude))
        except Exception as error:  # GDAL's exception classes are private.
            raise InputError(f"the position is outside the CRS of {self.path}: {error}") from error
        if dataset.crs.is_geographic:
            center = (dataset.bounds.left + dataset.bounds.right) / 2
            x = (x - center + 180) % 360 + center - 180
        inverse = np.array(~dataset.transform).reshape(3, 3)[:2]
        return np.column_stack([x, y]) @ inverse[:, :2].T + inverse[:, 2] - 0.5

    def _interpolate(self, pixels: Array) -> tuple[Array, Array]:
        """Return the bilinear heights and their variances at `pixels` (n, 2)."""
        pixels = np.nan_to_num(pixels, nan=-1e9, posinf=1e9, neginf=-1e9)
        clipped = pixels.clip(0, self._size - 1)
        distances = np.hypot(*((pixels - clipped) * self._cell_size).T)
        tiles = (clipped // TILE_SIDE).astype(np.int64)
        keys, heights = tiles[:, 0] << 32 | tiles[:, 1], np.empty(len(pixels))
        for key in np.unique(keys).tolist():
            is_in_tile = keys == key
            tile_heights, tile_distances = self._load_tile(*divmod(key, 1 << 32))
            coordinates = (clipped[is_in_tile] % TILE_SIDE).T[::-1]
            heights[is_in_tile] = _sample_bilinear(tile_heights, coordinates)
            if tile_distances is not None:
                distances[is_in_tile] += _sample_bilinear(tile_distances, coordinates)
        std = TYPICAL_SLOPE * (self._cell_size.max() + distances)
        return heights, np.minimum(std, MAX_HEIGHT_STD_M) ** 2

    def _read_tile(self, column: int, row: int) -> tuple[Array, Array | None]:
        """Return the filled heights and, if there are holes, the distances (m) to valid cells."""
        origin = np.array([column, row]) * TILE_SIDE
        left, top = np.maximum(origin - TILE_MARGIN, 0).tolist()
        right, bottom = np.minimum(origin + TILE_SIDE + 1 + TILE_MARGIN, self._size).tolist()
        heights = self._read_heights(window=((top, bottom), (left, right)))
        crop = np.s_[origin[1] - top :, origin[0] - left :]
        if np.isfinite(heights).all():
            return heights[crop], None
        heights, distances = _fill_holes(heights, self._cell_size)
        if (is_far := distances > TILE_MARGIN * self._cell_size.min()).any():
            coarse_heights, coarse_distances = self._overview
            scale = np.array(coarse_heights.shape)[:, None] / self._size[::-1, None]
            coordinates = np.add(np.nonzero(is_far), [[top + 0.5], [left + 0.5]]) * scale - 0.5
            heights[is_far] = _sample_bilinear(coarse_heights, coordinates)
            coarse_cell_size = (self._cell_size[::-1] / scale[:, 0]).max()
            distances[is_far] = _sample_bilinear(coarse_distances, coordinates) + coarse_cell_size
        return heights[crop], distances[crop]

    @cached_property
    def _overview(self) -> tuple[Array, Array]:
        size = np.minimum(self._size, OVERVIEW_SIDE)
        heights = self._read_heights(out_shape=tuple(size[::-1].tolist()))
        if np.isnan(heights).all():
            raise InputError(f"the elevation model {self.path} has no valid heights")
        return _fill_holes(heights, self._cell_size * self._size / size)

    def _read_heights(self, **options: Any) -> Array:
        """Return heights in meters, with NaN in holes."""
        dataset = self._dataset
        try:
            values = dataset.read(1, masked=True, **options).astype(float).filled(np.nan)
        except OSError as error:
            raise InputError(f"the elevation model {self.path} is damaged: {error}") from error
        heights = (values * dataset.scales[0] + dataset.offsets[0]) * self._meters_per_unit
        minimum, maximum = VALID_HEIGHT_RANGE_M
        return np.where((heights > minimum) & (heights < maximum), heights, np.nan)


def _open_dataset(path: Path) -> Any:
    try:
        import rasterio
    except ImportError as error:
        raise InputError("an elevation model needs rasterio: pip install rasterio") from error
    if not path.is_file():
        raise InputError(f"the elevation model {path} does not exist")
    try:
        with warnings.catch_warnings(), rasterio.Env(GTIFF_REPORT_COMPD_CS=True):
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            dataset = rasterio.open(path, driver="GTiff")
    except rasterio.errors.RasterioError as error:
        raise InputError(f"the elevation model {path} is not a readable GeoTIFF") from error
    crs = dataset.crs
    if not crs or not (crs.is_geographic or crs.is_projected) or dataset.transform.is_identity:
        raise InputError(f"the elevation model {path} has no geographic or projected CRS")
    if dataset.count >= 3:
        raise InputError(f"{path} has {dataset.count} bands; an elevation model has one of heights")
    return dataset


def _get_height_unit(dataset: Any, vertical_wkt: str) -> float:
    """Return meters per height unit: the band's, else the vertical CRS's, else the horizontal."""
    for pattern, meters in _METERS_PER_UNIT.items():
        if re.fullmatch(pattern, (dataset.units[0] or "").strip().lower()):
            return meters
    if match := re.search(r'LENGTHUNIT\["[^"]*",([\d.eE+-]+)', vertical_wkt):
        return float(match[1])
    return dataset.crs.linear_units_factor[1] if dataset.crs.is_projected else 1.0


def _get_cell_size(dataset: Any) -> Array:
    """Return a cell's approximate width and height (2,) in meters."""
    if dataset.crs.is_projected:
        return np.array(dataset.res) * dataset.crs.linear_units_factor[1]
    latitude = math.radians((dataset.bounds.top + dataset.bounds.bottom) / 2)
    return np.array(dataset.res) * METERS_PER_DEGREE * [math.cos(latitude), 1]


def _fill_holes(heights: Array, cell_size: Array) -> tuple[Array, Array]:
    """Return each cell's nearest valid height, and the distance to it (m, or infinity)."""
    is_hole = np.isnan(heights)
    if is_hole.all():
        return heights, np.full(heights.shape, np.inf)
    distances, indices = ndimage.distance_transform_edt(
        is_hole, cell_size[::-1], return_indices=True
    )
    return heights[tuple(indices)], distances


def _sample_bilinear(values: Array, coordinates: Array) -> Array:
    return ndimage.map_coordinates(values, coordinates, order=1, mode="nearest")


def _build_cubic_basis(points: Array) -> Array:
    x, y = points.T
    xx, yy = x * x, y * y
    return np.array([np.ones(len(x)), x, y, xx, x * y, yy, xx * x, xx * y, x * yy, yy * y]).T
