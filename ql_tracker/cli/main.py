"""Track a ground target from a drone, with a covariance that can be trusted."""

import argparse
import importlib
import sys
import warnings
from typing import Any

from ql_tracker.errors import InputError, InputWarning

INTERRUPTED_STATUS = 130
COMMANDS = {
    "simulate": "fly a simulated scenario without ROS, and score the track",
    "replay": "track the target through a bag, a video or photos",
    "train": "train and calibrate a detector for your target",
    "calibrate": "fit a detector's error on labelled frames",
    "compile": "add a propagated covariance to an ONNX network",
    "check": "compare propagation with sampling on your network",
}


def main(argv: list[str] | None = None) -> int:
    """Run one subcommand, importing no other, and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="ql-tracker", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    try:
        for name, summary in COMMANDS.items():
            command = commands.add_parser(name, help=summary)
            if argv[:1] == [name]:
                module = importlib.import_module(f"ql_tracker.cli.{name}")
                command.description = module.__doc__
                module.add_arguments(command)
                command.set_defaults(run=module.run)
        args = parser.parse_args(argv)
        with warnings.catch_warnings():
            warnings.simplefilter("default", InputWarning)
            warnings.showwarning = _print_warning
            args.run(args)
    except (InputError, OSError) as error:
        print(f"ql-tracker: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ql-tracker: interrupted", file=sys.stderr)
        return INTERRUPTED_STATUS
    return 0


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"ql-tracker: warning: {message}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
