"""Land and follow with ArduPilot's firmware in the loop, and print Markdown tables.

It restarts itself in a network namespace that has only loopback, since the simulator opens ports.
"""

import argparse
import os
import socket
import subprocess
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

PAD_SPEEDS_AND_LIMITS = {"fixed": (0.0, 0.08), "moving": (1.0, 0.15)}
"""m/s, and the largest error in m that counts as a success."""
SOURCES = ("tracker", "raw", "exact")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.closed_loop", description=__doc__)
    add, parts = parser.add_argument, [*PAD_SPEEDS_AND_LIMITS, "follow"]
    add("program", type=Path, help="The simulator, such as build/sitl/bin/arducopter")
    add("--ground", default="", help="A top-down photo; by default procedural ground")
    add("--only", nargs="+", choices=parts, default=parts)
    add("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    add("--count", type=int, default=20, help="Landings in each series (%(default)s)")
    add("--follow-count", type=int, default=3, help="Flights that follow a car (%(default)s)")
    add("--seed", type=int, default=100, help="Of each series' first flight")
    add("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.in_namespace:
        command = [sys.executable, "-m", "benchmarks.closed_loop", *sys.argv[1:], "--in-namespace"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *command])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the network namespace has interfaces other than loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print_results(args)


def print_results(args: argparse.Namespace) -> None:
    import cv2
    import numpy as np

    from benchmarks.closed_loop.flights import Setup, measure_following, measure_landing
    from benchmarks.markdown import format_table

    cv2.setNumThreads(1)
    setup, rows = Setup(args.program.resolve(), args.ground), []
    for pad, (speed, limit) in PAD_SPEEDS_AND_LIMITS.items():
        for source in args.sources if pad in args.only else ():
            results = []
            for seed in range(args.seed, args.seed + args.count):
                results.append(result := measure_landing(setup, seed, speed, source))
                print(pad, source, seed, "{:.3f} m, {:.0f} s".format(*result), file=sys.stderr)
            errors, times = np.transpose(results)
            cells = f"{100 * np.median(errors):.1f}", f"{100 * errors.max():.1f}"
            successes = f"{(errors <= limit).sum()} of {len(errors)}"
            name = f"{pad}, {100 * limit:.0f} cm"
            rows.append([name, source, successes, *cells, f"{np.median(times):.0f}"])
    if rows:
        header = "Pad, limit", "Source", "Within limit", "Median (cm)", "Worst (cm)", "Time (s)"
        print(format_table(header, rows), flush=True)
    if "follow" in args.only:
        seeds = range(args.seed, args.seed + args.follow_count)
        formats = "{:.1f}", "{:.1f}", "{:.0%}"
        rows = [[str(s), *map(str.format, formats, measure_following(setup, s))] for s in seeds]
        header = "Following, seed", "Median distance (m)", "Largest (m)", "Time sent"
        print("", format_table(header, rows), sep="\n")


if __name__ == "__main__":
    main()
