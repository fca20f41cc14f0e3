from dataclasses import replace

import onnx
import pytest

from ql_tracker.detection.calibration import UncertaintyCalibration
from ql_tracker.detection.model import METADATA_KEY, load_model, save_model
from ql_tracker.errors import InputError
from ql_tracker.settings import MODEL_DIRECTORY


@pytest.mark.parametrize("name", ["aerial", "marker", "paper", "paper_dense"])
def test_shipped_models_store_command_and_calibration(name):
    model = load_model(name)
    onnx.checker.check_model(model.network)
    assert model.info.command.startswith("ql-tracker train")
    assert "--seed" in model.info.command
    assert model.info.calibration.frames > 1000


def test_metadata_round_trip(tmp_path):
    model = load_model("paper")
    info = replace(model.info, calibration=UncertaintyCalibration(floor=0.125, bias=-2))
    save_model(replace(model, info=info), tmp_path / "a.onnx")
    assert load_model(tmp_path / "a.onnx").info == info
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


def test_save_is_atomic(tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise KeyboardInterrupt

    (tmp_path / "a.onnx").write_text("old")
    monkeypatch.setattr(type(tmp_path), "write_bytes", write_half)
    with pytest.raises(KeyboardInterrupt):
        save_model(load_model("paper"), tmp_path / "a.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_missing_or_truncated_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match="'areial' is neither a file nor one of aerial, "):
        load_model("areial")
    (tmp_path / "a.onnx").write_bytes((MODEL_DIRECTORY / "paper.onnx").read_bytes()[:9000])
    with pytest.raises(InputError, match=r"a\.onnx is truncated"):
        load_model(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"version": 3}', "version 3"),
        ("{", "metadata"),
        ("7", "metadata"),
        ('{"version": 1, "calibration.floor": -1}', "floor must be at least 0"),
    ],
)
def test_invalid_metadata_is_rejected(tmp_path, text, expected_message):
    network = load_model("paper").network
    onnx.helper.set_model_props(network, {METADATA_KEY: text})
    onnx.save(network, tmp_path / "a.onnx")
    with pytest.raises(InputError, match=expected_message):
        load_model(tmp_path / "a.onnx")
