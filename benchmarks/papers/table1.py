"""Table 1: time and accuracy on the MNIST network with ReLU, softplus and tanh layers."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.export import export_module
from benchmarks.markdown import format_table
from benchmarks.perceptron import estimate_moments, train_mnist_perceptron
from benchmarks.timing import measure_interleaved
from ql_tracker.evaluation.propagation import fit_gaussian
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.network import METHODS, Propagator, compile_network, open_session
from ql_tracker.visualization.propagation_plots import COLORS

STD = 0.4
COUNTS = (100, 500, 2500, 12_500)
PUBLISHED = {
    "jacobian": (0.795, 0.1011, 5.4443),
    "sl": (1.181, 0.0046, 0.4440),
    "100 samples": (1.817, 0.0640, 1.1151),
    "500 samples": (4.597, 0.0066, 0.4844),
    "2500 samples": (17.809, 7.8511e-4, 0.1753),
    "12500 samples": (86.177, 1.2547e-4, 0.0948),
}
"""Milliseconds for one call, correlation-matrix distance, and distance between the means."""


def compute_correlation_distance(a: Array, b: Array) -> float:
    """One less the cosine between two matrices."""
    a, b = np.float64(a), np.float64(b)
    return float(1 - np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)))


def draw_figure(path: Path, quick: bool) -> str:
    net, digits, accuracy = train_mnist_perceptron(
        [torch.nn.ReLU, torch.nn.Softplus, torch.nn.Tanh]
    )
    digits, rng, model = (
        digits[: 8 if quick else 20],
        np.random.default_rng(1),
        export_module(net, [784]),
    )
    session, noise = open_session(model), np.empty((max(COUNTS), 784), np.float32)

    def sample(count: int, x: Array, std: float) -> Gaussian:
        parts = np.array_split(noise[:count], -(-count // 500))
        return fit_gaussian(
            np.concatenate([session.run(None, {"x": x + std * p})[0] for p in parts])
        )

    methods = {method: Propagator(compile_network(model, method)) for method in METHODS[::-1]}
    methods |= {f"{count} samples": partial(sample, count) for count in COUNTS}
    errors = {name: [] for name in methods}
    truths = estimate_moments(net, digits, STD, 50_000 if quick else 200_000)
    for x, truth in zip(digits, truths, strict=True):
        rng.standard_normal(dtype=np.float32, out=noise)
        for name, propagate in methods.items():
            mean, covariance, *_ = propagate(x, STD)
            distance = compute_correlation_distance(covariance, truth.covariance)
            errors[name].append([distance, np.linalg.norm(mean - truth.mean)])
    times = measure_interleaved(
        {name: partial(propagate, digits[0], STD) for name, propagate in methods.items()}, 10
    )
    ours = {name: (1e3 * times[name], *np.mean(errors[name], axis=0)) for name in methods}

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    titles = "Correlation-matrix distance", "Distance between the means"
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 2), titles, strict=True), 1):
        for results, marker, source in ((ours, "o", "ours"), (PUBLISHED, "x", "paper")):
            sampling = np.array([results[f"{count} samples"] for count in COUNTS]).T
            line = marker + ("-" if results is ours else ":")
            axes.loglog(*sampling[[0, column]], line, color="grey", label=f"sampling, {source}")
            for method in filter(results.get, METHODS):
                point = results[method][0], results[method][column]
                axes.loglog(*point, marker, color=COLORS[method], label=f"{method}, {source}")
        axes.set(title=title, xlabel="time of one call (ms)")
    axes.legend(fontsize=8)
    figure.savefig(path, dpi=100)

    rows = []
    for name, figures in ours.items():
        theirs = [f" ({value:.2g})" for value in PUBLISHED.get(name, ())] or [""] * 3
        rows.append([name, *(f"{a:.2g}{b}" for a, b in zip(figures, theirs, strict=True))])
    summary = f"{len(digits)} digits; the network classifies {accuracy:.1%} correctly."
    return f"{format_table(['Ours (paper)', 'Time (ms)', *titles], rows)}\n\n{summary}"
