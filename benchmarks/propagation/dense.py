"""The 784-256-256-256-10 ReLU network on MNIST: all ten outputs, against torch-adf and sampling."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from distprop.sdp import SDP
from torchadf.nn import functional as adf

from benchmarks.export import export_module
from benchmarks.markdown import format_table
from benchmarks.perceptron import estimate_moments, train_mnist_perceptron
from benchmarks.propagation.cases import load_digits
from benchmarks.timing import measure_interleaved
from ql_tracker.evaluation.propagation import compute_covariance_error, fit_gaussian
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.network import METHODS, Propagator, compile_network, open_session

NOISE_LEVELS = (0.1, 0.4)
DIGIT_COUNT, SAMPLE_COUNT = 20, 100_000


def compute_kl_divergence(truth: Gaussian, estimate: Gaussian) -> float:
    """KL(truth ‖ estimate)."""
    ratio = np.linalg.solve(estimate.covariance, truth.covariance)
    shape = np.trace(ratio) - len(ratio) - np.linalg.slogdet(ratio)[1]
    return float(shape + estimate.compute_squared_mahalanobis(truth.mean)) / 2


def measure(data: Path) -> None:
    net, _, accuracy = train_mnist_perceptron([torch.nn.ReLU] * 3)
    model, rng, identity = export_module(net, [784]), np.random.default_rng(1), torch.eye(784)[None]
    session = open_session(model)
    noise_samples = {
        noise_std: noise_std * rng.standard_normal((500, 784), np.float32)
        for noise_std in NOISE_LEVELS
    }
    scaled = {noise_std: identity * noise_std**2 for noise_std in NOISE_LEVELS}

    def run_torch_adf(x: Array, noise_std: float) -> tuple[Array, Array]:
        moments = torch.from_numpy(x[None]), scaled[noise_std]
        for layer in net:
            if isinstance(layer, torch.nn.Linear):
                moments = adf.linear(*moments, layer.weight, layer.bias, mode="full")
            else:
                moments = adf.relu(*moments, mode="full")
        return moments[0][0].numpy(), moments[1][0].numpy()

    def run_distprop(x: Array, noise_std: float) -> tuple[Array, Array]:
        mean, covariance = SDP(net, noise_std, 10, False, vectorize=True)(torch.from_numpy(x[None]))
        return mean[0].numpy(), covariance[0].numpy()

    methods = {method: Propagator(compile_network(model, method)) for method in METHODS} | {
        "torch-adf, full": run_torch_adf,
        "distprop": run_distprop,
        "500 samples": lambda x, noise_std: fit_gaussian(
            session.run(None, {"x": x + noise_samples[noise_std]})[0]
        ),
    }
    inputs = load_digits(data, DIGIT_COUNT)
    divergences, differences = {}, []
    for noise_std in NOISE_LEVELS:
        results = []
        for x, truth in zip(
            inputs, estimate_moments(net, inputs, noise_std, SAMPLE_COUNT), strict=True
        ):
            estimates_by_method = {
                name: Gaussian(*(np.float64(part) for part in propagate(x, noise_std)[:2]))
                for name, propagate in methods.items()
            }
            results.append(
                [
                    compute_kl_divergence(truth, estimate)
                    for estimate in estimates_by_method.values()
                ]
            )
            differences.append(
                compute_covariance_error(
                    estimates_by_method["sl"], estimates_by_method["torch-adf, full"]
                )
            )
        divergences[noise_std] = dict(zip(methods, np.median(results, axis=0), strict=True))
    times = measure_interleaved(
        {name: partial(propagate, inputs[0], 0.1) for name, propagate in methods.items()}, 60
    )

    print(f"\n784-256-256-256-10, ReLU ({accuracy:.1%} correct), {DIGIT_COUNT} digits\n")
    rows = [
        [name, *(f"{kl[name]:.3g}" for kl in divergences.values())]
        + [f"{figure:.2f}" for figure in (1e3 * seconds, seconds / times["moments"])]
        for name, seconds in times.items()
    ]
    print(format_table(["Method", "KL, σ = 0.1", "KL, σ = 0.4", "Time (ms)", "× `moments`"], rows))
    gains = " and ".join(f"{row['sl'] / row['moments']:.0f}" for row in divergences.values())
    print(f"\nThe KL of sl is {gains} times that of moments.")
    print(f"The covariances of sl and torch-adf differ by at most {max(differences):.1e}.")
