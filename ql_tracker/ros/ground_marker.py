"""The simulator's ground as an rviz marker."""

import array
import itertools
import math

import cv2
import numpy as np
from visualization_msgs.msg import Marker, UVCoordinate

from ql_tracker.messages.fields import write_vector
from ql_tracker.ros.markers import build_color, build_points
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.sim.relief import LEVEL_GROUND, Relief

GROUND_RADIUS = 400.0
"""Meters from the origin to which the ground is drawn."""
MAX_TEXTURE_SIDE = 2048
RELIEF_CELLS_PER_SIDE = 84
"""The resolution of the mesh of uneven ground."""


def build_ground_marker(ground: GroundTexture, relief: Relief, frame: str) -> Marker:
    """Return the ground as textured tiles. Publish it once: rviz darkens it on each message."""
    texture = ground.image
    if texture.ndim == 2:
        texture = cv2.cvtColor(
            (128 + 40 * texture).clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB
        )
    size = [min(side, MAX_TEXTURE_SIDE) for side in texture.shape[1::-1]]
    texture = cv2.cvtColor(
        cv2.resize(texture, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR
    )

    texture = cv2.convertScaleAbs(texture, alpha=1.5)  # rviz lights it at about half.

    marker = Marker(type=Marker.TRIANGLE_LIST, ns="ground", color=build_color(1, 1, 1))
    marker.header.frame_id = frame
    write_vector(marker.scale, np.ones(3))
    marker.texture_resource = "embedded://ground.jpeg"
    marker.texture.format = "jpeg"  # Any other spelling aborts rviz.
    marker.texture.data = array.array("B", cv2.imencode(".jpg", texture)[1].tobytes())
    tile_radius = min(math.ceil(GROUND_RADIUS / ground.extent.min()), 10)
    cells_per_tile = 1
    if relief is not LEVEL_GROUND:
        cells_per_tile = max(1, RELIEF_CELLS_PER_SIDE // (2 * tile_radius + 1))
    indices = range(-tile_radius * cells_per_tile, (tile_radius + 1) * cells_per_tile)
    cells = np.array(list(itertools.product(indices, repeat=2)))
    square = [(0, 0), (1, 0), (1, 1), (0, 0), (1, 1), (0, 1)]
    corners = (cells[:, None] + square).reshape(-1, 2) / cells_per_tile
    # Just below the ellipse and the paths, to avoid z-fighting.
    points = relief.lift_points((corners - 0.5) * ground.extent) - [0, 0, 0.1]
    marker.points = build_points(points)
    mirrored = 1 - np.abs(corners % 2 - 1)
    marker.uv_coordinates = [UVCoordinate(u=u, v=1 - v) for u, v in mirrored.tolist()]
    return marker
