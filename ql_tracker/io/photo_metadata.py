"""Poses and intrinsics from photos' EXIF and XMP: DJI, Autel, Parrot, Skydio and Pix4D's tags."""

import contextlib
import math
import warnings
from datetime import datetime, timezone
from fractions import Fraction
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from scipy.spatial.transform import Rotation

from ql_tracker.errors import InputError
from ql_tracker.geometry.camera import Camera
from ql_tracker.io.geotags import GPS_STD, Geotag, convert_equivalent_focal_length

_ANGLE_TAGS = ("Gimbal{}Degree", "Camera{}Degree", "CameraOrientationNED/{}")
"""Of DJI and Autel, Parrot, and Skydio. Each is a yaw, pitch and roll from north-east-down."""
_HEIGHT_TAGS = (
    "RelativeAltitude",
    "AboveGroundAltitude",
    "CameraPositionFLU/Z",
    "VehiclePositionFLU/Z",
)
_MILLIMETERS_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_RTK_FIXED = 50
MIN_RTK_STD = 0.05
"""Meters; covers the antenna's lever arm and the exposure's timing."""


def read_photo_metadata(path: Path) -> tuple[Geotag, tuple[int, int]]:
    """Return a photo's geotag, and its stored width and height."""
    try:
        with warnings.catch_warnings(), Image.open(path) as image:
            warnings.simplefilter("ignore")  # Pillow warns of every maker's irregular tags.
            exif, size = image.getexif(), image.size
            tags, gps = {**exif, **exif.get_ifd(IFD.Exif)}, exif.get_ifd(IFD.GPSInfo)
            segments = [data for _, data in getattr(image, "applist", ()) if b"<rdf:RDF" in data]
            xmp = _parse_xmp(next(iter(segments), image.info.get("xmp", b"")))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image: {error}") from error
    altitude = _parse_number(xmp.get("AbsoluteAltitude", gps.get(GPS.GPSAltitude)))
    if altitude and "AbsoluteAltitude" not in xmp and gps.get(GPS.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    camera, focal_std = _read_camera(tags, xmp, *size)
    yaw, pitch, roll = _read_angles(xmp)
    latitude, longitude = _read_position(gps, xmp)
    heights = (_parse_number(xmp.get(name)) for name in _HEIGHT_TAGS)
    rtk_stds = [_parse_number(xmp.get(f"RtkStd{axis}")) or 0.0 for axis in ("Lon", "Lat", "Hgt")]
    has_rtk = _parse_number(xmp.get("RtkFlag")) == _RTK_FIXED and all(rtk_stds)
    return Geotag(
        time=_read_time(tags, xmp),
        latitude=latitude,
        longitude=longitude,
        altitude=altitude,
        height=next((height for height in heights if height is not None), None),
        roll=roll or 0.0,
        pitch=pitch,
        yaw=yaw,
        camera=camera,
        focal_std=focal_std,
        position_std=tuple(math.hypot(std, MIN_RTK_STD) for std in rtk_stds)
        if has_rtk
        else GPS_STD,
    ), size


def _parse_xmp(packet: bytes) -> dict[str, str]:
    """Return attributes and elements by local name; nested elements as `Parent/Child`."""
    values: dict[str, str] = {}
    start, end = packet.find(b"<rdf:RDF"), packet.rfind(b"</rdf:RDF>")
    with contextlib.suppress(ElementTree.ParseError):
        root = ElementTree.fromstring(packet[start:end] + b"</rdf:RDF>")
        for parent in root.iter():
            name = parent.tag.rpartition("}")[2]
            prefix = "" if name == "Description" else f"{name}/"
            items = [*parent.attrib.items(), *((child.tag, child.text or "") for child in parent)]
            values |= {prefix + key.rpartition("}")[2]: text.strip() for key, text in items}
    return values


def _parse_number(value: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError, ZeroDivisionError, OverflowError):
        number = float(Fraction(value) if isinstance(value, str) else value)
        return number if math.isfinite(number) else None
    return None


def _read_time(tags: dict[int, Any], xmp: dict[str, str]) -> float | None:
    """Return the camera's clock as if it were UTC, unless the photo gives its zone."""
    text = str(tags.get(Base.DateTimeOriginal, "")).strip("\0 ").replace(":", "-", 2)
    digits = str(tags.get(Base.SubsecTimeOriginal, "")).strip("\0 ")
    zone = str(tags.get(Base.OffsetTimeOriginal, "")).strip("\0 :")
    for candidate in (text + zone, xmp.get("CreateDate", "").replace("Z", "+00:00")):
        with contextlib.suppress(ValueError):
            if ":" in candidate:
                time = datetime.fromisoformat(candidate)
                fraction = float(f"0.{digits}") if digits.isdigit() and text else 0.0
                return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp() + fraction
    return None


def _read_position(gps: dict[int, Any], xmp: dict[str, str]) -> tuple[float | None, float | None]:
    coordinates = []
    for value_tag, sign_tag, names in (
        (GPS.GPSLatitude, GPS.GPSLatitudeRef, ("GpsLatitude", "Latitude")),
        (GPS.GPSLongitude, GPS.GPSLongitudeRef, ("GpsLongitude", "GpsLongtitude", "Longitude")),
    ):
        degrees = None
        with contextlib.suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
            sign = -1 if str(gps[sign_tag]).upper().startswith(("S", "W")) else 1
            degrees = _parse_number(sign * np.array(gps[value_tag], float) @ [1, 1 / 60, 1 / 3600])
        precise = next((_parse_number(xmp[name]) for name in names if name in xmp), None)
        # XMP has more digits, but tools that correct a position write only EXIF.
        is_same = precise is not None and (degrees is None or abs(precise - degrees) < 3e-7)
        coordinates.append(precise if is_same else degrees)
    latitude, longitude = coordinates
    is_valid = latitude and longitude and abs(latitude) <= 90 and abs(longitude) <= 180
    return (latitude, longitude) if is_valid else (None, None)


def _read_angles(xmp: dict[str, str]) -> list[float | None]:
    for pattern in (*_ANGLE_TAGS, "{}"):
        angles = [_parse_number(xmp.get(pattern.format(axis))) for axis in ("Yaw", "Pitch", "Roll")]
        if pattern != "{}" and any(angles):  # A camera without a gimbal records zeros.
            return angles
    if None in angles:
        return [None] * 3
    # Pix4D's angles are of a body whose camera looks straight down.
    rotation = Rotation.from_euler("ZYX", angles, degrees=True) * Rotation.from_euler(
        "y", -90, degrees=True
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # At nadir, yaw and roll are one angle.
        return rotation.as_euler("ZYX", degrees=True).tolist()


def _read_camera(
    tags: dict[int, Any], xmp: dict[str, str], width: int, height: int
) -> tuple[Camera | None, float]:
    """Return the best recorded intrinsics at the stored size, and the focal length's std."""
    center_x = _parse_number(xmp.get("CalibratedOpticalCenterX"))
    original_width = (
        2 * center_x if center_x else _parse_number(tags.get(Base.ExifImageWidth)) or width
    )
    scale = 1.0 if abs(width / original_width - 1) < 0.03 else width / original_width
    zoom = max(_parse_number(tags.get(Base.DigitalZoomRatio)) or 1.0, 1.0)
    equivalent = _parse_number(tags.get(Base.FocalLengthIn35mmFilm))
    nominal = equivalent and convert_equivalent_focal_length(equivalent, width, height)
    numbers = [
        _parse_number(x) or 0.0 for x in xmp.get("DewarpData", "").rpartition(";")[2].split(",")
    ]
    if (
        len(numbers) == 9
        and min(numbers[:2]) > 0
        and zoom == 1
        and xmp.get("DewarpFlag", "0") == "0"
    ):
        fx, fy, cx, cy = np.array(numbers[:4]) * scale
        matrix = np.array(
            [[fx, 0, (width - 1) / 2 + cx], [0, fy, (height - 1) / 2 + cy], [0, 0, 1]]
        )
        return Camera(width, height, matrix, np.array(numbers[4:])), 0.005
    resolution = _parse_number(tags.get(Base.FocalPlaneXResolution)) or 0.0
    resolution /= _MILLIMETERS_PER_UNIT.get(tags.get(Base.FocalPlaneResolutionUnit, 2), math.inf)
    physical = resolution * (_parse_number(tags.get(Base.FocalLength)) or 0.0)
    # Makers differ on whether a digital zoom is part of the focal lengths that they record.
    zoom_std = math.log(zoom) / 2
    for focal in (_parse_number(xmp.get("CalibratedFocalLength")), physical):
        if focal and focal > 0 and (not nominal or 0.8 < focal * scale / nominal < 1.25):
            return Camera.from_focal_length(width, height, focal * scale * zoom), 0.02 + zoom_std
    if nominal and nominal > 0:
        return Camera.from_focal_length(width, height, nominal * zoom), 0.03 + zoom_std
    return None, 0.03
