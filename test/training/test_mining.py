import numpy as np

from ql_tracker.detection.model import load_model
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.training.mining import find_false_positives, sample_false_positive


def test_confusing_object_is_mined_from_a_large_photo(rng):
    frame = next(Simulation(SimulatorSettings(seed=1)).iter_frames())
    photo = np.pad(frame.image, ((300, 0), (700, 0), (0, 0)), "edge")
    mined = find_false_positives(load_model("aerial"), [photo])
    np.testing.assert_allclose(mined[0].detection.pixel - (700, 300), frame.pixel, atol=1.5)
    window, targets, _ = sample_false_positive(mined[:1], 32, rng)
    redness = window[..., 0] - window[..., 1]
    assert len(targets) == 0
    assert redness[12:20, 12:20].mean() > redness[:4].mean() + 0.05
