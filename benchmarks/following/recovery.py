"""Loss and re-detection, when the object is occluded or out of view for 2 s."""

import cv2
import numpy as np

from benchmarks.following.accuracy import MODELS, create_detector
from benchmarks.following.sequences import FRAME_PERIOD_NS, HELD_OUT, LEAD_COUNT, TUNING, Sequence
from benchmarks.markdown import format_table

TRIAL_COUNT = 4
MIN_LOST_FRACTION = 0.8
"""The object counts as reported lost if no candidate is confident in this many hidden frames."""


def run_trials(sequence: Sequence, models=MODELS) -> np.ndarray:
    """Return (trials, models, 2): reported lost, and found again within 1 s."""
    results = []
    for number, start in enumerate(sequence.get_trial_starts(TRIAL_COUNT)):
        detectors = [create_detector(model, sequence.boxes[start]) for model in models]
        is_lost, is_found = [], np.zeros(len(models), bool)
        for index, image, is_visible in sequence.iter_trial(start, is_occluded=number % 2 == 1):
            scans = [detector.detect(image, index * FRAME_PERIOD_NS) for detector in detectors]
            pixels = [[c.pixel for c in scan.candidates if c.confidence >= 0.5] for scan in scans]
            if not is_visible:
                is_lost.append([not confident for confident in pixels])
            elif index > start + LEAD_COUNT:
                is_found |= [any(sequence.is_hit(index, p) for p in found) for found in pixels]
                if is_found.all():
                    break
        results.append(np.column_stack([np.mean(is_lost, axis=0) >= MIN_LOST_FRACTION, is_found]))
    return np.array(results)


def measure() -> str:
    cv2.setNumThreads(1)
    rows = []
    for half, names in (("tuning", TUNING), ("held out", HELD_OUT)):
        trials = np.vstack([run_trials(Sequence(name)) for name in names])
        for model, results in zip(MODELS, trials.swapaxes(0, 1), strict=True):
            counts = len(results), *results.sum(axis=0), results.all(axis=1).sum()
            rows.append([half, model, *map(str, counts)])
    return format_table(["Sequences", "Tracker", "Trials", "Lost", "Found again", "Both"], rows)
