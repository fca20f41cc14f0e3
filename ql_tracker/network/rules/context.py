"""The context in which a rule lowers one ONNX node."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ql_tracker.errors import InputError
from ql_tracker.network.graph import Shape
from ql_tracker.network.program import Tensor


class MaxPoolMode(Enum):
    """How max pooling is computed."""

    PAIRWISE = "pairwise maxima, which are slow but have Gaussian moments"
    EXACT = "one argmax per window"
    UNTIED = "no tie-breaking, for noisy inputs"


@dataclass(frozen=True)
class NodeContext:
    """A node whose inputs are Tensors if noisy, arrays if constant, and None if omitted.

    The rule builds the node's output at `index`, which must have `shape`.
    """

    node: onnx.NodeProto
    inputs: list[Any]
    index: int
    shape: Shape
    opset: int
    max_pool_mode: MaxPoolMode

    @property
    def x(self) -> Tensor:
        """The first input, for operators that take noise nowhere else."""
        if any(isinstance(other, Tensor) for other in self.inputs[1:]):
            raise self.build_error("when noise reaches another input than its first")
        return self.inputs[0]

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the constant input at `position` that replaced it in later opsets."""
        if position is not None and position < len(self.inputs):
            value = self.inputs[position]
            if isinstance(value, Tensor):
                raise self.build_error(f"when noise reaches its {name}")
            if value is not None and value.size:
                return value
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def get_number(self, name: str, default: float, position: int | None = None) -> float:
        return float(np.asarray(self.get(name, default, position)).item())

    def get_axis(self, default: int) -> int:
        """The attribute `axis`, as a non-negative index."""
        return self.get("axis", default) % len(self.inputs[0].shape)

    def build_error(self, reason: str) -> InputError:
        location = f"{self.node.op_type} (at {self.node.output[0]!r})"
        return InputError(f"cannot propagate noise through {location} {reason}")
