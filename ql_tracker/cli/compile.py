"""Write a network that also propagates noise, for stock ONNX Runtime.

It takes the network's input (float32, batch 1) and the float32 scalar `noise_std`, and gives the
`mean` (k) and `covariance` (k, k) of the flattened output, or of its selected elements.
"""

import argparse
from pathlib import Path

from ql_tracker.cli.network_options import add_network_options, build_image_noise
from ql_tracker.errors import InputError
from ql_tracker.network import (
    METHODS,
    ChosenAtRunTime,
    FactorNoise,
    FullNoise,
    ImageNoise,
    Noise,
    compile_network,
    load_network,
    save_network,
)
from ql_tracker.network.loading import list_external_data
from ql_tracker.output_files import check_outputs_are_not_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser)
    add = parser.add_argument
    add("compiled", type=Path, metavar="OUT.onnx", help="The file to write")
    add("--method", choices=METHODS, default=METHODS[0], help="Default: %(default)s")
    add("--cross-covariance", action="store_true", help="Also output Cov(input, outputs)")
    add = parser.add_argument_group("further run-time inputs").add_argument
    add("--select-count", type=int, metavar="K", help="`select`: K int64 indices of the output")
    add("--variance-map", action="store_true", help="`variance_map`: a factor for each input value")
    add("--full-covariance", action="store_true", help="`input_covariance` (n, n)")
    add("--rank", type=int, metavar="R", help="`input_factor` F (n, R), for the covariance F Fᵀ")


def run(args: argparse.Namespace) -> None:
    model = load_network(args.network)
    check_outputs_are_not_inputs([args.compiled], [args.network, *list_external_data(args.network)])
    if args.select and args.select_count is not None:
        raise InputError("give --select or --select-count, not both")
    select = args.select if args.select_count is None else ChosenAtRunTime(args.select_count)
    compiled = compile_network(
        model,
        args.method,
        args.output,
        select,
        _build_noise(args),
        args.shape,
        args.probes,
        args.cross_covariance,
    )
    save_network(compiled, args.compiled)
    form = next(p.value for p in compiled.metadata_props if p.key == "ql_tracker.form")
    print(f"{args.compiled}: {args.method}, in the {form} form")
    for role, values in (("takes", compiled.graph.input), ("gives", compiled.graph.output)):
        for value in values:
            print(
                f"  {role} {value.name} {[d.dim_value for d in value.type.tensor_type.shape.dim]}"
            )


def _build_noise(args: argparse.Namespace) -> Noise:
    image_noise = build_image_noise(args, args.variance_map)
    noise_models: list[Noise] = [image_noise] if image_noise != ImageNoise() else []
    noise_models += [FullNoise()] if args.full_covariance else []
    noise_models += [FactorNoise(args.rank)] if args.rank is not None else []
    if len(noise_models) > 1:
        raise InputError("--full-covariance and --rank each exclude the other noise options")
    return noise_models[0] if noise_models else image_noise
