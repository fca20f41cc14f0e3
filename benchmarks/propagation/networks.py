"""Third-party networks: the covariance of the two noisiest outputs, and its cost."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from distprop.sdp import SDP

from benchmarks.markdown import format_table
from benchmarks.propagation.cases import BenchmarkCase, load_references
from benchmarks.propagation.torch_reference import TorchReference
from benchmarks.timing import measure_interleaved
from ql_tracker.evaluation.propagation import (
    ReferenceNetwork,
    compute_covariance_error,
    compute_mean_error,
    fit_gaussian,
)
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.network import (
    METHODS,
    ChosenAtRunTime,
    ImageNoise,
    Propagator,
    compile_network,
    open_session,
)

BATCH_SIZE = 100


def measure(case: BenchmarkCase, data: Path, cache: Path) -> None:
    model, noise_std, rng = case.load(data), case.noise_std, np.random.default_rng(0)
    reference, torch_reference = (
        ReferenceNetwork(model, case.output),
        TorchReference(model, case.output),
    )
    inputs = case.load_inputs(data, reference.shape)
    references = list(zip(inputs, load_references(case, reference, inputs, cache), strict=True))

    def run_distprop(x: Array, noise_std: float, select: Array) -> tuple[Array, Array]:
        torch_reference.output_indices = select.tolist()
        mean, covariance = SDP(torch_reference, noise_std, 2, create_graph=False)(torch.tensor(x))
        return mean[0].detach().numpy(), covariance[0].numpy()

    methods = {
        method: Propagator(compile_network(model, method, case.output, ChosenAtRunTime(2)))
        for method in METHODS
    } | {"distprop": run_distprop}
    first, (output_indices, _) = references[0]
    feed = {reference.name: first.astype(reference.dtype)}
    batch, sample = _build_sampler(model, reference, first)
    timed = {
        name: partial(propagate, first, noise_std, select=output_indices)
        for name, propagate in methods.items()
    }
    timed |= {"plain": partial(open_session(model).run, None, feed), "sample": sample}
    times = measure_interleaved(timed, 5 if first.size > 10_000 else 50)

    estimates_by_method = {
        name: [
            Gaussian(*propagate(x, noise_std, select=output_indices)[:2])
            for x, (output_indices, _) in references
        ]
        for name, propagate in methods.items()
    }
    count = max(round(times["moments"] / times["sample"] * batch), 2)
    times[f"{count} samples"] = count * times["sample"] / batch
    estimates_by_method[f"{count} samples"] = [
        fit_gaussian(
            reference.sample_outputs(x, noise_std, ImageNoise(), count, rng, output_indices)
        )
        for x, (output_indices, _) in references
    ]

    print(
        f"\n{case.name}: noise {noise_std:.3g}, {len(references)} inputs, {case.samples} samples;"
    )
    print(f"a plain pass takes {1e3 * times['plain']:.3g} ms\n")
    rows = []
    for name, estimates in estimates_by_method.items():
        pairs = [(e, truth) for e, (_, (_, truth)) in zip(estimates, references, strict=True)]
        covariance_errors = [compute_covariance_error(*pair) for pair in pairs]
        mean_error = np.median([compute_mean_error(*pair) for pair in pairs])
        errors = (
            f"{np.median(covariance_errors):.1%}",
            f"{max(covariance_errors):.0%}",
            f"{mean_error:.2f}",
        )
        cost = f"{1e3 * times[name]:.3g}", f"{times[name] / times['plain']:.1f}"
        rows.append([name, *errors, *cost])
    header = "Method", "Covariance error", "Worst", "Mean error (σ)", "Time (ms)", "Passes"
    print(format_table(header, rows), flush=True)


def _build_sampler(
    model: onnx.ModelProto, reference: ReferenceNetwork, x: Array
) -> tuple[int, Callable]:
    """Sampling at its fastest: noise drawn beforehand, and in batches if the network takes them."""
    source = next(value for value in model.graph.input if value.name == reference.name)
    batch = 1 if source.type.tensor_type.shape.dim[0].dim_value > 0 else BATCH_SIZE
    noise = np.random.default_rng(0).standard_normal((batch, *x.shape[1:]), np.float32)
    return batch, lambda: reference(x + noise)
