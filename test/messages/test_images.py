from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from ql_tracker.errors import InputError
from ql_tracker.messages.images import read_image, write_image

COLORS = np.array([[[200, 40, 30], [30, 180, 60]], [[40, 50, 210], [120, 120, 120]]], np.uint8)
RGB = COLORS.repeat(16, axis=0).repeat(24, axis=1)
CENTERS = np.s_[8::16, 12::24]
# BT.601, limited range.
Y, U, V = np.moveaxis(
    RGB @ np.array([[0.257, -0.148, 0.439], [0.504, -0.291, -0.368], [0.098, 0.439, -0.071]])
    + [16.5, 128.5, 128.5],
    -1,
    0,
).astype(np.uint8)


def build_message(pixels, encoding, padding=0, is_big_endian=False):
    stored = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">" if is_big_endian else "<"))
    rows = stored.reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    return SimpleNamespace(
        height=32,
        width=48,
        encoding=encoding,
        is_bigendian=is_big_endian,
        step=rows.shape[1],
        data=rows.ravel(),
    )


def build_mosaic(pattern, image):
    channel = np.tile(np.reshape(["rgb".index(c) for c in pattern], (2, 2)), (16, 24))
    return np.take_along_axis(image, channel[..., None], 2)


def interleave_planes(*planes):
    return np.stack(planes, axis=-1).reshape(len(planes[0]), -1)


def iter_color_cases():
    for bits, image in ((8, RGB), (16, RGB.astype(np.uint16) * 256 + 1)):
        rgba = np.dstack([image, np.zeros_like(image[..., :1])])
        for order in ("rgb", "bgr", "rgba", "bgra"):
            yield f"{order}{bits}", rgba[..., ["rgba".index(c) for c in order]]
        for pattern in ("rggb", "bggr", "gbrg", "grbg"):
            yield f"bayer_{pattern}{bits}", build_mosaic(pattern, image)
    yield "8UC3", RGB[..., ::-1]
    for name in ("yuv422", "uyvy"):
        yield name, interleave_planes(U[:, ::2], Y[:, ::2], V[:, ::2], Y[:, 1::2])
    for name in ("yuv422_yuy2", "yuyv"):
        yield name, interleave_planes(Y[:, ::2], U[:, ::2], Y[:, 1::2], V[:, ::2])
    yield "nv12", np.vstack([Y, interleave_planes(U[::2, ::2], V[::2, ::2])])
    yield "nv24", np.vstack([Y, interleave_planes(U, V).reshape(-1, 48)])
    yield "nv21", np.vstack([Y, interleave_planes(V[::2, ::2], U[::2, ::2])])


@pytest.mark.parametrize(("padding", "is_big_endian"), [(0, False), (7, True)])
@pytest.mark.parametrize("encoding", dict(iter_color_cases()))
def test_color_encodings_are_decoded(encoding, padding, is_big_endian):
    padding *= encoding != "nv24"  # Its chroma rows have twice the step.
    image = read_image(
        build_message(dict(iter_color_cases())[encoding], encoding, padding, is_big_endian)
    )
    assert image.shape == RGB.shape
    levels = image[CENTERS] / (256 if image.dtype == np.uint16 else 1)
    np.testing.assert_allclose(levels, COLORS, atol=2)


@pytest.mark.parametrize("is_big_endian", [False, True])
@pytest.mark.parametrize(
    ("encoding", "dtype"), [("mono8", "u1"), ("mono16", "u2"), ("16UC1", "u2"), ("32FC1", "f4")]
)
def test_gray_is_exact(encoding, dtype, is_big_endian):
    gray = RGB[..., 0].astype(dtype)
    image = read_image(build_message(gray, encoding, 3, is_big_endian))
    assert image.dtype == gray.dtype
    np.testing.assert_array_equal(image, gray)


@pytest.mark.parametrize("image", [RGB, RGB[:, ::-1], RGB[..., 0] / np.float32(7)])
def test_image_round_trip(image):
    written = SimpleNamespace(is_bigendian=0)
    write_image(written, image)
    np.testing.assert_array_equal(read_image(written), image)


@pytest.mark.parametrize(
    ("format_text", "suffix", "stored"),
    [
        ("jpeg", ".jpg", RGB[..., ::-1]),
        ("rgb8; jpeg compressed bgr8", ".jpg", RGB[..., ::-1]),
        ("rgb8; png compressed rgb8", ".png", RGB),
        ("rgb8; tiff compressed ", ".tiff", RGB),
        ("bgr8; tiff compressed ", ".tiff", RGB[..., ::-1]),
        ("bayer_grbg8; png compressed ", ".png", build_mosaic("grbg", RGB)),
    ],
)
def test_compressed_images(format_text, suffix, stored):
    image = read_image(
        SimpleNamespace(format=format_text, data=cv2.imencode(suffix, stored)[1].ravel())
    )
    np.testing.assert_allclose(image[CENTERS], COLORS, atol=4)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"encoding": "h264"}, "unknown image encoding 'h264'"),
        ({"height": 33}, "cannot have 4608 bytes"),
        ({"step": 100}, "in rows of 100"),
        ({"width": 0}, "empty"),
        ({"width": 2**31, "height": 2**31}, "megapixels"),
        ({"encoding": "yuv422", "width": 47}, "even image size"),
    ],
)
def test_invalid_image_is_rejected(change, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_image(SimpleNamespace(**vars(build_message(RGB, "rgb8")) | change))


def test_invalid_or_oversized_compressed_image_is_rejected():
    png = cv2.imencode(".png", RGB)[1].tobytes()
    for data in (b"", b"not an image", png[:60]):
        with pytest.raises(InputError, match="not a whole"):
            read_image(SimpleNamespace(format="png", data=data))
    huge = cv2.imencode(".png", np.zeros((8100, 8100), np.uint8))[1].ravel()
    with pytest.raises(InputError, match="megapixels"):
        read_image(SimpleNamespace(format="png", data=huge))


def test_bayer_image_compressed_as_mono_is_not_demosaiced_again():
    data = cv2.imencode(".png", RGB[..., 0])[1].ravel()
    image = read_image(SimpleNamespace(format="bayer_rggb8; png compressed mono8", data=data))
    np.testing.assert_array_equal(image, RGB[..., 0])
