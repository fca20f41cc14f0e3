"""The options that `compile` and `check` share."""

import argparse
import re
from pathlib import Path

from ql_tracker.network import ImageNoise


def parse_integers(text: str) -> list[int]:
    """`1,3,640,640` or `1x3x640x640`."""
    return [int(part) for part in re.split("[,x]", text)]


def parse_floats(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def add_network_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("network", type=Path, metavar="IN.onnx", help="The network, as it was exported")
    add("--output", metavar="NAME", help="Any tensor of the network (default: its only output)")
    add("--select", type=parse_integers, metavar="I,J,…", help="Elements of the flattened output")
    add("--shape", type=parse_integers, metavar="1,C,H,W", help="The input shape, if it is dynamic")
    add("--probes", type=int, help="Noise directions of a structured form (default: by its cost)")
    add = parser.add_argument_group("noise (default: white)").add_argument
    add("--channel-std", type=parse_floats, metavar="A,B,C", help="Per-channel factor on noise_std")
    add("--blur", type=float, default=0.0, metavar="PX", help="The width of the correlated part")
    add("--correlated", type=float, help="Its fraction of the variance (default 1 with --blur)")
    add("--image-shape", type=parse_integers, metavar="H,W", help="The image in a flattened input")


def build_image_noise(args: argparse.Namespace, variance_map: bool = False) -> ImageNoise:
    correlated = float(args.blur > 0) if args.correlated is None else args.correlated
    return ImageNoise(correlated, args.blur, args.channel_std, variance_map, args.image_shape)
