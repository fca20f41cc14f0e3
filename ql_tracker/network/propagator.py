"""Run a compiled network from Python."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.network.compiler import FORMAT_VERSION
from ql_tracker.network.loading import RUNTIME_ERRORS, format_error, open_session


class PropagationResult(NamedTuple):
    """The outputs' mean (k,) and covariance (k, k); if asked for, the cross-covariance (n, k)."""

    mean: Array
    covariance: Array
    cross_covariance: Array | None = None


class Propagator:
    """A callable wrapper of a model from `compile_network`."""

    def __init__(self, compiled: onnx.ModelProto) -> None:
        metadata = {entry.key: entry.value for entry in compiled.metadata_props}
        if (version := metadata.get("ql_tracker.version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise InputError(
                f"the compiled network has format version {version}, and this release reads "
                f"version {FORMAT_VERSION}: upgrade ql_tracker, or compile the network again"
            )
        self.session = open_session(compiled)
        self._shapes = {value.name: value.shape for value in self.session.get_inputs()}
        self._input_name = next(iter(self._shapes))
        if "noise_std" not in self._shapes:
            raise InputError("the network has no noise_std input: compile it first")

    def __call__(self, x: Any, noise_std: float = 1.0, **extra_inputs: Any) -> PropagationResult:
        """Propagate noise about `x`. `extra_inputs` are the graph's further inputs, by name."""
        inputs = {self._input_name: x, "noise_std": noise_std, **extra_inputs}
        if inputs.keys() != self._shapes.keys():
            raise InputError(f"the compiled network takes {', '.join(self._shapes)}")
        feed = {}
        for name, shape in self._shapes.items():
            array = np.asarray(inputs[name], np.int64 if name == "select" else np.float32)
            has_matching_axes = array.ndim < 2 or array.squeeze().shape == tuple(
                n for n in shape if n > 1
            )
            if array.size != math.prod(shape) or not (
                has_matching_axes or max(shape) == array.size
            ):
                raise InputError(f"{name} must have the shape {tuple(shape)}, not {array.shape}")
            feed[name] = array.reshape(shape)
        try:
            return PropagationResult(*self.session.run(None, feed))
        except RUNTIME_ERRORS as error:
            raise InputError(f"the compiled network failed: {format_error(error)}") from None
