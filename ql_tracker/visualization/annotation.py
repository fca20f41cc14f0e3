"""Detections drawn over their image."""

import cv2
import numpy as np

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.types import Scan

PRIMARY_COLOR, SECONDARY_COLOR = (0, 255, 255), (255, 200, 0)

_FRACTIONAL_BITS = 4


def convert_to_rgb8(image: Array) -> Array:
    """Convert a detector input to uint8 RGB. Float images are normalized to their range."""
    if image.dtype == np.uint16:
        image = (image >> 8).astype(np.uint8)
    elif image.dtype != np.uint8:
        image = cv2.normalize(np.nan_to_num(image), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)  # type: ignore[call-overload]
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image


def draw_line(canvas: Array, pixels: Array, color: tuple[int, int, int], width: int = 1) -> None:
    """Draw an antialiased polyline through the finite rows of `pixels` (n, 2)."""
    points = pixels[np.isfinite(pixels).all(-1)].clip(-1e6, 1e6) * 2**_FRACTIONAL_BITS
    cv2.polylines(
        canvas, [points.astype(np.int32)], False, color, width, cv2.LINE_AA, _FRACTIONAL_BITS
    )


def annotate_image(image: Array, scan: Scan, max_side: int = 640) -> Array:
    """Return an RGB copy within `max_side`, with each candidate's 95% ellipse and confidence.

    A small image is enlarged by an integer factor.
    """
    scale = max_side // max(image.shape) or max_side / max(image.shape)
    size = [max(1, round(length * scale)) for length in image.shape[1::-1]]
    method = cv2.INTER_NEAREST if scale >= 1 else cv2.INTER_LINEAR
    canvas = cv2.resize(convert_to_rgb8(image), size, interpolation=method)
    for rank, candidate in enumerate(scan.candidates):
        color = SECONDARY_COLOR if rank else PRIMARY_COLOR
        ellipse = Gaussian(candidate.pixel, candidate.covariance).compute_ellipse_points(24)
        draw_line(canvas, (ellipse + 0.5) * scale - 0.5, color)
        u, v = ((candidate.pixel + 0.5) * scale).astype(int).tolist()
        radius = 44 if candidate.box_size is None else round(0.6 * scale * candidate.box_size.max())
        cv2.circle(canvas, (u, v), radius, color, 1, cv2.LINE_AA)
        label = f"{candidate.confidence:.2f}"
        cv2.putText(
            canvas,
            label,
            (u + radius * 3 // 4, v - radius * 3 // 4),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.55,
            color,
            1,
            cv2.LINE_AA,
        )
    return canvas
