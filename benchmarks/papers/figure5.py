"""Fig. 5: the paper's whole pipeline against a filter that takes the detections as exact."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.markdown import format_table
from benchmarks.papers import world
from benchmarks.tracking.variants import make_exact
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.evaluation.metrics import WARMUP_S, bootstrap_mean, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun, TrackingResult
from ql_tracker.gaussian import Array
from ql_tracker.settings import CONFIG_DIRECTORY, apply_overrides, read_parameters
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.visualization.propagation_plots import COLORS

PIPELINE = CONFIG_DIRECTORY / "paper_pipeline.yaml"
PAPER, EXACT = "Auxiliary network, SL (the paper's)", "Camera model, taken as exact"
VARIANTS = {
    EXACT: (False, False),
    "Camera model, SL": (False, True),
    "Auxiliary network, taken as exact": (True, False),
    PAPER: (True, True),
}
"""Whether each uses the auxiliary network, and the detector's covariance."""


def draw_figure(path: Path, quick: bool) -> str:
    detector = Detector(apply_overrides(DetectorSettings(), read_parameters(PIPELINE, "detector")))
    settings = {True: apply_overrides(TrackerSettings(), read_parameters(PIPELINE, "fusion"))}
    settings[False] = apply_overrides(settings[True], {"detection.network": ""})
    episodes, pixel_errors = {name: [] for name in VARIANTS}, []
    for episode in range(12 if quick else 50):
        flight = SimulatedRun.from_detector(world.create_simulation(1, episode), detector.detect)
        rendered_pixels = [flight.simulation.get_rendered_pixel(state) for state in flight.states]
        results = [d.candidates[0].pixel if d.candidates else [np.nan] * 2 for d in flight.scans]
        pixel_errors.append(np.linalg.norm(np.subtract(results, rendered_pixels), axis=1))
        for name, (auxiliary, weighted) in VARIANTS.items():
            run = flight if weighted else make_exact([flight])[0]
            episodes[name].append(run.track(settings[auxiliary], flight.simulate_odometry()))

    metrics = {name: compute_frame_metrics(results) for name, results in episodes.items()}
    rows = [
        [
            name,
            f"{bootstrap_mean(m.squared_error).compute_sqrt():.2f}",
            f"{bootstrap_mean(m.covered):.0%}",
        ]
        for name, m in metrics.items()
    ]
    is_scored = episodes[PAPER][0].times >= WARMUP_S
    exact, paper = (metrics[name].squared_error[:, is_scored] for name in (EXACT, PAPER))
    gains, pixel_errors = (exact - paper).mean(1), np.array(pixel_errors)[:, is_scored]
    is_detected = np.isfinite(pixel_errors)
    correlation = stats.pearsonr(
        pixel_errors[is_detected], (np.sqrt(exact) - np.sqrt(paper))[is_detected]
    ).statistic
    p_value = stats.ttest_1samp(gains, 0).pvalue
    typical = np.argmin(abs(paper.mean(1) - paper.mean()))
    plot_results(
        path,
        episodes[EXACT][typical],
        episodes[PAPER][typical],
        np.sqrt(exact),
        np.sqrt(paper),
    )
    return (
        f"{format_table(['Measurement model', 'RMSE (m)', 'In the 95% ellipse'], rows)}\n\n"
        f"Over {len(gains)} flights the paper's pipeline lowers the mean squared error by "
        f"{gains.mean():.1f} ± {gains.std(ddof=1):.1f} m² (p = {p_value:.0e}). "
        f"A frame's gain and the detector's error have the correlation {correlation:.2f}."
    )


def plot_results(
    path: Path, unweighted: TrackingResult, weighted: TrackingResult, exact: Array, paper: Array
) -> None:
    """`exact` and `paper` are the errors (flights, frames), in meters."""
    figure = Figure(figsize=(11, 8), layout="constrained")
    map_axes, cumulative_axes, scatter, boxes = figure.subplots(2, 2).flat
    map_axes.plot(
        *unweighted.position.mean[:60].T, color=COLORS["jacobian"], lw=0.8, label="as exact"
    )
    map_axes.plot(*weighted.position.mean[:60].T, color=COLORS["sl"], label="the paper's pipeline")
    map_axes.plot(*weighted.target[:60].T, "k", label="truth")
    map_axes.set(
        title="A typical flight's first 15 s", xlabel="x (m)", ylabel="y (m)", aspect="equal"
    )
    map_axes.legend()
    cumulative_gain = (exact - paper).cumsum(1)
    cumulative_axes.plot(cumulative_gain.T, color="#cccccc", lw=0.5)
    cumulative_axes.plot(cumulative_gain.mean(0), color=COLORS["sl"])
    cumulative_axes.set(title="Cumulative difference in error", xlabel="frame", ylabel="m")
    scatter.plot(exact.ravel(), paper.ravel(), ".", ms=1.5, color=COLORS["sl"])
    scatter.axline((0, 0), slope=1, color="grey", lw=0.8)
    scatter.set(title="Each frame's error (m)", xlabel="as exact", ylabel="the paper's pipeline")
    boxes.boxplot([np.sqrt(np.square(errors).mean(1)) for errors in (exact, paper)])
    boxes.set(title="Each flight's RMSE (m)", xticklabels=["as exact", "the paper's pipeline"])
    figure.savefig(path, dpi=100)
