"""The box tracker's propagated covariance beside sampling, and what it earns in log-likelihood."""

import cv2
import numpy as np
from scipy.optimize import minimize

from benchmarks.following.accuracy import create_detector
from benchmarks.following.sequences import (
    FRAME_PERIOD_NS,
    HELD_OUT,
    TUNING,
    Sequence,
    darken_to_dusk,
)
from benchmarks.markdown import format_table
from ql_tracker.detection.box_tracking.patches import Box, PatchSource

MODELS = ("box", "vittrack")
FRAME_COUNT, SAMPLING_INTERVAL, SAMPLE_COUNT = 48, 16, 16


def collect_errors(sequence, model, is_dusk, rng, ratios):
    """Return rows of error (2), box size (2), propagated (2) and total (2) variances."""
    detector, rows = create_detector(model, sequence.boxes[0]), []
    for index in range(FRAME_COUNT):
        clean = sequence.read_frame(index)
        image = darken_to_dusk(clean, rng) if is_dusk else clean
        for best in detector.detect(image, index * FRAME_PERIOD_NS).candidates:
            if index and best.confidence >= 0.5:
                variances = best.noise_covariance.diagonal(), best.covariance.diagonal()
                rows.append(
                    np.hstack([best.pixel - sequence.centers[index], best.box_size, *variances])
                )
                if is_dusk and (index + 1) % SAMPLING_INTERVAL == 0:
                    sampled = sample_variance(detector._follower._tracker, clean, rng)
                    ratios.append(np.sqrt(best.noise_covariance.trace() / sampled))
    return np.reshape(rows, (-1, 8))


def sample_variance(tracker, clean, rng):
    """Return the match's variance over noisy copies of an image, at the tracker's state."""
    box = Box(tracker._box.center - tracker._velocity / 2, tracker._box.size)
    sources = (PatchSource(darken_to_dusk(clean, rng)) for _ in range(SAMPLE_COUNT))
    centers = [tracker._model.find_match(s, box, box.length / 2).box.center for s in sources]
    return np.var(centers, axis=0, ddof=1).sum()


def compute_log_likelihood(rows, variances):
    """Return the errors' mean log-likelihood under a Student's t with 5 degrees of freedom."""
    distances = (rows[:, :2] ** 2 / variances).sum(axis=1)
    return np.mean(
        -np.log(2 * np.pi) - np.log(variances).sum(1) / 2 - 3.5 * np.log1p(distances / 5)
    )


def evaluate_ablation(tuning, held_out):
    """Fit each covariance model to the tuning errors, and score it on each set of held-out ones."""
    models = {
        "Box size": lambda rows, w: w[0] + w[1] * rows[:, 2:4] ** 2,
        "Box size and propagated": lambda rows, w: (
            w[0] + w[1] * rows[:, 2:4] ** 2 + w[2] * rows[:, 4:6]
        ),
    }
    scores = []
    for model in models.values():
        fit = minimize(
            lambda x, f=model: -compute_log_likelihood(tuning, f(tuning, np.exp(x))), [0, -5, 0]
        )
        scores += [compute_log_likelihood(rows, model(rows, np.exp(fit.x))) for rows in held_out]
    return scores


def measure() -> str:
    cv2.setNumThreads(1)
    rng, table = np.random.default_rng(0), []
    for model in MODELS:
        ratios = []
        tuning, held_out = (
            [
                np.vstack([collect_errors(Sequence(n), model, is_dusk, rng, ratios) for n in names])
                for is_dusk in (False, True)
            ]
            for names in (TUNING, HELD_OUT)
        )
        scores = np.reshape(evaluate_ablation(np.vstack(tuning), held_out), (2, 2))
        for light, rows, (plain, full) in zip(("clean", "dusk"), held_out, scores.T, strict=True):
            fraction = np.median(rows[:, 4:6].sum(axis=1) / rows[:, 6:].sum(axis=1))
            ratio = "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.percentile(ratios, [25, 50, 75]))
            cells = [
                ratio * (light == "dusk"),
                f"{100 * fraction:.1f}",
                f"{plain:.3f}",
                f"{full:.3f}",
            ]
            table.append([model, light, *cells])
    header = ["Tracker", "Light", "Std over sampling's (quartiles)", "Propagated variance (%)"]
    return format_table([*header, "Log-likelihood: box size", "With propagated"], table)
