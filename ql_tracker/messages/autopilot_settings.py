"""The settings of the inputs from an autopilot, and of the output to it."""

import re
from dataclasses import dataclass

from ql_tracker.errors import InputError
from ql_tracker.settings import Settings, declare_setting

CONNECTION_PATTERN = r"mavros|(udpin|udpout|tcp):[^:]+:\d{1,5}|/dev/[^,]+,\d+"


@dataclass(frozen=True)
class AutopilotSettings(Settings):
    """Where the drone's state comes from."""

    interface: str = declare_setting(
        "none",
        "The autopilot's topics to read in place of drone/odom: MAVROS's, or a firmware's own",
        choices=("none", "mavros", "px4", "ardupilot"),
    )
    prefix: str = declare_setting(
        "", "Namespace of the autopilot's topics; if empty, mavros, fmu or ap"
    )
    firmware: str = declare_setting(
        "auto",
        "The firmware behind MAVROS; auto reads the heartbeat on a MAVLink output.connection",
        choices=("auto", "px4", "ardupilot"),
    )
    gimbal: str = declare_setting(
        "auto",
        "Whether the camera is on the gimbal that the autopilot reports; auto assumes so unless "
        "mount.angles is given",
        choices=("auto", "use", "ignore"),
    )
    geoid_height: float = declare_setting(
        0.0,
        "Ellipsoidal minus mean-sea-level altitude (m), where the autopilot gives only one",
        minimum=-120,
        maximum=120,
    )


@dataclass(frozen=True)
class OutputSettings(Settings):
    """What is sent to the autopilot."""

    mode: str = declare_setting(
        "none",
        "Send the target to the autopilot as LANDING_TARGET or FOLLOW_TARGET",
        choices=("none", "landing", "follow"),
    )
    connection: str = declare_setting(
        "mavros",
        "mavros, or a MAVLink endpoint: udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or "
        "/dev/DEVICE,BAUD",
    )
    system_id: int = declare_setting(
        200, "MAVLink system ID of the output; ArduPilot's FOLL_SYSID", minimum=1, maximum=254
    )
    mavros_uas: str = declare_setting("/uas1", "MAVROS's uas_url, for FOLLOW_TARGET")
    max_std_fraction: float = declare_setting(
        0.2,
        "The target is withheld while its horizontal std exceeds 0.3 m plus this fraction of "
        "its distance",
        minimum=0,
        maximum=10,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(CONNECTION_PATTERN, self.connection):
            raise InputError(
                "output.connection must be mavros, udpin:HOST:PORT, udpout:HOST:PORT, "
                f"tcp:HOST:PORT or /dev/DEVICE,BAUD; got {self.connection!r}"
            )
