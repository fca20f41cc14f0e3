"""The image beside the validation report: the cut-out's mask, and the worst detections."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.detection.model import Model
from ql_tracker.training.calibrate import FrameMatches
from ql_tracker.training.mining import FalsePositive

COLUMN_COUNT, TILE_SIDE, LINE_HEIGHT = 8, 128, 22


class _Tile(NamedTuple):
    image: np.ndarray
    """RGB in 0..1."""
    caption: str


def draw_report_image(
    model: Model,
    matches: Sequence[FrameMatches],
    cutout: np.ndarray | None = None,
    ground_false_positives: Sequence[FalsePositive] | None = None,
) -> np.ndarray:
    """Return an 8-bit BGR image. `cutout` is RGBA in 0..1."""
    compute_confidence = model.info.calibration.compute_confidence
    rows = []
    if cutout is not None:
        alpha = cutout[..., 3:]
        masked = alpha * cutout[..., :3] + (1 - alpha) * (1, 0, 1)
        tiles = [_Tile(masked, "magenta: removed"), _Tile(alpha.repeat(3, axis=2), "mask")]
        rows.append(_draw_row("The cut-out", tiles))
    for title, is_target in (
        ("Weakest targets", True),
        ("Strongest false alarms", False),
    ):
        crops = [crop for match in matches for crop in match.crops if crop.is_target == is_target]
        select_worst = heapq.nsmallest if is_target else heapq.nlargest
        tiles = [
            _Tile(crop.image / 255, f"confidence {compute_confidence(crop.logit):.2f}")
            for crop in select_worst(COLUMN_COUNT, crops, lambda crop: crop.logit)
        ]
        rows.append(_draw_row(f"{title} in the validation frames", tiles))
    if ground_false_positives is not None:
        tiles = [
            _Tile(region, f"confidence {compute_confidence(detection.logit):.2f}")
            for detection, region in ground_false_positives[:COLUMN_COUNT]
        ]
        rows.append(_draw_row("Strongest false alarms that remain in the ground photos", tiles))
    return cv2.cvtColor(np.vstack(rows), cv2.COLOR_RGB2BGR)


def _draw_row(title: str, tiles: Sequence[_Tile]) -> np.ndarray:
    pitch = TILE_SIDE + 6
    height = 2 * LINE_HEIGHT + TILE_SIDE if tiles else LINE_HEIGHT
    row = np.full((height + 8, COLUMN_COUNT * pitch + 6, 3), 255, np.uint8)

    def draw_text(text: str, left: int, bottom: int, scale: float) -> None:
        cv2.putText(
            row, text, (left, bottom), cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), 1, cv2.LINE_AA
        )

    draw_text(title if tiles else f"{title}: none", 6, LINE_HEIGHT - 6, 0.55)
    for index, (image, caption) in enumerate(tiles):
        size = np.ceil(np.multiply(image.shape[1::-1], TILE_SIDE) / max(image.shape[:2])).astype(
            int
        )
        resized = cv2.resize((255 * image).clip(0, 255).astype(np.uint8), size.tolist())
        left = 6 + index * pitch
        row[LINE_HEIGHT : LINE_HEIGHT + size[1], left : left + size[0]] = resized
        draw_text(caption, left, height - 6, 0.42)
    return row
