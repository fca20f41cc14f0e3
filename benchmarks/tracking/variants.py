"""Ablations of the detections, and the paper's pipeline as a configuration of ours."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.types import Candidate, Scan

Runs = Sequence[SimulatedRun]

PAPER_DETECTOR = {"model": "paper_dense", "method": "sl", "calibrated": False, "ground_flow": False}
PAPER_FILTER = {
    "track__association": False,
    "detection__bias_share": 0,
    "track__start_confidence": 0,
}
EXACT_INSTALLATION = {
    f"{group}__{name}_std": 0
    for group, names in (
        ("calibration", ("mount", "stamp_offset", "focal", "readout_time")),
        ("ground", ("height", "slope", "relief")),
    )
    for name in names
}
"""The parameters that declare mount, clock, focal length and ground exact."""


def map_scans(runs: Runs, transform: Callable[[Scan], Scan]) -> list[SimulatedRun]:
    return [replace(run, scans=list(map(transform, run.scans))) for run in runs]


def map_candidates(runs: Runs, transform: Callable[[Candidate], Candidate]) -> list[SimulatedRun]:
    return map_scans(runs, lambda s: replace(s, candidates=tuple(map(transform, s.candidates))))


def remove_propagation(runs: Runs) -> list[SimulatedRun]:
    """Replace each candidate's propagated covariance by the mean over all frames."""
    best = [scan.candidates[0] for run in runs for scan in run.scans if scan.candidates]
    mean = np.mean([c.noise_covariance for c in best if c.confidence > 0.5], axis=0)

    def replace_noise(candidate: Candidate) -> Candidate:
        residual = max(np.trace(candidate.covariance - candidate.noise_covariance) / 2, 0)
        return replace(candidate, covariance=residual * np.eye(2) + mean, noise_covariance=mean)

    return map_candidates(runs, replace_noise)


def remove_calibration(runs: Runs) -> list[SimulatedRun]:
    """Keep only the propagated covariance."""
    return map_candidates(runs, lambda c: replace(c, covariance=c.noise_covariance))


def make_exact(runs: Runs) -> list[SimulatedRun]:
    """Give each candidate a negligible covariance."""
    return map_candidates(runs, lambda c: Candidate(c.pixel, 1e-6 * np.eye(2), c.confidence))


def remove_ground_motion(runs: Runs) -> list[SimulatedRun]:
    """Remove the ground flow and the ground features."""
    return map_scans(runs, lambda scan: replace(scan, flow=None, features=None))


def use_perfect_detector(runs: Runs) -> list[SimulatedRun]:
    """Replace the candidates by the target's rendered pixel; keep the measured ground motion."""
    result = []
    for run in runs:
        pairs = zip(SimulatedRun.from_ground_truth(run.simulation).scans, run.scans, strict=True)
        scans = [replace(scan, candidates=perfect.candidates) for perfect, scan in pairs]
        result.append(replace(run, scans=scans))
    return result
