"""The choice of a camera's extrinsics: the `mount` parameters, TF, or the default."""

import math

import numpy as np

from ql_tracker.errors import Cause, InputError
from ql_tracker.geometry.pose import OPTICAL_FROM_FORWARD, Pose
from ql_tracker.messages.diagnostics import DiagnosticLog
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.messages.transforms import TransformBuffer
from ql_tracker.tracking.extrinsics import build_mount_pose

MAX_MOUNT_DISAGREEMENT = math.radians(10)


class MountResolver:
    """Looks up the extrinsics of an image's frame."""

    def __init__(
        self, settings: FusionSettings, transforms: TransformBuffer, diagnostics: DiagnosticLog
    ) -> None:
        self._settings, self._transforms, self._diagnostics = settings, transforms, diagnostics
        self._compared_frames: set[str] = set()

    def lookup_mount(self, frame_id: str, body_frame_id: str, stamp: int) -> Pose | None:
        """Return the optical frame in the body frame from TF; None where the settings apply."""
        root = self._transforms.get_root(frame_id)
        if (
            root is None
            and self._settings.mount_from_tf
            and frame_id in self._transforms.announced_frames
        ):
            raise InputError(f"TF does not have the frame {frame_id!r} yet", Cause.STALE_TRANSFORM)
        if root is None or not self._settings.use_tf:
            return None
        if not self._settings.mount_from_tf:
            self._compare_with_settings(frame_id, body_frame_id, stamp)
            return None
        mount = self._lookup_optical_pose(frame_id, body_frame_id, stamp)
        if mount is None and self._settings.gimbal.frame == "none":
            raise InputError(
                f"TF has the camera's frame {frame_id!r} under {root!r}, unconnected to the "
                f"odometry's child frame {body_frame_id!r}; connect them, or give mount.angles",
                Cause.UNKNOWN_MOUNT,
            )
        return mount

    def _lookup_optical_pose(self, frame_id: str, body_frame_id: str, stamp: int) -> Pose | None:
        pose = self._transforms.lookup_transform(frame_id, body_frame_id, stamp)
        if pose is None or "optical" in frame_id.lower():
            return pose
        # As optical axes these would face the sky or the horizon; as body axes, x faces the ground.
        x_up, y_up, z_up = pose.rotation[2]
        if abs(y_up) < 0.5 and z_up > -0.2 and x_up < 0.2:
            self._diagnostics.add_warning(
                Cause.FRAME_CONVENTION,
                f"the images' frame {frame_id!r} has body axes in TF, not optical ones; "
                "its x axis is taken as the direction of view",
            )
            return Pose(pose.position, pose.rotation @ OPTICAL_FROM_FORWARD)
        return pose

    def _compare_with_settings(self, frame_id: str, body_frame_id: str, stamp: int) -> None:
        if frame_id in self._compared_frames or self._settings.gimbal.frame != "none":
            return
        try:
            pose = self._transforms.lookup_transform(frame_id, body_frame_id, stamp)
        except InputError:
            return
        if pose is None:
            return
        self._compared_frames.add(frame_id)
        difference = build_mount_pose(self._settings.mount).rotation.T @ pose.rotation
        trace = max(difference.trace(), (difference @ OPTICAL_FROM_FORWARD).trace())
        if (angle := math.acos(np.clip((trace - 1) / 2, -1, 1))) > MAX_MOUNT_DISAGREEMENT:
            self._diagnostics.add_warning(
                Cause.CONFIGURATION,
                f"the given mount is used, but TF's pose of {frame_id!r} differs from it by "
                f"{math.degrees(angle):.0f}°; remove the mount parameters to use TF, "
                "or set use_tf to false",
            )
