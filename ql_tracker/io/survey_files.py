"""The results of a bundle adjustment: the located marks, and the photos' refined poses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ql_tracker.autopilot.transform_history import TransformHistory
from ql_tracker.io.track_files import escape_text, format_numbers, write_table
from ql_tracker.io.track_table import UPPER_TRIANGLE
from ql_tracker.survey.solver import Survey

_MARK_COLUMNS = (
    "label,latitude,longitude,x,y,z,var_xx,var_xy,var_yy,var_zz,radius,own_radius,photos,residual"
)
_POSE_COLUMNS = "image,x,y,z,qx,qy,qz,qw,fx,fy,cx,cy,k1,k2,p1,p2,k3"


def summarize_survey(survey: Survey) -> dict[str, str]:
    """Return the adjustment's figures."""
    summary = {"Tie points": "none, so the poses are as recorded"}
    if survey.tie_point_count:
        summary["Tie points"] = (
            f"{survey.tie_point_count}, median residual {survey.median_tie_residual:.1f} px"
        )
    if len(survey.marks) > 1:
        radii = [float(mark.own_error.compute_ellipse_radius()) for mark in survey.marks]
        shared_radius = float(survey.shared_error.compute_ellipse_radius())
        summary["Offset that all marks share (m)"] = f"within {shared_radius:.2f} at 95%"
        summary["Each mark's own error (m)"] = f"within {min(radii):.2f} to {max(radii):.2f} at 95%"
    return summary


def write_survey(
    directory: Path, survey: Survey, names: Sequence[str], transforms: TransformHistory
) -> None:
    """Write refined_poses.csv, and located_marks.csv if there are marks."""
    rows = []
    for name, pose, camera in zip(
        names, survey.adjustment.poses, survey.adjustment.cameras, strict=True
    ):
        quaternion = Rotation.from_matrix(pose.rotation).as_quat()
        values = np.r_[
            pose.position,
            quaternion,
            camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]],
            camera.distortion[:5],
        ]
        rows.append([escape_text(name), *format_numbers(values, ".9g")])
    write_table(directory / "refined_poses.csv", _POSE_COLUMNS.split(","), rows)
    rows = []
    for mark in survey.marks:
        mean, covariance = mark.position
        radii = mark.position.compute_ellipse_radius(), mark.own_error.compute_ellipse_radius()
        values = np.r_[
            mean,
            covariance[UPPER_TRIANGLE],
            covariance[2, 2],
            radii,
            len(mark.photo_indices),
            mark.max_residual,
        ]
        coordinates = format_numbers(transforms.to_geodetic(0, mean[None])[0, :2], ".9f")
        rows.append([escape_text(mark.label), *coordinates, *format_numbers(values, ".7g")])
    if rows:
        write_table(directory / "located_marks.csv", _MARK_COLUMNS.split(","), rows)
