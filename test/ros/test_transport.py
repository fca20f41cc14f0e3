"""The choice of the Fast DDS profile."""

import re

import pytest

from ql_tracker.ros import transport
from ql_tracker.ros.transport import FAST_DDS_2_VARIABLE, FAST_DDS_3_VARIABLE, configure_transport
from ql_tracker.settings import CONFIG_DIRECTORY


@pytest.mark.parametrize(
    ("rclpy_version", "environment", "variable", "name"),
    [
        ("7.1.6", {}, FAST_DDS_2_VARIABLE, "fastdds.xml"),
        ("3.3.9", {"ROS_LOCALHOST_ONLY": "1"}, FAST_DDS_2_VARIABLE, "fastdds_localhost.xml"),
        ("10.0.1", {}, FAST_DDS_3_VARIABLE, "fastdds3.xml"),
    ],
)
@pytest.mark.parametrize("has_exported_profile", [False, True])
def test_profile_suits_the_distribution(
    monkeypatch, rclpy_version, environment, variable, name, has_exported_profile
):
    monkeypatch.setattr(transport.metadata, "version", lambda _: rclpy_version)
    actual = dict(environment)
    if has_exported_profile:
        actual[FAST_DDS_2_VARIABLE] = str(CONFIG_DIRECTORY / "fastdds.xml")
    configure_transport(actual)
    assert actual == {**environment, variable: str((CONFIG_DIRECTORY / name).resolve())}


@pytest.mark.parametrize("variable", [FAST_DDS_2_VARIABLE, FAST_DDS_3_VARIABLE, None])
def test_the_users_profile_is_kept(tmp_path, monkeypatch, variable):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / ("own.xml" if variable else "DEFAULT_FASTRTPS_PROFILES.xml")
    path.write_text("<profiles/>")
    expected = {variable: str(path)} if variable else {}
    configure_transport(actual := dict(expected))
    assert actual == expected


def test_profiles_agree_and_the_localhost_one_opens_no_interface():
    texts = {name: (CONFIG_DIRECTORY / name).read_text() for name in transport.PROFILE_NAMES}
    pattern = r"<(?:segment_size|port_queue_capacity|healthy_check_timeout_ms|nanosec)>\d+"
    assert len({tuple(re.findall(pattern, text)) for text in texts.values()}) == 1
    assert re.findall(r"<type>(\w+)", texts["fastdds_localhost.xml"]) == ["SHM"]
