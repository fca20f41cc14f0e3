"""Compare every propagation method with sampling, on your network, inputs and noise level.

Says up to which level each method holds, and writes report.html with the ellipses over the samples.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ql_tracker.cli.network_options import add_network_options, build_image_noise, parse_floats
from ql_tracker.errors import InputError
from ql_tracker.evaluation.propagation_check import (
    NOISE_LEVELS,
    PropagationChecker,
    format_table,
    summarize_accuracy,
)
from ql_tracker.evaluation.propagation_inputs import Preprocessing, read_inputs
from ql_tracker.network import load_network
from ql_tracker.output_files import check_outputs_are_not_inputs, stage_directory
from ql_tracker.visualization.report import write_report

PLOT_NAMES = ("errors.png", "ellipses.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="IMAGE", help="Images, .npy files, directories")
    add("--noise-std", type=float, required=True, help="In the units of the network's input")
    add("--samples", type=int, default=1000, help="For each input and level (default %(default)s)")
    add("--out", type=Path, required=True, help="The output directory")
    add = parser.add_argument_group("image preprocessing").add_argument
    add("--white", type=float, help="A white pixel's value for the network, such as 1 or 255")
    add("--mean", type=parse_floats, default=[0.0], metavar="A,B,C", help="Subtracted per channel")
    add("--std", type=parse_floats, default=[1.0], metavar="A,B,C", help="Per-channel divisor")
    add("--bgr", action="store_true", help="The network takes BGR channel order")


def run(args: argparse.Namespace) -> None:
    if not 0 < args.noise_std < math.inf:
        raise InputError(f"--noise-std must be positive and finite; got {args.noise_std}")
    if not 200 <= args.samples <= 1_000_000:
        raise InputError(f"--samples must be in 200..1000000; got {args.samples}")
    model = load_network(args.network)
    checker = PropagationChecker(
        model, args.output, args.select, build_image_noise(args), args.shape, args.probes
    )
    preprocessing = Preprocessing(args.white, args.mean, args.std, args.bgr, args.image_shape)
    inputs = read_inputs(args.inputs, checker.reference.shape, preprocessing)
    check_outputs_are_not_inputs([args.out / name for name in PLOT_NAMES], inputs)
    args.out.mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(0)
    cases = [(name, factor * args.noise_std) for name in inputs for factor in NOISE_LEVELS]
    results = [
        checker.compare_methods(name, inputs[name], noise_std, args.samples, rng)
        for name, noise_std in tqdm(cases, unit="trial", disable=None)
    ]
    summary = summarize_accuracy(results, args.noise_std)
    print(format_table(results), *(f"{name}: {text}" for name, text in summary.items()), sep="\n")

    from ql_tracker.visualization.propagation_plots import plot_ellipses, plot_errors

    with stage_directory(args.out) as staging_directory:
        plot_paths = [staging_directory / name for name in PLOT_NAMES]
        plot_errors(plot_paths[0], results)
        plot_ellipses(plot_paths[1], results)
        title = f"Noise through {args.network.name}"
        report_name = write_report(staging_directory, title, summary, plot_paths).name
    print(f"Report: {args.out / report_name}")
