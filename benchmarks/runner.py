"""The command line of a benchmark that is a list of modules, each with a `measure()`."""

import argparse
import importlib
import os
from collections.abc import Sequence


def run_benchmark_modules(package: str, description: str, module_names: Sequence[str]) -> None:
    """Print the Markdown that each chosen module of `package` returns, on one thread."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    parser = argparse.ArgumentParser(prog=f"python -m {package}", description=description)
    parser.add_argument("--only", nargs="+", choices=module_names, default=module_names)
    for name in parser.parse_args().only:
        print(f"\n## {name}\n", flush=True)
        print(importlib.import_module(f"{package}.{name}").measure(), flush=True)
