"""Print error and coverage on real surveys. The reference needs `pip install orthority`."""

import argparse
from pathlib import Path

from benchmarks.markdown import format_table
from benchmarks.surveys.oblique_photos import evaluate_photos
from benchmarks.surveys.rtk_marks import evaluate_marks
from benchmarks.surveys.single_view import COLUMNS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.surveys", description=__doc__)
    parser.add_argument("recordings", type=Path, help="Contains orthority/ and 2026-UAV_Training/")
    root = parser.parse_args().recordings
    rows = list(evaluate_photos(root / "orthority/tests/data/odm"))
    rows.append(["surveyed marks, defaults", *evaluate_marks(root / "2026-UAV_Training")])
    print(format_table(["Data", *COLUMNS], rows))
