import itertools
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.detection.model import load_model
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.detection.proposal import ProposalNetwork, get_coarse_regions
from ql_tracker.detection.pyramid import Pyramid
from ql_tracker.detection.refinement import RefinementNetwork
from ql_tracker.detection.two_stage import FULL_SCAN_TILE_COUNT
from ql_tracker.errors import InputError
from ql_tracker.gaussian import CHI2_95
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.training.simulated_frames import generate_simulated_frames

FRAME_PERIOD_NS = 33_000_000


@pytest.fixture(scope="module")
def frame():
    return next(Simulation(SimulatorSettings(seed=1)).iter_frames())


@pytest.fixture
def detector():
    return Detector()


def render_target_at(frame, scale, size, pixel):
    """Return the scaled frame with its target at `pixel` of an image of `size`."""
    image = cv2.resize(frame.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    shift = np.array(pixel) - ((frame.pixel + 0.5) * scale - 0.5)
    warp = np.column_stack([np.eye(2), shift])
    return cv2.warpAffine(image, warp, size, borderValue=(90, 110, 60))


def test_detection_is_deterministic(detector, frame, rng):
    first = detector.detect(frame.image, 1)
    detector.detect(rng.integers(0, 256, (480, 640, 3), dtype=np.uint8), 2)
    repeated = detector.detect(frame.image, 3)
    assert (first.stamp, first.noise_std) == (1, repeated.noise_std)
    assert np.hypot(*(first.candidates[0].pixel - frame.pixel)) < 1
    for one, other in zip(first.candidates, repeated.candidates, strict=True):
        assert (one.pixel == other.pixel).all()
        assert (one.covariance == other.covariance).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image / 255,
        lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY),
        lambda image: np.ascontiguousarray(image[..., ::-1])[..., ::-1],
    ],
)
def test_all_image_formats_are_supported(detector, frame, convert):
    best = detector.detect(convert(frame.image), 0).candidates[0]
    assert best.confidence > 0.5
    assert np.hypot(*(best.pixel - frame.pixel)) < 2


@pytest.mark.parametrize("scale", [0.3, 0.5, 2, 4.5])
def test_detection_is_scale_invariant(detector, frame, scale):
    best = detector.detect(render_target_at(frame, scale, (640, 480), (333, 222)), 0).candidates[0]
    assert best.confidence > 0.5
    assert np.hypot(*(best.pixel - (333, 222))) < max(1.5 * scale, 1)


def test_small_target_in_4k_image_is_tracked_at_bounded_cost(detector, frame, monkeypatch):
    scans, scan = [], ProposalNetwork._scan_region
    monkeypatch.setattr(
        ProposalNetwork, "_scan_region", lambda *arguments: scans.append(1) or scan(*arguments)
    )
    image = render_target_at(frame, 1, (3840, 2160), (3001, 1777))
    detector.detect(np.zeros_like(image), 0)  # The first image is scanned completely.
    for step in range(1, 150):
        scans.clear()
        candidates = detector.detect(image, step * FRAME_PERIOD_NS).candidates
        assert len(scans) <= FULL_SCAN_TILE_COUNT + 4
        if candidates and candidates[0].confidence > 0.5:
            break
    scans.clear()
    best = detector.detect(np.roll(image, 25, axis=1), (step + 1) * FRAME_PERIOD_NS).candidates[0]
    assert np.hypot(*(best.pixel - (3026, 1777))) < 1.5
    assert len(scans) <= 7


def test_identical_targets_are_both_reported(detector, frame):
    image = np.hstack([render_target_at(frame, 1, (320, 480), (160, v)) for v in (100, 300)])
    pixels = sorted(c.pixel.tolist() for c in detector.detect(image, 0).candidates[:2])
    np.testing.assert_allclose(pixels, [[160, 100], [480, 300]], atol=1.5)


def test_small_objects_are_reported_beside_a_large_one(detector, frame):
    centers = [(40 + 80 * column, 40 + 80 * row) for column in range(4) for row in range(6)]
    tile = render_target_at(frame, 0.4, (80, 80), (40, 40))
    image = np.hstack(
        [np.tile(tile, (6, 4, 1)), render_target_at(frame, 2, (320, 480), (160, 240))]
    )
    for index in range(3):
        scan = detector.detect(image, index * FRAME_PERIOD_NS)
        pixels = sorted(c.pixel.round(-1).tolist() for c in scan.candidates if c.confidence > 0.5)
        np.testing.assert_array_equal(pixels, [*centers, (480, 240)])


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [(2, 7800, np.uint16), (4, 0, np.uint16), (0.05, 290, np.float32), (0.1, -20, np.float32)],
)
def test_any_value_range_is_supported(detector, frame, gain, offset, dtype):
    gray = cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY)
    scan = detector.detect((gray * float(gain) + offset).astype(dtype), 0)
    assert scan.candidates[0].confidence > 0.5
    assert np.hypot(*(scan.candidates[0].pixel - frame.pixel)) < 2
    noise_std = scan.noise_std * (65535 if dtype == np.uint16 else 1)
    assert noise_std == pytest.approx(gain * 255 * detector.detect(gray, 0).noise_std, rel=0.1)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_constant_image_has_no_candidates_or_noise(detector, level):
    detection = detector.detect(np.full((480, 640, 3), level, np.uint8), 0)
    assert (detection.candidates, detection.noise_std) == ((), 0)


def test_background_has_no_false_positives(detector, data):
    image = cv2.imread(str(data / "ground/caliterra_9409.jpg"))[..., ::-1]
    assert all(c.confidence < 0.2 for c in detector.detect(image, 0).candidates)


@pytest.mark.parametrize(
    ("model", "scenario", "count", "error"),
    [
        ("aerial", "aerial", 720, 1.0),
        ("marker", "landing", 480, 1.5),
        ("paper", "paper", 1200, 0.45),
    ],
)
def test_shipped_models_are_accurate_and_calibrated(model, scenario, count, error):
    detector = Detector(DetectorSettings(model))
    hits, false_positive_count, targets = [], 0, 0
    for frame in generate_simulated_frames(scenario, [], 2, count):
        targets += len(frame.targets)
        for candidate in detector.detect(frame.image, 0).candidates:
            errors_and_lengths = [
                (candidate.pixel - target[:2], target[2]) for target in frame.targets
            ]
            if (
                errors_and_lengths
                and np.hypot(*(error_vector := errors_and_lengths[0][0]))
                < 0.3 * errors_and_lengths[0][1]
            ):
                hits.append(
                    [
                        error_vector @ error_vector,
                        error_vector @ np.linalg.solve(candidate.covariance, error_vector),
                    ]
                )
            else:
                false_positive_count += candidate.confidence > 0.5
    squared_errors, distances = np.transpose(hits)
    assert len(hits) > 0.97 * targets
    assert false_positive_count < 0.03 * count
    assert np.sqrt(squared_errors.mean()) < error
    assert 0.90 < np.mean(distances < CHI2_95) < 0.99


def test_propagated_covariance_matches_sampling(frame, rng):
    model = load_model("aerial")
    refinement_network = RefinementNetwork(model, "moments")
    clean = Pyramid(frame.image, 3).extract_window(frame.pixel, 1.0, 128)
    pyramid = Pyramid(clean, 3)
    proposal = refinement_network.refine_proposals(
        pyramid, ProposalNetwork(model).generate_proposals(pyramid, get_coarse_regions(pyramid))
    )[0].proposal
    noise = PixelNoise(0.1**2, 0.0, 1.5)
    pixels, covariances = [], []
    for _ in range(200):
        image = clean + noise.std * rng.standard_normal(clean.shape, np.float32)
        (refined,) = refinement_network.refine_proposals(Pyramid(image, 3), [proposal])
        pixels.append(refined.proposal.pixel)
        covariances.append(refinement_network.propagate_noise(refined, noise).noise_covariance)
    ratio = np.trace(np.mean(covariances, axis=0)) / np.trace(np.cov(np.transpose(pixels)))
    assert 0.6 < ratio < 1.6


def test_paper_pipeline_is_configurable():
    settings = DetectorSettings("paper_dense", "sl", calibrated=False)
    uncalibrated, calibrated = Detector(settings), Detector(replace(settings, calibrated=True))
    weights = [
        w.dims for w in uncalibrated.model.network.graph.initializer if w.name.startswith("pixel")
    ]
    assert [list(dims) for dims in weights[::2]] == [[225, 900], [113, 225], [120, 113], [2, 120]]
    errors, scale = [], calibrated.model.info.calibration.noise_scale
    for frame in itertools.islice(Simulation(SimulatorSettings("paper")).iter_frames(), 50):
        (one,), (other,) = (d.detect(frame.image, 0).candidates for d in (uncalibrated, calibrated))
        np.testing.assert_allclose(one.covariance, one.noise_covariance, atol=1e-5)
        assert np.linalg.eigvalsh(other.covariance - other.noise_covariance).min() > 0
        np.testing.assert_allclose(other.noise_covariance, scale * one.noise_covariance, rtol=1e-5)
        errors.append(np.hypot(*(one.pixel - frame.pixel)))
    assert np.median(errors) < 1


@pytest.mark.parametrize(
    ("model", "image", "expected_message"),
    [
        ("paper", np.zeros((480, 640, 3), np.uint8), "takes 30x30 images, not 640x480"),
        ("aerial", np.zeros((8, 640), np.uint8), "640x8 image is outside the limits"),
        ("aerial", np.zeros((9000, 9000), np.uint8), "outside the limits"),
        ("aerial", np.zeros((64, 64, 2), np.uint8), "gray or RGB"),
        ("aerial", np.zeros((64, 64), np.int32), "not int32"),
        ("aerial", np.full((64, 64), np.nan, np.float32), "must be finite"),
    ],
)
def test_invalid_image_is_rejected(model, image, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Detector(DetectorSettings(model)).detect(image, 0)


@pytest.mark.parametrize("size", [(16, 16), (17, 3001), (2999, 19), (163, 323)])
def test_extreme_sizes_give_finite_outputs(detector, rng, size):
    detection = detector.detect(rng.integers(0, 256, (*size, 3), dtype=np.uint8), 0)
    assert 0.2 < detection.noise_std < 0.35
    assert all(np.isfinite(candidate.covariance).all() for candidate in detection.candidates)


def test_detection_loads_neither_pytorch_nor_the_simulator():
    code = (
        "import sys; from ql_tracker.detection.detector import Detector; Detector();"
        "sys.exit(bool({'torch', 'ql_tracker.sim'} & set(sys.modules)))"
    )
    root = load_model.__code__.co_filename.rpartition("ql_tracker")[0]
    assert subprocess.run([sys.executable, "-c", code], cwd=root, check=False).returncode == 0
