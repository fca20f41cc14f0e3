"""`sensor_msgs` images, raw and compressed."""

import array
import io
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.types import MAX_PIXEL_COUNT


class PixelLayout(NamedTuple):
    """How an encoding stores its pixels."""

    dtype: str
    channel_count: int
    to_rgb: int | None = None
    """OpenCV's conversion, where the pixels are neither RGB nor gray already."""


_CHANNEL_ORDERS = {
    "mono": (1, None),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    # OpenCV names a mosaic by its second row's second and third pixels.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
ENCODINGS = {
    **{
        f"{order}{bits}": PixelLayout(f"u{bits // 8}", *layout)
        for order, layout in _CHANNEL_ORDERS.items()
        for bits in (8, 16)
    },
    # OpenCV's own type names, whose channels come in OpenCV's order.
    **{
        f"{depth}C{_CHANNEL_ORDERS[order][0]}": PixelLayout(dtype, *_CHANNEL_ORDERS[order])
        for depth, dtype in {"8U": "u1", "16U": "u2", "32F": "f4"}.items()
        for order in ("mono", "bgr", "bgra")
    },
    "64FC1": PixelLayout("f8", 1),
    **{f"{bits}SC1": PixelLayout(f"i{bits // 8}", 1) for bits in (8, 16, 32)},
    **dict.fromkeys(["yuv422", "uyvy"], PixelLayout("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], PixelLayout("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": PixelLayout("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": PixelLayout("u1", 1, cv2.COLOR_YUV2RGB_NV21),
    "nv24": PixelLayout("u1", 1),
}
_RGB_FROM_YUV = np.array(
    [[1.164, 0, 1.596, -222.9], [1.164, -0.392, -0.813, 135.6], [1.164, 2.017, 0, -276.8]]
)
"""BT.601 with limited range, as in OpenCV's conversions of the other YUV encodings."""


def read_image(message: Any) -> Array:
    """Return the pixels of an `Image` or `CompressedImage`: (H, W, 3) RGB or (H, W) gray."""
    return (
        _read_raw_image(message)
        if hasattr(message, "encoding")
        else _read_compressed_image(message)
    )


def _read_raw_image(message: Any) -> Array:
    if message.encoding not in ENCODINGS:
        names = ", ".join(ENCODINGS)
        raise InputError(f"unknown image encoding {message.encoding!r}; expected one of {names}")
    layout = ENCODINGS[message.encoding]
    _check_size(message.width, message.height)
    dtype = np.dtype(layout.dtype).newbyteorder(">" if message.is_bigendian else "<")
    width, height, encoding = message.width, message.height, message.encoding
    # In the semi-planar encodings, rows of chroma follow the rows of luma.
    is_subsampled = encoding in ("nv12", "nv21")
    row_count = height * 3 // 2 if is_subsampled else height * 3 if encoding == "nv24" else height
    if ((is_subsampled or layout.channel_count == 2) and width % 2) or (
        is_subsampled and height % 2
    ):
        raise InputError(f"{encoding} needs an even image size, not {width}x{height}")
    row_size = width * layout.channel_count * dtype.itemsize
    step = message.step or row_size
    if encoding.startswith("nv") and step * height == len(message.data):
        step = step * height // row_count  # Some drivers report the bytes of all planes per row.
    if step < row_size or len(message.data) < step * (row_count - 1) + row_size:
        raise InputError(
            f"a {width}x{height} {encoding} image cannot have "
            f"{len(message.data)} bytes in rows of {message.step}"
        )
    rows = np.ndarray((row_count, row_size), np.uint8, message.data, strides=(step, 1))
    if encoding == "nv24":
        chroma = np.ndarray(
            (height, width, 2), np.uint8, message.data, height * step, (2 * step, 2, 1)
        )
        return cv2.transform(np.dstack([rows[:height], chroma]), _RGB_FROM_YUV)
    output_dtype = "f4" if dtype.kind == "i" else layout.dtype
    pixels = np.ascontiguousarray(rows).view(dtype).astype(output_dtype, copy=False)
    pixels = pixels.reshape(row_count, width, layout.channel_count)
    if layout.to_rgb is not None:
        return cv2.cvtColor(pixels, layout.to_rgb)
    return pixels[..., 0] if layout.channel_count == 1 else pixels


def _read_compressed_image(message: Any) -> Array:
    pixels = decode_image(message.data, f"a compressed image ({message.format!r})")
    # image_transport writes "<raw encoding>; <codec> compressed <encoding given to the codec>".
    # Without the last part, the codec was given the raw pixels.
    raw_encoding, _, codec = message.format.partition(";")
    encoding = codec.partition("compressed")[2].strip() or (raw_encoding.strip() if codec else "")
    if pixels.ndim == 3:
        return pixels if encoding.startswith("rgb") else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if encoding.startswith("bayer") and encoding in ENCODINGS:
        return cv2.cvtColor(pixels, ENCODINGS[encoding].to_rgb)  # type: ignore[arg-type]
    return pixels


def decode_image(data: Any, description: str) -> Array:
    """Return the gray or BGR pixels of an image file's bytes; errors start with `description`."""
    data = np.frombuffer(data, np.uint8)
    error_message = f"{description} is not a whole JPEG, PNG or TIFF"
    try:
        # Check the header first, since a small file can decode to any size.
        _check_size(*Image.open(io.BytesIO(data.tobytes())).size)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(error_message) from error
    # The calibration describes the stored pixels, so an EXIF rotation must not apply.
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    if (pixels := cv2.imdecode(data, flags)) is None:
        raise InputError(error_message)
    return pixels


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXEL_COUNT:
        raise InputError(
            f"a {width}x{height} image is empty or over {MAX_PIXEL_COUNT / 1e6:.1f} megapixels"
        )


def write_image(message: Any, image: Array) -> None:
    """Write an (H, W, 3) uint8 RGB or (H, W) float32 image into an `Image`."""
    message.height, message.width = image.shape[:2]
    message.encoding = "rgb8" if image.ndim == 3 else "32FC1"
    message.step = image[0].nbytes
    data = array.array("B")  # Humble checks any other type byte by byte.
    data.frombytes(np.ascontiguousarray(image).data.cast("B"))
    message.data = data
