"""Write a survey flight's photos and poses to a bag that `ql-tracker replay` can read.

    python benchmarks/real_flight.py DIRECTORY BAG --origin DJI_0033.JPG

DIRECTORY has photos capture_time straight down, and poses.csv with their DJI metadata.
"""

import argparse
import csv
from datetime import datetime, timezone
from pathlib import Path

import cv2
import numpy as np

from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.geometry.pose import quaternion_from_angles
from ql_tracker.io.bag_writer import open_bag
from ql_tracker.messages.camera_info import write_camera
from ql_tracker.messages.definitions import create_message
from ql_tracker.messages.fields import set_header, write_odometry
from ql_tracker.types import Odometry


def write_flight(directory, bag, origin, focal_length):
    with (directory / "poses.csv").open() as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    datum = Datum(float(rows[origin]["lat"]), float(rows[origin]["lon"]))
    with open_bag(bag) as write:
        for name, row in rows.items():
            capture_time = datetime.strptime(row["exif_time"], "%Y:%m:%d %H:%M:%S")
            stamp = int(capture_time.replace(tzinfo=timezone.utc).timestamp()) * 10**9
            geodetic_position = np.array(
                [float(row[key]) for key in ("lat", "lon", "RelativeAltitude")]
            )
            # The gimbal substitutes for the body: level, with the image's top towards the nose.
            pitch = -np.radians(float(row["GimbalPitchDegree"]) + 90)
            yaw = np.radians(90 - float(row["GimbalYawDegree"]))
            pose = Odometry(
                stamp, datum.to_world(geodetic_position), quaternion_from_angles(0, pitch, yaw)
            )

            odometry, fix, info, image = (
                set_header(create_message(type_name), stamp, frame)
                for type_name, frame in (
                    ("nav_msgs/msg/Odometry", "map"),
                    ("sensor_msgs/msg/NavSatFix", "base_link"),
                    ("sensor_msgs/msg/CameraInfo", "camera"),
                    ("sensor_msgs/msg/CompressedImage", "camera"),
                )
            )
            write_odometry(odometry, pose)
            fix.latitude, fix.longitude, fix.altitude = geodetic_position
            image.format, image.data = "jpeg", np.fromfile(directory / name, np.uint8)
            height, width = cv2.imdecode(image.data, cv2.IMREAD_GRAYSCALE).shape
            write_camera(info, Camera.from_focal_length(width, height, focal_length))
            write("/drone/odom", stamp, odometry)
            write("/drone/fix", stamp + 1, fix)
            write("/camera/camera_info", stamp + 2, info)
            write("/camera/image_raw/compressed", stamp + 3, image)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("bag", type=Path)
    parser.add_argument("--origin", required=True, help="The photo above the world's origin")
    parser.add_argument("--focal", dest="focal_length", type=float, default=932.0, help="In pixels")
    write_flight(**vars(parser.parse_args()))
