"""Fig. 3: ellipses and marginals of random 3-100-100-2 networks."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.export import export_module
from benchmarks.markdown import format_table
from benchmarks.papers.figure2 import ACTIVATIONS
from benchmarks.perceptron import build_perceptron
from ql_tracker.evaluation.propagation_check import PropagationSample
from ql_tracker.gaussian import Gaussian
from ql_tracker.network import METHODS, FullNoise, Propagator, compile_network
from ql_tracker.visualization.propagation_plots import draw_ellipses, draw_marginal

STD = 0.4


def compare_methods(
    activation_type: type[torch.nn.Module], seed: int, count: int
) -> PropagationSample:
    """Weights, biases and input are uniform in ±1, and the noise has a random correlation."""
    torch.manual_seed(seed)
    net = build_perceptron((3, 100, 100, 2), [activation_type] * 2).requires_grad_(False)
    for weights in net.parameters():
        weights.uniform_(-1, 1)
    x, root = torch.empty(3).uniform_(-1, 1), torch.randn(3, 3)
    root *= STD / root.norm(dim=1, keepdim=True)
    samples = torch.cat([net(x + part @ root.T) for part in torch.randn(count, 3).split(2000)])
    model, estimates = export_module(net, [3]), {}
    for method in METHODS:
        run = Propagator(compile_network(model, method, noise=FullNoise()))
        estimates[method] = Gaussian(*run(x.numpy(), input_covariance=(root @ root.T).numpy())[:2])
    return PropagationSample(str(seed), STD, np.arange(2), samples.double().numpy(), estimates)


def draw_figure(path: Path, quick: bool) -> str:
    figure, rows = Figure(figsize=(12, 9), layout="constrained"), []
    panels = figure.subplots(3, 3, height_ratios=(2, 1, 1)).T
    for column, (name, activation_type) in zip(panels, ACTIVATIONS.items(), strict=True):
        results = [
            compare_methods(activation_type, seed, 20_000 if quick else 100_000)
            for seed in range(8 if quick else 30)
        ]
        *_, samples, estimates = results[0]
        draw_ellipses(column[0], samples, estimates)
        column[0].set(title=name, xlabel="output 0", ylabel="output 1")
        for index, axes in enumerate(column[1:]):
            draw_marginal(axes, samples, estimates, index)
            axes.set_xlabel(f"output {index}")
        for method in METHODS[::-1]:
            spread, shift, inside = np.median(
                [
                    [
                        t.compute_covariance_error(method),
                        t.compute_mean_error(method),
                        t.compute_coverage(method),
                    ]
                    for t in results
                ],
                axis=0,
            )
            rows.append([f"{name}, `{method}`", f"{spread:.0%}", f"{shift:.2f}", f"{inside:.0%}"])
    panels[0, 0].legend()
    figure.savefig(path, dpi=100)
    header = (
        f"Median of {len(results)} networks",
        "Covariance error",
        "Mean error (σ)",
        "In the 95% ellipse",
    )
    return format_table(header, rows)
