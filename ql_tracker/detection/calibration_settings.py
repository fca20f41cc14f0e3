"""The detector settings that a calibration depends on, and is stored with."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from ql_tracker.errors import InputError
from ql_tracker.settings import Settings, apply_overrides

S = TypeVar("S", bound=Settings)

RECORDED_NAMES = (
    "method",
    "network.kind",
    "network.layout",
    "network.output",
    "network.point_units",
    "network.letterbox",
    "network.size",
    "network.channel_order",
    "network.white",
    "network.mean",
    "network.std",
)


def record_settings(settings: Settings, two_stage: bool) -> dict[str, Any]:
    """Return the values to store with a calibration. A two-stage model ignores `network.*`."""
    names = RECORDED_NAMES[:1] if two_stage else RECORDED_NAMES
    return {name: _get_value(settings, name) for name in names}


def restore_settings(settings: S, recorded: Mapping[str, Any]) -> S:
    """Return `settings` with the `recorded` values, and raise InputError if a given one differs."""
    restored = apply_overrides(settings, recorded)
    for name in recorded:
        value, expected = _get_value(settings, name), _get_value(restored, name)
        *group_names, field_name = name.split(".")
        if value != expected and reduce(getattr, group_names, settings).is_given(field_name):
            raise InputError(
                f"{name} is {value}, but the model was calibrated with {expected}: remove the "
                "setting, or run `ql-tracker calibrate` with this parameter file as --config"
            )
    return restored


def _get_value(settings: Settings, name: str) -> Any:
    return reduce(getattr, name.split("."), settings)
