"""Renders the ground and the objects on it, before sensor noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.sim.ground_truth import PlanarPose
from ql_tracker.sim.relief import LEVEL_GROUND, Relief
from ql_tracker.sim.sprites import Sprite

RAY_GRID_STRIDE_PX = 4
"""Rays meet the relief on a grid of this spacing; interpolation adds under 0.05 px of error."""

_SQUARE = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])


class SurfaceLayer(NamedTuple):
    """A partial surface parallel to the ground, such as tree crowns, roofs or flowing water."""

    texture: GroundTexture
    mask: GroundTexture
    """uint8; the layer exists where this exceeds 127."""
    height: float = 0.0
    """Above the ground, m. A layer with a positive height occludes objects."""
    velocity: tuple[float, float] = (0.0, 0.0)
    """Of the texture, m/s. The mask is static."""


class Scene(NamedTuple):
    """The static part of the world."""

    ground: GroundTexture
    relief: Relief = LEVEL_GROUND
    layers: Sequence[SurfaceLayer] = ()
    """In order of increasing height."""


class CameraMotion(NamedTuple):
    """The optical frame's pose at the middle row's exposure, and its time derivative."""

    time: float
    pose: Pose
    velocity: Array
    rotation_rate: Array
    """(3, 3), the derivative of `pose.rotation`."""

    def extrapolate_pose(self, interval: float) -> Pose:
        """Return the pose `interval` seconds later, to first order."""
        position, rotation = self.pose
        return Pose(position + interval * self.velocity, rotation + interval * self.rotation_rate)


class Renderer:
    """Renders at `supersampling` times the camera's resolution, blurs, and downsamples."""

    def __init__(
        self, camera: Camera, supersampling: int, exposure_time: float, readout_time: float
    ) -> None:
        self.camera = camera
        self.supersampling = supersampling
        self.exposure_time = exposure_time
        self.readout_time = readout_time
        self._size = camera.width * supersampling, camera.height * supersampling

    def render_image(
        self, scene: Scene, objects: Iterable[tuple[Sprite, PlanarPose]], motion: CameraMotion
    ) -> Array:
        """Return the image, in the dtype and units of `scene.ground`."""
        pose = motion.pose
        points = self._intersect_surface(scene.relief, motion)
        image = scene.ground.sample_colors(points, pose.position)
        for layer in scene.layers:
            if not layer.height:
                _draw_layer(image, points, layer, motion)
        for sprite, planar_pose in objects:
            center = scene.relief.lift_points(planar_pose.position)
            self._draw_sprite(image, points, sprite, center, planar_pose.heading, pose)
        for layer in scene.layers:
            if layer.height:
                raised = replace(scene.relief, offset=scene.relief.offset + layer.height)
                _draw_layer(image, self._intersect_surface(raised, motion), layer, motion)
        image = cv2.filter2D(image, -1, build_line_kernel(self._get_blur(scene.relief, motion)))
        if self.supersampling == 1:
            return image
        size = (self.camera.width, self.camera.height)
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

    def get_row_time(self, rows: Array) -> Array:
        """Return the exposure time of image `rows`, in seconds after that of the middle row."""
        return self.readout_time * ((rows + 0.5) / self.camera.height - 0.5)

    @cached_property
    def _pixel_rays(self) -> Array:
        """The normalized image coordinates (H, W, 2) of every rendered pixel."""
        pixels = np.dstack(np.meshgrid(*map(np.arange, self._size)))
        return self.camera.undistort_points((pixels + 0.5) / self.supersampling - 0.5).astype("f4")

    @cached_property
    def _grid_rays(self) -> tuple[Array, Array]:
        """The rays (3, h, w) and row times (h, 1) of a grid that extends beyond the image."""
        stride = RAY_GRID_STRIDE_PX
        u, v = (
            (np.arange(-1, side // stride + 2) + 0.5) * stride / self.supersampling - 0.5
            for side in self._size
        )
        rays = self.camera.unproject_pixels(np.dstack(np.meshgrid(u, v)))
        return np.moveaxis(rays, 2, 0).astype("f4", "C"), self.get_row_time(v)[:, None].astype("f4")

    def _intersect_surface(self, relief: Relief, motion: CameraMotion) -> Array:
        """Return each pixel's surface point (H, W, 2), horizontally from the camera, in meters."""
        position, rotation = motion.pose
        if relief is LEVEL_GROUND and not self.readout_time:
            height = position[2]
            return cv2.perspectiveTransform(self._pixel_rays, rotation * [[height], [height], [-1]])
        rays, row_times = self._grid_rays
        directions = np.tensordot(rotation.astype("f4"), rays, 1)
        offsets = motion.velocity.astype("f4")[:, None, None] * row_times
        if self.readout_time:
            directions += row_times * np.tensordot(motion.rotation_rate.astype("f4"), rays, 1)
        distances = relief.intersect_rays(
            position.astype("f4")[:, None, None] + offsets, directions
        )
        grid = cv2.merge(list(offsets[:2] + distances * directions[:2]))
        stride, (width, height) = RAY_GRID_STRIDE_PX, self._size
        points = cv2.resize(grid, None, fx=stride, fy=stride)
        return points[stride : stride + height, stride : stride + width]

    def _get_blur(self, relief: Relief, motion: CameraMotion) -> Array:
        """Return the displacement (2,), in rendered pixels, of the image center in one exposure."""
        pose, optical_axis = motion.pose, np.array([0.0, 0.0, 1.0])
        point = pose.intersect_plane(optical_axis, float(relief.get_height(*pose.position[:2])))
        poses = pose, motion.extrapolate_pose(self.exposure_time)
        start, end = self.camera.project(np.stack([each.to_local(point) for each in poses]))
        return (end - start) * self.supersampling

    def _draw_sprite(
        self, image: Array, points: Array, sprite: Sprite, center: Array, heading: float, pose: Pose
    ) -> None:
        """Composite `sprite` over `image`, whose pixels show the surface `points`."""
        radius = math.hypot(*sprite.image.shape[:2]) * sprite.scale / 2
        corners = pose.to_local(center + radius * _SQUARE)
        if corners[:, 2].min() <= 0:
            return
        pixels = (self.camera.project(corners) + 0.5) * self.supersampling
        margin = 10 if self.readout_time else 2
        left, top = (pixels.min(0) - margin).clip(0, self._size).astype(int)
        right, bottom = (pixels.max(0) + margin).clip(0, self._size).astype(int)
        if left == right or top == bottom:
            return
        footprint = corners[:, 2].mean() / (self.camera.matrix[0, 0] * self.supersampling)
        sprite = sprite.select_mipmap(footprint)
        cos, sin = math.cos(heading), math.sin(heading)
        linear = np.array([[cos, sin], [sin, -cos]]) / sprite.scale
        sprite_center = (np.array(sprite.image.shape[1::-1]) - 1) / 2
        translation = sprite_center + linear @ (pose.position[:2] - center[:2])
        affine = np.column_stack([linear, translation])
        coordinates = cv2.transform(points[top:bottom, left:right], affine)
        warped = cv2.remap(sprite.image, coordinates, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
        patch = np.atleast_3d(image)[top:bottom, left:right]
        patch[:] = patch * (1 - warped[..., -1:]) + warped[..., :-1]


def _draw_layer(image: Array, points: Array, layer: SurfaceLayer, motion: CameraMotion) -> None:
    origin = motion.pose.position[:2]
    mask = layer.mask.sample_colors(points, origin) >> 7
    colors = layer.texture.sample_colors(points, origin - motion.time * np.array(layer.velocity))
    cv2.copyTo(colors, mask, image)


def build_line_kernel(displacement: Array) -> Array:
    """Return the centered, normalized motion blur kernel of a `displacement` (2,), in pixels."""
    radius = int(np.abs(displacement).max() / 2) + 1
    count = 8 * radius
    path = np.outer((np.arange(count) + 0.5) / count - 0.5, displacement)
    weights = (1 - np.abs(path[..., None] - np.arange(-radius, radius + 1))).clip(0)
    return (weights[:, 1].T @ weights[:, 0] / count).astype(np.float32)
