"""The messages that simulated drones send, live or into a bag."""

import heapq
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.messages.camera_info import write_camera
from ql_tracker.messages.fields import set_header, write_odometry, write_vector
from ql_tracker.messages.images import write_image
from ql_tracker.sim.ground_truth import Frame
from ql_tracker.sim.simulation import Simulation
from ql_tracker.types import Odometry

WORLD_FRAME, BODY_FRAME, OPTICAL_FRAME = "odom", "base_link", "camera_optical"
TRUTH_TOPIC, FIX_TOPIC = "sim/target", "drone/fix"
TOPIC_TYPES = {
    "drone/odom": "nav_msgs/msg/Odometry",
    "camera/camera_info": "sensor_msgs/msg/CameraInfo",
    "camera/image_raw": "sensor_msgs/msg/Image",
    TRUTH_TOPIC: "geometry_msgs/msg/PoseStamped",
    FIX_TOPIC: "sensor_msgs/msg/NavSatFix",
}
WORLD_DATUM = Datum(47.0, 8.0, 500.0)
FIX_INTERVAL_NS = 200_000_000


class DroneEvent(NamedTuple):
    """An event on its drone's clock and in its odometry frame."""

    arrival_stamp: int
    """Nanoseconds from the flight's start, on the world's clock."""
    prefix: str
    """Of the drone's topics and frame IDs."""
    event: Odometry | Frame
    has_truth: bool = True
    geodetic_position: Array | None = None
    """Published as a fix, which ties the odometry of several drones together."""


def get_prefixes(drone_count: int) -> list[str]:
    """Return each drone's namespace and a slash; a single drone has none."""
    return [f"drone{index + 1}/" for index in range(drone_count)] if drone_count > 1 else [""]


def iter_drone_events(first: Simulation, frame_count: int | None = None) -> Iterator[DroneEvent]:
    """Yield the events of every drone of `first`'s episode, in order of arrival."""

    def iter_events(index: int, prefix: str) -> Iterator[DroneEvent]:
        simulation = Simulation(first.settings, first.episode, index) if index else first
        simulation.ground = first.ground
        for event in simulation.events(frame_count):
            arrival_stamp, geodetic = event.stamp, None
            if isinstance(event, Frame):
                arrival_stamp = event.arrival_stamp
            elif prefix and event.stamp % FIX_INTERVAL_NS == 0:
                geodetic = WORLD_DATUM.to_geodetic(event.position)
            local_event = simulation.to_drone_frame(event)  # type: ignore[type-var]
            yield DroneEvent(arrival_stamp, prefix, local_event, index == 0, geodetic)

    streams = [iter_events(*pair) for pair in enumerate(get_prefixes(first.settings.drones))]
    return heapq.merge(*streams, key=lambda each: each.arrival_stamp)


def build_drone_messages(
    drone_event: DroneEvent, camera: Camera, epoch: int, create_message: Callable[[str], Any]
) -> Iterator[tuple[str, Any]]:
    """Yield the topics and messages of one event in a flight that began at `epoch` nanoseconds.

    `create_message` returns an empty message for a key of `TOPIC_TYPES`.
    """
    _, prefix, event, has_truth, geodetic = drone_event

    def create_stamped(topic: str, frame: str) -> Any:
        return set_header(create_message(topic), epoch + event.stamp, prefix + frame)

    if isinstance(event, Odometry):
        odometry = create_stamped("drone/odom", WORLD_FRAME)
        odometry.child_frame_id = prefix + BODY_FRAME
        write_odometry(odometry, event)
        yield f"{prefix}drone/odom", odometry
        if geodetic is not None:
            fix = create_stamped(FIX_TOPIC, BODY_FRAME)
            fix.status.status = 0
            fix.latitude, fix.longitude, fix.altitude = geodetic.tolist()
            yield prefix + FIX_TOPIC, fix
        return
    info = create_stamped("camera/camera_info", OPTICAL_FRAME)
    write_camera(info, camera)
    yield f"{prefix}camera/camera_info", info
    if has_truth:
        truth = create_stamped(TRUTH_TOPIC, WORLD_FRAME)
        write_vector(truth.pose.position, event.target)
        truth.pose.orientation.w = 1.0
        yield TRUTH_TOPIC, truth
    image = create_stamped("camera/image_raw", OPTICAL_FRAME)
    write_image(image, event.image)
    yield f"{prefix}camera/image_raw", image
