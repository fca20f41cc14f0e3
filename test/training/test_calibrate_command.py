"""`ql-tracker calibrate` on labeled frames."""

import shutil

import cv2
import pytest

from ql_tracker.cli.main import main
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.errors import InputError
from ql_tracker.settings import resolve_model_path
from ql_tracker.training.simulated_frames import generate_simulated_frames


@pytest.fixture(scope="module")
def labeled_images():
    """Crops of 160 px around the target, and their label lines."""
    crops = []
    for image, targets, _ in generate_simulated_frames("aerial", [], 7, 30):
        for u, v, length in targets:
            left, top = int(u) - 80, int(v) - 80
            crop = image[max(top, 0) : top + 160, max(left, 0) : left + 160, ::-1]
            if crop.shape[:2] == (160, 160):
                box = (u - left + 0.5, v - top + 0.5, length, length)
                crops.append((crop, " ".join(["0", *(str(value / 160) for value in box)])))
    return crops[:15]


@pytest.fixture
def model_path(tmp_path, labeled_images):
    """A copy of a shipped model, beside frames of which only every third has a label file."""
    for index, (image, label) in enumerate(labeled_images):
        cv2.imwrite(str(tmp_path / f"{index:02}.png"), image)
        if index % 3 == 0:
            (tmp_path / f"{index:02}.txt").write_text(label)
    shutil.copy(resolve_model_path("aerial"), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def run_calibrate(model_path, *options):
    return main(["calibrate", str(model_path), "--frames", str(model_path.parent), *options])


def test_unlabeled_frames_do_not_lower_the_confidence(model_path, labeled_images, capsys):
    assert run_calibrate(model_path) == 0
    scan = Detector(DetectorSettings(str(model_path))).detect(labeled_images[1][0][..., ::-1], 0)
    assert scan.candidates[0].confidence > 0.9
    assert "10 have no label file" in capsys.readouterr().out


def test_labels_that_lower_the_recall_are_rejected(model_path, capsys):
    for image_path in model_path.parent.glob("*.png"):
        image_path.with_suffix(".txt").touch()
    (model_path.parent / "02.txt").write_text((model_path.parent / "00.txt").read_text())
    shutil.copy(model_path.parent / "00.png", model_path.parent / "02.png")
    content = model_path.read_bytes()
    assert run_calibrate(model_path) == 1
    assert "match no label" in capsys.readouterr().err
    assert model_path.read_bytes() == content


def test_calibration_records_its_settings(model_path):
    config = model_path.with_name("drone.yaml")
    config.write_text("detector:\n  ros__parameters:\n    method: jacobian\n")
    assert run_calibrate(model_path, "--config", str(config)) == 0
    assert Detector(DetectorSettings(str(model_path))).settings.method == "jacobian"
    with pytest.raises(
        InputError, match="method is sl, but the model was calibrated with jacobian"
    ):
        Detector(DetectorSettings(str(model_path), method="sl"))


def test_model_is_unchanged_if_its_report_cannot_be_written(model_path):
    model_path.with_suffix(".report.txt").mkdir()
    content = model_path.read_bytes()
    assert run_calibrate(model_path) == 1
    assert model_path.read_bytes() == content
