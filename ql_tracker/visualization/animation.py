"""An animation of an episode: the camera's image beside a local map of the track."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ql_tracker.evaluation.simulated_run import TrackingResult
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.sim.ground_truth import Frame
from ql_tracker.types import Scan
from ql_tracker.visualization.annotation import (
    PRIMARY_COLOR,
    annotate_image,
    convert_to_rgb8,
    draw_line,
)

_HEIGHT_PX = 300
_IMAGE_COUNT = 100
_WHITE = (255, 255, 255)


class Animation:
    """Collects the images of an episode of `frame_count` frames, to be saved with its track."""

    def __init__(self, frame_count: int, ground: GroundTexture) -> None:
        self._stride = max(1, frame_count // _IMAGE_COUNT)
        self._ground = ground
        self._frame_index = 0
        self._views: dict[int, np.ndarray] = {}

    def record_frame(self, frame: Frame, scan: Scan) -> None:
        """Store a reduced, annotated copy of every `_stride`-th frame."""
        if self._frame_index % self._stride == 0:
            view = annotate_image(frame.image, scan)
            size = (view.shape[1] * _HEIGHT_PX // view.shape[0], _HEIGHT_PX)
            self._views[self._frame_index] = cv2.resize(view, size, interpolation=cv2.INTER_AREA)
        self._frame_index += 1

    def save(self, path: Path, result: TrackingResult) -> None:
        """Write a GIF in real time. The truth is white, the estimate cyan."""
        std = np.sqrt(np.nan_to_num(result.position.covariance[:, 0, 0]))
        width = max(4.0, 25 * float(np.median(std)))
        images = []
        for index, view in self._views.items():
            center = result.target[index]
            map_view = convert_to_rgb8(self._ground.render_map(center, width, _HEIGHT_PX)) // 2
            scale = np.array([1, -1]) * _HEIGHT_PX / width
            recent = slice(max(0, index - 15 * self._stride), index + 1)
            draw_line(map_view, (result.target[recent] - center) * scale + _HEIGHT_PX / 2, _WHITE)
            cv2.circle(map_view, (_HEIGHT_PX // 2, _HEIGHT_PX // 2), 3, _WHITE, -1, cv2.LINE_AA)
            draw_line(
                map_view,
                (result.position.mean[recent] - center) * scale + _HEIGHT_PX / 2,
                PRIMARY_COLOR,
            )
            if std[index]:
                ellipse = result.position.select_batch(index).compute_ellipse_points()
                draw_line(map_view, (ellipse - center) * scale + _HEIGHT_PX / 2, PRIMARY_COLOR, 2)
            label = f"{result.times[index]:.1f} s, {width:.0f} m across"
            label += "" if result.visible[index] else ", hidden"
            cv2.putText(
                map_view, label, (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _WHITE, 1, cv2.LINE_AA
            )
            image = Image.fromarray(np.hstack([view, map_view]))
            images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
        milliseconds = 1000 * self._stride * (result.times[1] - result.times[0])
        images[0].save(path, save_all=True, append_images=images[1:], duration=milliseconds, loop=0)
