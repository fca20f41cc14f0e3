"""One flight over a parked target, as the messages of each autopilot interface.

The frames are converted with SciPy, and the projections are the firmwares' forward formulas, so
that nothing here shares code with the conversions under test.
"""

import csv
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from rosbags import typesys
from rosbags.rosbag2 import Writer
from scipy.optimize import fsolve
from scipy.spatial.transform import Rotation

from ql_tracker.cli.main import main
from ql_tracker.geometry.camera import Camera
from ql_tracker.messages import definitions
from ql_tracker.messages.autopilot_definitions import AUTOPILOT_DEFINITIONS
from ql_tracker.messages.camera_info import write_camera
from ql_tracker.messages.fields import set_header, write_quaternion, write_vector

EPOCH_NS = 1_800_000_000 * 10**9
GEOID_HEIGHT, ORIGIN_AMSL = 47.0, 400.0
CAMERA = Camera.from_focal_length(640, 480, 460.0)
ENU_FROM_NED = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1.0]])
FLU_FROM_FRD = np.diag([1, -1, -1.0])
FRD_FROM_OPTICAL = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0.0]])
# Only the fields that are read: a bag carries the definitions that it was written with.
REDUCED_DEFINITIONS = {
    "px4_msgs/msg/VehicleLocalPosition": "uint64 timestamp_sample, bool xy_valid, bool z_valid, "
    "bool dist_bottom_valid, float32 dist_bottom, uint8 dist_bottom_sensor_bitfield",
    "px4_msgs/msg/SensorGps": "uint64 timestamp, uint8 fix_type, float32 eph, float32 epv",
    "px4_msgs/msg/HomePosition": "uint64 timestamp, float32 x, float32 y, float32 z, "
    "bool valid_lpos, bool manual_home",
    "px4_msgs/msg/GimbalDeviceAttitudeStatus": "uint64 timestamp, uint16 device_flags, "
    "float32[4] q",
}


def project_px4(origin, latitude, longitude):
    (lat0, lon0), (lat, lon) = np.radians(origin), np.radians([latitude, longitude])
    east = math.cos(lat) * math.sin(lon - lon0)
    north = math.cos(lat0) * math.sin(lat) - math.sin(lat0) * math.cos(lat) * math.cos(lon - lon0)
    return 6371000 * np.array([east, north]) / np.sinc(math.asin(math.hypot(east, north)) / math.pi)


def project_ardupilot(origin, latitude, longitude):
    scale = math.cos(math.radians(latitude + origin[0]) / 2)
    return 111318.845 * np.array([(longitude - origin[1]) * scale, latitude - origin[0]])


PROJECT = {"px4": project_px4, "ardupilot": project_ardupilot}


@dataclass
class Flight:
    """A drone that circles 30 m above the ground, `center` meters from the origin."""

    interface: str
    firmware: str = "ardupilot"
    origin: tuple = (60.0, 10.0)
    center: tuple = (4000.0, 3000.0)
    duration: float = 2.0
    ground_height: float = 0.0
    gimbal_flags: int | None = None
    has_rangefinder: bool = False
    has_home: bool = True
    position_period: int = 1
    """In attitude samples."""
    clock_offset: int = 0
    epoch: int = EPOCH_NS

    @property
    def target(self):
        return np.array([self.center[0] + 7, self.center[1] - 6, self.ground_height])

    def get_gnss_error(self, time):
        """Return the position's error (3,) and the receiver's reported std."""
        return np.zeros(3), 0.014

    def get_reset(self, time):
        """Return the estimator's accumulated step (3,) and its reset counter."""
        return np.zeros(3), 0

    def get_true_state(self, time):
        """Return position, velocity (ENU), and the FRD body and FRD camera in NED."""
        phase = np.array([math.cos(time), math.sin(time), 0])
        position = np.array([*self.center, self.ground_height + 30]) + 3 * phase
        yaw = 1.0 + 0.2 * time
        body = Rotation.from_euler("ZYX", [yaw, 0.1 * math.sin(4 * time), 0.1 * math.cos(3 * time)])
        camera = body * Rotation.from_euler("Y", -math.pi / 2)
        if self.gimbal_flags is not None:
            camera = Rotation.from_euler("ZY", [yaw + 0.5, -1.35])
        return position, 3 * np.array([-phase[1], phase[0], 0]), body, camera

    def compute_coordinates(self, point):
        def compute_residual(offset):
            return PROJECT[self.firmware](self.origin, *(self.origin + offset * 1e-5)) - point[:2]

        return (self.origin + 1e-5 * fsolve(compute_residual, point[1::-1] + 1.0)).tolist()

    def iter_messages(self, create):
        """Yield arrival stamp, topic and message; `create` makes a message of a type name."""
        for index in range(round(self.duration * 50)):
            time, stamp = index / 50, self.epoch + index * 20_000_000
            convert = getattr(self, f"_iter_{self.interface}")
            for topic, message in convert(create, index, time, stamp + self.clock_offset):
                yield stamp, topic, message
            if index % 5 == 0:
                for topic, message in self._iter_camera(create, time, stamp):
                    yield stamp, topic, message

    def _iter_camera(self, create, time, stamp):
        info = set_header(create("sensor_msgs/msg/CameraInfo"), stamp, "camera")
        write_camera(info, CAMERA)
        yield "/camera/camera_info", info
        position, _, _, camera = self.get_true_state(time)
        ray = (self.target - position) @ ENU_FROM_NED @ camera.as_matrix() @ FRD_FROM_OPTICAL
        detection = set_header(create("ql_tracker_msgs/msg/PixelDetection"), stamp, "camera")
        detection.pixel[:] = CAMERA.project(ray)
        detection.covariance[:], detection.confidence = [0.25, 0, 0, 0.25], 0.99
        yield "/target/detection", detection

    def _get_estimate(self, time):
        position, velocity, body, _ = self.get_true_state(time)
        position = position + self.get_gnss_error(time)[0] + self.get_reset(time)[0]
        flu = Rotation.from_matrix(ENU_FROM_NED @ body.as_matrix() @ FLU_FROM_FRD)
        return position, velocity, body, flu

    def _get_gimbal_quaternion(self, time):
        _, _, body, camera = self.get_true_state(time)
        if self.gimbal_flags in (0, 32, 48):
            camera = Rotation.from_euler("Z", -body.as_euler("ZYX")[0]) * camera
        return camera.as_quat()

    def _build_fix(self, create, time, stamp):
        position = self._get_estimate(time)[0]
        fix = set_header(create("sensor_msgs/msg/NavSatFix"), stamp, "base_link")
        fix.latitude, fix.longitude = (round(v, 7) for v in self.compute_coordinates(position))
        fix.altitude = float(ORIGIN_AMSL + GEOID_HEIGHT + position[2])
        fix.position_covariance[::4] = self.get_gnss_error(time)[1] ** 2
        fix.position_covariance_type, fix.status.status = 2, 0
        return fix

    def _build_odometry(self, create, time, stamp, attitude_age=0.0):
        position, velocity, *_ = self._get_estimate(time)
        attitude = self._get_estimate(time - attitude_age)[3]
        odometry = set_header(create("nav_msgs/msg/Odometry"), stamp, "map")
        odometry.child_frame_id = "base_link"
        write_vector(odometry.pose.pose.position, position)
        write_quaternion(odometry.pose.pose.orientation, attitude.as_quat())
        write_vector(odometry.twist.twist.linear, attitude.inv().apply(velocity))
        return odometry

    def _iter_generic(self, create, index, time, stamp):
        yield "/drone/odom", self._build_odometry(create, time, stamp)
        if index % 5 == 0:
            yield "/drone/fix", self._build_fix(create, time, stamp)

    def _iter_mavros(self, create, index, time, stamp):
        attitude = self._get_estimate(time)[3]
        imu = set_header(create("sensor_msgs/msg/Imu"), stamp, "base_link")
        write_quaternion(imu.orientation, attitude.as_quat())
        yield "/mavros/imu/data", imu
        if index % self.position_period == 0:
            yield "/mavros/local_position/odom", self._build_odometry(create, time, stamp, 0.05)
        if index % 5:
            return
        fix = self._build_fix(create, time, stamp)
        yield "/mavros/global_position/global", fix
        yield "/mavros/global_position/raw/fix", fix
        raw = set_header(create("mavros_msgs/msg/GPSRAW"), stamp, "")
        raw.alt = round(1000 * (fix.altitude - GEOID_HEIGHT))
        yield "/mavros/gpsstatus/gps1/raw", raw
        if self.has_home:
            home = set_header(create("mavros_msgs/msg/HomePosition"), stamp, "")
            home.geo.latitude, home.geo.longitude = self.origin
            home.position.z = self.ground_height
            yield "/mavros/home_position/home", home
        if self.gimbal_flags is not None:
            gimbal = set_header(create("mavros_msgs/msg/GimbalDeviceAttitudeStatus"), stamp, "")
            gimbal.flags = self.gimbal_flags
            write_quaternion(gimbal.q, self._get_gimbal_quaternion(time))
            yield "/mavros/gimbal_control/device/attitude_status", gimbal
        if self.has_rangefinder:
            distance = set_header(create("sensor_msgs/msg/Range"), stamp, "lidar")
            distance.range, distance.max_range = float(30 / attitude.as_matrix()[2, 2]), 100.0
            yield "/mavros/rangefinder_pub", distance

    def _iter_px4(self, create, index, time, stamp):
        def create_px4(name, **values):
            message = create(f"px4_msgs/msg/{name}")
            for field in ("timestamp", "timestamp_sample"):
                if hasattr(message, field):
                    setattr(message, field, stamp // 1000)
            for field, value in values.items():
                setattr(message, field, np.float32(value) if np.ndim(value) else value)
            return message

        position, velocity, body, _ = self._get_estimate(time)
        std = self.get_gnss_error(time)[1]
        yield (
            "/fmu/out/vehicle_odometry",
            create_px4(
                "VehicleOdometry",
                pose_frame=1,
                velocity_frame=1,
                position=ENU_FROM_NED @ position,
                velocity=ENU_FROM_NED @ velocity,
                q=np.roll(body.as_quat(), 1),
                position_variance=[(std / 4) ** 2] * 3,
                orientation_variance=[1e-6] * 3,
                velocity_variance=[1e-3] * 3,
                reset_counter=self.get_reset(time)[1],
            ),
        )
        if index % 5:
            return
        (lat, lon), amsl = self.compute_coordinates(position), float(ORIGIN_AMSL + position[2])
        yield (
            "/fmu/out/vehicle_global_position",
            create_px4(
                "VehicleGlobalPosition",
                lat=lat,
                lon=lon,
                alt=amsl,
                alt_ellipsoid=amsl + GEOID_HEIGHT,
                lat_lon_valid=True,
                alt_valid=True,
            ),
        )
        yield "/fmu/out/vehicle_gps_position", create_px4("SensorGps", fix_type=3, eph=std, epv=std)
        yield (
            "/fmu/out/vehicle_local_position_v1",
            create_px4(
                "VehicleLocalPosition",
                xy_valid=True,
                z_valid=True,
                dist_bottom_valid=self.has_rangefinder,
                dist_bottom=30.0,
                dist_bottom_sensor_bitfield=1,
            ),
        )
        if self.has_home:
            home = create_px4("HomePosition", z=-self.ground_height, valid_lpos=True)
            yield "/fmu/out/home_position_v1", home
        if self.gimbal_flags is not None:
            yield (
                "/fmu/out/gimbal_device_attitude_status",
                create_px4(
                    "GimbalDeviceAttitudeStatus",
                    device_flags=self.gimbal_flags,
                    q=np.roll(self._get_gimbal_quaternion(time), 1),
                ),
            )

    def _iter_ardupilot(self, create, index, time, stamp):
        position, velocity, _, attitude = self._get_estimate(time)
        twist = set_header(create("geometry_msgs/msg/TwistStamped"), stamp, "base_link")
        write_vector(twist.twist.linear, velocity)
        yield "/ap/twist/filtered", twist
        pose = set_header(create("geometry_msgs/msg/PoseStamped"), stamp, "base_link")
        write_vector(pose.pose.position, position)
        write_quaternion(pose.pose.orientation, attitude.as_quat())
        yield "/ap/pose/filtered", pose
        if index % 5 == 0:
            fix = self._build_fix(create, time, stamp)
            yield "/ap/navsat", fix
            geopose = set_header(create("geographic_msgs/msg/GeoPoseStamped"), stamp, "base_link")
            point = geopose.pose.position
            point.latitude, point.longitude = fix.latitude, fix.longitude
            point.altitude = fix.altitude - GEOID_HEIGHT
            yield "/ap/geopose/filtered", geopose


@cache
def get_typestore():
    typestore = definitions.get_typestore.__wrapped__()
    for name, fields in (AUTOPILOT_DEFINITIONS | REDUCED_DEFINITIONS).items():
        typestore.register(typesys.get_types_from_msg(fields.replace(", ", "\n"), name))
    return typestore


def create_message(type_name):
    return definitions.create_message(type_name, get_typestore())


def write_bag(path, messages):
    typestore, connections = get_typestore(), {}
    with Writer(path, version=8) as writer:
        for stamp, topic, message in messages:
            name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=typestore)
            if name.endswith("CameraInfo"):
                message.d = np.array(message.d)
            writer.write(connections[topic], stamp, typestore.serialize_cdr(message, name))
    return path


def replay_messages(directory, messages, *options):
    """Run `ql-tracker replay`, and return the columns of track.csv."""
    bag_path = write_bag(directory / "bag", messages)
    assert main(["replay", str(bag_path), "--out", str(directory / "out"), *options]) == 0
    with (directory / "out/track.csv").open() as file:
        rows = list(csv.DictReader(file))
    names = rows[0].keys() - {"status"}
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in names}
