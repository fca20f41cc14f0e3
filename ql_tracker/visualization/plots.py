"""Plots of a track."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ql_tracker.evaluation.metrics import WARMUP_S
from ql_tracker.evaluation.simulated_run import TrackingResult
from ql_tracker.gaussian import CHI2_95, Array, Gaussian
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.visualization.annotation import convert_to_rgb8

ESTIMATE_COLOR, TRUTH_COLOR, DRONE_COLOR, SMOOTHED_COLOR = (
    "#0072b2",
    "#111111",
    "#777777",
    "#d55e00",
)


def plot_track(
    path: Path,
    times: Array,
    estimate: Gaussian,
    truth: Array | None = None,
    drone: Array | None = None,
    ground: GroundTexture | None = None,
    smoothed: Gaussian | None = None,
) -> None:
    """Save a map of the track beside its ellipse's size, and its error, over time.

    `times` are (n,) seconds and the positions (n, 2); the estimate is NaN where there is none.
    """
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    map_view, time_axes = figure.subplots(1, 2, width_ratios=(1, 1.15))
    tracked = np.flatnonzero(np.isfinite(estimate.mean[:, 0]))
    lines: list[tuple[Array | None, str, dict[str, Any]]] = [
        (drone, "drone", {"color": DRONE_COLOR, "linestyle": ":"}),
        (truth, "truth", {"color": TRUTH_COLOR, "linewidth": 2.4}),
        (
            estimate.mean,
            "estimate, 95% ellipses",
            {"color": ESTIMATE_COLOR, "marker": ".", "markersize": 2},
        ),
        (smoothed and smoothed.mean, "smoothed", {"color": SMOOTHED_COLOR}),
    ]
    for points, label, style in lines:
        if points is not None:
            map_view.plot(points[:, 0], points[:, 1], label=label, **{"linewidth": 1.2, **style})
    for index in tracked[:: -max(1, len(tracked) // 40)]:
        map_view.plot(
            *estimate.select_batch(index).compute_ellipse_points().T,
            color=ESTIMATE_COLOR,
            linewidth=0.7,
        )
    _draw_map_background(map_view, ground)
    map_view.set(xlabel="east (m)", ylabel="north (m)")
    map_view.legend(fontsize="small")

    radius = np.full(len(times), np.nan)
    radius[tracked] = np.sqrt(CHI2_95 * np.linalg.eigvalsh(estimate.covariance[tracked])[:, -1])
    time_axes.fill_between(times, radius, color=ESTIMATE_COLOR, alpha=0.2, linewidth=0)
    time_axes.plot(
        times,
        radius,
        ".-",
        color=ESTIMATE_COLOR,
        markersize=2,
        label="95% ellipse, longer half-axis",
    )
    if truth is not None:
        error = np.linalg.norm(estimate.mean - truth, axis=-1)
        time_axes.plot(times, error, color=TRUTH_COLOR, linewidth=1, label="true error")
    time_axes.set(xlabel="time (s)", ylabel="metres", ylim=(0, None))
    time_axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)


def plot_calibration(path: Path, results: Sequence[TrackingResult]) -> None:
    """Save a reliability diagram: the coverage of the ellipse of each probability."""
    figure = Figure(figsize=(5, 4.8), layout="constrained")
    axes = figure.subplots()
    probabilities = np.linspace(0, 0.999, 200)
    axes.plot([0, 1], [0, 1], color=DRONE_COLOR, linestyle=":", label="calibrated")
    for label, color, pairs in (
        ("target/pose_cov", ESTIMATE_COLOR, [(e.position, e.target) for e in results]),
        ("target/relative", SMOOTHED_COLOR, [(e.relative, e.target - e.drone) for e in results]),
    ):
        distances = []
        for result, (estimate, truth) in zip(results, pairs, strict=True):
            is_scored = np.isfinite(estimate.mean[:, 0]) & (result.times >= WARMUP_S)
            distances.append(
                estimate.select_batch(is_scored).compute_squared_mahalanobis(truth[is_scored])
            )
        ordered = np.sort(np.concatenate(distances))
        coverage = np.searchsorted(ordered, -2 * np.log1p(-probabilities)) / max(1, len(ordered))
        axes.plot(probabilities, coverage, color=color, label=label)
    axes.set(
        xlabel="the ellipse's probability", ylabel="fraction of frames inside it", aspect="equal"
    )
    axes.legend()
    figure.savefig(path, dpi=100)


def _draw_map_background(axes: Axes, ground: GroundTexture | None) -> None:
    """Set square limits around the plotted data, and draw the ground texture under it."""
    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    center, width = limits.mean(1), max(np.ptp(limits, axis=1).max(), 2.0)
    (left, bottom), (right, top) = center - width / 2, center + width / 2
    if ground is not None:
        image = convert_to_rgb8(ground.render_map(center, width, 900))
        axes.imshow(image, extent=(left, right, bottom, top), alpha=0.45)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
