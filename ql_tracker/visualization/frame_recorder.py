"""What a replay keeps of its images: an annotated video, keyframes, and each track's thumbnails."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import cv2
import numpy as np

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.types import Scan, TrackEstimate, TrackState
from ql_tracker.visualization.annotation import convert_to_rgb8, draw_line

T = TypeVar("T")

VIDEO_SIDE = 960
THUMBNAIL_SIDE = 80
MAX_KEYFRAME_COUNT = 48
MAX_THUMBNAIL_COUNT = 8
MAX_THUMBNAIL_TRACK_COUNT = 200
MAX_WAITING_BYTES = 100e6
MAX_WAITING_COUNT = 40
"""Images wait for their tracks, which need the next odometry, up to these limits."""
DETECTION_COLOR, TRACK_COLOR, TARGET_COLOR = (0, 220, 255), (255, 230, 0), (60, 255, 60)


class UniformSample(Generic[T]):
    """Keeps evenly spaced items of a stream of unknown length, by doubling the stride."""

    def __init__(self, max_count: int) -> None:
        self.items: list[T] = []
        self._max_count, self._stride, self._index = max_count, 1, -1

    def advance_stream(self) -> bool:
        """Count one item of the stream; return whether to append it to `items`."""
        self._index += 1
        if self._index % self._stride == 0 and len(self.items) == self._max_count:
            self.items, self._stride = self.items[::2], 2 * self._stride
        return self._index % self._stride == 0


class Keyframe(NamedTuple):
    """A reduced image, as JPEG bytes."""

    caption: str
    plain: bytes
    annotated: bytes
    camera: Camera | None
    pose: Pose | None


@dataclass
class _Frame:
    image: Array
    scan: Scan
    caption: str
    camera: Camera | None
    pose: Pose | None
    tracks: Sequence[TrackEstimate] = field(default_factory=tuple)
    target_id: int | None = None


class FrameRecorder:
    """Joins each image with its tracks, once the tracker has filtered it."""

    def __init__(self, video_path: Path | None) -> None:
        self.keyframes: UniformSample[Keyframe] = UniformSample(MAX_KEYFRAME_COUNT)
        self.thumbnails: dict[int, UniformSample[tuple[str, bytes]]] = defaultdict(
            lambda: UniformSample(MAX_THUMBNAIL_COUNT)
        )
        """Captions and JPEG bytes, by track ID."""
        self.frame_rate = 10.0
        self._video_path = video_path
        self._writer: cv2.VideoWriter | None = None
        self._video_size, self._video_frame_count = (0, 0), 0
        self._waiting: deque[_Frame] = deque()
        self._first_stamp: int | None = None

    def add_image(self, image: Array, scan: Scan, name: str = "", pose: Pose | None = None) -> None:
        """Add an RGB or gray image; `pose` is its camera's, where the recording gives it."""
        self._first_stamp = scan.stamp if self._first_stamp is None else self._first_stamp
        caption = name or f"{(scan.stamp - self._first_stamp) / 1e9:.2f} s"
        waiting = self._waiting
        waiting.append(_Frame(image, scan, caption, scan.camera, pose))
        while len(waiting) > max(min(MAX_WAITING_COUNT, MAX_WAITING_BYTES / image.nbytes), 1):
            self._record_frame(waiting.popleft())

    def add_tracks(
        self,
        stamp: int,
        tracks: Sequence[TrackEstimate],
        camera: Camera | None,
        target_id: int | None,
    ) -> None:
        """Complete the image at `stamp`, and give up on the earlier ones."""
        while self._waiting and self._waiting[0].scan.stamp <= stamp:
            frame = self._waiting.popleft()
            if frame.scan.stamp == stamp and tracks:
                frame.tracks, frame.target_id = tracks, target_id
                frame.camera, frame.pose = (
                    frame.camera or camera,
                    frame.pose or tracks[0].camera_pose,
                )
            self._record_frame(frame)

    def finish(self) -> None:
        """Record the remaining images, and close the video."""
        while self._waiting:
            self._record_frame(self._waiting.popleft())
        if self._writer:
            self._writer.release()
            self._writer = None
            # The writer reports no errors, not even of a full disk.
            capture = cv2.VideoCapture(str(self._video_path))
            if capture.get(cv2.CAP_PROP_FRAME_COUNT) < self._video_frame_count:
                raise OSError("cannot write the annotated video; is the disk full?")

    def _record_frame(self, frame: _Frame) -> None:
        projections = _project_tracks(frame)
        for track, pixel in projections:
            self._record_thumbnail(frame, track, pixel)
        is_keyframe = self.keyframes.advance_stream()
        if not (is_keyframe or self._video_path):
            return
        longer_side = max(frame.image.shape[:2])
        scale = min(VIDEO_SIDE / longer_side, max(320 / longer_side, 1))
        size = [max(2 * round(side * scale / 2), 2) for side in frame.image.shape[1::-1]]
        method = cv2.INTER_AREA if scale < 0.4 else cv2.INTER_LINEAR
        plain = convert_to_rgb8(cv2.resize(frame.image, size, interpolation=method))
        canvas = plain.copy()
        _draw_annotations(canvas, frame, projections, scale)
        if is_keyframe:
            images = _encode_jpeg(plain), _encode_jpeg(canvas, 65)
            self.keyframes.items.append(Keyframe(frame.caption, *images, frame.camera, frame.pose))
        if self._video_path:
            self._write_video_frame(cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR))

    def _write_video_frame(self, pixels: Array) -> None:
        if self._writer is None:
            self._video_size = pixels.shape[1], pixels.shape[0]
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(
                str(self._video_path), codec, self.frame_rate, self._video_size
            )
        self._writer.write(cv2.resize(pixels, self._video_size))
        self._video_frame_count += 1

    def _record_thumbnail(self, frame: _Frame, track: TrackEstimate, pixel: Array) -> None:
        has_room = (
            track.track_id in self.thumbnails or len(self.thumbnails) < MAX_THUMBNAIL_TRACK_COUNT
        )
        if not (has_room and track.status is TrackState.TRACKING):
            return
        if not (sample := self.thumbnails[track.track_id]).advance_stream():
            return
        nearest = min(
            frame.scan.candidates, key=lambda c: np.abs(c.pixel - pixel).sum(), default=None
        )
        has_box = nearest is not None and nearest.box_size is not None
        side = max(1.6 * nearest.box_size.max() if has_box else frame.image.shape[1] / 12, 16)  # type: ignore[union-attr]
        left, top = np.maximum(pixel - side / 2, 0).astype(int)
        crop = frame.image[top : top + round(side), left : left + round(side)]
        crop = cv2.resize(crop, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        sample.items.append((frame.caption, _encode_jpeg(convert_to_rgb8(crop))))


def _project_tracks(frame: _Frame) -> list[tuple[TrackEstimate, Array]]:
    """Return the tracks that are in the image, with their pixels."""
    if not (frame.tracks and frame.camera and frame.pose):
        return []
    points = frame.pose.to_local(np.array([track.position.mean for track in frame.tracks]))
    pixels = frame.camera.project(points)
    is_inside = (points[:, 2] > 0) & ((pixels >= 0) & (pixels < frame.image.shape[1::-1])).all(1)
    return [(frame.tracks[i], pixels[i]) for i in np.flatnonzero(is_inside).tolist()]


def _draw_annotations(
    canvas: Array, frame: _Frame, projections: Sequence[tuple[TrackEstimate, Array]], scale: float
) -> None:
    """Draw each candidate's box and 95% ellipse, and each track's ID."""
    for candidate in frame.scan.candidates:
        outline = Gaussian(candidate.pixel, candidate.covariance).compute_ellipse_points(12)
        draw_line(canvas, (outline + 0.5) * scale - 0.5, DETECTION_COLOR)
        size = np.full(2, 16 / scale) if candidate.box_size is None else candidate.box_size
        box = candidate.pixel + size / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
        draw_line(canvas, (box + 0.5) * scale - 0.5, DETECTION_COLOR)
    for track, pixel in projections:
        color = TARGET_COLOR if track.track_id == frame.target_id else TRACK_COLOR
        u, v = (pixel * scale).round().astype(int).tolist()
        cv2.drawMarker(canvas, (u, v), color, cv2.MARKER_CROSS, 7)
        text = f"{track.track_id}: {track.label}" if track.label else str(track.track_id)
        for offset, text_color in ((1, (0, 0, 0)), (0, color)):
            origin = u + 10 + offset, v - 10 + offset
            cv2.putText(
                canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, text_color, 1, cv2.LINE_AA
            )


def _encode_jpeg(image: Array, quality: int = 85) -> bytes:
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
