"""The learned calibration as a parameter file for the next flight."""

import operator
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.output_files import stage_file
from ql_tracker.settings import CALIBRATION_BLOCK, CALIBRATION_VERSION, get_parameter_specs
from ql_tracker.tracking.calibration_summary import CalibrationSummary

_FLIGHT_SPECIFIC_NAMES = ("datum", "ground.", "output.", "drones", "calibration_output")


def write_calibration(path: Path, adapter: MessageAdapter) -> dict[str, CalibrationSummary]:
    """Write each drone's learned parameters over its given ones, so that the file is complete.

    A block for no node records the format's version, and the settings that it was made with.
    Returns the summaries by namespace; without any, nothing is written.
    """
    summaries, document = adapter.summarize_calibrations(), {}
    record: dict[str, Any] = {"version": CALIBRATION_VERSION}
    if adapter.fleet:
        document["/fusion"] = {"drones": adapter.settings.drones}
    comments = ""
    for drone in adapter.drones:
        if summary := summaries.get(drone.namespace):
            given, name = _get_given_values(drone.settings), drone.namespace.strip("/")
            kept = {k: v for k, v in given.items() if not k.startswith(_FLIGHT_SPECIFIC_NAMES)}
            document[posixpath.join("/**", name, "fusion")] = kept | summary.parameters
            group = f"made_with.{name.replace('/', '.')}".rstrip(".")
            record |= {f"{group}.{key}": value for key, value in given.items()}
            record[f"{group}.keyframe_count"] = summary.keyframe_count
            comments += "".join(f"# {f'{name} {f.name}'.lstrip()}: {f}\n" for f in summary.figures)
    document[CALIBRATION_BLOCK] = record
    blocks = {pattern: {"ros__parameters": _convert_values(v)} for pattern, v in document.items()}
    if summaries:
        with stage_file(path) as temporary_path:
            temporary_path.write_text(
                comments + yaml.safe_dump(blocks, sort_keys=False), encoding="utf-8"
            )
    return summaries


def _get_given_values(settings: FusionSettings) -> dict[str, Any]:
    values = {}
    for name in get_parameter_specs(FusionSettings):
        group, _, field = name.rpartition(".")
        owner = operator.attrgetter(group)(settings) if group else settings
        if owner.is_given(field):
            values[name] = getattr(owner, field)
    return values


def _convert_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return plain Python values, since YAML represents neither tuples nor NumPy's scalars."""
    return {name: np.asarray(value).tolist() for name, value in values.items()}
