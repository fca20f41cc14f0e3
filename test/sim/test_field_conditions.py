import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ql_tracker.errors import InputError
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.sim.ground_truth import Frame
from ql_tracker.sim.simulation import Simulation, SimulatorSettings


def create_simulation(episode=0, **changes):
    return Simulation(SimulatorSettings(conditions="field", **changes), episode)


def test_installation_and_terrain_errors_match_specification():
    simulations = [create_simulation(episode) for episode in range(400)]
    installations = [simulation.installation for simulation in simulations]
    assert_allclose(np.degrees([i.mount_error for i in installations]).std(0), 1.5, rtol=0.12)
    assert np.std([i.focal_length_scale for i in installations]) == pytest.approx(0.01, rel=0.12)
    delays = [i.stamp_delay / 1e6 for i in installations]
    assert_allclose([min(delays), max(delays)], [30, 120], atol=2)
    assert np.std([s.relief.offset for s in simulations]) == pytest.approx(4, rel=0.12)
    assert_allclose(np.std([s.relief.slope for s in simulations], axis=0), 0.04, rtol=0.12)
    hills = replace(simulations[0].relief, offset=0, slope=(0, 0))
    heights = hills.get_height(*np.mgrid[-150:150, -150:150])
    assert_allclose([heights.min(), heights.max()], [-1.5, 1.5], atol=0.02)
    combinations = {(s.installation.pitch, s.odometry_noise.drift_std[0]) for s in simulations[:4]}
    assert combinations == set(itertools.product((90, 55), (0.03, 1.0)))


def test_messages_have_late_stamps_and_zero_covariance():
    simulation = create_simulation(receiver="gps", pitch=55)
    events = list(simulation.events(frames=3))
    assert not events[0].pose_covariance.any()
    for frame in (event for event in events if isinstance(event, Frame)):
        assert frame.stamp - frame.truth.stamp == simulation.installation.stamp_delay
        assert frame.arrival_stamp >= frame.stamp
    nominal = simulation.get_nominal_parameters()
    assert nominal["mount.angles"] == [0, 55, 0]
    assert_allclose(nominal["odometry.attitude_std"], [0.5, 0.5, 2], rtol=0.01)


@pytest.mark.parametrize("pitch", [90, 55])
def test_rendered_ground_points_lie_on_the_relief(pitch):
    simulation = create_simulation(pitch=pitch, seed=5)
    texture = np.zeros((201, 201), np.float32)
    texture[100, 100] = 1
    texture = cv2.GaussianBlur(texture, (0, 0), 4)
    texture = cv2.cvtColor((200 * texture / texture.max()).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    simulation.ground = GroundTexture(texture, 20 / 201)  # One spot every 20 m.
    spots = simulation.relief.lift_points(20.0 * (np.indices((21, 21)).reshape(2, -1).T - 10))
    errors = []
    for frame in itertools.islice(simulation.iter_frames(stride=100), 6):
        points = simulation.get_camera_pose(frame.truth).to_local(spots)
        points = points[(np.abs(points[:, :2]) < [0.6, 0.42] * points[:, 2:]).all(axis=1)]
        for pixel in simulation.true_camera.project(points):
            if np.linalg.norm(pixel - frame.pixel) > 80:
                patch = cv2.getRectSubPix(frame.image.astype(np.float32), (31, 31), pixel).mean(-1)
                moments = cv2.moments((patch - 20).clip(0))
                errors.append(np.array([moments["m10"], moments["m01"]]) / moments["m00"] - 15)
    assert len(errors) > 10
    assert np.sqrt(np.mean(np.square(errors))) < 0.1


@pytest.mark.parametrize("pitch", [90, 55])
def test_target_stays_in_view(pitch):
    runs = [SimulatedRun.from_projection(create_simulation(e, pitch=pitch), 10) for e in range(5)]
    assert np.mean([bool(scan.candidates) for run in runs for scan in run.scans]) > 0.97
    assert runs[0].states[-1].stamp > 29.5e9


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"scenario": "paper", "conditions": "field"}, "no field conditions"),
        ({"receiver": "gps"}, "need conditions field"),
        ({"conditions": "field", "pitch": 20}, "45 to 90"),
    ],
)
def test_invalid_settings_are_rejected(changes, expected_message):
    with pytest.raises(InputError, match=expected_message):
        SimulatorSettings(**changes)
