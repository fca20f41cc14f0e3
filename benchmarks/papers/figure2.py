"""Fig. 2: one unit's variance gain and bias against the variance of its input."""

from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure

from benchmarks.export import export_module
from benchmarks.markdown import format_table
from ql_tracker.network import METHODS, Propagator, compile_network

ACTIVATIONS = {"tanh": torch.nn.Tanh, "softplus": torch.nn.Softplus, "ReLU": torch.nn.ReLU}
VARIANCES = (0.001, 0.01, 0.1, 1.0, 10.0)
CENTERS = np.linspace(-4, 4, 121)
STYLES = {"truth": "--", "sl": "-", "moments": ":"}


def compute_curves(activation: torch.nn.Module, variance: float, draws: torch.Tensor) -> dict:
    """For the truth and each method, Var(y) / Var(u) and E[y] at each center (2, centers)."""
    samples = activation(torch.tensor(CENTERS) + variance**0.5 * draws)
    results = {"truth": np.array([samples.var(0) / variance, samples.mean(0)])}
    for method in METHODS:
        run = Propagator(compile_network(export_module(activation, CENTERS.shape), method))
        mean, covariance, _ = run(CENTERS, variance**0.5)
        results[method] = np.array([np.diag(covariance) / variance, mean])
    return results


def draw_figure(path: Path, quick: bool) -> str:
    count = 20_000 if quick else 100_000
    draws = torch.special.ndtri((torch.arange(count).double()[:, None] + 0.5) / count)
    figure, rows = Figure(figsize=(12, 6.4), layout="constrained"), []
    panels = figure.subplots(2, 3, sharex=True).T
    for column, (name, activation_type) in zip(panels, ACTIVATIONS.items(), strict=True):
        errors = []
        for shade, variance in enumerate(VARIANCES):
            results, color = (
                compute_curves(activation_type(), variance, draws),
                colormaps["viridis"](shade / 4.5),
            )
            for row, axes in enumerate(column):
                for method, style in STYLES.items():
                    label = f"variance {variance:g}" if method == "sl" else None
                    axes.plot(CENTERS, results[method][row], style, color=color, label=label)
            errors.append({m: abs(results[m] - results["truth"]).mean(1) for m in METHODS})
        for row, axes in enumerate(column):
            axes.plot(CENTERS, results["jacobian"][row], "r", linewidth=0.8, label="Jacobian")
        column[0].set_title(name)
        column[1].set_xlabel("input mean")
        for method in METHODS[::-1]:
            cells = (f"{error[method][0]:.4f} / {error[method][1]:.4f}" for error in errors)
            rows.append([f"{name}, `{method}`", *cells])
    panels[0, 0].set_ylabel("output variance / input variance")
    panels[0, 1].set_ylabel("output mean")
    panels[1, 0].legend()
    figure.suptitle("Solid: SL. Dashed: the truth. Dotted: moments, which lies on the truth.")
    figure.savefig(path, dpi=100)
    return format_table(["Mean error, gain / bias", *(f"σ² = {v:g}" for v in VARIANCES)], rows)
