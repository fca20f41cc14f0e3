"""`Detector.detect` on a frame whose target is tracked, beside one plain pass over all of it."""

import itertools
from functools import partial

import cv2
import numpy as np

from benchmarks.markdown import format_table
from benchmarks.timing import measure_interleaved
from ql_tracker.detection.detector import Detector
from ql_tracker.detection.model import extract_subgraph
from ql_tracker.detection.pyramid import build_network_input, compute_brightness_gains
from ql_tracker.network import open_session
from ql_tracker.sim.simulation import Simulation, SimulatorSettings


def measure() -> str:
    cv2.setNumThreads(1)
    frame = next(Simulation(SimulatorSettings(seed=12)).iter_frames()).image
    images = {
        "640×480": frame,
        "1920×1080": cv2.resize(frame[60:420], (1920, 1080)),
        "1920×1080, small target": np.pad(frame, ((300, 300), (640, 640), (0, 0)), "edge"),
        "3840×2160": cv2.resize(frame[60:420], (3840, 2160)),
    }
    stamps, rows = itertools.count(0, 33_000_000), []
    for name, image in images.items():
        detector = Detector()
        detect = partial(lambda d, i: d.detect(i, next(stamps)), detector, image)
        assert any(detect().candidates for _ in range(60)), name
        proposal_session = open_session(
            extract_subgraph(detector.model.network, "map", any_size=True)
        )
        inputs = {"image": build_network_input(image[None], compute_brightness_gains(image[None]))}
        ours, plain = measure_interleaved(
            {"ours": detect, "plain": partial(proposal_session.run, None, inputs)}, 20
        ).values()
        rows.append([name, f"{1e3 * ours:.1f}", f"{1e3 * plain:.1f}", f"{ours / plain:.2f}"])
    return format_table(["Image", "With covariance (ms)", "Plain search pass (ms)", "Ratio"], rows)
