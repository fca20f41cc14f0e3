"""Measure the accuracy and speed of propagation, on one thread, and print Markdown tables."""

import argparse
import os
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def main() -> None:
    from benchmarks.propagation import dense, memory, networks
    from benchmarks.propagation.cases import CASES

    parts = ["dense", *(case.name for case in CASES), "memory"]
    data = os.environ.get("QL_TRACKER_TEST_DATA")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.propagation", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=data, required=not data, help="Default: QL_TRACKER_TEST_DATA")
    add("--cache", type=Path, default=Path(".run/samples"), help="Keeps the reference samples")
    add("--only", nargs="+", choices=parts, default=parts, metavar="PART", help=", ".join(parts))
    args = parser.parse_args()
    if "dense" in args.only:
        dense.measure(args.data)
    for case in CASES:
        if case.name in args.only:
            networks.measure(case, args.data, args.cache)
    if "memory" in args.only:
        memory.measure()


if __name__ == "__main__":
    main()
