"""Train a detector for your target, calibrate it, and report how it does on held-out frames.

Give a cut-out of the target with photos of ground that does not show it, or a directory of frames
with YOLO labels, or a simulated scenario. The model is written only once it is complete.
"""

import argparse
import importlib.util
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from ql_tracker.cli.calibrate import (
    add_frame_arguments,
    check_output_path,
    list_inputs,
    read_frames,
    save_with_report,
)
from ql_tracker.detection.detector import DetectorSettings
from ql_tracker.errors import InputError
from ql_tracker.training import sources
from ql_tracker.training.calibrate import calibrate_model

RECORDED_OPTIONS = (
    "scenario",
    "target",
    "frames",
    "ground",
    "held_out",
    "hue_tolerance",
    "effort",
    "seed",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--target", type=Path, metavar="CUTOUT", help="the target from above, cut out or cropped"
    )
    add_frame_arguments(parser, source)
    parser.add_argument(
        "--ground", type=Path, nargs="+", default=[], metavar="PHOTO", help="files or directories"
    )
    parser.add_argument(
        "--hue-tolerance",
        type=float,
        default=8.0,
        metavar="DEGREES",
        help="how far the cut-out's hue may vary; from twice this it is another object (8)",
    )
    parser.add_argument(
        "--dense", action="store_true", help="with --scenario paper: the paper's own network"
    )
    parser.add_argument(
        "--effort", type=float, default=1.0, help="scales the training's length (1)"
    )
    parser.add_argument("--seed", type=int, default=1_000_000, help="fixes the result (1000000)")
    parser.add_argument(
        "--out", type=Path, default=Path("detector.onnx"), help="the model (detector.onnx)"
    )


def run(args: argparse.Namespace) -> None:
    _validate_arguments(args)
    rng = np.random.default_rng(args.seed)
    sampler, frames, cutout, photos = _load_training_data(args, rng)
    if not importlib.util.find_spec("torch"):
        raise InputError("training needs PyTorch: pip install torch, or use ./run ql-tracker train")
    from ql_tracker.training import recipes

    if args.dense:
        model = recipes.train_dense_model(rng, args.effort)
    else:
        model = recipes.train_two_stage_model(sampler, rng, args.effort, photos)
    model = replace(model, info=replace(model.info, command=_format_command(args)))
    save_with_report(*calibrate_model(model, frames, DetectorSettings()), args.out, cutout, photos)


def _validate_arguments(args: argparse.Namespace) -> None:
    if not 0 < args.effort <= 100:
        raise InputError(f"--effort must be above 0 and at most 100, not {args.effort:g}")
    if not 1 <= args.hue_tolerance <= 60:
        raise InputError(f"--hue-tolerance must be in 1..60, not {args.hue_tolerance:g}")
    if args.seed < 0:
        raise InputError(f"--seed must be at least 0, not {args.seed}")
    if args.dense and args.scenario != "paper":
        raise InputError("--dense goes only with --scenario paper")
    if (args.ground or args.held_out) and (args.frames or args.scenario == "paper"):
        raise InputError("--frames and --scenario paper take neither --ground nor --held-out")
    check_output_path(args.out, list_inputs(args.target, args.frames, *args.ground, *args.held_out))


def _load_training_data(args: argparse.Namespace, rng: np.random.Generator) -> sources.TrainingData:
    if args.frames:
        return sources.from_frames(read_frames(args), rng)
    photos = sources.GroundPhotos(args.ground, args.held_out)
    if args.target:
        return sources.from_cutout(args.target, photos, args.hue_tolerance, args.effort, rng)
    return sources.from_scenario(args.scenario, photos, args.hue_tolerance, args.effort, rng)


def _format_command(args: argparse.Namespace) -> str:
    """The command that reproduces this training, with base names in place of paths."""
    arguments = ["ql-tracker", "train", *["--dense"] * args.dense]
    if args.target_class is not None:
        arguments += ["--class", str(args.target_class)]
    if args.unlabeled != "skip":
        arguments += ["--unlabeled", args.unlabeled]
    for name in RECORDED_OPTIONS:
        values = np.ravel(getattr(args, name)).tolist()
        if values not in ([], [None]):
            arguments += [
                f"--{name.replace('_', '-')}",
                *(Path(str(value)).name for value in values),
            ]
    return shlex.join(arguments)
