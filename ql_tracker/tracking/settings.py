"""The tracker's settings. Angles are in degrees."""

from dataclasses import dataclass

from ql_tracker.filtering.linearization import LINEARIZERS
from ql_tracker.settings import Settings, declare_setting


@dataclass(frozen=True)
class OdometrySettings(Settings):
    """The conventions and the error model of the drone's odometry."""

    twist_frame: str = declare_setting(
        "body", "Frame of the odometry's linear velocity", choices=("body", "world")
    )
    use_covariance: bool = declare_setting(
        True, "Use the odometry's valid variances instead of the configured stds", dynamic=True
    )
    position_std: tuple[float, ...] = declare_setting(
        (1.5, 1.5, 1.0),
        "Std of the odometry's x, y and z (m), where it reports none",
        minimum=0,
        maximum=100,
        dynamic=True,
    )
    attitude_std: tuple[float, ...] = declare_setting(
        (1.0, 1.0, 3.0),
        "Std of the odometry's attitude about x, y and z (°), where it reports none",
        minimum=0,
        maximum=30,
        dynamic=True,
    )
    velocity_std: float = declare_setting(
        0.3,
        "Std of the odometry's velocity (m/s), where it reports none",
        minimum=0.001,
        maximum=100,
        dynamic=True,
    )
    drift_time: float = declare_setting(
        30.0,
        "Correlation time of the odometry's drift (s)",
        minimum=0.01,
        maximum=1e5,
        dynamic=True,
    )
    white_share: float = declare_setting(
        0.01,
        "Minimum fraction of the odometry's variance that is white noise",
        minimum=1e-4,
        maximum=1,
        dynamic=True,
    )


@dataclass(frozen=True)
class MountSettings(Settings):
    """The camera's extrinsics."""

    position: tuple[float, ...] = declare_setting(
        (0.0, 0.0, 0.0),
        "Camera position: forward, left and up from the body's origin (m)",
        minimum=-100,
        maximum=100,
    )
    angles: tuple[float, ...] = declare_setting(
        (0.0, 90.0, 0.0),
        "Camera roll, pitch and yaw (°) from facing forward; a pitch of 90 is nadir",
        minimum=-360,
        maximum=360,
    )


@dataclass(frozen=True)
class GimbalSettings(Settings):
    """The conventions of a gimbal's attitude, which replaces the mount's angles."""

    frame: str = declare_setting(
        "none",
        "Reference frame of the gimbal's attitude; heading is level, with the body's yaw",
        choices=("none", "body", "heading", "world"),
    )
    ned: bool = declare_setting(
        False, "The gimbal's axes are forward-right-down, and its world yaw is from north"
    )


@dataclass(frozen=True)
class GroundSettings(Settings):
    """The prior of the terrain."""

    height: float = declare_setting(
        0.0,
        "The ground's z in the odometry's frame (m), where the flight starts",
        minimum=-1e4,
        maximum=1e4,
    )
    height_std: float = declare_setting(
        5.0, "Std of ground.height (m); 0 declares it exact", minimum=0, maximum=100, dynamic=True
    )
    slope_std: float = declare_setting(
        0.05, "Std of the ground's regional slope, per axis; 0 declares none", minimum=0, maximum=1
    )
    relief_std: float = declare_setting(
        1.0,
        "Std of the height of hills about 100 m wide (m); 0 declares none",
        minimum=0,
        maximum=100,
    )
    elevation_model: str = declare_setting(
        "", "Path of a GeoTIFF elevation model; it needs `datum` or the drone's fix"
    )
    elevation_datum: str = declare_setting(
        "auto",
        "takeoff puts the elevation model's surface at z = 0 at the odometry's origin; "
        "absolute takes its heights to have the datum's vertical reference",
        choices=("auto", "absolute", "takeoff"),
    )
    min_depression: float = declare_setting(
        5.0,
        "Rays less than this below the horizon are rejected (°)",
        minimum=0.5,
        maximum=89,
        dynamic=True,
    )


@dataclass(frozen=True)
class CalibrationSettings(Settings):
    """The priors of the self-calibration. A std of zero declares a value exact."""

    mount_correction: tuple[float, ...] = declare_setting(
        (0.0, 0.0, 0.0),
        "Rotation vector (°) in the optical frame, applied after the mount, TF or gimbal",
        minimum=-30,
        maximum=30,
    )
    mount_std: float = declare_setting(
        2.0, "Std of the camera's mounting angles (°), per axis", minimum=0, maximum=15
    )
    stamp_offset_std: float = declare_setting(
        0.08, "Std of detection.stamp_offset (s)", minimum=0, maximum=0.3
    )
    focal_error: float = declare_setting(
        0.0, "True focal length over CameraInfo's, minus one", minimum=-0.5, maximum=0.5
    )
    focal_std: float = declare_setting(
        0.015, "Std of calibration.focal_error", minimum=0, maximum=0.2
    )
    readout_time: float = declare_setting(
        0.0,
        "Rolling shutter: the last row's exposure minus the first's (s)",
        minimum=-0.1,
        maximum=0.1,
    )
    readout_time_std: float = declare_setting(
        0.015, "Std of calibration.readout_time (s)", minimum=0, maximum=0.1
    )


@dataclass(frozen=True)
class TargetSettings(Settings):
    """The target's height and dynamics."""

    height: float = declare_setting(
        0.0, "Height of the detected point above the ground (m)", minimum=-100, maximum=1000
    )
    motion: str = declare_setting(
        "manoeuvring",
        "The target's motion model; `linear` uses `target.transition` and `target.noise`",
        choices=("manoeuvring", "parked", "linear"),
    )
    speed: float = declare_setting(
        7.0, "Std of a new target's velocity (m/s)", minimum=0, maximum=300, dynamic=True
    )
    acceleration: float = declare_setting(
        1.9,
        "Std of the acceleration in an ordinary maneuver (m/s²)",
        minimum=0.01,
        maximum=100,
        dynamic=True,
    )
    transition: tuple[float, ...] = declare_setting(
        (1.0, 0.25, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0),
        "Row-major transition of the target's position, velocity and a third state, per axis",
        minimum=-100,
        maximum=100,
    )
    noise: tuple[float, ...] = declare_setting(
        (1.0, 1.0, 0.0), "Process noise variances of target.transition", minimum=0, maximum=1e6
    )


@dataclass(frozen=True)
class DroneSettings(Settings):
    """The drone's dynamics."""

    motion: str = declare_setting(
        "odometry",
        "`linear` filters the odometry again, by `drone.transition` and `drone.noise`",
        choices=("odometry", "linear"),
    )
    transition: tuple[float, ...] = declare_setting(
        (1.0, 0.25, 0.0, 1.0),
        "Row-major transition of the drone's position and velocity, per axis",
        minimum=-100,
        maximum=100,
    )
    noise: tuple[float, ...] = declare_setting(
        (1.0, 1.0), "Process noise variances of drone.transition", minimum=0, maximum=1e6
    )


@dataclass(frozen=True)
class DetectionSettings(Settings):
    """The timing and the error model of detections."""

    stamp_offset: float = declare_setting(
        0.0,
        "Added to image stamps to give the odometry's time (s)",
        minimum=-4e9,
        maximum=4e9,
        dynamic=True,
    )
    bias_share: float = declare_setting(
        0.6,
        "Persistent fraction of a detection's variance, excluding propagated noise",
        minimum=0,
        maximum=0.99,
        dynamic=True,
    )
    bias_time: float = declare_setting(
        1.0, "Correlation time of the detector's bias (s)", minimum=0.001, maximum=1e4, dynamic=True
    )
    flow_std: float = declare_setting(
        0.5,
        "Prior std of the ground's displacement between two images (px)",
        minimum=0.01,
        maximum=100,
        dynamic=True,
    )
    network: str = declare_setting("", "ONNX measurement model that replaces the projection")
    unknown_std: float = declare_setting(
        3.0,
        "Std of a detection whose covariance is zero (px)",
        minimum=1e-4,
        maximum=1e3,
        dynamic=True,
    )

    def shift_stamp(self, stamp: int) -> int:
        """Return an image's `stamp` on the odometry's clock."""
        return stamp + round(self.stamp_offset * 1e9)


@dataclass(frozen=True)
class TrackSettings(Settings):
    """Track management and target selection."""

    start_confidence: float = declare_setting(
        0.5,
        "Minimum mean confidence of a track that is selected automatically",
        minimum=0,
        maximum=1,
        dynamic=True,
    )
    timeout: float = declare_setting(
        5.0,
        "Time without a detection after which a track is deleted (s)",
        minimum=0.01,
        maximum=3600,
        dynamic=True,
    )
    parked_timeout: float = declare_setting(
        600.0,
        "Time for which a parked object outside the view is remembered (s)",
        minimum=0,
        maximum=1e5,
    )
    max_count: int = declare_setting(
        2000,
        "Maximum number of tracks; the weakest in excess are deleted",
        minimum=1,
        maximum=20000,
    )
    association: bool = declare_setting(
        True,
        "Associate by JPDA; if false, always use the best candidate",
        dynamic=True,
    )


@dataclass(frozen=True)
class TrackerSettings(Settings):
    """The fusion node's parameters."""

    filter: str = declare_setting(
        "quasilinear",
        "Linearization of the camera's projection",
        choices=tuple(LINEARIZERS),
        dynamic=True,
    )
    step: float = declare_setting(
        0.25, "Time step of the `linear` motion models (s)", minimum=0.001, maximum=100
    )
    reorder_window: float = declare_setting(
        0.5, "Maximum delay of an out-of-sequence message (s)", minimum=0, maximum=3
    )
    odometry: OdometrySettings = OdometrySettings()
    mount: MountSettings = MountSettings()
    gimbal: GimbalSettings = GimbalSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    ground: GroundSettings = GroundSettings()
    target: TargetSettings = TargetSettings()
    drone: DroneSettings = DroneSettings()
    detection: DetectionSettings = DetectionSettings()
    track: TrackSettings = TrackSettings()
