import itertools

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ql_tracker.errors import InputError
from ql_tracker.sim import sprites
from ql_tracker.sim.disturbances import MIN_LIGHT
from ql_tracker.sim.ground_texture import GroundTexture, load_ground_photo
from ql_tracker.sim.ground_truth import Frame
from ql_tracker.sim.odometry import OdometrySimulator
from ql_tracker.sim.renderer import build_line_kernel
from ql_tracker.sim.sensor import ColorSensor, generate_unit_noise
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.sim.vehicle_trajectory import (
    LEG_TICK_COUNT,
    TICK_RATE_HZ,
    generate_vehicle_trajectory,
)


@pytest.mark.parametrize("scenario", ["paper", "aerial"])
def test_seed_is_deterministic(scenario):
    a, b, c = (
        next(Simulation(SimulatorSettings(scenario, "hard", s)).iter_frames()).image
        for s in (1, 1, 2)
    )
    assert_array_equal(a, b)
    assert (a != c).mean() > 0.5


def test_events_are_in_arrival_order_with_60_ms_latency():
    events = list(Simulation(SimulatorSettings()).events(frames=30))
    frames = [event for event in events if isinstance(event, Frame)]
    assert [frame.arrival_stamp - frame.stamp for frame in frames] == [60_000_000] * 30
    assert frames[0].image.shape == (480, 640, 3)
    assert len(events) - 30 == 52
    arrivals = [getattr(event, "arrival_stamp", event.stamp) for event in events]
    assert arrivals == sorted(arrivals)


@pytest.mark.parametrize("scenario", ["paper", "landing"])
def test_rendered_target_matches_ground_truth(scenario):
    simulation = Simulation(SimulatorSettings(scenario))
    blank = np.zeros((8, 8), np.float32) if scenario == "paper" else np.zeros((8, 8, 3), np.uint8)
    simulation.ground = GroundTexture(blank, 1.0)
    errors = []
    for frame in itertools.islice(simulation.iter_frames(stride=20), 25):
        gray = np.atleast_3d(frame.image).astype(np.float32)[..., 0]
        moments = cv2.moments((gray - (0.7 if scenario == "paper" else 30)).clip(0, 150) ** 2)
        center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        errors.append(center - simulation.get_rendered_pixel(frame.truth))
    assert np.abs(np.mean(errors, axis=0)).max() < 0.1


def test_each_leg_has_a_stop_and_a_turn_within_limits(rng):
    trajectory = generate_vehicle_trajectory(rng, 12, 3)
    for _ in range(6):
        _, velocity, acceleration, heading = np.array(
            list(itertools.islice(trajectory, LEG_TICK_COUNT))
        ).T
        assert np.abs(velocity).max() <= 12
        assert (np.abs(velocity) < 1e-9).sum() >= TICK_RATE_HZ
        assert np.abs(acceleration).max() <= 3 + 1e-9
        assert np.abs(np.diff(velocity)).max() * TICK_RATE_HZ <= 3 + 1e-6
        assert abs(heading[-1] - heading[0]) == pytest.approx(np.pi / 2)


@pytest.mark.parametrize("seed", range(4))
def test_hard_conditions_match_specification(seed):
    simulation = Simulation(SimulatorSettings("aerial", "hard", seed))
    states = list(itertools.islice(simulation.iter_ground_truth(), 0, LEG_TICK_COUNT, 5))
    assert np.mean([not m.visible for m in states]) == pytest.approx(0.15, abs=0.01)
    assert (
        max(
            len(list(run))
            for is_visible, run in itertools.groupby(m.visible for m in states)
            if not is_visible
        )
        <= 60
    )
    assert min(np.linalg.norm(m.others[1].position - m.target.position) for m in states) < 5
    assert min(m.light for m in states) == pytest.approx(MIN_LIGHT, rel=0.01)
    for state in states[::10]:
        assert 25 <= state.position[2] <= 50
        assert -simulation.get_camera_pose(state).rotation[2, 2] >= np.cos(np.radians(15.001))
        assert (np.abs(simulation.get_rendered_pixel(state) - [320, 240]) < [320, 240]).all()


def test_target_stays_in_view_in_long_flight():
    simulation = Simulation(SimulatorSettings())
    states = itertools.islice(
        simulation.iter_ground_truth(), 0, 9 * LEG_TICK_COUNT, TICK_RATE_HZ // 5
    )
    is_in_view = [
        (abs(simulation.get_rendered_pixel(m) - [320, 240]) < [320, 240]).all() for m in states
    ]
    assert np.mean(is_in_view) > 0.98


def test_contrast_at_min_light_is_twice_the_noise(rng):
    ground = Simulation(SimulatorSettings()).ground.image[:480, :640]
    car = sprites.create_vehicle().image
    difference = car[car[..., 3] == 1][:, :3].mean(0) - ground.mean((0, 1))
    image, noise_std = ColorSensor(480, 640, rng).capture_image(ground, MIN_LIGHT)
    assert np.std(image - ground * MIN_LIGHT) == pytest.approx(noise_std, rel=0.05)
    assert 1.5 < MIN_LIGHT * np.sqrt(np.mean(difference**2)) / noise_std < 2.3


def test_paper_noise_is_half_correlated(rng):
    noise = generate_unit_noise((600, 600), 0.5, rng)
    assert noise.var() == pytest.approx(1, abs=0.02)
    assert np.mean(noise[2:] * noise[:-2]) == pytest.approx(0.5 * np.exp(-1 / 1.5**2), abs=0.02)


def test_blur_kernel_is_centered_line():
    moments = cv2.moments(build_line_kernel(np.array([12.0, 0])))
    assert_allclose([moments["m00"], moments["m10"], moments["m01"]], [1, 7, 7], rtol=1e-5)
    assert_allclose([moments["mu20"], moments["mu02"]], [12, 0], atol=0.2)


def test_odometry_covariance_matches_its_error(rng):
    simulation = Simulation(SimulatorSettings("aerial", "hard"))
    state = next(simulation.iter_ground_truth())
    messages = [
        OdometrySimulator(simulation.odometry_noise, rng).measure_state(state) for _ in range(2000)
    ]
    errors = np.array([message.position - state.position for message in messages])
    assert_allclose(errors.var(0), messages[0].pose_covariance.diagonal()[:3], rtol=0.1)


def test_ground_photo_is_tiled_by_mirroring(tmp_path, rng):
    photo = rng.integers(255, size=(4, 4, 3), dtype=np.uint8)
    cv2.imwrite(str(tmp_path / "é.png"), photo)
    ground = load_ground_photo(tmp_path / "é.png", 0.5)
    assert_array_equal(ground.render_map([0, 0], 2, 4), photo[..., ::-1])
    assert_array_equal(ground.render_map([40_002, 0], 2, 4), photo[:, ::-1, ::-1])


@pytest.mark.parametrize(
    ("name", "expected_message"), [("gone.jpg", "does not exist"), ("text.jpg", "not an image")]
)
def test_invalid_ground_photo_is_rejected(tmp_path, name, expected_message):
    (tmp_path / "text.jpg").write_text("hello")
    with pytest.raises(InputError, match=expected_message):
        load_ground_photo(tmp_path / name, 0.05)
