import warnings

import pytest

from ql_tracker.errors import InputError, InputWarning
from ql_tracker.settings import CONFIG_DIRECTORY, apply_overrides, read_parameters
from ql_tracker.sim.simulation import SimulatorSettings
from ql_tracker.tracking.settings import TrackerSettings

CLEAN = "fusion:\n  ros__parameters:\n    step: 0.001\n    track:\n      timeout: 2.0\n"
EXPECTED = apply_overrides(TrackerSettings(), {"step": 1e-3, "track.timeout": 2})


def build_block(pattern, *lines):
    return f"{pattern}:\n  ros__parameters:\n" + "".join(f"    {line}\n" for line in lines)


def load_settings(tmp_path, content, namespace=None):
    path = tmp_path / "a.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    values = read_parameters(path, "fusion", TrackerSettings, namespace)
    return apply_overrides(TrackerSettings(), values)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3").replace("2.0", "2"),
        CLEAN.replace("track:\n      ", "track."),
        CLEAN.replace("fusion:", "/**:"),
        CLEAN.replace("fusion:", "/uav1/fusion:"),
        CLEAN + "    filter: Quasilinear\n",
        CLEAN + "    mount:\n      # angles: [0, 45, 0]\ndetector:\n  ros__parameters:\n",
        "other:\n  ros__parameters: &shared\n    step: 0.001\n"
        + build_block("fusion", "<<: *shared", "track.timeout: 2"),
    ],
)
def test_formatting_does_not_change_the_values(tmp_path, content):
    assert load_settings(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        build_block("fusion", "step: 0.001") + build_block("fusion", "track.timeout: 2"),
        CLEAN + "    track:\n      association: true\n",
        build_block("fusion", "step: 0.001") + "---\n" + build_block("/**", "track.timeout: 2"),
    ],
)
def test_repeated_keys_merge(tmp_path, content):
    assert load_settings(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    "extra",
    [
        build_block("camera_driver", "fps: 30"),
        build_block("yolo_detector", "model: yolo.pt", "threshold: 0.5"),
        build_block("/mavros/**", "frame_id: map"),
        build_block("/**", "robot_name: uav", "use_sim_time: true", "model: aerial"),
        "    start_type_description_service: true\n    qos_overrides:\n"
        "      /parameter_events:\n        publisher:\n          depth: 1000\n",
    ],
)
def test_other_nodes_parameters_are_accepted(tmp_path, extra):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load_settings(tmp_path, CLEAN + extra) == EXPECTED


def test_namespace_selects_the_block(tmp_path):
    content = build_block("/uav1/fusion", "step: 1") + build_block("/uav2/fusion", "step: 2")
    assert load_settings(tmp_path, content, "uav1").step == 1
    assert load_settings(tmp_path, content, "/uav2").step == 2
    with pytest.raises(InputError, match="namespaces /uav1, /uav2"):
        load_settings(tmp_path, content)


@pytest.mark.parametrize("pattern", ["fusion", "/uav2/fusion", "fusion_node", "/*", "tracker"])
def test_block_that_misses_the_node_is_reported(tmp_path, pattern):
    with pytest.warns(InputWarning, match="to the node /uav1/fusion"):
        assert load_settings(tmp_path, build_block(pattern, "step: 1"), "uav1") == TrackerSettings()


def test_misspelled_shared_parameter_is_reported(tmp_path):
    with pytest.warns(InputWarning, match=r"did you mean 'track\.timeout'"):
        load_settings(tmp_path, build_block("/**", "track.timout: 1"))


def test_value_equal_to_the_default_counts_as_given(tmp_path):
    settings = load_settings(tmp_path, build_block("fusion", "mount.angles: [0, 90, 0]"))
    assert settings == TrackerSettings()
    assert settings.is_given("mount") and settings.mount.is_given("angles")
    assert not (settings.is_given("gimbal") or settings.mount.is_given("position"))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (CLEAN.replace("timeout", "timout"), "did you mean 'track.timeout'"),
        (CLEAN.replace("fusion", "fusoin"), "did you mean 'fusion'"),
        (CLEAN.replace("ros__", "ros_"), "ros__parameters"),
        (CLEAN.replace("2.0", "-1"), "track.timeout must be at least"),
        (CLEAN.replace("2.0", "2,5"), "must be a number"),
        (CLEAN.replace("2.0", ".nan"), "must be a number"),
        (CLEAN.replace("step: 0.001", "filter: kalman"), "one of quasilinear"),
        (CLEAN.replace("step: 0.001", "mount.angles: [0, 90]"), "list of 3"),
        (CLEAN.replace("step: 0.001", "mount: 45"), "such as mount.position"),
        (CLEAN.replace("  ros", "\tros"), "cannot read"),
    ],
)
def test_error_names_its_cause_in_one_line(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message) as error:
        load_settings(tmp_path, content)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("node_name", "cls"), [("simulator", SimulatorSettings), ("fusion", TrackerSettings)]
)
def test_aerial_file_equals_the_defaults(node_name, cls):
    values = read_parameters(CONFIG_DIRECTORY / "aerial.yaml", node_name, cls)
    assert apply_overrides(cls(), values) == cls()
