"""Run a simulated scenario through the detector and the tracker, without ROS, and score it.

Writes track.csv, with a row for every frame, and report.html. Under the field conditions it also
writes nominal.yaml, the first flight's mount and odometry accuracy, for `replay --config`.
"""

import argparse
import csv
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from tqdm import tqdm

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.errors import InputError
from ql_tracker.evaluation.metrics import bootstrap_mean, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun, TrackingResult
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.output_files import check_outputs_are_not_inputs, stage_directory
from ql_tracker.settings import (
    CONFIG_DIRECTORY,
    Settings,
    apply_overrides,
    get_parameter_specs,
    read_parameters,
)
from ql_tracker.sim.ground_truth import Frame
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.types import Scan
from ql_tracker.visualization.animation import Animation
from ql_tracker.visualization.report import write_report

COLUMNS = ("episode", "t", "true_x", "true_y", "x", "y", "var_xx", "var_xy", "var_yy")
IMAGE_NAMES = ("animation.gif", "track.png", "calibration.png")
RESULT_NAMES = ("track.csv", "nominal.yaml", "report.html", *IMAGE_NAMES)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, spec in get_parameter_specs(SimulatorSettings).items():
        choices = f": {', '.join(spec.choices)}" if spec.choices else ""
        default = f" (default {spec.default})" if spec.default != "" else ""
        parser.add_argument(
            f"--{name.replace('_', '-')}", help=spec.description + choices + default
        )
    parser.add_argument("--episodes", type=int, default=1, help="The number of flights (default 1)")
    parser.add_argument("--config", type=Path, help="A parameter file, read after the scenario's")
    parser.add_argument("--out", type=Path, required=True, help="The output directory")
    parser.add_argument(
        "--bag", type=Path, help="Also record the first flight in this new directory"
    )
    parser.add_argument(
        "--storage", choices=("mcap", "sqlite3"), default="mcap", help="The bag's storage format"
    )


def run(args: argparse.Namespace) -> None:
    if args.episodes < 1:
        raise InputError(f"episodes must be at least 1, not {args.episodes}")
    user_files = [args.config] if args.config else []
    names = get_parameter_specs(SimulatorSettings)
    arguments = {name: value for name in names if (value := getattr(args, name)) is not None}
    parameters = _read_node_parameters(user_files, "simulator", SimulatorSettings)
    settings = apply_overrides(SimulatorSettings(), parameters | arguments)
    files = [CONFIG_DIRECTORY / f"{settings.scenario}.yaml", *user_files]
    parameters = _read_node_parameters(files, "detector", DetectorSettings)
    detector_settings = apply_overrides(DetectorSettings(), parameters)
    fusion_parameters = _read_node_parameters(files, "fusion", FusionSettings)
    apply_overrides(FusionSettings(), fusion_parameters)  # Validate before writing anything.
    check_outputs_are_not_inputs(
        [args.out / name for name in RESULT_NAMES], [args.config, settings.ground]
    )
    first = Simulation(settings)
    animation = Animation(first.scenario.frame_count, first.ground)
    detector = Detector(detector_settings)
    if settings.drones > 1 and not args.bag:
        raise InputError(f"drones={settings.drones} needs --bag, since only the first is scored")
    with stage_directory(args.out, RESULT_NAMES) as directory:
        if args.bag:
            from ql_tracker.io.simulated_bag import record_simulation

            record_simulation(
                first, first.scenario.frame_count, args.bag, args.storage == "sqlite3"
            )
        results = _run_episodes(first, args.episodes, detector, fusion_parameters, animation)
        with (directory / "track.csv").open("w", newline="") as file:
            rows = itertools.chain(*itertools.starmap(_build_rows, enumerate(results)))
            csv.writer(file).writerows([COLUMNS, *rows])
        if nominal := first.get_nominal_parameters():
            document = {"/**/fusion": {"ros__parameters": nominal}}
            (directory / "nominal.yaml").write_text(
                yaml.safe_dump(document, default_flow_style=None)
            )
        summary = _build_summary(results)
        print("\n".join(f"{name}: {value}" for name, value in summary.items()))
        summary |= {
            "Seed": str(settings.seed),
            "Ground": settings.ground or "procedural",
            "Model": detector_settings.model,
        }
        title = f"ql_tracker: {settings.scenario}, {settings.conditions}"
        report = write_report(
            directory, title, summary, _save_plots(directory, results, first, animation)
        )
    print(f"Report: {args.out / report.name}")


def _run_episodes(
    first: Simulation,
    count: int,
    detector: Detector,
    fusion_parameters: dict[str, Any],
    animation: Animation,
) -> list[TrackingResult]:
    """Track `count` episodes of `first`'s settings; `animation` records the first."""
    results: list[TrackingResult] = []

    def record_frame(frame: Frame, scan: Scan) -> None:
        progress.update()
        if not results:
            animation.record_frame(frame, scan)

    with tqdm(total=count * first.scenario.frame_count, unit="frame", disable=None) as progress:
        for episode in range(count):
            simulation = Simulation(first.settings, episode) if episode else first
            parameters = simulation.get_nominal_parameters() | fusion_parameters
            settings = apply_overrides(FusionSettings(), parameters)
            simulated_run = SimulatedRun.from_detector(simulation, detector.detect, record_frame)
            results.append(simulated_run.track(settings, simulated_run.simulate_odometry()))
    return results


def _read_node_parameters(files: Sequence[Path], node: str, cls: type[Settings]) -> dict[str, Any]:
    return {k: v for file in files for k, v in read_parameters(file, node, cls).items()}


def _build_rows(episode: int, result: TrackingResult) -> list[list[Any]]:
    mean, covariance = result.position
    table = np.column_stack(
        [result.times, result.target, mean, covariance[:, [0, 0, 1], [0, 1, 1]]]
    )
    return [[episode, *("" if np.isnan(x) else f"{x:.9g}" for x in row)] for row in table.tolist()]


def _build_summary(results: Sequence[TrackingResult]) -> dict[str, str]:
    """Return the metrics, with 95% intervals where there are enough episodes to bootstrap."""
    summary = {"Episodes": str(len(results))}
    for topic, relative in (("target/pose_cov", False), ("target/relative", True)):
        metrics = compute_frame_metrics(results, relative)
        error, coverage = (
            bootstrap_mean(metrics.squared_error).compute_sqrt(),
            bootstrap_mean(metrics.covered),
        )
        has_interval = len(results) >= 5
        summary[f"{topic} RMSE (m)"] = f"{error if has_interval else error.value:.3f}"
        summary[f"{topic} inside its 95% ellipse"] = (
            f"{coverage if has_interval else coverage.value:.1%}"
        )
    return summary | {"Frames with a track": f"{bootstrap_mean(metrics.tracked).value:.1%}"}


def _save_plots(
    directory: Path,
    results: Sequence[TrackingResult],
    first_simulation: Simulation,
    animation: Animation,
) -> list[Path]:
    from ql_tracker.visualization.plots import plot_calibration, plot_track

    image_paths = [directory / name for name in IMAGE_NAMES]
    first_result = results[0]
    animation.save(image_paths[0], first_result)
    plot_track(
        image_paths[1],
        first_result.times,
        first_result.position,
        first_result.target,
        first_result.drone,
        first_simulation.ground,
    )
    plot_calibration(image_paths[2], results)
    return image_paths
