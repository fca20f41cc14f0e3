"""Precision, time and coverage beside OpenCV's trackers, interleaved frame by frame."""

import time
from collections import defaultdict

import cv2
import numpy as np

from benchmarks.following.calibration import CHI2_95
from benchmarks.following.sequences import (
    FRAME_PERIOD_NS,
    HELD_OUT,
    TUNING,
    Sequence,
    get_tracker_directory,
)
from benchmarks.markdown import format_table
from ql_tracker.detection.detector import Detector, DetectorSettings

MODELS = ("box", "nanotrack_v2", "vittrack")
RIVALS = ("OpenCV CSRT", "OpenCV Nano", "OpenCV Vit")


def create_detector(model: str, box: np.ndarray) -> Detector:
    settings = DetectorSettings(get_tracker_directory(model), box=tuple(box), ground_flow=False)
    return Detector(settings)


def create_rival(name: str):
    if name == "OpenCV CSRT":
        return cv2.TrackerCSRT_create()
    if name == "OpenCV Vit":
        parameters = cv2.TrackerVit_Params()
        parameters.net = f"{get_tracker_directory('vittrack')}/vitTracker.onnx"
        return cv2.TrackerVit_create(parameters)
    parameters, directory = cv2.TrackerNano_Params(), get_tracker_directory("nanotrack_v2")
    parameters.backbone = f"{directory}/nanotrack_backbone_sim.onnx"
    parameters.neckhead = f"{directory}/nanotrack_head_sim.onnx"
    return cv2.TrackerNano_create(parameters)


def evaluate_sequence(sequence: Sequence, models=MODELS, rival_names=RIVALS) -> dict:
    """Return each tracker's rows of: error (px), seconds, confidence, squared Mahalanobis distance.

    A frame without a result is scored by the last one before it.
    """
    detectors = {model: create_detector(model, sequence.boxes[0]) for model in models}
    rivals = {name: create_rival(name) for name in rival_names}
    pixels, rows = dict.fromkeys([*models, *rivals], sequence.centers[0]), defaultdict(list)
    for index, center in enumerate(sequence.centers):
        image = sequence.read_frame(index)
        for model, detector in detectors.items():
            start = time.process_time()
            candidates = detector.detect(image, index * FRAME_PERIOD_NS).candidates
            seconds, confidence, distance = time.process_time() - start, 0.0, np.inf
            for best in candidates:
                pixels[model], confidence = best.pixel, best.confidence
                distance = (best.pixel - center) @ np.linalg.solve(
                    best.covariance, best.pixel - center
                )
            rows[model].append([np.hypot(*(pixels[model] - center)), seconds, confidence, distance])
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if rivals else None
        for name, rival in rivals.items():
            start = time.process_time()
            if index == 0:
                rival.init(bgr, sequence.boxes[0].astype(int).tolist())
            elif (result := rival.update(bgr))[0]:
                pixels[name] = np.add(result[1][:2], np.divide(result[1][2:], 2)) - 0.5
            seconds = time.process_time() - start
            rows[name].append([np.hypot(*(pixels[name] - center)), seconds, 0, np.inf])
    return {name: np.array(values) for name, values in rows.items()}


def format_results(results: dict) -> str:
    """Return a table of the sequences, and one of the means over each half and over all."""
    trackers = list(next(iter(results.values())))
    precisions = {n: {t: 100 * np.mean(r[t][:, 0] <= 20) for t in r} for n, r in results.items()}
    rows = [[name, *(f"{precisions[name][t]:.0f}" for t in trackers)] for name in results]
    summary = []
    for half, names in (("tuning", TUNING), ("held out", HELD_OUT), ("all", TUNING + HELD_OUT)):
        for tracker in trackers if set(names) <= set(results) else ():
            frames = np.vstack([results[name][tracker] for name in names])
            confident = frames[frames[:, 2] >= 0.5]
            row = [half, tracker, f"{np.mean([precisions[n][tracker] for n in names]):.1f}"]
            row.append(f"{1e3 * frames[:, 1].mean():.1f}")
            for fraction in (frames[:, 2] >= 0.5, confident[:, 3] < CHI2_95):
                row.append(f"{100 * fraction.mean():.1f}" if len(confident) else "")
            summary.append(row)
    header = ["Sequences", "Tracker", "Within 20 px (%)", "ms", "Confident (%)", "In ellipse (%)"]
    return f"{format_table(['Sequence', *trackers], rows)}\n\n{format_table(header, summary)}"


def measure() -> str:
    cv2.setNumThreads(1)
    return format_results({name: evaluate_sequence(Sequence(name)) for name in TUNING + HELD_OUT})
