"""Accuracy and calibration of the shipped detectors, on held-out seeds and ground.

python -m benchmarks.detection --ground caliterra_9409.jpg
"""

import argparse
from pathlib import Path

import cv2

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.training.calibrate import match_detections
from ql_tracker.training.report import format_validation_report
from ql_tracker.training.simulated_frames import generate_simulated_frames

SCENARIOS = {"aerial": "aerial", "marker": "landing", "paper": "paper", "paper_dense": "paper"}


def evaluate_model(model: str, photos: list[Path], frame_count: int) -> str:
    """Return the validation report, over procedural ground and the photos."""
    detector, scenario = Detector(DetectorSettings(model)), SCENARIOS[model]
    frames = generate_simulated_frames(
        scenario, [] if scenario == "paper" else photos, 0, frame_count
    )
    return format_validation_report(
        match_detections(detector, frames), detector.model.info.calibration
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ground", type=Path, nargs="+", default=[], help="unseen photos")
    parser.add_argument("--models", nargs="*", choices=list(SCENARIOS), default=list(SCENARIOS))
    parser.add_argument("--frames", type=int, default=2400, help="for each model")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    for model in args.models:
        print(f"## {model}\n{evaluate_model(model, args.ground, args.frames)}\n")


if __name__ == "__main__":
    main()
