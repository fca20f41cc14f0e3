import itertools

import cv2
import numpy as np
import pytest

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.detection.model import ModelInfo
from ql_tracker.detection.noise import estimate_noise
from ql_tracker.sim.sensor import generate_unit_noise
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

INFO = ModelInfo(white_share=0.7)


@pytest.mark.parametrize("shape", [(480, 640), (480, 640, 3)])
@pytest.mark.parametrize("correlated", [0.0, 0.3])
def test_white_and_correlated_noise_are_estimated(rng, shape, correlated):
    noise = estimate_noise(0.5 + 0.05 * generate_unit_noise(shape, correlated, rng), INFO)
    assert noise.std == pytest.approx(0.05, rel=0.08)
    assert noise.correlated / noise.std**2 == pytest.approx(correlated, abs=0.06)


@pytest.mark.parametrize("photo", ["ground/caliterra_9409.jpg", "flight/DJI_0020.JPG"])
@pytest.mark.parametrize("levels", [4, 16])
def test_texture_does_not_bias_the_estimate(data, rng, photo, levels):
    ground = cv2.imread(str(data / photo))[:480, :640]
    image = (ground + levels * generate_unit_noise(ground.shape, 0.3, rng)).round().clip(0, 255)
    assert 255 * estimate_noise(image.astype(np.uint8), INFO).std == pytest.approx(levels, rel=0.2)


def test_common_mode_noise_is_estimated(rng):
    gray = 0.5 + 0.05 * generate_unit_noise((480, 640), 0.0, rng)
    assert estimate_noise(np.dstack([gray] * 3), INFO).std == pytest.approx(0.05, rel=0.08)


def test_padding_and_saturation_are_excluded(rng):
    image = (128 + 10 * generate_unit_noise((480, 640, 3), 0.0, rng)).round().astype(np.uint8)
    image[:150], image[-150:] = 0, 255
    assert 255 * estimate_noise(image, INFO).std == pytest.approx(10, rel=0.12)


def test_paper_noise_level_is_estimated():
    detector = Detector(DetectorSettings("paper"))
    frames = list(
        itertools.islice(Simulation(SimulatorSettings("paper", "hard")).iter_frames(4), 150)
    )
    ratios = [detector.detect(frame.image, 0).noise_std / frame.noise_std for frame in frames]
    assert np.median(np.abs(np.log(ratios))) < 0.15
