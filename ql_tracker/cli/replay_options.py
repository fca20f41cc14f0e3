"""The arguments of `ql-tracker replay`."""

import argparse
import math
from pathlib import Path

from ql_tracker.autopilot.bridge import INTERFACES
from ql_tracker.errors import InputError
from ql_tracker.io.bag_replay import TOPIC_OPTIONS

_GEOTAG_OPTIONS = {
    "height": ("M", 0.1, 1e4, "The camera's height above the ground"),
    "takeoff_altitude": (
        "M",
        -1e3,
        1e4,
        "Subtracted from the recorded altitude to give that height",
    ),
    "pitch": ("DEG", -90, 180, "The camera's angle below the horizon; 90 is straight down"),
    "yaw": ("DEG", -360, 360, "Its direction, clockwise from north; at 90°, of the image's top"),
    "focal": ("PX", 10, 1e6, "The focal length"),
    "fov": ("DEG", 0.1, 160, "The horizontal field of view, instead of --focal"),
}
"""Each option's unit, minimum, maximum and description."""
_OPTIONS_BY_INPUT = {
    "bag": (*TOPIC_OPTIONS, "autopilot", "drone"),
    "images": (*_GEOTAG_OPTIONS, "marks"),
    "video": (*_GEOTAG_OPTIONS, "subtitles"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add(
        "input",
        type=Path,
        help="A bag (directory, .mcap, .db3 or .bag), a video, or a directory of images",
    )
    add("--out", type=Path, help="The output directory (default INPUT_track)")
    add("--config", type=Path, help="The nodes' parameter file")
    add("--namespace", help="The nodes' namespace, which selects blocks of the parameter file")
    add("--model", help="The detector, instead of the parameter file's")
    add(
        "--box",
        type=_parse_box,
        metavar="X,Y,W,H",
        help="Follow the object in this box of the first image",
    )
    add(
        "--datum",
        nargs=3,
        metavar=("LAT", "LON", "HEIGHT"),
        help="The position of the odometry's origin (default: from the drone's GPS fixes)",
    )
    add("--truth", metavar="TOPIC|FILE", help="Score the error and the coverage against this truth")
    add("--no-video", action="store_true", help="Do not write annotated.mp4")

    add = parser.add_argument_group("a bag's topics").add_argument
    add(
        "--autopilot",
        choices=("none", *INTERFACES),
        help="The interface whose topics to read (default: by the bag's topics)",
    )
    add(
        "--drone",
        action="append",
        metavar="NAMESPACE",
        help="Fuse this drone; repeat it for each. Relative topics are looked up in each namespace",
    )
    for role, type_names in TOPIC_OPTIONS.items():
        add(f"--{role.replace('_', '-')}", metavar="TOPIC", help=type_names)

    add = parser.add_argument_group(
        "photos and videos; values replace the recorded ones"
    ).add_argument
    add("--marks", type=Path, metavar="FILE", help="Locate the points in a CSV of image,label,u,v")
    add("--subtitles", type=Path, metavar="FILE", help="The video's DJI log (default VIDEO.srt)")
    for name, (unit, _, _, description) in _GEOTAG_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", type=float, metavar=unit, help=description)


def check_options(args: argparse.Namespace, input_type: str) -> None:
    """Raise on an option that is out of range, or that `input_type` would ignore."""
    if input_type == "video" and args.input.is_dir():
        raise InputError(f"{args.input} holds neither a bag nor images")
    for name in {name for names in _OPTIONS_BY_INPUT.values() for name in names}:
        if getattr(args, name) is not None and name not in _OPTIONS_BY_INPUT[input_type]:
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to this input ({input_type})"
            )
    for name, (_, minimum, maximum, _) in _GEOTAG_OPTIONS.items():
        if (value := getattr(args, name)) is not None and not minimum <= value <= maximum:
            raise InputError(
                f"--{name.replace('_', '-')} must be from {minimum:g} to {maximum:g}, not {value:g}"
            )
    replacement = "--marks" if args.marks else "--detections" if args.detections else None
    if replacement and (args.box or args.model):
        raise InputError(f"{replacement} replaces the detector, so --box and --model do not apply")


def _parse_box(text: str) -> tuple[float, ...]:
    try:
        box = tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        box = ()
    if len(box) != 4 or not (math.isfinite(sum(box)) and min(box[2:]) > 0):
        raise argparse.ArgumentTypeError(f"expected left,top,width,height in pixels, not {text!r}")
    return box
