import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation, Slerp

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Gaussian
from ql_tracker.geometry import pose
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.geodesy import Datum

K = np.array([[500, 0, 322], [0, 510, 236], [0, 0, 1.0]])
DISTORTIONS = {
    "plumb_bob": [-0.3, 0.12, 1e-3, -2e-3, -0.02],
    "rational_polynomial": [0.5, -0.1, 1e-3, 1e-3, 0.02, 0.8, -0.05, 0.01],
    "equidistant": [-0.02, 0.01, -0.004, 0.001],
}


def test_rotations_agree_with_scipy(rng):
    for angles in rng.uniform(-3, 3, (20, 2, 3)):
        rotations = Rotation.from_euler("xyz", angles)
        a, b = (pose.quaternion_from_angles(*row) for row in angles)
        for actual, expected in [
            (3 * a, rotations[0]),
            (pose.multiply_quaternions(a, b), rotations[0] * rotations[1]),
            (pose.slerp(a, b, 0.3), Slerp([0, 1], rotations)(0.3)),
            (pose.slerp(a, -a, 0.3), rotations[0]),
        ]:
            assert_allclose(pose.rotation_from_quaternion(actual), expected.as_matrix(), atol=1e-9)
        assert_allclose(pose.build_skew_matrix(angles[0]) @ angles[1], np.cross(*angles))


@pytest.mark.parametrize("model", DISTORTIONS)
def test_undistortion_inverts_projection_at_the_corners(model):
    camera = Camera(640, 480, K, np.array(DISTORTIONS[model]), model)
    assert_allclose(
        camera.project(7 * camera.unproject_pixels(camera.get_corners())),
        camera.get_corners(),
        atol=1e-3,
    )


@pytest.mark.parametrize("model", DISTORTIONS)
def test_undistorted_covariance_matches_sampling(model, rng):
    camera = Camera(640, 480, K, np.array(DISTORTIONS[model]), model)
    pixel = Gaussian(np.array([600.0, 50]), np.array([[4.0, 1], [1, 2]]))
    sampled = np.cov(camera.undistort_points(rng.multivariate_normal(*pixel, 20_000)).T)
    assert_allclose(camera.undistort_gaussian(pixel).covariance, sampled, atol=0.04 * sampled.max())


@pytest.mark.parametrize(
    "arguments", [(0 * K,), (K, np.ones(4), "fov"), (K, np.ones(7)), (K, np.array([np.nan]))]
)
def test_invalid_intrinsics_are_rejected(arguments):
    with pytest.raises(InputError):
        Camera(640, 480, *arguments)


def test_ray_at_or_above_the_horizon_misses_the_plane():
    camera_pose = pose.Pose(np.array([0, 0, 10.0]), np.eye(3))
    points = camera_pose.intersect_plane(np.array([[1, 0, -1.0], [1, 0, 0], [1, 0, 1]]))
    assert_allclose(points[0], [10, 0, 0])
    assert np.isnan(points[1:]).all()


def test_a_degree_at_45_north_has_its_known_length():
    geodetic_position = Datum(45, 7, 0).to_geodetic(np.array([78.847, 111.132, 0]))
    assert_allclose(geodetic_position[:2], [45.001, 7.001], atol=2e-8)
