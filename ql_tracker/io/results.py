"""A finished replay as files: its tables, its calibration, its plot and its report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.io import track_files
from ql_tracker.io.calibration_file import write_calibration
from ql_tracker.io.replay import Replay
from ql_tracker.io.survey_files import summarize_survey, write_survey
from ql_tracker.io.track_table import get_horizontal_positions
from ql_tracker.visualization.replay_report import ReportContent, TrackSummary, write_replay_report


def summarize_replay(replay: Replay) -> dict[str, str]:
    """Return the headline figures. An `InputWarning` reports a truth that cannot be scored."""
    rows, image_count = replay.filtered.rows, len(replay.detections.stamps)
    summary = {"Images": f"{image_count}, of which {len(rows)} have a track"}
    if not (len(rows) or replay.tracks):
        detected_count = np.count_nonzero(replay.detections.rows[:, 0])
        return {"Images": f"{image_count}, of which {detected_count} have a detection"}
    summary["Tracks"] = str(len({*rows["track_id"], *replay.tracks.rows["track_id"]}))
    if len(rows):
        last = get_horizontal_positions(rows[-1])
        values = *last.mean, float(last.compute_ellipse_radius())
        summary["Last position (m)"] = "{:.2f} east, {:.2f} north, within {:.2f} at 95%".format(
            *values
        )
        summary["Changes of the target's ID"] = str(np.count_nonzero(np.diff(rows["track_id"])))
        if np.isfinite(probability := rows[-1]["identity_probability"]):
            summary["Probability that it is still the selected object"] = f"{probability:.2f}"
    summary["Datum"] = "none, so there is no latitude or longitude; give --datum"
    for transform in replay.transforms.transforms[-1:]:
        summary["Datum"] = "{:.7f}, {:.7f}".format(*transform.origin) + f" ({transform.projection})"
    if replay.survey:
        summary |= summarize_survey(replay.survey)
    if replay.truth:
        tables = {"filtered": replay.filtered, "smoothed": replay.smoothed}
        summary |= replay.truth.score_tables(tables, replay.tracks, replay.transforms)
    return summary


def write_results(
    directory: Path, replay: Replay, title: str, summary: Mapping[str, str], warnings: Sequence[str]
) -> None:
    """Write every result file into `directory`."""
    track_files.write_detections(directory / "detections.csv", replay.detections)
    content = ReportContent(title, summary, warnings, replay.recorder.keyframes.items)
    transforms = replay.transforms
    if replay.filtered or replay.tracks:
        track_files.write_tracks(directory / "track.csv", replay.filtered, transforms)
        track_files.write_tracks(directory / "smoothed.csv", replay.smoothed, transforms)
        track_files.write_tracks(
            directory / "tracks.csv", replay.tracks, transforms, has_labels=True
        )
        tables = {"filtered": replay.filtered, "smoothed": replay.smoothed, "track": replay.tracks}
        track_files.write_geojson(directory / "track.geojson", tables, transforms)
        content.tracks, content.innovations = _summarize_tracks(replay), replay.filtered.rows["nis"]
    if replay.survey:
        write_survey(directory, replay.survey, replay.photo_names, transforms)
        content.calibration = _describe_lens(replay)
    else:
        content.calibration = _write_calibrations(directory, replay)
    if replay.filtered and not (replay.survey and replay.survey.marks):
        content.plot_path = directory / "track.png"
        _plot_target(content.plot_path, replay)
    write_replay_report(directory / "report.html", content)


def _write_calibrations(directory: Path, replay: Replay) -> dict[str, str]:
    """Write calibration.yaml, and return its figures."""
    has_tracks = replay.filtered or replay.tracks
    summaries = (
        write_calibration(directory / "calibration.yaml", replay.adapter) if has_tracks else {}
    )
    return {
        f"{namespace} {figure.name}".lstrip(): str(figure)
        for namespace, summary in summaries.items()
        for figure in summary.figures
    }


def _describe_lens(replay: Replay) -> dict[str, str]:
    assert replay.survey
    adjustment = replay.survey.adjustment
    camera = adjustment.cameras[0]
    return {
        "focal length": f"{camera.matrix[0, 0]:.1f} px",
        "radial distortion": "{:.4f}, {:.4f}".format(*camera.distortion),
        "ground height": f"{adjustment.ground_height:.2f} m",
    }


def _summarize_tracks(replay: Replay) -> list[TrackSummary]:
    target_tracks = replay.filtered.split_tracks()
    marks = replay.survey.marks if replay.survey else []
    summaries = []
    for track_id, rows in (target_tracks | replay.tracks.split_tracks()).items():
        latitude, longitude, _ = replay.transforms.to_geodetic(
            rows["stamp"][-1:], rows["position"][-1:]
        )[0]
        remark = f"{len(rows)} images, {np.ptp(rows['stamp']) / 1e9:.1f} s"
        if len(marks) > 1:
            mark = marks[track_id - 1]
            radius = float(mark.own_error.compute_ellipse_radius())
            remark = (
                f"own error within {radius:.2f} m; {len(rows)} photos, {mark.max_residual:.1f} px"
            )
        thumbnails = replay.recorder.thumbnails.get(track_id)
        summaries.append(
            TrackSummary(
                track_id,
                rows[-1]["label"],
                track_id in target_tracks and not marks,
                get_horizontal_positions(rows),
                float(rows[-1]["position"][2]),
                f"{latitude:.7f}, {longitude:.7f}" if np.isfinite(latitude) else "",
                remark,
                thumbnails.items if thumbnails else (),
            )
        )
    return summaries


def _plot_target(path: Path, replay: Replay) -> None:
    from ql_tracker.visualization.plots import plot_track

    rows = replay.filtered.rows
    truth: Array | None = (
        replay.truth.interpolate_positions(rows, replay.transforms) if replay.truth else None
    )
    plot_track(
        path,
        (rows["stamp"] - rows["stamp"][0]) / 1e9,
        get_horizontal_positions(rows),
        truth if truth is not None and np.isfinite(truth).any() else None,
        rows["camera_position"],
        smoothed=get_horizontal_positions(replay.smoothed.rows),
    )
