from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ql_tracker.errors import InputError
from ql_tracker.geometry.camera import Camera
from ql_tracker.messages.camera_info import read_camera, write_camera
from ql_tracker.messages.definitions import create_message
from ql_tracker.messages.fields import set_header, write_quaternion, write_vector
from ql_tracker.messages.transforms import TransformBuffer

K = np.array([[500.0, 0, 320], [0, 510, 240], [0, 0, 1]])
POINT = np.array([0.3, -0.2, 1.0])
LENSES = {
    "plumb_bob": [-0.2, 0.05, 1e-3, 2e-3, 0.01],
    "rational_polynomial": [0.3, 0.1, 0, 0, 0.01, 0.5, 0.1, 0.02],
    "equidistant": [0.05, 0.01, 0, 0],
}


def build_camera_info(model="plumb_bob"):
    message = create_message("sensor_msgs/msg/CameraInfo")
    write_camera(message, Camera(640, 480, K, np.array(LENSES[model]), model))
    return message


@pytest.mark.parametrize("model", LENSES)
@pytest.mark.parametrize("matrix_name", ["k", "p"])
@pytest.mark.parametrize("value", [0.0, np.nan])
def test_each_lens_with_either_matrix(model, matrix_name, value):
    message = build_camera_info(model)
    getattr(message, matrix_name)[:] = value
    expected = Camera(640, 480, K, np.array(LENSES[model]), model).project(POINT)
    assert read_camera(message).project(POINT) == pytest.approx(expected)


def test_identity_is_no_calibration():
    message = build_camera_info()
    message.k, message.p = np.eye(3).ravel(), np.eye(3, 4).ravel()
    with pytest.raises(InputError, match="neither K nor P"):
        read_camera(message)


def test_no_model_is_a_pinhole_and_an_unknown_one_is_refused():
    message = build_camera_info()
    message.distortion_model = "omni"
    with pytest.raises(InputError, match="unknown distortion model"):
        read_camera(message)
    message.distortion_model, message.d = "", []
    assert read_camera(message).project(POINT) == pytest.approx([470, 138])


def test_rectified_images_take_p_and_no_distortion():
    message = build_camera_info("equidistant")
    message.p[[0, 5]] = 400
    assert read_camera(message, rectified=True).project(POINT) == pytest.approx([440, 160])


def test_cropping_and_binning():
    message = build_camera_info()
    full = read_camera(message).project(POINT)
    message.binning_x, message.binning_y = 2, 4
    message.roi.x_offset, message.roi.y_offset = 100, 40
    message.roi.width, message.roi.height = 400, 200
    camera = read_camera(message)
    assert (camera.width, camera.height) == (200, 50)
    assert camera.project(POINT) == pytest.approx((full - [100, 40] + 0.5) / [2, 4] - 0.5)


def build_transform(parent, child, seconds=0, position=(0, 0, 0), yaw=0):
    item = set_header(
        create_message("geometry_msgs/msg/TransformStamped"), round(seconds * 1e9), parent
    )
    item.child_frame_id = child
    write_vector(item.transform.translation, position)
    write_quaternion(item.transform.rotation, Rotation.from_euler("z", yaw, degrees=True).as_quat())
    return SimpleNamespace(transforms=[item])


def test_chain_of_fixed_and_moving_frames():
    tree = TransformBuffer()
    tree.add_message(build_transform("/gimbal", "camera", position=(1, 0, 0)), is_static=True)
    assert tree.lookup_transform("camera", "base_link", 0) is None
    tree.add_message(
        build_transform("base_link", "gimbal", 10.2, (0, 0, -1), yaw=8), is_static=False
    )
    tree.add_message(build_transform("base_link", "gimbal", 10, (0, 0, -1), yaw=0), is_static=False)
    pose = tree.lookup_transform("camera", "base_link", 10_100_000_000)
    assert pose.position == pytest.approx([np.cos(np.radians(4)), np.sin(np.radians(4)), -1])
    for seconds in (9, 12):
        with pytest.raises(InputError, match="no data at the image's stamp"):
            tree.lookup_transform("camera", "base_link", seconds * 10**9)


def test_frame_cycle_terminates_and_nan_is_rejected():
    tree = TransformBuffer()
    tree.add_message(build_transform("a", "b"), is_static=True)
    tree.add_message(build_transform("b", "a"), is_static=True)
    assert tree.lookup_transform("a", "base_link", 0) is None
    with pytest.raises(InputError, match="not a pose"):
        tree.add_message(build_transform("a", "c", position=(np.nan, 0, 0)), is_static=True)
