"""Fit the part of a detector's error that is not pixel noise, and its confidence.

The frames must be ones that the detector was not trained on. The result is stored in the model.
"""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ql_tracker.detection.detector import DetectorSettings
from ql_tracker.detection.model import Model, load_model, save_model
from ql_tracker.errors import InputError
from ql_tracker.network.loading import list_external_data
from ql_tracker.output_files import check_outputs_are_not_inputs, stage_directory
from ql_tracker.settings import apply_overrides, read_parameters, resolve_model_path
from ql_tracker.training.calibrate import FrameMatches, calibrate_model, check_recall
from ql_tracker.training.labels import (
    LabeledFrame,
    generate_calibration_frames,
    read_labeled_directory,
)
from ql_tracker.training.mining import find_false_positives
from ql_tracker.training.report import format_validation_report
from ql_tracker.training.report_image import draw_report_image
from ql_tracker.training.sampling import find_image_files
from ql_tracker.training.simulated_frames import (
    CALIBRATION_FRAME_COUNTS,
    TUNING_SEED,
    generate_simulated_frames,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file, or a shipped model's name")
    add_frame_arguments(parser, parser.add_mutually_exclusive_group(required=True))
    parser.add_argument("--config", type=Path, help="a parameter file with the detector's settings")
    parser.add_argument("--seed", type=int, default=TUNING_SEED, help="of the simulated flights")
    parser.add_argument("--out", type=Path, help="where to write the model (default: in place)")
    parser.add_argument(
        "--force", action="store_true", help="write the model even if it then finds fewer targets"
    )


def add_frame_arguments(
    parser: argparse.ArgumentParser, source: argparse._MutuallyExclusiveGroup
) -> None:
    """The options that name labeled frames."""
    source.add_argument("--frames", type=Path, metavar="DIR", help="frames with YOLO text labels")
    source.add_argument(
        "--scenario", choices=list(CALIBRATION_FRAME_COUNTS), help="use the simulator's frames"
    )
    parser.add_argument(
        "--class", dest="target_class", type=int, metavar="N", help="the target's class in labels"
    )
    parser.add_argument(
        "--unlabeled",
        choices=("skip", "empty"),
        default="skip",
        help="skip frames without a label file, or use them as frames without the target (skip)",
    )
    parser.add_argument(
        "--held-out",
        type=Path,
        nargs="+",
        default=[],
        metavar="PHOTO",
        help="ground to calibrate over, kept out of training",
    )


def run(args: argparse.Namespace) -> None:
    values = read_parameters(args.config, "detector", DetectorSettings) if args.config else {}
    model = load_model(args.model)
    overrides = dict(model.calibration_settings) | {
        name: value for name, value in values.items() if name.startswith(("network.", "method"))
    }
    settings = replace(apply_overrides(DetectorSettings(), overrides), model=args.model)
    if not args.out and not Path(args.model).is_file():
        raise InputError(f"{args.model} is a shipped model: name the calibrated copy with --out")
    output_path = args.out or Path(args.model)
    weight_paths = list_external_data(resolve_model_path(args.model))
    check_output_path(
        output_path, [*weight_paths, *list_inputs(args.config, args.frames, *args.held_out)]
    )
    if args.frames:
        if args.target_class is None and "network.target_class" in values:
            args.target_class = settings.network.target_class
        frames = generate_calibration_frames(read_frames(args))
    else:
        frames = generate_simulated_frames(
            args.scenario, args.held_out, args.seed, CALIBRATION_FRAME_COUNTS[args.scenario]
        )
    calibrated, matches = calibrate_model(model, frames, settings)
    if not args.force:
        check_recall(matches, model.info.calibration, calibrated.info.calibration)
    save_with_report(calibrated, matches, output_path)


def read_frames(args: argparse.Namespace) -> list[LabeledFrame]:
    """Read the frames of `--frames`, and print how many have labels."""
    dataset = read_labeled_directory(args.frames, args.target_class, args.unlabeled == "empty")
    print(dataset.format_summary())
    return dataset.frames


def check_output_path(output_path: Path, input_paths: Sequence[Path]) -> None:
    """Check, before minutes of work, that the model can be written."""
    if output_path.is_dir():
        raise InputError(f"--out must name a file, and {output_path} is a directory")
    check_outputs_are_not_inputs([output_path], input_paths)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output_path.parent, os.W_OK):
        raise InputError(f"{output_path.parent} is not writable")


def list_inputs(*paths: Path | None) -> list[Path]:
    """List the given files, and the images under the given directories."""
    return [file for path in paths if path for file in find_image_files(path)]


def save_with_report(
    model: Model,
    matches: Sequence[FrameMatches],
    output_path: Path,
    cutout: np.ndarray | None = None,
    photos: Sequence[np.ndarray] = (),
) -> None:
    """Write the model, its validation report and the report's image: all, or none."""
    report = format_validation_report(matches, model.info.calibration)
    report_path = output_path.with_suffix(".report.txt")
    false_positives = find_false_positives(model, photos) if photos else None
    if false_positives is not None:
        confidences = [
            model.info.calibration.compute_confidence(d.logit) for d, _ in false_positives
        ]
        count = sum(confidence > 0.5 for confidence in confidences)
        report += f"\nfalse alarms left in the {len(photos)} ground photos: {count}"
    png = cv2.imencode(".png", draw_report_image(model, matches, cutout, false_positives))[1]
    image_path = report_path.with_suffix(".png")
    with stage_directory(output_path.parent) as staging_directory:
        (staging_directory / image_path.name).write_bytes(png.tobytes())
        save_model(model, staging_directory / output_path.name)
        (staging_directory / report_path.name).write_text(report + "\n", encoding="utf-8")
    print(f"{report}\n\nWrote {output_path}, {report_path} and {image_path}")
