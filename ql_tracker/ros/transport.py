"""Selects the Fast DDS profile for large images, unless the user has a profile of their own."""

import os
from collections.abc import MutableMapping
from importlib import metadata
from pathlib import Path

from ql_tracker.settings import CONFIG_DIRECTORY

FAST_DDS_2_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
FAST_DDS_3_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
PROFILE_NAMES = ("fastdds.xml", "fastdds_localhost.xml", "fastdds3.xml")
WORKING_DIRECTORY_PROFILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
KILTED_RCLPY_VERSION = 9


def select_profile(environment: MutableMapping[str, str] = os.environ) -> tuple[str, Path]:
    """Return the variable that this Fast DDS reads, and our profile for it."""
    if uses_fast_dds_3(environment):
        return FAST_DDS_3_VARIABLE, (CONFIG_DIRECTORY / "fastdds3.xml").resolve()
    is_localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1"
    name = "fastdds_localhost.xml" if is_localhost_only else "fastdds.xml"
    return FAST_DDS_2_VARIABLE, (CONFIG_DIRECTORY / name).resolve()


def configure_transport(environment: MutableMapping[str, str] = os.environ) -> None:
    """Set the profile variable. One that names another of our profiles is corrected."""
    shipped = {(CONFIG_DIRECTORY / name).read_bytes() for name in PROFILE_NAMES}
    for variable in (FAST_DDS_2_VARIABLE, FAST_DDS_3_VARIABLE):
        path = Path(environment.get(variable, ""))
        if path.is_file() and path.read_bytes() in shipped:
            del environment[variable]
    own_variables = FAST_DDS_2_VARIABLE, FAST_DDS_3_VARIABLE, "FASTDDS_BUILTIN_TRANSPORTS"
    has_own_profile = any(variable in environment for variable in own_variables) or any(
        Path(name).is_file() for name in WORKING_DIRECTORY_PROFILES
    )
    if not has_own_profile:
        variable, path = select_profile(environment)
        environment[variable] = str(path)


def uses_fast_dds_3(environment: MutableMapping[str, str]) -> bool:
    """Whether ROS is Kilted or later."""
    try:
        return int(metadata.version("rclpy").split(".")[0]) >= KILTED_RCLPY_VERSION
    except metadata.PackageNotFoundError:
        return environment.get("ROS_DISTRO", "") >= "kilted"


if __name__ == "__main__":
    variables = dict(os.environ)
    configure_transport(variables)
    print(*(f"{name}={value}" for name, value in variables.items() - os.environ.items()))
