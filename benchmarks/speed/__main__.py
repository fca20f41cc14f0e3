"""Time the nodes, the filter, the detector and each command. Leave the machine otherwise idle."""

from benchmarks.runner import run_benchmark_modules

if __name__ == "__main__":
    run_benchmark_modules("benchmarks.speed", __doc__, ("delay", "filters", "detector", "commands"))
