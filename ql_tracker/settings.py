"""Typed settings, declared once, from which the ROS parameters are derived."""

import contextlib
import dataclasses
import difflib
import math
import posixpath
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ql_tracker.errors import InputError, InputWarning
from ql_tracker.parameter_file import ParameterBlocks, match_node_name, read_blocks

T = TypeVar("T")
S = TypeVar("S", bound="Settings")

CONFIG_DIRECTORY = Path(__file__).parent / "config"
"""The directory of the shipped parameter files."""
MODEL_DIRECTORY = Path(__file__).parent / "models"
"""The directory of the shipped networks."""


def resolve_model_path(name: str) -> Path:
    """Return the path of the shipped network `name`; any other name is itself a path."""
    return {path.stem: path for path in MODEL_DIRECTORY.glob("*.onnx")}.get(
        name, Path(name).expanduser()
    )


@dataclass(frozen=True)
class ParameterSpec:
    """One setting's declaration. Its type is its default's; a tuple holds floats."""

    default: Any
    description: str
    minimum: float | None = None
    maximum: float | None = None
    choices: Sequence[str] | None = None
    dynamic: bool = False
    """Whether it may change while a node runs."""

    def validate_value(self, name: str, value: Any) -> Any:
        """Return `value` converted to the setting's type; raise `InputError` if it is invalid."""
        if isinstance(self.default, tuple):
            count = len(self.default)
            if isinstance(value, str) or not hasattr(value, "__len__") or len(value) != count:
                raise InputError(f"{name} must be a list of {count} numbers, not {value!r}")
            return tuple(self._validate_number(name, item) for item in value)
        if isinstance(self.default, bool | str):
            if isinstance(self.default, str) and isinstance(value, list) and not self.choices:
                value = ",".join(map(str, value))  # A list of names, such as `drones`.
            if self.choices and isinstance(value, str):
                value = {choice.lower(): choice for choice in self.choices}.get(
                    value.lower(), value
                )
            if not isinstance(value, type(self.default)):
                expected = "text" if isinstance(self.default, str) else "true or false"
                raise InputError(f"{name} must be {expected}, not {value!r}")
            if self.choices and value not in self.choices:
                raise InputError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}")
            return value
        number = self._validate_number(name, value)
        if isinstance(self.default, int):
            if not number.is_integer():
                raise InputError(f"{name} must be a whole number, not {value!r}")
            return int(number)
        return number

    def _validate_number(self, name: str, value: Any) -> float:
        number = math.nan
        with contextlib.suppress(TypeError, ValueError):
            number = float(value)
        if isinstance(value, bool) or not math.isfinite(number):
            raise InputError(f"{name} must be a number, not {value!r}")
        if self.minimum is not None and number < self.minimum:
            raise InputError(f"{name} must be at least {self.minimum:g}, not {value}")
        if self.maximum is not None and number > self.maximum:
            raise InputError(f"{name} must be at most {self.maximum:g}, not {value}")
        return number


def declare_setting(
    default: T,
    description: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    choices: Sequence[str] | None = None,
    dynamic: bool = False,
) -> T:
    """Declare a field of a `Settings` dataclass."""
    spec = ParameterSpec(default, description, minimum, maximum, choices, dynamic)
    return dataclasses.field(default=default, metadata={"spec": spec})


@dataclass(frozen=True)
class Settings:
    """Base of frozen dataclasses whose fields are `declare_setting(...)` or nested `Settings()`."""

    given_names: frozenset[str] = dataclasses.field(
        default=frozenset(), compare=False, repr=False, kw_only=True
    )
    """The fields that `apply_overrides` has set, even to their defaults."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata:
                value = field.metadata["spec"].validate_value(field.name, getattr(self, field.name))
                object.__setattr__(self, field.name, value)

    def is_given(self, name: str) -> bool:
        """Return whether the field `name` was overridden, or differs from its default."""
        return name in self.given_names or getattr(self, name) != getattr(type(self), name)


def get_parameter_specs(cls: type[Settings]) -> dict[str, ParameterSpec]:
    """Return every setting of `cls` by its dotted name."""
    specs = {}
    for field in dataclasses.fields(cls):
        if isinstance(field.default, Settings):
            for name, spec in get_parameter_specs(type(field.default)).items():
                specs[f"{field.name}.{name}"] = spec
        elif field.metadata:
            specs[field.name] = field.metadata["spec"]
    return specs


def apply_overrides(settings: S, values: Mapping[str, Any]) -> S:
    """Return a copy of `settings` with `values`, which are keyed by dotted name."""
    specs = get_parameter_specs(type(settings))
    changes: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        if member := next((key for key in specs if key.startswith(f"{name}.")), None):
            if value is None:  # A group whose members are all commented out.
                continue
            raise InputError(f"{name} takes no value, but has settings such as {member} under it")
        if name not in specs:
            raise InputError(f"unknown setting {name!r}{_suggest_name(name, list(specs))}")
        validated = specs[name].validate_value(name, value)
        group, _, rest = name.partition(".")
        if rest:
            groups.setdefault(group, {})[rest] = validated
        else:
            changes[name] = validated
    for group, inner in groups.items():
        changes[group] = apply_overrides(getattr(settings, group), inner)
    return dataclasses.replace(settings, **changes, given_names=settings.given_names | {*changes})


NODE_NAMES = ("simulator", "detector", "fusion")
CALIBRATION_BLOCK = "/ql_tracker_calibration"
"""The block of a saved calibration that records its version and its origin."""
CALIBRATION_VERSION = 1
BUILTIN_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def read_parameters(
    path: Path | str,
    node_name: str,
    settings_class: type[Settings] | None = None,
    namespace: str | None = None,
) -> dict[str, Any]:
    """Return the values that a parameter file gives to a node, as `select_parameters` does.

    Without a `namespace`, the node is in the only one for which the file has a block.
    """
    blocks = read_blocks(path)
    if namespace is None:
        namespaces = list_namespaces(blocks)
        if len(namespaces) > 1:
            raise InputError(
                f"{path} has blocks for the namespaces {', '.join(namespaces)}, and none is chosen"
            )
        namespace = next(iter(namespaces), "/")
    full_name = "/".join(["", *filter(None, namespace.split("/")), node_name])
    return select_parameters(blocks, full_name, settings_class)


def list_namespaces(blocks: ParameterBlocks) -> list[str]:
    """Return the namespaces in which `blocks` name one of `NODE_NAMES`."""
    parts = (f"/{pattern.lstrip('/')}".rpartition("/") for pattern in blocks)
    return sorted(
        {
            namespace.replace("/**", "").replace("*", "any") or "/"
            for namespace, _, name in parts
            if name in NODE_NAMES and namespace != "/**"
        }
    )


def select_parameters(
    blocks: ParameterBlocks, full_name: str, settings_class: type[Settings] | None = None
) -> dict[str, Any]:
    """Return the values, by dotted name, that `blocks` give to the node `full_name`.

    A block for every node may hold other nodes' parameters; those that `settings_class` does not
    declare are left out. An `InputWarning` reports blocks that seem to have missed the node.
    """
    version = blocks.get(CALIBRATION_BLOCK, {}).get("version", CALIBRATION_VERSION)
    if version != CALIBRATION_VERSION:
        raise InputError(
            f"a calibration file has version {version!r}, and this release reads version "
            f"{CALIBRATION_VERSION}; upgrade ql_tracker"
        )
    node_name = full_name.rpartition("/")[2]
    specs = get_parameter_specs(settings_class) if settings_class else None
    values: dict[str, Any] = {}
    is_addressed, missed_patterns = False, []
    for pattern, block in blocks.items():
        block_name = pattern.rpartition("/")[2]
        block = {key: v for key, v in block.items() if not key.startswith(BUILTIN_PARAMETERS)}
        if not match_node_name(pattern, full_name):
            if block and _is_meant_for(block_name, block, node_name, specs):
                missed_patterns.append(pattern)
            continue
        is_addressed |= block_name == node_name
        for name, value in block.items():
            if specs is None or name in specs or block_name == node_name:
                values[name] = value
            elif hint := _suggest_name(name, list(specs), cutoff=0.85):
                _warn(f"{name} under {pattern} is not a parameter of {full_name}{hint}")
    if values.get("drones"):  # The other blocks are the drones'.
        return values
    if missed_patterns and not is_addressed:
        _warn(
            f"the parameters under {', '.join(missed_patterns)} do not apply to the node "
            f"{full_name}; name the block /**/{node_name}"
        )
    elif (
        not values
        and not any(map(_has_own_block, blocks.items()))
        and any(key not in BUILTIN_PARAMETERS for block in blocks.values() for key in block)
    ):
        _warn(f"none of the parameters under {', '.join(blocks)} applies to the node {full_name}")
    return values


def select_drone_parameters(
    blocks: ParameterBlocks, full_name: str, drone_namespace: str, settings_class: type[Settings]
) -> dict[str, Any]:
    """Return what `blocks` give to the node in a drone's namespace, but not to `full_name`."""
    namespace, _, node_name = full_name.rpartition("/")
    drone_name = posixpath.join(namespace or "/", drone_namespace, node_name)
    own_blocks = {
        pattern: block
        for pattern, block in blocks.items()
        if match_node_name(pattern, drone_name) and not match_node_name(pattern, full_name)
    }
    return select_parameters(own_blocks, drone_name, settings_class)


def _has_own_block(item: tuple[str, dict[str, Any]]) -> bool:
    """Return whether a block may be for another of our nodes, as in a file that they share."""
    return item[0].lstrip("/") == "**" or item[0].rpartition("/")[2] in NODE_NAMES


def _is_meant_for(
    block_name: str, block: dict[str, Any], node_name: str, specs: Mapping[str, Any] | None
) -> bool:
    """Return whether an unmatched block was probably written for the node; raise on a typo."""
    if block_name == node_name:
        return True
    has_own_names = specs is not None and all(name in specs for name in block)
    if block_name in NODE_NAMES or (specs is not None and not has_own_names):
        return False
    if node_name not in block_name and (
        hint := _suggest_name(block_name.lower(), [node_name], 0.8)
    ):
        raise InputError(f"unknown node {block_name!r} in a parameter file{hint}")
    return has_own_names and (block_name.startswith(node_name) or block_name in ("*", "**"))


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)


def _suggest_name(name: str, known_names: Sequence[str], cutoff: float = 0.7) -> str:
    matches = difflib.get_close_matches(name.lower(), known_names, n=1, cutoff=cutoff)
    return f"; did you mean {matches[0]!r}?" if matches else ""
