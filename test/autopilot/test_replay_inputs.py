"""Each autopilot interface through a bag, with no option or parameter."""

import sqlite3

import numpy as np
import pytest
from autopilot_flight import PROJECT, Flight, create_message, replay_messages, write_bag

from ql_tracker.gaussian import CHI2_95
from ql_tracker.io.bag_reader import BagReader

INTERFACES = [
    ("mavros", "px4"),
    ("mavros", "ardupilot"),
    ("px4", "px4"),
    ("ardupilot", "ardupilot"),
]

EXACT_INSTALLATION = """
fusion:
  ros__parameters:
    calibration: {mount_std: 0.0, stamp_offset_std: 0.0, focal_std: 0.0, readout_time_std: 0.0}
    ground: {height_std: 0.0, slope_std: 0.0, relief_std: 0.0}
    odometry: {attitude_std: [0.1, 0.1, 0.1]}
"""


@pytest.fixture
def replay_flight(tmp_path, monkeypatch):
    """Replay without the plot and the report, which take longer than the tracking."""
    for name in ("_plot_target", "write_replay_report"):
        monkeypatch.setattr(f"ql_tracker.io.results.{name}", lambda *_: None)
    return lambda flight, *options: replay_messages(
        tmp_path, flight.iter_messages(create_message), *options
    )


def compute_errors(track, flight):
    return np.column_stack([track["x"], track["y"]]) - flight.target[:2]


def compute_geodetic_error(track, flight):
    """The distance from the last latitude and longitude to the firmware's own for that point."""
    point = PROJECT[flight.firmware](flight.origin, track["latitude"][-1], track["longitude"][-1])
    return np.hypot(*(point - (track["x"][-1], track["y"][-1])))


@pytest.mark.parametrize(("interface", "firmware"), INTERFACES)
@pytest.mark.parametrize("latitude", [0.0, 60.0])
def test_position_and_coordinates_5_km_from_the_origin(
    replay_flight, interface, firmware, latitude
):
    flight = Flight(interface, firmware, origin=(latitude, 10.0), duration=1.2)
    track = replay_flight(flight)
    assert np.abs(compute_errors(track, flight)[-1]).max() < 0.1
    assert compute_geodetic_error(track, flight) < 0.02


@pytest.mark.parametrize("firmware", PROJECT)
@pytest.mark.parametrize("latitude", [0.0, 60.0])
def test_coordinates_from_a_generic_fix(replay_flight, firmware, latitude):
    flight = Flight("generic", firmware, origin=(latitude, 10.0), duration=3.2)
    assert compute_geodetic_error(replay_flight(flight), flight) < 0.05


@pytest.mark.parametrize("interface", ["mavros", "px4"])
@pytest.mark.parametrize("flags", [0, 16, 48, 64])
def test_gimbal_flags_select_the_yaw_frame(replay_flight, interface, flags):
    flight = Flight(interface, "px4", gimbal_flags=flags, duration=0.8)
    assert np.abs(compute_errors(replay_flight(flight), flight)[-1]).max() < 0.15


@pytest.mark.parametrize("interface", ["mavros", "px4"])
@pytest.mark.parametrize("source", ["has_home", "has_rangefinder"])
def test_ground_height_comes_from_the_autopilot(replay_flight, interface, source):
    sources = {"has_home": False, source: True}
    flight = Flight(
        interface, "px4", center=(5.0, 0.0), duration=0.5, ground_height=-9.0, **sources
    )
    assert replay_flight(flight)["z"][-1] == pytest.approx(-9, abs=1)


def test_mavros_attitude_is_used_at_its_own_stamp(replay_flight):
    flight = Flight("mavros", position_period=25, duration=3.0)
    assert np.abs(compute_errors(replay_flight(flight), flight)).max() < 0.15


@pytest.mark.parametrize("interface", ["px4", "ardupilot"])
def test_stamps_since_boot_are_translated(replay_flight, interface):
    flight = Flight(interface, interface, clock_offset=60 * 10**9 - Flight.epoch)
    track = replay_flight(flight)
    assert len(track["t"]) > 15
    assert np.abs(compute_errors(track, flight)[-1]).max() < 0.1


@pytest.mark.parametrize("interface", ["mavros", "px4", "ardupilot"])
def test_coverage_holds_when_rtk_is_lost(replay_flight, tmp_path, interface):
    class DegradingFlight(Flight):
        def get_gnss_error(self, time):
            fraction = 1 - np.exp(-max(time - 2, 0) / 2)
            return fraction * np.array([1.4, -1.2, 1.0]), 0.014 if time < 2 else 0.8

    flight = DegradingFlight(interface, "px4", center=(5.0, 0.0), duration=6.0)
    # With an exact installation, only the receiver's accuracy can widen the ellipse.
    (tmp_path / "exact.yaml").write_text(EXACT_INSTALLATION)
    track = replay_flight(flight, "--config", str(tmp_path / "exact.yaml"))
    errors = compute_errors(track, flight)
    variances = np.column_stack([track[f"var_{axes}"] for axes in ("xx", "xy", "xy", "yy")])
    whitened = np.linalg.solve(variances.reshape(-1, 2, 2), errors[..., None])[..., 0]
    assert np.mean((errors * whitened).sum(1) < CHI2_95) > 0.9
    assert track["var_xx"][18] < track["var_xx"][-1] / 2


def test_px4_reset_moves_the_track_with_the_frame(replay_flight):
    class ResettingFlight(Flight):
        def get_reset(self, time):
            return (np.array([5.0, -3.0, 0.0]), 0) if time > 1.03 else (np.zeros(3), 255)

    flight = ResettingFlight("px4", "px4")
    track = replay_flight(flight)
    assert len(set(track["track"])) == 1
    np.testing.assert_allclose(compute_errors(track, flight)[-1], [5, -3], atol=0.15)
    assert compute_geodetic_error(track, flight) < 0.02


@pytest.mark.parametrize("topic", ["/drone/fix", "/base_station/fix"])
def test_a_static_fix_is_not_taken_as_the_drones(tmp_path, capsys, topic):
    def iter_messages():
        for stamp, name, message in Flight("generic", duration=3.5).iter_messages(create_message):
            if name == "/drone/fix":
                name, message.latitude, message.longitude = topic, 60.0, 10.0
            yield stamp, name, message

    assert np.isnan(replay_messages(tmp_path, iter_messages())["latitude"]).all()
    assert topic in capsys.readouterr().err


def test_a_bag_without_definitions_is_readable(tmp_path):
    path = write_bag(tmp_path / "bag", Flight("mavros", duration=0.1).iter_messages(create_message))
    connection = sqlite3.connect(next(path.glob("*.db3")))
    connection.execute("UPDATE message_definitions SET encoded_message_definition = ''")
    connection.commit()
    connection.close()
    bag = BagReader(path)
    (record,) = bag.iter_records(["/mavros/home_position/home"])
    assert bag.deserialize_record(record).geo.latitude == 60
