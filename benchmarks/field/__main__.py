"""Print the tables of the `field` conditions. Each flight is rendered once and cached."""

import argparse
import os
from pathlib import Path

import cv2

from benchmarks.field import tables
from benchmarks.field.runs import FieldRuns
from benchmarks.tracking.run_cache import EVALUATION, TUNING, RunCache

MEASUREMENTS = {
    "receivers": tables.measure_receivers,
    "stress": tables.measure_stress,
    "landing": tables.measure_landing,
    "exact": tables.measure_exact,
    "time": tables.measure_time,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.field", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="For the cached flights")
    parser.add_argument("--data", type=Path, default=os.environ.get("QL_TRACKER_TEST_DATA"),
                        help="Contains ground/ (default: QL_TRACKER_TEST_DATA)")  # fmt: skip
    parser.add_argument(
        "--recordings", type=Path, help="Contains the repositories that `stress` reads"
    )
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--draws", type=int, default=3, help="Of odometry errors for each flight")
    parser.add_argument("--share", type=float, default=1.0, help="Of the full number of flights")
    parser.add_argument("--tuning", action="store_true", help="Use the tuning seeds and ground")
    args = parser.parse_args()
    if args.data is None:
        parser.error("give --data, or set QL_TRACKER_TEST_DATA")
    if "stress" in args.only and args.recordings is None:
        parser.error("the measurement `stress` needs --recordings")
    cv2.setNumThreads(1)
    split = TUNING if args.tuning else EVALUATION
    source = FieldRuns(RunCache(args.data, args.out), split, args.recordings, args.share)
    for name in args.only:
        print(f"## {name}\n")
        for table in MEASUREMENTS[name](source, args.draws):
            print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
