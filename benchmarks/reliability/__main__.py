"""Run the tracker for two hours and the nodes for 15 minutes; kill nodes; use two hosts.

`hosts` makes network namespaces, so it needs root and iproute2.
"""

from benchmarks.runner import run_benchmark_modules

if __name__ == "__main__":
    run_benchmark_modules(
        "benchmarks.reliability", __doc__, ("tracker", "nodes", "restart", "hosts")
    )
