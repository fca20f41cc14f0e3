import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.errors import InputError
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.elevation import ElevationModel
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.definitions import create_message
from ql_tracker.messages.fields import set_header, write_odometry
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.settings import apply_overrides
from ql_tracker.types import Candidate, Odometry, Scan

rasterio = pytest.importorskip("rasterio")
warp = pytest.importorskip("rasterio.warp")

DATUM = Datum(40.7, -74.0, 20.0)
US_FOOT = 1200 / 3937


def get_true_height(points):
    return 50 + 0.1 * points[:, 0] - 0.05 * points[:, 1] + 2 * np.sin(points[:, 0] / 30)


def get_coordinates(points, datum=DATUM):
    return datum.to_geodetic(np.column_stack([points, np.zeros(len(points))]))[:, :2].T


def write_model(path, crs="EPSG:32618", cell=2.0, convert=lambda h: h, datum=DATUM, **attributes):
    """Write 300×300 cells of `get_true_height` around `datum`."""
    (x,), (y,) = warp.transform("EPSG:4326", crs, [datum.longitude], [datum.latitude])
    transform = rasterio.Affine(cell, 0, x - 150 * cell, 0, -cell, y + 150 * cell)
    rows, columns = np.indices((300, 300)).reshape(2, -1) - 149.5
    longitude, latitude = warp.transform(crs, "EPSG:4326", x + cell * columns, y - cell * rows)
    points = datum.to_world(np.column_stack([latitude, longitude, 0 * rows + datum.altitude]))
    values = convert(get_true_height(points).reshape(300, 300))
    with rasterio.open(path, "w", "GTiff", 300, 300, 1, crs, transform, values.dtype) as dataset:
        dataset.write(values, 1)
        for name, value in attributes.items():
            setattr(dataset, name, value)
    return ElevationModel(path)


@pytest.mark.parametrize(
    ("options", "vertical_datum"),
    [
        ({}, None),
        ({"crs": "EPSG:4326", "cell": 2e-5}, None),
        ({"crs": "EPSG:4326", "cell": 2e-5, "datum": Datum(-17.0, 179.9995)}, None),
        ({"crs": "EPSG:4979", "cell": 2e-5}, "ellipsoid"),
        ({"crs": "EPSG:3857", "cell": 2.5}, None),
        ({"crs": "EPSG:2263", "cell": 6, "convert": lambda h: h / US_FOOT}, None),
        ({"crs": "EPSG:2263", "cell": 6, "units": ["metre"]}, None),
        ({"crs": "EPSG:26918+6360", "convert": lambda h: h / US_FOOT}, "NAVD88 height (ftUS)"),
        ({"convert": lambda h: h / 0.3048, "units": ["ft"]}, None),
        (
            {
                "convert": lambda h: (100 * h - 4000).round().astype("i2"),
                "scales": [0.01],
                "offsets": [40],
            },
            None,
        ),
    ],
)
def test_heights_are_in_meters_in_any_crs(tmp_path, rng, options, vertical_datum):
    model, datum = write_model(tmp_path / "é.tif", **options), options.get("datum", DATUM)
    points = rng.uniform(-230, 230, (500, 2))
    heights, variances = model.get_height(*get_coordinates(points, datum))
    assert_allclose(heights, get_true_height(points), atol=0.01)
    assert variances.max() < 0.3**2
    assert_allclose(
        model.build_local_function(datum)(points)[0], heights - datum.altitude, atol=0.01
    )
    assert model.vertical_datum == vertical_datum


@pytest.mark.parametrize(("value", "nodata"), [(0, 0), (np.nan, None), (-32768, None)])
def test_variance_grows_in_holes_and_outside(tmp_path, value, nodata):
    def cut_hole(heights):
        heights[60:240, 60:240] = value
        return heights

    model = write_model(tmp_path / "dem.tif", convert=cut_hole, nodata=nodata)
    points = np.array([[250.0, 0], [170, 0], [100, 0], [0, 0], [400, 0], [900, 0]])
    heights, variances = model.get_height(*get_coordinates(points))
    assert (np.diff(variances[:4]) > 0).all()
    assert variances[0] < variances[4] < variances[5]
    assert (np.abs(heights - get_true_height(points)) < 2.5 * np.sqrt(variances)).all()
    assert [model.contains_point(*c) for c in get_coordinates(points).T] == [True] * 4 + [False] * 2


def test_huge_raster_is_read_in_windows(tmp_path):
    (x,), (y,) = warp.transform("EPSG:4326", "EPSG:32618", [DATUM.longitude], [DATUM.latitude])
    transform = rasterio.Affine(0.5, 0, x - 25_000, 0, -0.5, y + 25_000)
    options = {"tiled": True, "sparse_ok": True, "bigtiff": "yes", "nodata": -9999}
    path, side = tmp_path / "dem.tif", 100_000
    with rasterio.open(
        path, "w", "GTiff", side, side, 1, "EPSG:32618", transform, "float32", **options
    ) as dataset:
        dataset.write(np.full((1000, 1000), 7, "f4"), 1, window=((49_500, 50_500),) * 2)
    assert ElevationModel(path).get_height(DATUM.latitude, DATUM.longitude)[0] == 7


def test_invalid_files_are_rejected(tmp_path):
    from PIL import Image

    Image.new("F", (8, 8)).save(tmp_path / "plain.tif")
    (tmp_path / "text.tif").write_text("hello")
    for name, expected_message in (("gone", "not exist"), ("text", "readable"), ("plain", "CRS")):
        with pytest.raises(InputError, match=expected_message):
            ElevationModel(tmp_path / f"{name}.tif")
    with pytest.raises(InputError, match="no valid heights"):
        write_model(tmp_path / "empty.tif", convert=lambda h: h * np.nan).get_height(*DATUM[:2])


def locate_target(tmp_path, datum, drone_z, is_takeoff_point=True, **ground):
    """Return the estimate of a target that a camera 70 m above the origin's ground sees at 45°."""
    overrides = {f"ground.{name}": value for name, value in ground.items()}
    overrides |= {"ground.elevation_model": str(tmp_path / "dem.tif"), "mount.angles": [0, 45, 0]}
    adapter = MessageAdapter(apply_overrides(FusionSettings(), overrides | {"datum": list(datum)}))
    bridge, tracker = AutopilotBridge(adapter.drones[0], lambda: 0), adapter.tracker
    message = set_header(create_message("nav_msgs/msg/Odometry"), 10**9, "odom")
    write_odometry(message, Odometry(10**9, np.array([0, 0, drone_z]), np.eye(4)[3]))
    next(each for each in bridge.get_inputs() if each.role == "odom").handle_message(message)
    if not is_takeoff_point:
        bridge.elevation.datum = None
        bridge.elevation.update_datum(datum, is_takeoff_point=False)
    camera = Camera.from_focal_length(640, 480, 500)
    scan = Scan(10**9, (Candidate(camera.center, np.eye(2), 1.0),), camera=camera)
    return tracker.add_detection(scan)[0].position


@pytest.mark.parametrize(
    ("altitude", "drone_z", "options"),
    [
        (83.0, 70, {}),  # An unknown geoid height cancels at the take-off point.
        (0.0, 120, {}),  # z is an altitude.
        (0.0, 70, {"elevation_datum": "takeoff"}),
        (20.0, 100, {"elevation_datum": "absolute"}),
        (20.0, 100, {"is_takeoff_point": False}),
    ],
)
def test_tracker_intersects_the_configured_model(tmp_path, altitude, drone_z, options):
    write_model(tmp_path / "dem.tif")
    position = locate_target(tmp_path, DATUM._replace(altitude=altitude), drone_z, **options)
    east = brentq(lambda x: 120 - x - get_true_height(np.array([[x, 0]]))[0], 0, 100)
    assert_allclose(position.mean, [east, 0, drone_z - east], atol=0.3)
    assert (position.covariance[0, 0] > 20**2) == ("is_takeoff_point" in options)
