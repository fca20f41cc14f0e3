"""Compare every propagation method with Monte Carlo sampling over a range of noise levels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from ql_tracker.errors import InputError
from ql_tracker.evaluation.propagation import (
    ReferenceNetwork,
    compute_covariance_error,
    compute_mean_error,
    fit_gaussian,
)
from ql_tracker.gaussian import CHI2_95, Array, Gaussian
from ql_tracker.network import METHODS, ChosenAtRunTime, ImageNoise, Propagator, compile_network
from ql_tracker.network.rules import RULES
from ql_tracker.network.tracing import extract_output_graph, trace_network

NOISE_LEVELS = (0.25, 1.0, 2.0, 4.0)
"""The multiples of the user's noise level that are tried."""
COVARIANCE_LIMIT, MEAN_LIMIT = 0.25, 0.5
"""The median errors up to which a method is said to hold."""


class PropagationSample(NamedTuple):
    """One input at one noise level: the output samples (count, k) and each method's estimate."""

    name: str
    noise_std: float
    output_indices: Array
    samples: Array
    estimates: dict[str, Gaussian]

    def compute_covariance_error(self, method: str) -> float:
        return compute_covariance_error(self.estimates[method], fit_gaussian(self.samples))

    def compute_mean_error(self, method: str) -> float:
        return compute_mean_error(self.estimates[method], fit_gaussian(self.samples))

    def compute_coverage(self, method: str | None = None) -> float:
        """The fraction of samples in the first two outputs' 95% ellipse (default: the sample's)."""
        mean, covariance = (
            self.estimates[method] if method else fit_gaussian(self.samples)
        ).get_marginal(slice(2))
        ridge = (1e-6 * np.trace(covariance) + 1e-30) * np.eye(len(mean))
        distances = Gaussian(mean, covariance + ridge).compute_squared_mahalanobis(
            self.samples[:, :2]
        )
        return float(np.mean(distances <= (CHI2_95 if len(mean) == 2 else 1.96**2)))


class PropagationChecker:
    """A network and its compiled versions. Without `select`, the two noisiest outputs are used."""

    def __init__(
        self,
        model: onnx.ModelProto,
        output: str | None,
        select: Sequence[int] | None,
        noise: ImageNoise,
        shape: Sequence[int] | None,
        probes: int | None,
    ) -> None:
        traced = trace_network(extract_output_graph(model, output), shape, RULES)
        count = min(int(np.prod(traced.shapes[traced.output])), 2)
        selection = ChosenAtRunTime(count) if select is None else select
        self._select, self._noise = select, noise
        self._methods = {
            method: Propagator(
                compile_network(model, method, output, selection, noise, shape, probes)
            )
            for method in METHODS
        }
        self.reference = ReferenceNetwork(model, output, shape)

    def compare_methods(
        self, name: str, x: Array, noise_std: float, count: int, rng: np.random.Generator
    ) -> PropagationSample:
        if self._select is None:
            output_indices = self.reference.find_noisiest_outputs(x, noise_std, self._noise, rng)
        else:
            output_indices = np.array(self._select)
        samples = self.reference.sample_outputs(
            x, noise_std, self._noise, count, rng, output_indices
        )
        if not np.isfinite(samples).all():
            raise InputError(
                f"the network itself gives NaN or infinity for {name} at noise {noise_std:g}"
            )
        extra_inputs = {"select": output_indices} if self._select is None else {}
        results = {
            method: propagate(x, noise_std, **extra_inputs)
            for method, propagate in self._methods.items()
        }
        estimates = {
            method: Gaussian(result.mean.astype(float), result.covariance.astype(float))
            for method, result in results.items()
        }
        return PropagationSample(name, noise_std, output_indices, samples, estimates)


def compute_medians(
    results: Sequence[PropagationSample], metric: Callable[..., float], *method: str
) -> dict[float, float]:
    """A metric's median over the inputs, for each noise level."""
    return {
        noise_std: float(
            np.median([metric(t, *method) for t in results if t.noise_std == noise_std])
        )
        for noise_std in sorted({result.noise_std for result in results})
    }


def format_table(results: Sequence[PropagationSample]) -> str:
    lines = [f"{'noise':>9}  {'method':9} covariance error  mean error (σ)  inside 95% ellipse"]
    metrics = (
        PropagationSample.compute_covariance_error,
        PropagationSample.compute_mean_error,
        PropagationSample.compute_coverage,
    )
    columns = {method: [compute_medians(results, m, method) for m in metrics] for method in METHODS}
    for noise_std in sorted({result.noise_std for result in results}):
        for method, (covariance_errors, mean_errors, coverages) in columns.items():
            cells = f"{covariance_errors[noise_std]:16.1%}  "
            cells += f"{mean_errors[noise_std]:14.2f}  {coverages[noise_std]:18.1%}"
            lines.append(f"{noise_std:9.3g}  {method:9} {cells}")
    return "\n".join(lines)


def summarize_accuracy(results: Sequence[PropagationSample], noise_std: float) -> dict[str, str]:
    """Describe whether each method is accurate at `noise_std`, and at which levels it fails."""
    count, summary = len(results[0].samples), {}
    for method in METHODS:
        covariance_errors, mean_errors = (
            compute_medians(results, m, method)
            for m in (
                PropagationSample.compute_covariance_error,
                PropagationSample.compute_mean_error,
            )
        )
        failed = [
            level
            for level in covariance_errors
            if not (
                covariance_errors[level] <= COVARIANCE_LIMIT and mean_errors[level] <= MEAN_LIMIT
            )
        ]
        text = "DOES NOT HOLD" if noise_std in failed else "holds"
        text += f" at {noise_std:g} (covariance off by {covariance_errors[noise_std]:.0%}, "
        text += f"mean by {mean_errors[noise_std]:.2f} σ)"
        if len(failed) == len(covariance_errors):
            text += ", or at any level tried"
        elif failed:
            text += "; it fails at " + ", ".join(f"{level:g}" for level in failed)
        else:
            text += f", and at every level tried, up to {max(covariance_errors):g}"
        summary[method] = text
    sample_coverages = compute_medians(results, PropagationSample.compute_coverage)
    if deviating := [
        f"{level:g} ({coverage:.0%})"
        for level, coverage in sample_coverages.items()
        if abs(coverage - 0.95) > 0.03
    ]:
        summary["Not Gaussian"] = f"the samples' own 95% ellipse is wrong at {', '.join(deviating)}"
    summary["To hold"] = (
        f"over the inputs, the median error is at most {COVARIANCE_LIMIT:.0%} in the covariance "
        f"and {MEAN_LIMIT} σ in the mean; {count} samples are themselves off by about "
        f"{(2 / count) ** 0.5:.0%}"
    )
    return summary
