"""The fusion node's settings."""

import re
from dataclasses import dataclass

from ql_tracker.errors import InputError
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.messages.autopilot_settings import AutopilotSettings, OutputSettings
from ql_tracker.settings import declare_setting
from ql_tracker.tracking.settings import TrackerSettings


@dataclass(frozen=True)
class FusionSettings(TrackerSettings):
    """The tracker's settings, and those of its input and output messages."""

    rectified: bool = declare_setting(
        False, "The images are rectified, as image_rect is, so P and R describe them"
    )
    camera_info_frame: str = declare_setting(
        "", "Frame ID of the CameraInfo to use, where it differs from the images'"
    )
    max_principal_offset: float = declare_setting(
        0.15,
        "A principal point further than this fraction of the image's size from its center, "
        "on both axes, marks a calibration of another resolution",
        minimum=0.01,
        maximum=100,
    )
    detections_scale: tuple[float, ...] = declare_setting(
        (1.0, 1.0),
        "Image pixels per unit of x and y in the boxes on `detections`",
        minimum=1e-3,
        maximum=1e5,
    )
    detections_classes: str = declare_setting(
        "", "Comma-separated class IDs to take from `detections`; empty for all"
    )
    use_tf: bool = declare_setting(
        True, "Unless a `mount` parameter is given, take the mount from TF where TF has the camera"
    )
    drones: str = declare_setting(
        "", "Namespaces of several drones to fuse, as a list or separated by commas"
    )
    calibration_output: str = declare_setting(
        "calibration.yaml", "The file that the service calibration/save writes", dynamic=True
    )
    datum: tuple[float, ...] = declare_setting(
        (0.0, 0.0, 0.0),
        "Latitude, longitude (°) and ellipsoid height (m) of the odometry's origin, used while "
        "the drone sends no global position; zeros for none",
        dynamic=True,
    )
    autopilot: AutopilotSettings = AutopilotSettings()  # noqa: RUF009
    output: OutputSettings = OutputSettings()  # noqa: RUF009

    def __post_init__(self) -> None:
        super().__post_init__()
        if abs(self.datum[0]) > 90 or abs(self.datum[1]) > 180:
            raise InputError(f"datum must start with a latitude and a longitude, not {self.datum}")

        names = self.drone_namespaces
        if len(set(names)) < len(names) or not all(
            re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", n) for n in names
        ):
            raise InputError(f"drones must be distinct ROS namespaces, not {self.drones!r}")

    @property
    def drone_namespaces(self) -> list[str]:
        """The names in `drones`; empty for a single drone in the node's own namespace."""
        return [name.rstrip("/") for name in self.drones.replace(",", " ").split()]

    @property
    def origin(self) -> Datum | None:
        """The datum; None if it is not set."""
        return Datum(*self.datum) if any(self.datum) else None

    @property
    def mount_from_tf(self) -> bool:
        """Whether the extrinsics come from TF, where it has the camera."""
        return self.use_tf and not self.is_given("mount")
