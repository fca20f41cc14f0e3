"""A YOLO with covariance beside its plain pass: time, detections, coverage and propagation."""

import os
import time

import cv2
import numpy as np

from benchmarks.following.calibration import CHI2_95
from benchmarks.following.sequences import FRAME_PERIOD_NS, Sequence, darken_to_dusk
from benchmarks.markdown import format_table
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.detection.image_network import NetworkSettings
from ql_tracker.detection.model import load_model
from ql_tracker.detection.preprocessing import Preprocessor
from ql_tracker.network import open_session

TIMED_SEQUENCES, TIMED_FRAME_COUNT = ("person12_1",), 200
COVERAGE_SEQUENCES = ("bike1", "boat1", "car16_1", "car16_2", "MountainBike6", "S1301", "truck4_2")
COVERAGE_FRAME_COUNT, SAMPLE_COUNT = 12, 24
MIN_SCORE = 0.25


def create_detector(**values) -> Detector:
    network = NetworkSettings(classes="all")
    path = os.environ["QL_TRACKER_YOLO"]
    return Detector(DetectorSettings(path, ground_flow=False, network=network, **values))


class PlainNetwork:
    """ONNX Runtime alone, on a letterboxed image."""

    def __init__(self):
        self.session = open_session(load_model(os.environ["QL_TRACKER_YOLO"]).network)

    def run_pass(self, image):
        """Return the seconds of the pass alone, and each anchor's pixel, size and score."""
        network_input = Preprocessor((640, 640), 3, letterbox=True).apply(image)
        start = time.process_time()
        output = self.session.run(None, {"images": network_input.tensor[None]})[0][0]
        seconds = time.process_time() - start
        pixels = network_input.convert_to_image(output[:2].T - 0.5)
        return seconds, pixels, output[2:4].T * network_input.step, output[4:].max(axis=0)


def select_anchors(pixels, sizes, scores):
    rects = np.hstack([pixels - sizes / 2, sizes]).tolist()
    return np.array(cv2.dnn.NMSBoxes(rects, scores.tolist(), MIN_SCORE, 0.45), int)


def measure_speed(plain):
    """Return the passes per frame, without the first, and the plain network's boxes found."""
    totals, counts = np.zeros(3), np.zeros(4)
    for sequence in map(Sequence, TIMED_SEQUENCES):
        detectors = create_detector(), create_detector(max_candidates=1)
        for index in range(TIMED_FRAME_COUNT + 1):
            image, scans = sequence.read_frame(index), []
            for number, detector in enumerate(detectors):
                start = time.process_time()
                scans.append(detector.detect(image, index * FRAME_PERIOD_NS))
                if pending := detector._pipeline.backend._propagator._pending:
                    pending[0].result()  # Charge the worker thread's time to its own detector.
                totals[number] += (time.process_time() - start) * (index > 0)
            seconds, pixels, sizes, scores = plain.run_pass(image)
            totals[2] += seconds * (index > 0)
            boxes = pixels[select_anchors(pixels, sizes, scores)]
            found = [
                any(np.hypot(*(c.pixel - p)) < 0.5 for c in scans[0].candidates) for p in boxes
            ]
            followed = [c.pixel for c in scans[1].candidates if c.confidence >= MIN_SCORE]
            hits = [any(sequence.is_hit(index, p) for p in each) for each in (boxes, followed)]
            counts += [len(found), sum(found), *hits]
    return [
        ["Plain pass (ms)", f"{1e3 * totals[2] / TIMED_FRAME_COUNT / len(TIMED_SEQUENCES):.0f}"],
        ["Passes per frame, every object", f"{totals[0] / totals[2]:.2f}"],
        ["Passes per frame, one object", f"{totals[1] / totals[2]:.2f}"],
        ["The plain network's boxes that are reported", "{1:.0f} of {0:.0f}".format(*counts)],
        ["Frames with the object: following, plain", "{3:.0f}, {2:.0f}".format(*counts)],
    ]


def measure_coverage():
    """A hit is the most confident box that overlaps the label by an IoU of 0.5."""
    detector, distances = create_detector(min_confidence=MIN_SCORE), []
    for sequence in map(Sequence, COVERAGE_SEQUENCES):
        for index in np.linspace(0, len(sequence) - 1, COVERAGE_FRAME_COUNT).astype(int):
            size = sequence.boxes[index, 2:]
            for candidate in detector.detect(sequence.read_frame(index), 0).candidates:
                error, other = candidate.pixel - sequence.centers[index], candidate.box_size
                sides = np.minimum((size + other) / 2 - np.abs(error), np.minimum(size, other))
                if 3 * sides.clip(0).prod() > size.prod() + other.prod():
                    distances.append(error @ np.linalg.solve(candidate.covariance, error))
                    break
    inside_count = np.sum(np.array(distances) < CHI2_95)
    return [["Hits inside the 95% ellipse, uncalibrated", f"{inside_count} of {len(distances)}"]]


def measure_propagation(plain, frames=(("bike1", 0), ("bike1", 500), ("car16_2", 100))):
    """Compare with the variance of the same anchor over noisy copies of a dimmed frame."""
    rng, ratios = np.random.default_rng(0), []
    for name, index in frames:
        clean = Sequence(name).read_frame(index)
        images = (darken_to_dusk(clean, rng, 0.4) for _ in range(SAMPLE_COUNT + 1))
        candidates = (
            create_detector(min_confidence=MIN_SCORE).detect(first := next(images), 0).candidates
        )
        _, pixels, _, _ = plain.run_pass(first)
        variances = np.var([plain.run_pass(image)[1] for image in images], axis=0, ddof=1).sum(1)
        for candidate in candidates:
            anchor = np.linalg.norm(pixels - candidate.pixel, axis=1).argmin()
            ratios.append(np.sqrt(candidate.noise_covariance.trace() / variances[anchor]))
    figure = "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.percentile(ratios, [25, 50, 75]))
    return [[f"Propagated std over sampling's, median (quartiles) of {len(ratios)} boxes", figure]]


def measure() -> str:
    cv2.setNumThreads(1)
    plain = PlainNetwork()
    rows = measure_speed(plain) + measure_coverage() + measure_propagation(plain)
    return format_table(["YOLOv8n, 640×640", ""], rows)
