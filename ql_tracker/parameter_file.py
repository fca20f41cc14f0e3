"""ROS 2 parameter files and `--ros-args`, read by the rules of rcl's parser.

Repeated keys merge. Blocks apply in the order in which their node patterns first appear, whatever
their specificity. Beyond what rcl accepts, aliases, empty groups and lists that mix integers with
floats are read too. Where a block defines one name several times, the last value applies; rcl can
keep an earlier one if their types differ, or if they mix dotted and nested names.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from ql_tracker.errors import InputError

ParameterBlocks = dict[str, dict[str, Any]]
"""Values by dotted name, for each node pattern such as `/**/fusion`."""

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # libyaml is also rcl's parser.
_BOOLEANS = {
    spell(word): value
    for value, words in ((True, ("y", "yes", "true", "on")), (False, ("n", "no", "false", "off")))
    for word in words
    for spell in (str.lower, str.title, str.upper)
}


def read_blocks(path: Path | str, blocks: ParameterBlocks | None = None) -> ParameterBlocks:
    """Read a parameter file, merging it into the `blocks` of earlier files."""
    blocks = {} if blocks is None else blocks
    try:
        documents = yaml.compose_all(Path(path).read_bytes(), _LOADER)
        leaves = [leaf for document in documents for leaf in _iter_leaves(document)]
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from error
    for keys, value in leaves:
        if "ros__parameters" not in keys[1:]:
            if value is None:
                continue
            name = ".".join(keys) or value
            raise InputError(f"{path}: {name!r} is not under a node's ros__parameters")
        index = keys.index("ros__parameters", 1)
        values = blocks.setdefault("/".join(keys[:index]), {})
        if name := ".".join(keys[index + 1 :]):
            if value is not None or name not in values:
                values[name] = value
        elif value is not None:
            raise InputError(f"{path}: ros__parameters must hold names and values, not {value!r}")
    return blocks


def parse_ros_arguments(
    arguments: Sequence[str], should_read_files: bool = True
) -> tuple[ParameterBlocks, list[str]]:
    """Return the parameters on a command line, and the other arguments."""
    blocks: ParameterBlocks = {}
    remaining, is_ros_argument, iterator = [], False, iter(arguments)
    for argument in iterator:
        if argument in ("--ros-args", "--"):
            is_ros_argument = argument == "--ros-args"
        if not (is_ros_argument and argument in ("--params-file", "-p", "--param")):
            remaining.append(argument)
        elif argument == "--params-file":
            path = next(iterator, "")
            if should_read_files:
                read_blocks(path, blocks)
        else:
            rule = next(iterator, "")
            key, separator, text = rule.partition(":=")
            node_name, _, name = key.rpartition(":")
            try:
                ((_, value),) = _iter_leaves(yaml.compose(text if separator else "", _LOADER))
            except (yaml.YAMLError, ValueError) as error:
                raise InputError(f"{argument} takes NAME:=VALUE, not {rule!r}") from error
            blocks.setdefault(node_name or "/**", {})[name] = value
    return blocks, remaining


def match_node_name(pattern: str, full_name: str) -> bool:
    """Return whether `pattern` selects a node: `*` is one token, and `**` any number."""
    wildcards = {"*": r"/\w+", "**": r"(/\w+)*"}
    tokens = filter(None, pattern.split("/"))
    regex = "".join(wildcards.get(token, "/" + re.escape(token)) for token in tokens)
    return re.fullmatch(regex, full_name) is not None


def _iter_leaves(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(node, yaml.MappingNode):
        for key, child in sorted(node.value, key=lambda item: item[0].value != "<<"):
            if key.value != "<<":
                yield from _iter_leaves(child, (*keys, str(key.value)))
                continue
            for merged in child.value[::-1] if isinstance(child, yaml.SequenceNode) else [child]:
                yield from _iter_leaves(merged, keys)
    elif isinstance(node, yaml.SequenceNode):
        yield keys, [value for child in node.value for _, value in _iter_leaves(child)]
    elif node is not None:
        yield keys, _parse_scalar(node)


def _parse_scalar(node: yaml.ScalarNode) -> Any:
    """Type a scalar as rcl does, with C's number syntax. An empty one is None."""
    text = node.value
    if node.style:  # Quoted, or a block.
        return text
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if re.fullmatch(r"[-+]?0[0-7]+", text):
        return int(text, 8)
    if "_" not in text:
        with contextlib.suppress(ValueError):
            return int(text, 0)
        with contextlib.suppress(ValueError):
            return float(re.sub(r"(?i)\.(inf|nan)$", r"\1", text))
    return text or None
