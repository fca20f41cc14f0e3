"""Print the multi-object tables. The peers need `pip install trackers trackeval stonesoup`."""

import argparse
import os
from pathlib import Path

from benchmarks.tracking.run_cache import EVALUATION, TUNING
from benchmarks.traffic import comparisons
from benchmarks.traffic.context import Context
from benchmarks.traffic.drones import measure_drones
from benchmarks.traffic.look_alikes import measure_look_alikes
from benchmarks.traffic.scaling import measure_scaling

MEASUREMENTS = {
    "identity": comparisons.measure_identity,
    "jpda": comparisons.measure_jpda,
    "coverage": comparisons.measure_coverage,
    "real": comparisons.measure_real,
    "look_alikes": measure_look_alikes,
    "scaling": measure_scaling,
    "drones": measure_drones,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="For the peers' cached results")
    parser.add_argument("--data", type=Path, default=os.environ.get("QL_TRACKER_TEST_DATA"),
                        help="Contains traffic/ (default: QL_TRACKER_TEST_DATA)")  # fmt: skip
    parser.add_argument("--recordings", type=Path, help="Contains trans_UAV_for_yolov5jde/")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--share", type=float, default=1.0, help="Of the full number of flights")
    parser.add_argument("--tuning", action="store_true", help="Use the tuning seeds and sequences")
    args = parser.parse_args()
    if "real" in args.only and not (args.data and args.recordings):
        parser.error("the measurement `real` needs --data and --recordings")
    split = TUNING if args.tuning else EVALUATION
    context = Context(args.out, args.data, args.recordings, split, args.share)
    for name in args.only:
        print(f"## {name}\n\n{MEASUREMENTS[name](context)}\n", flush=True)


if __name__ == "__main__":
    main()
