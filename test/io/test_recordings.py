"""Photos, videos with subtitle logs, marks, and the report in a browser."""

import csv
import html
import json
import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from scipy.spatial.transform import Rotation

from ql_tracker.cli.main import main
from ql_tracker.errors import InputError
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.io.photo_metadata import read_photo_metadata
from ql_tracker.io.subtitles import read_subtitles
from ql_tracker.io.user_tables import read_rows

DATUM = Datum(-33.5, -70.25, 500)
WIDTH, HEIGHT = 480, 360
FOCAL = 26 / np.hypot(36, 24) * 600
MARKER = np.array([6.0, 3.0, 0.0])
HAS_ARUCO = hasattr(cv2, "aruco")
requires_aruco = pytest.mark.skipif(not HAS_ARUCO, reason="this OpenCV has no aruco")
MARKS = {"<b>marker": MARKER, "=corner": np.array([12.0, -5.0, 0.0])}
OPTICAL_AXES = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
ENU_FROM_NED = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])


def build_projection(position, yaw, pitch):
    """Return the (3, 4) matrix of a camera with DJI's angles."""
    axes = ENU_FROM_NED @ Rotation.from_euler("ZY", [yaw, pitch], True).as_matrix() @ OPTICAL_AXES
    k = np.array([[FOCAL, 0, (WIDTH - 1) / 2], [0, FOCAL, (HEIGHT - 1) / 2], [0, 0, 1]])
    return k @ np.c_[axes.T, -axes.T @ position]


@pytest.fixture(scope="module")
def render_view():
    """Return a function that renders textured ground, with a 4 m ArUco marker at `MARKER`."""
    noise = np.random.default_rng(0).random((250, 250), "f4")
    ground = (
        255 * cv2.resize(noise, (1000, 1000), interpolation=cv2.INTER_CUBIC).clip(0, 1)
    ).astype("u1")
    if HAS_ARUCO:
        dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
        draw_marker = getattr(cv2.aruco, "generateImageMarker", None) or cv2.aruco.drawMarker
        ground[440:500, 530:590] = np.pad(draw_marker(dictionary, 7, 42), 9, constant_values=255)
    world_from_texel = np.array([[0.1, 0, -49.95], [0, -0.1, 49.95], [0, 0, 0], [0, 0, 1]])
    return lambda projection: cv2.warpPerspective(
        ground, projection @ world_from_texel, (WIDTH, HEIGHT)
    )


def save_photo(path, pixels, xmp_text, position=(0, 0, 30), second=0):
    exif = Image.Exif()
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: f"2026:05:04 12:00:{second:02}",
        Base.FocalLengthIn35mmFilm: 26,
    }
    latitude, longitude = (
        (int(degrees), int(degrees * 60 % 60), round(degrees * 3600 % 60, 4))
        for degrees in -DATUM.to_geodetic(np.array(position, float))[:2]
    )
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: latitude,
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: longitude,
    }
    packet = f'<rdf:RDF xmlns:rdf="r" xmlns:d="d"><rdf:Description {xmp_text}'
    packet += "</rdf:Description></rdf:RDF>"
    Image.fromarray(pixels).save(path, exif=exif, xmp=packet.encode(), quality=92)


@pytest.fixture(scope="module")
def photos(tmp_path_factory, render_view):
    """Five photos whose yaws are 3° off, and 180° off in the third; and their marks.csv."""
    directory, lines = tmp_path_factory.mktemp("photos"), ["image,label,u,v"]
    for index in range(5):
        position, yaw = np.array([6.0 * index - 6, 2 * (index % 2), 40]), 80 + 4 * index
        projection, recorded_yaw = (
            build_projection(position, yaw, -90),
            yaw + 3 + 180 * (index == 2),
        )
        xmp_text = (
            f'd:RelativeAltitude="+40.0" d:GimbalYawDegree="{recorded_yaw}" '
            'd:GimbalPitchDegree="-90">'
        )
        save_photo(
            directory / f"DJI_{index + 8}.JPG",
            render_view(projection),
            xmp_text,
            position,
            3 * index,
        )
        for label, point in MARKS.items():
            u, v, w = projection @ np.append(point, 1)
            if 0 < u / w < WIDTH and 0 < v / w < HEIGHT:
                lines.append(f"DJI_{index + 8}.JPG,{label},{u / w:.2f},{v / w:.2f}")
    (directory / "marks.csv").write_text("\n".join(lines))
    return directory


def run_replay(*arguments):
    return main(["replay", *map(str, arguments)])


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def compute_error(row, point):
    geodetic = np.array([float(row["latitude"]), float(row["longitude"]), DATUM.altitude])
    return np.linalg.norm(DATUM.to_world(geodetic)[:2] - point[:2])


def test_marks_are_located_and_a_wrong_yaw_is_named(photos, tmp_path, capsys):
    assert run_replay(photos, "--marks", photos / "marks.csv", "--out", tmp_path) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert "recorded yaw of DJI_10.JPG (17" in warning
    for name in ("located_marks.csv", "tracks.csv"):
        rows = {row["label"].lstrip("'"): row for row in read_table(tmp_path / name)}
        assert max(compute_error(rows[label], point) for label, point in MARKS.items()) < 0.4
    assert all(
        float(row["own_radius"]) < 1 < float(row["radius"])
        for row in read_table(tmp_path / "located_marks.csv")
    )


@requires_aruco
def test_marker_is_tracked_through_photos_without_configuration(photos, tmp_path):
    assert run_replay(photos, "--model", "aruco", "--out", tmp_path) == 0
    rows = read_table(tmp_path / "track.csv")
    assert len(rows) == 5 and len({row["track"] for row in rows}) == 1
    assert compute_error(rows[-1], MARKER) < 0.5


def test_marks_of_two_points_under_one_label_are_rejected(photos, tmp_path, capsys):
    lines = (photos / "marks.csv").read_text().splitlines()
    lines[-2:] = ["DJI_12.JPG,=corner,20,30"]
    (tmp_path / "marks.csv").write_text("\n".join(lines))
    assert run_replay(photos, "--marks", tmp_path / "marks.csv", "--out", tmp_path / "out") == 0
    assert "the mark '=corner' is left out" in capsys.readouterr().err
    (row,) = read_table(tmp_path / "out/located_marks.csv")
    assert compute_error(row, MARKER) < 0.4


def test_missing_angles_are_named_and_can_be_given(tmp_path, render_view, capsys):
    (photos := tmp_path / "photos").mkdir()
    projection = build_projection(np.array([0, 0, 30.0]), 50, -70)
    save_photo(photos / "a.jpg", render_view(projection), 'd:RelativeAltitude="30">')
    u, v, w = projection @ np.append(MARKER, 1)
    (tmp_path / "marks.csv").write_text(f"image,label,u,v\na.jpg,m,{u / w},{v / w}")
    arguments = photos, "--marks", tmp_path / "marks.csv", "--out", tmp_path / "out"
    assert run_replay(*arguments) == 1
    assert "pitch (give --pitch), the gimbal's yaw (give --yaw)" in capsys.readouterr().err
    assert run_replay(*arguments, "--pitch", 70, "--yaw", 50) == 0
    assert compute_error(read_table(tmp_path / "out/tracks.csv")[0], MARKER) < 0.05


@pytest.mark.parametrize(
    "xmp_text",
    [
        'd:RelativeAltitude="+25" d:GimbalYawDegree="+120" d:GimbalPitchDegree="-60">',
        "><d:CameraYawDegree>120</d:CameraYawDegree><d:CameraPitchDegree>-60</d:CameraPitchDegree>"
        "<d:AboveGroundAltitude>1638400/65536</d:AboveGroundAltitude>",
        "><d:CameraOrientationNED><d:Yaw>120</d:Yaw><d:Pitch>-60</d:Pitch></d:CameraOrientationNED>"
        "<d:CameraPositionFLU><d:Z>25</d:Z></d:CameraPositionFLU>",
        'd:AboveGroundAltitude="25" d:Yaw="120" d:Pitch="30" d:Roll="0">',
    ],
    ids=["DJI and Autel", "Parrot", "Skydio", "Pix4D"],
)
def test_each_makers_tags_give_the_same_pose(tmp_path, xmp_text):
    save_photo(tmp_path / "a.jpg", np.zeros((HEIGHT, WIDTH), "u1"), xmp_text)
    geotag, _ = read_photo_metadata(tmp_path / "a.jpg")
    values = geotag.latitude, geotag.longitude, geotag.height, geotag.yaw, geotag.pitch, geotag.roll
    assert values == pytest.approx((*DATUM[:2], 25, 120, -60, 0), abs=1e-6)
    assert geotag.camera.matrix[0, 0] == pytest.approx(FOCAL)


@requires_aruco
def test_plain_images_give_a_detection_for_each(tmp_path, render_view):
    (frames := tmp_path / "frames").mkdir()
    for index in (9, 10, 11):
        cv2.imwrite(
            str(frames / f"{index}.png"),
            render_view(build_projection(np.array([index - 9, 0, 30.0]), 0, -90)),
        )
    assert run_replay(frames, "--model", "aruco", "--out", tmp_path / "out") == 0
    rows = read_table(tmp_path / "out/detections.csv")
    assert [float(row["t"]) for row in rows] == [0, 0.1, 0.2]
    assert [float(row["u"]) for row in rows] == pytest.approx(
        239.5 + FOCAL / 30 * np.array([6, 5, 4]), abs=1
    )
    assert cv2.VideoCapture(str(tmp_path / "out/annotated.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 3
    assert run_replay(frames, "--model", "aruco", "--out", frames) == 1


@requires_aruco
def test_video_with_a_subtitle_log_gives_the_markers_position(tmp_path, render_view):
    writer = cv2.VideoWriter(
        str(tmp_path / "DJI_1.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (WIDTH, HEIGHT), False
    )
    entries = []
    for index in range(20):
        position, yaw = np.array([0.4 * index, -10, 30]), 178 + 0.3 * index - 180
        writer.write(render_view(build_projection(position, yaw, -65)))
        latitude, longitude, _ = DATUM.to_geodetic(position)
        entries.append(
            f"{index + 1}\n00:00:0{index // 10},{index % 10}00 --> 00:00:09,000\n"
            f"[focal_len: 26.00] [latitude: {latitude:.6f}] [longitude: {longitude:.6f}] "
            f"[rel_alt: 30.000 abs_alt: 530.0] [gb_yaw: {yaw % 360:.1f} gb_pitch: -65.0]\n"
        )
    writer.release()
    (tmp_path / "DJI_1.SRT").write_text("\n".join(entries))
    assert run_replay(tmp_path / "DJI_1.avi", "--model", "aruco", "--out", tmp_path / "out") == 0
    rows = read_table(tmp_path / "out/track.csv")
    assert len(rows) >= 18 and compute_error(rows[-1], MARKER) < 0.6


def test_real_subtitle_logs_are_read(data):
    logs = {path.stem: read_subtitles(path, 1920, 1080) for path in (data / "srt").iterdir()}
    first = logs["p4_rtk"][0]
    assert (first.latitude, first.longitude, first.height) == (-34.237922, -58.851745, 85.8)
    assert (first.pitch, first.yaw) == (-24.4, 110.4)
    assert [len(logs[name]) for name in ("broken_incomplete", "m2zoom", "air2s")] == [19, 150, 17]
    assert logs["MAVIC3"][0].camera.matrix[0, 0] == logs["air2s"][0].camera.matrix[0, 0]
    assert logs["mavic_mini"][0].position_std[0] > 3  # Four decimals are steps of 11 m.
    assert "--takeoff-altitude" in logs["m2zoom"][0].list_missing_values()[0]


def test_surveyed_marks_lie_in_their_ellipses(data, tmp_path, capsys):
    survey = data / "survey"
    assert (
        run_replay(
            survey,
            "--marks",
            survey / "marks.csv",
            "--truth",
            survey / "truth.csv",
            "--out",
            tmp_path,
        )
        == 0
    )
    summary = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert summary["Truth inside the 95% ellipse, labeled points"] == "100.0% (7 of 7)"
    assert float(summary["RMSE, labeled points (m)"]) <= 1.6
    assert float(summary["RMSE without that offset (m)"]) < 0.3
    assert max(float(row["radius"]) for row in read_table(tmp_path / "located_marks.csv")) < 5


@pytest.mark.parametrize(
    "text",
    [
        "image,label,u,v\na.jpg,7,1.5,2\n",
        "\ufeffImage;Label;U;V\r\n\r\na.jpg;7;1,5;2\r\n;;;\r\n",
        "Marks of May, flight 2\n\nv (px)\tu (px)\tlabel\timage\n2\t1.5\t7\ta.jpg",
        '"image", "label", "u", "v", "note"\n"a.jpg", "7", "1,5", "2", "x"\n# end\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    (row,) = read_rows(tmp_path / "a.csv", [("image", "label", "u", "v")])
    assert (row.cells["image"], row.cells["label"], row.parse_number("u")) == ("a.jpg", "7", 1.5)


def test_unquoted_decimal_commas_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("image,label,u,v\na.jpg,7,1,5,2,5\n")
    with pytest.raises(InputError, match="line 2: 6 cells for 4 columns"):
        read_rows(tmp_path / "a.csv", [("image", "label", "u", "v")])


BROWSER_SCRIPT = """<script>onload = () => {
  const state = { width: find("map-width").textContent };
  document.querySelector(".show").click();
  state.zoomedWidth = find("map-width").textContent;
  document.querySelector(".copy").click();
  state.selection = getSelection().toString();
  state.decoded = [...document.images].map(image => image.naturalWidth > 0);
  find("slider").value = 4;
  find("slider").dispatchEvent(new Event("input"));
  state.caption = find("caption").textContent;
  state.labels = [...document.querySelectorAll("#map text")].map(text => text.textContent);
  state.requests = performance.getEntriesByType("resource").length;
  document.body.textContent = "STATE" + JSON.stringify(state) + "STATE";
};</script>"""


def test_report_works_alone_in_a_browser(photos, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    assert run_replay(photos, "--marks", photos / "marks.csv", "--out", tmp_path / "out") == 0
    page = tmp_path / "copy.html"
    page.write_text((tmp_path / "out/report.html").read_text() + BROWSER_SCRIPT)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    output = subprocess.run(
        [*command, page.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    state = json.loads(html.unescape(output.split("STATE")[1]))
    assert float(state["zoomedWidth"]) < float(state["width"]) / 2
    row = dict(zip(("latitude", "longitude"), state["selection"].split(","), strict=True))
    assert compute_error(row, MARKER) < 0.4
    assert len(state["decoded"]) > 5 and all(state["decoded"]) and state["requests"] == 0
    assert state["caption"] == "DJI_12.JPG" and "1: <b>marker" in state["labels"]
