"""Plots of propagated Gaussians against samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from ql_tracker.evaluation.propagation import fit_gaussian
from ql_tracker.evaluation.propagation_check import (
    COVARIANCE_LIMIT,
    MEAN_LIMIT,
    PropagationSample,
    compute_medians,
)
from ql_tracker.gaussian import Array, Gaussian

COLORS = {"moments": "#0072b2", "sl": "#009e73", "jacobian": "#d55e00", "samples": "#111111"}
MAX_ROW_COUNT = 6


def draw_ellipses(axes: Axes, samples: Array, estimates: Mapping[str, Gaussian]) -> None:
    """The 95% ellipses of the first two outputs over their samples (count, k)."""
    axes.plot(*samples[:1000, :2].T, ".", color="#aaaaaa", markersize=2)
    for name, gaussian in {**estimates, "samples": fit_gaussian(samples)}.items():
        style = ":" if name == "samples" else "-"
        axes.plot(*gaussian.compute_ellipse_points(96).T, style, color=COLORS[name], label=name)
        axes.plot(*gaussian.mean[:2], "+", color=COLORS[name])


def draw_marginal(
    axes: Axes, samples: Array, estimates: Mapping[str, Gaussian], index: int
) -> None:
    """The densities of one output over its histogram."""
    heights, edges, _ = axes.hist(samples[:, index], 50, density=True, color="#cccccc")
    grid = np.linspace(1.2 * edges[0] - 0.2 * edges[-1], 1.2 * edges[-1] - 0.2 * edges[0], 200)
    for name, gaussian in estimates.items():
        mean, variance = gaussian.get_marginal(slice(index, index + 1))
        density = np.exp(Gaussian(mean, variance + 1e-30).compute_log_density(grid[:, None]))
        axes.plot(grid, density, color=COLORS[name], label=name)
    axes.set_ylim(0, 1.6 * np.max(heights))


def plot_ellipses(path: Path, results: Sequence[PropagationSample]) -> None:
    """A row for each of the first inputs, and a column for each level."""
    columns = len({result.noise_std for result in results})
    rows = min(len(results) // columns, MAX_ROW_COUNT)
    figure = Figure(figsize=(3.2 * columns, 2.9 * rows), layout="constrained")
    for axes, result in zip(
        figure.subplots(rows, columns, squeeze=False).flat, results, strict=False
    ):
        if len(result.output_indices) == 1:
            draw_marginal(axes, result.samples, result.estimates, 0)
        else:
            draw_ellipses(axes, result.samples, result.estimates)
            axes.set_ylabel(f"output {result.output_indices[1]}")
        axes.set_xlabel(f"output {result.output_indices[0]}")
        title = f"{Path(result.name).name[-24:]}, noise {result.noise_std:g}"
        axes.set_title(title, fontsize=10, parse_math=False)
    figure.axes[0].legend(fontsize=8)
    figure.savefig(path, dpi=100)


def plot_errors(path: Path, results: Sequence[PropagationSample]) -> None:
    """Each method's median errors and coverage against the noise level."""
    figure = Figure(figsize=(12.8, 3.4), layout="constrained")
    panels = (
        (PropagationSample.compute_covariance_error, "Error of the covariance", COVARIANCE_LIMIT),
        (PropagationSample.compute_mean_error, "Error of the mean (σ)", MEAN_LIMIT),
        (PropagationSample.compute_coverage, "Samples inside the 95% ellipse", 0.95),
    )
    for axes, (metric, title, limit) in zip(figure.subplots(1, 3), panels, strict=True):
        for method in results[0].estimates:
            values = compute_medians(results, metric, method)
            axes.semilogx(
                list(values), list(values.values()), "o-", color=COLORS[method], label=method
            )
        axes.axhline(limit, color="#777777", linestyle=":")
        axes.set(title=title, xlabel="noise level", ylim=(0, None))
        axes.set_xticks(list(values), [f"{noise_std:g}" for noise_std in values])
        axes.xaxis.set_minor_locator(NullLocator())
    for axes in figure.axes[::2]:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.axes[0].legend()
    figure.savefig(path, dpi=100)
