"""The stored detector: one ONNX file with versioned metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import onnx

from ql_tracker.detection.calibration import UncertaintyCalibration
from ql_tracker.errors import InputError
from ql_tracker.network import load_network, save_network
from ql_tracker.settings import (
    Settings,
    apply_overrides,
    declare_setting,
    get_parameter_specs,
    resolve_model_path,
)

SHIPPED_MODEL_NAMES = "aerial, marker, paper, paper_dense"
METADATA_KEY = "ql_tracker"
METADATA_VERSION = 2
"""Version 2 adds `calibration_settings` to version 1."""


@dataclass(frozen=True)
class ModelInfo(Settings):
    """A model's metadata. The defaults describe a third-party network."""

    command: str = declare_setting("", "The command that trained it")
    two_stage: bool = declare_setting(False, "Whether it has proposal and refinement subgraphs")
    image_side: int = declare_setting(0, "Required image side, px; 0 for any", minimum=0)
    length: float = declare_setting(22.0, "Object length in the refinement window, px", minimum=1)
    white_share: float = declare_setting(
        0.5, "Fraction of the noise variance that is white", minimum=0.01, maximum=1
    )
    noise_blur: float = declare_setting(
        1.5, "Std of the Gaussian blur of the correlated noise, px", minimum=0.1
    )
    calibration: UncertaintyCalibration = UncertaintyCalibration()  # noqa: RUF009


@dataclass(frozen=True)
class Model:
    """A network and its metadata."""

    network: onnx.ModelProto
    info: ModelInfo
    calibration_settings: Mapping[str, Any] = field(default_factory=dict)
    """The detector settings that the calibration was fitted with; empty if not recorded."""


def load_model(name: str | Path) -> Model:
    """Read a shipped model by its name, or any ONNX file by its path."""
    path = resolve_model_path(str(name))
    if not path.is_file():
        raise InputError(f"model {str(name)!r} is neither a file nor one of {SHIPPED_MODEL_NAMES}")
    network = load_network(path)
    text = {entry.key: entry.value for entry in network.metadata_props}.get(METADATA_KEY)
    if text is None:
        return Model(network, ModelInfo())
    try:
        values = dict(json.loads(text))
        if (version := values.pop("version", None)) not in range(1, METADATA_VERSION + 1):
            raise InputError(
                f"it is of version {version}, and this release reads 1 to {METADATA_VERSION}"
            )
        recorded = dict(values.pop("calibration_settings", {}))
        return Model(network, apply_overrides(ModelInfo(), values), recorded)
    except (ValueError, TypeError, InputError) as error:
        raise InputError(f"cannot use the metadata of {path}: {error}") from error


def save_model(model: Model, path: Path) -> None:
    """Write the model atomically."""
    values: dict[str, Any] = {
        name: reduce(getattr, name.split("."), model.info)
        for name in get_parameter_specs(ModelInfo)
    }
    values["calibration_settings"] = dict(model.calibration_settings)
    metadata = {entry.key: entry.value for entry in model.network.metadata_props}
    metadata[METADATA_KEY] = json.dumps({"version": METADATA_VERSION, **values})
    onnx.helper.set_model_props(model.network, metadata)
    save_network(model.network, path)


def extract_subgraph(
    network: onnx.ModelProto, output: str, *, any_size: bool = False
) -> onnx.ModelProto:
    """Extract the subgraph that computes `output`; with `any_size`, for any input shape."""
    subgraph = onnx.utils.Extractor(network).extract_model(["image"], [output])
    if any_size:
        del subgraph.graph.value_info[:]
        for value in (*subgraph.graph.input, *subgraph.graph.output):
            for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
                if axis != 1:
                    dimension.dim_param = f"{value.name}_{axis}"
    return subgraph
