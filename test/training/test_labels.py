import cv2
import numpy as np
import pytest

from ql_tracker.errors import InputError
from ql_tracker.training.labels import generate_calibration_frames, read_labeled_directory

CLEAN_LABEL = "0 0.25 0.5 0.1 0.4\n"


def read_labeled_frames(directory, target_class):
    return read_labeled_directory(directory, target_class).frames


def write_dataset(root, content, image="a.jpg", label="a.txt"):
    sample = np.zeros((100, 200, 3), np.uint8)
    sample[30:70, 40:60] = 255
    for name in (image, label):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(root / image), sample)
    (root / label).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_LABEL,
        CLEAN_LABEL.strip(),
        CLEAN_LABEL.replace("\n", "\r\n"),
        CLEAN_LABEL.encode("utf-8-sig"),
        "\n  \n" + CLEAN_LABEL + "\n\n",
        "0.0\t2.5e-1  .5 1e-1 0.400000 ",
        "# a note\n0 0.25 0.5 0.1 0.4 0.93",
        "0 0.2 0.3 0.3 0.3 0.3 0.7 0.2 0.7",
        "0 0,25 0,5 0,1 0,4",
        "0;0,25;0,5;0,1;0,4\r\n;;;;\r\n",
        "0,0.25,0.5,0.1,0.4\n,,,,",
        "0, 0.25, 0.5, 0.1, 0.4",
        '"0","0,25","0,5","0,1","0,4"',
        CLEAN_LABEL * 2,
        "0 0.25 0.5 0.1 0.4 0.22 0.4 2 0 0 0",
        "0 0.25 0.5 0.1 0.4 0.22 0.4 1 0.28 0.6 1",
        "0 0.25 0.5 0.1 0.4 0.24 0.48 0.26 0.52 0 0",
    ],
)
def test_labels_as_people_save_them(tmp_path, content):
    (frame,) = read_labeled_frames(write_dataset(tmp_path, content), None)
    np.testing.assert_allclose(frame.read().targets, [[49.5, 49.5, 40]])


@pytest.mark.parametrize(
    ("image", "label", "subdirectory"),
    [
        ("a.JPG", "a.txt", ""),
        ("frame.v2.png", "frame.v2.TXT", ""),
        ("a.jpg", "labels/a.txt", ""),
        ("IMG_1.JPG", "img_1.txt", ""),
        ("images/val/a.jpg", "labels/valid/a.txt", ""),
        ("images/train/a.jpeg", "labels/train/a.txt", ""),
        ("train/images/a.jpg", "train/labels/a.txt", "train/images"),
    ],
)
def test_directory_layouts(tmp_path, image, label, subdirectory):
    write_dataset(tmp_path, CLEAN_LABEL, image, label)
    (tmp_path / "classes.txt").write_text("car\n")
    (tmp_path / "._a.jpg").write_text("macOS's own")
    (frame,) = read_labeled_frames(tmp_path / subdirectory, None)
    assert frame.boxes.tolist() == [[0.25, 0.5, 0.1, 0.4]]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("\n0 50 50 20 40", "a.txt, line 2"),
        ("0 0.5 0.5 0.4 0.4 0.35 0.35 0.65 0.65", "a polygon, or a box with keypoints"),
        ("car 0.25 0.5 0.1 0.4", "a.txt, line 1"),
        ("0 0.25 0.5 0.1", "a.txt, line 1"),
        ("0 0.25 nan 0.1 0.4", "a.txt, line 1"),
        (CLEAN_LABEL.encode("utf-16"), "not UTF-8"),
        ("", "no image in .* has a label"),
        (CLEAN_LABEL + "3 0.5 0.5 0.1 0.1", "class 0, 3: choose one with --class"),
    ],
)
def test_bad_labels_are_named(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_labeled_frames(write_dataset(tmp_path, content), None)


def test_a_class_is_chosen(tmp_path):
    (frame,) = read_labeled_frames(write_dataset(tmp_path, CLEAN_LABEL + "3 0.5 0.5 0.1 0.1"), 3)
    assert frame.boxes.tolist() == [[0.5, 0.5, 0.1, 0.1]]


def test_rotated_frames_keep_their_labels(tmp_path):
    frames = list(
        generate_calibration_frames(
            read_labeled_frames(write_dataset(tmp_path, CLEAN_LABEL, "a.png"), None)
        )
    )
    assert len(frames) == 8
    for image, targets, _ in frames:
        np.testing.assert_allclose(np.argwhere(image[..., 0]).mean(axis=0)[::-1], targets[0, :2])


@pytest.mark.parametrize(("declaration", "width"), [("kpt_shape: [2, 2]", 0.4), ("task: obb", 0.3)])
def test_data_yaml_resolves_ambiguous_rows(tmp_path, declaration, width):
    write_dataset(tmp_path, "0 0.5 0.5 0.4 0.4 0.35 0.35 0.65 0.65")
    (tmp_path / "data.yaml").write_text(declaration)
    assert read_labeled_frames(tmp_path, None)[0].boxes[0, 2] == pytest.approx(width)


def test_unlabeled_frames_are_skipped_and_counted(tmp_path):
    write_dataset(tmp_path, CLEAN_LABEL)
    write_dataset(tmp_path, "", "b.jpg", "b.txt")
    write_dataset(tmp_path, "", "c.jpg", "notes.txt")
    dataset = read_labeled_directory(tmp_path, None)
    assert [len(frame.boxes) for frame in dataset.frames] == [1, 0]
    assert "1 have no label file and are skipped, such as c.jpg" in dataset.format_summary()
    assert len(read_labeled_directory(tmp_path, None, unlabeled_is_empty=True).frames) == 3


def test_symbolic_links_are_followed(tmp_path):
    write_dataset(tmp_path / "disk", CLEAN_LABEL, "images/a.jpg", "labels/a.txt")
    directory = write_dataset(tmp_path / "dataset", CLEAN_LABEL, "b.jpg", "b.txt")
    (directory / "flight").symlink_to(tmp_path / "disk/images")
    (directory / "cycle").symlink_to(directory)
    assert [len(frame.boxes) for frame in read_labeled_frames(directory, None)] == [1, 1]
