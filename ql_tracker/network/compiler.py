"""Compile a network into one that also outputs the covariance of its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from ql_tracker.errors import InputError
from ql_tracker.network import rules
from ql_tracker.network.graph import Graph, Value
from ql_tracker.network.noise import ImageNoise, Noise
from ql_tracker.network.rules.context import MaxPoolMode
from ql_tracker.network.strategies import (
    dense,
    ensemble,
    factored,
    identity,
    linearized,
    output_activation,
)
from ql_tracker.network.strategies.problem import OutputMoments, PropagationProblem
from ql_tracker.network.strategies.receptive_field import crop_to_receptive_field
from ql_tracker.network.tracing import extract_output_graph, trace_network

METHODS = ("moments", "sl", "jacobian")
FORMAT_VERSION = "1"
MAX_OUTPUT_COUNT = 8192
MAX_BACKWARD_PASS_COUNT = 16
"""The identity strategy runs one backward pass per output, for at most this many outputs."""
MEAN_PROBE_COUNT = 256
RESERVED_INPUT_NAMES = [
    "noise_std",
    "select",
    "variance_map",
    "input_covariance",
    "input_factor",
    "mean",
    "covariance",
]
WHITE_NOISE = ImageNoise()


@dataclass(frozen=True)
class ChosenAtRunTime:
    """Select `count` flat output indices at run time, through the graph's int64 input `select`."""

    count: int


def compile_network(
    model: onnx.ModelProto,
    method: str = "moments",
    output: str | None = None,
    select: Sequence[int] | ChosenAtRunTime | None = None,
    noise: Noise = WHITE_NOISE,
    shape: Sequence[int] | None = None,
    probes: int | None = None,
    cross_covariance: bool = False,
) -> onnx.ModelProto:
    """Build a float32 model from `model`'s input and `noise_std` to `mean` and `covariance`.

    The mean (k,) and covariance (k, k) are those of the flattened tensor `output`, or of the
    elements in `select`. `shape` fixes dynamic input dimensions. `probes` forces a structured form
    with that many noise directions. `cross_covariance` adds an output of that name: the covariance
    (n, k) between the flattened input and the selected elements.
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
    if probes is not None and not 2 <= probes <= 4096:
        raise InputError(f"probes must be in 2..4096; got {probes}")
    traced = trace_network(extract_output_graph(model, output), shape, rules.RULES)
    if traced.input in RESERVED_INPUT_NAMES:
        raise InputError(f"the network's input must not be named {traced.input!r}")
    program = rules.lower_trace(
        traced, MaxPoolMode.EXACT if method == "jacobian" else MaxPoolMode.PAIRWISE
    )
    graph, shape = Graph(), program.source.shape
    input_mean = graph.add_input(traced.input, shape).reshape(1, *shape)
    noise_std = graph.add_input("noise_std", ())
    output_indices = _build_output_indices(graph, select, program.output.size)
    problem = PropagationProblem(
        program, input_mean, noise_std, noise.build_operator(graph, shape), output_indices
    )

    if method == "jacobian":
        form, result = "linearized", linearized.propagate_jacobian(crop_to_receptive_field(problem))
    elif method == "moments" and probes is None and ensemble.has_narrow_layers(problem):
        form, result = "ensemble", ensemble.propagate(problem, ensemble.NARROW_PROBE_COUNT)
    elif method == "moments" and probes is None and factored.is_applicable(problem, noise):
        form, result = "factored", factored.propagate(problem, noise)
    elif probes is None and dense.is_applicable(program, use_sl=method == "sl"):
        form, result = "dense", dense.propagate(problem, use_sl=method == "sl")
    elif method == "sl":
        form, result = "linearized", linearized.propagate_sl(problem, probes)
    else:
        max_pool_mode = MaxPoolMode.UNTIED if isinstance(noise, ImageNoise) else MaxPoolMode.EXACT
        form, result = _propagate_large_network(
            replace(problem, program=rules.lower_trace(traced, max_pool_mode)), probes
        )

    # ONNX Runtime schedules depth first from the last output. Starting from the covariance,
    # it completes each noisy input before the next, which lowers peak memory.
    outputs = {
        "mean": result.mean.apply_operator("Reshape", np.array([-1]), shape=[problem.output_count])
    }
    outputs["covariance"] = (result.covariance + result.covariance.T) * 0.5
    if cross_covariance:
        outputs["cross_covariance"] = result.cross_covariance.T
    compiled = graph.build_model(outputs)
    properties = {"version": FORMAT_VERSION, "method": method, "form": form}
    helper.set_model_props(compiled, {f"ql_tracker.{k}": v for k, v in properties.items()})
    return compiled


def _propagate_large_network(
    problem: PropagationProblem, probes: int | None
) -> tuple[str, OutputMoments]:
    """Return the form's name and the moments, for a network too large for dense covariances."""
    activation = output_activation.find_activation(problem)
    logit_problem = (
        output_activation.build_logit_problem(problem, activation) if activation else problem
    )
    if (
        logit_problem.output_count > MAX_BACKWARD_PASS_COUNT
        and probes
        and problem.output_count <= MAX_BACKWARD_PASS_COUNT
    ):
        activation, logit_problem = None, problem
    if logit_problem.output_count > MAX_BACKWARD_PASS_COUNT:
        return "ensemble", ensemble.propagate(
            problem, probes or ensemble.choose_probe_count(problem)
        )
    result = identity.propagate(logit_problem, probes)
    if activation and probes is None and logit_problem.program.mac_count * MEAN_PROBE_COUNT <= 1e9:
        # The activation's gain depends on the logits' mean, which the identity estimates poorly.
        result = result._replace(mean=ensemble.propagate(logit_problem, MEAN_PROBE_COUNT).mean)
    return "identity", output_activation.apply_activation(
        problem, activation, result
    ) if activation else result


def _build_output_indices(
    graph: Graph, select: Sequence[int] | ChosenAtRunTime | None, size: int
) -> Value | None:
    if isinstance(select, ChosenAtRunTime):
        count = select.count
    else:
        count = size if select is None else len(select)
    if not 1 <= count <= MAX_OUTPUT_COUNT:
        raise InputError(f"cannot compile {count} outputs: select 1 to {MAX_OUTPUT_COUNT}")
    if isinstance(select, ChosenAtRunTime):
        return graph.add_input("select", (count,), TensorProto.INT64)
    if select is None:
        return None
    if invalid_indices := [index for index in select if not 0 <= index < size]:
        raise InputError(
            f"cannot select element {invalid_indices[0]}: valid indices are 0..{size - 1}"
        )
    return graph.add_constant(np.array(select, np.int64))
