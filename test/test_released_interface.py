"""Release 0.1.0's documented examples and stored files, which `released/` holds unchanged."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.settings import apply_overrides, read_parameters
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.tracker import Tracker

RELEASED = Path(__file__).with_name("released")


def test_tracking_example_follows_the_target(capsys):
    names = {}
    exec((RELEASED / "architecture_example.txt").read_text(), names)
    assert len(capsys.readouterr().out.splitlines()) >= 25
    position, truth = names["estimate"].position, names["event"].target
    assert np.linalg.norm(position.mean[:2] - truth[:2]) < 1.5
    assert position.compute_squared_mahalanobis(truth) < 12


def test_propagation_example_gives_the_exact_moments(tmp_path, monkeypatch, rng):
    weights, image = rng.normal(size=(16, 10)).astype("f4"), rng.random((1, 1, 4, 4), "f4")
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("MatMul", ["f", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, image.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (1, 10))],
        [onnx.numpy_helper.from_array(weights, "w")],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "net.onnx")
    monkeypatch.chdir(tmp_path)
    names = {"image": image}
    exec((RELEASED / "networks_example.txt").read_text(), names)
    selected = weights[:, [3, 7]]
    assert names["mean"] == pytest.approx(image.ravel() @ selected, rel=1e-4)
    assert names["covariance"] == pytest.approx(0.03**2 * selected.T @ selected, rel=1e-3)


def test_helpers_of_the_landing_script_keep_their_paths():
    from ql_tracker.geometry.pose import rotation_from_quaternion
    from ql_tracker.messages import fields
    from ql_tracker.messages.definitions import create_message

    message = create_message("geometry_msgs/msg/PoseStamped")
    message.header.stamp.sec, message.pose.orientation.z = 2, 1.0
    fields.write_vector(message.pose.position, np.array([1.0, 2, 3]))
    rotation = rotation_from_quaternion(fields.read_quaternion(message.pose.orientation))
    assert rotation @ fields.read_vector(message.pose.position) == pytest.approx([-1, -2, 3])
    assert fields.read_stamp(message) == 2 * 10**9


@pytest.mark.filterwarnings("error::ql_tracker.errors.InputWarning")
@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.yaml")), ids=lambda path: path.stem)
def test_parameter_file_configures_a_working_pipeline(path):
    classes = {
        "simulator": SimulatorSettings,
        "detector": DetectorSettings,
        "fusion": FusionSettings,
    }
    simulator, detector, fusion = (
        apply_overrides(cls(), read_parameters(path, name, cls)) for name, cls in classes.items()
    )
    simulation, detector, tracker = Simulation(simulator), Detector(detector), Tracker(fusion)
    tracker.set_camera(simulation.camera)
    for event in simulation.events(frames=4):
        if hasattr(event, "image"):
            tracker.add_detection(detector.detect(event.image, event.stamp))
        else:
            tracker.add_odometry(event)
    assert np.linalg.norm(tracker.latest.position.mean[:2] - event.target[:2]) < 12


def test_version_1_model_gives_the_released_detection():
    y, x = np.mgrid[:30, :30]
    noise = np.random.default_rng(0).normal(0, 0.1, (30, 30))
    image = (2 * np.sinc(np.hypot(x - 11.3, y - 17.6) / 2.5) + noise).astype("f4")
    detector = Detector(DetectorSettings(model=str(RELEASED / "paper_version_1.onnx")))
    best = detector.detect(image, 0).candidates[0]
    assert best.pixel == pytest.approx([11.3343, 17.5730], abs=1e-3)
    assert best.covariance.diagonal() == pytest.approx([0.02492, 0.02451], rel=1e-2)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.msg")), ids=lambda path: path.stem)
def test_released_message_keeps_its_fields(path):
    def read_fields(path):
        return [
            words for line in path.read_text().splitlines() if (words := line.split("#")[0].split())
        ]

    assert read_fields(RELEASED.parents[1] / "ql_tracker_msgs/msg" / path.name) == read_fields(path)
