"""Draw each of the papers' figures as a PNG, and print our numbers beside it."""

import argparse
import importlib
import os
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

FIGURES = ("figure2", "figure3", "table1", "figure4", "figure5", "filters", "recurrent")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="The output directory")
    parser.add_argument("--quick", action="store_true", help="Smaller samples, shorter training")
    parser.add_argument("--only", nargs="+", choices=FIGURES, default=FIGURES)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        start, module = time.process_time(), importlib.import_module(f"benchmarks.papers.{name}")
        text = module.draw_figure(args.out / f"{name}.png", args.quick)
        (args.out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
        print(f"\n## {name} ({time.process_time() - start:.0f} s)\n\n{text}", flush=True)


if __name__ == "__main__":
    main()
