"""A replay's report as one offline page: what was followed, where, and whether to trust it."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import CHI2_95, Array, Gaussian
from ql_tracker.visualization.frame_recorder import Keyframe
from ql_tracker.visualization.mosaic import Mosaic, build_mosaic

MAX_TRACK_COUNT = 500
MAX_LINE_POINT_COUNT = 400
ELLIPSE_COUNT = 6
"""Ellipses drawn along the target's track; other tracks show their last one."""


class TrackSummary(NamedTuple):
    """One track, for the table and the map."""

    track_id: int
    label: str
    is_target: bool
    positions: Gaussian
    """(n, 2)"""
    height: float
    coordinates: str
    """The last latitude and longitude; empty without a datum."""
    remark: str
    thumbnails: Sequence[tuple[str, bytes]]


@dataclass
class ReportContent:
    """Everything that the page shows."""

    title: str
    summary: Mapping[str, str]
    warnings: Sequence[str]
    keyframes: Sequence[Keyframe]
    tracks: Sequence[TrackSummary] = ()
    calibration: Mapping[str, str] = field(default_factory=dict)
    innovations: Array = field(default_factory=lambda: np.zeros(0))
    """The target's normalized innovations squared (NIS)."""
    plot_path: Path | None = None


def write_replay_report(path: Path, content: ReportContent) -> None:
    """Write the page, with every image embedded."""
    tracks = sorted(content.tracks, key=lambda t: (not t.is_target, -len(t.positions.mean)))
    shown = sorted(tracks[:MAX_TRACK_COUNT], key=lambda t: (not t.is_target, t.track_id))
    frames = [
        [keyframe.caption, _build_data_url(keyframe.annotated)] for keyframe in content.keyframes
    ]
    plot = content.plot_path
    warnings = "".join(f"<li>{escape(line)}" for line in content.warnings)
    page = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8")).substitute(
        title=escape(content.title),
        summary=_build_table(content.summary),
        warnings=f'<ul class="warnings">{warnings}</ul>' if warnings else "<p>Warnings: none</p>",
        frames=json.dumps(frames).replace("<", "\\u003c"),
        tracks="".join(map(_build_track_row, shown)),
        track_note=f"The {len(shown)} longest of {len(tracks)} tracks."
        if len(shown) < len(tracks)
        else "",
        map=_build_map(shown, content.keyframes),
        innovations=_build_innovation_plot(content.innovations),
        calibration=_build_table(content.calibration) or "<p>None was estimated.</p>",
        plot=f'<img alt="{plot.name}" src="{_build_data_url(plot.read_bytes(), "png")}">'
        if plot
        else "",
    )
    path.write_text(page, encoding="utf-8")


def _build_data_url(data: bytes, image_format: str = "jpeg") -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(data).decode()}"


def _build_table(values: Mapping[str, str]) -> str:
    rows = "".join(f"<tr><th>{escape(k)}<td>{escape(v)}" for k, v in values.items())
    return f"<table>{rows}</table>" if rows else ""


def _build_track_row(track: TrackSummary) -> str:
    last = track.positions.select_batch(-1)
    position = track.coordinates or "{:.2f} east, {:.2f} north".format(*last.mean)
    thumbnails = "".join(
        f'<img src="{_build_data_url(jpeg)}" alt="{escape(caption)}" title="{escape(caption)}">'
        for caption, jpeg in track.thumbnails
    )
    return (
        f'<tr data-track="{track.track_id}"><td><button class="show">{track.track_id}</button>'
        f"{' target' * track.is_target}<td>{escape(track.label)}"
        f'<td><code>{position}</code> <button class="copy">Copy</button>'
        f"<td>{float(last.compute_ellipse_radius()):.2f}<td>{track.height:.2f}"
        f'<td>{escape(track.remark)}<td class="thumbnails">{thumbnails}'
    )


def _format_points(points: Array) -> str:
    """Return east and north (n, 2) as SVG points, whose y points down."""
    return " ".join(f"{x:.2f},{-y:.2f}" for x, y in points.tolist())


def _build_map(tracks: Sequence[TrackSummary], keyframes: Sequence[Keyframe]) -> str:
    shapes, extents = [], [np.zeros((0, 2))]
    for track in tracks[::-1]:
        means, count = track.positions.mean, len(track.positions.mean)
        line = means[np.linspace(0, count - 1, min(count, MAX_LINE_POINT_COUNT)).astype(int)]
        indices = np.unique(
            np.linspace(count - 1, 0, ELLIPSE_COUNT if track.is_target else 1).astype(int)
        )
        ellipses = [track.positions.select_batch(i).compute_ellipse_points(32) for i in indices]
        extents += [line, ellipses[-1]] if track.is_target else [line]
        name = f"{track.track_id}: {track.label}" if track.label else str(track.track_id)
        shapes.append(
            f'<g id="track-{track.track_id}" class="{"target" if track.is_target else "track"}">'
            + "".join(f'<polygon points="{_format_points(points)}"/>' for points in ellipses)
            + f'<polyline points="{_format_points(np.vstack([line, line[-1]]))}"/>'
            + f'<text x="{means[-1, 0]:.2f}" y="{-means[-1, 1]:.2f}" dx=".4em" dy="-.4em">'
            + f"{escape(name)}</text></g>"
        )
    points = np.vstack(extents)
    height = float(np.median([track.height for track in tracks])) if tracks else 0.0
    mosaic = build_mosaic(keyframes, height, points)
    if mosaic is None and not tracks:
        return "<p>The recording gives no positions.</p>"
    _, lower, upper = mosaic or Mosaic(b"", points.min(axis=0) - 5, points.max(axis=0) + 5)
    box = lower[0], -upper[1], *(upper - lower)
    image = ""
    if mosaic:
        attributes = 'x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}"'.format(*box)
        image = f'<image {attributes} href="{_build_data_url(mosaic.jpeg)}"/>'
    view_box = " ".join(f"{value:.2f}" for value in box)
    return f'<svg id="map" viewBox="{view_box}">{image}{"".join(shapes)}</svg>'


def _build_innovation_plot(innovations: Array) -> str:
    values = innovations[np.isfinite(innovations)]
    if not len(values):
        return "<p>There are none to show.</p>"
    shown = values[:: len(values) // 1500 + 1]
    x, y = np.linspace(5, 995, len(shown)), 145 - 140 * np.minimum(shown / (3 * CHI2_95), 1)
    dots = "".join(f"M{a:.0f} {b:.0f}h0" for a, b in zip(x, y, strict=True))
    return (
        f"<p>The target's normalized innovations squared have a mean of {values.mean():.2f}, and "
        f"{(values < CHI2_95).mean():.0%} lie below the dashed 95% limit. A consistent filter "
        "gives a mean of at most 2. Innovations do not reveal an error of the GPS position.</p>"
        f'<svg id="innovations" viewBox="0 0 1000 150"><path d="{dots}"/>'
        '<line x2="1000" y1="98" y2="98"/></svg>'
    )
