# ruff: noqa: E402
import itertools

import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")


from ql_tracker.cli.main import main
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.training import dense, recipes, stages
from ql_tracker.training.composite import CompositeDataset
from ql_tracker.training.cutout import LENGTH, center_cutout, read_cutout
from ql_tracker.training.labeled_dataset import LabeledFrameDataset
from ql_tracker.training.labels import LabeledFrame
from ql_tracker.training.paper import PaperPatchSampler


def write_disc(path, alpha=True):
    """A magenta disc, 41 px across, off the middle of a transparent image or amid a green one."""
    image = np.full((61, 61, 4), (40, 130, 60, 0), np.uint8)
    cv2.circle(image, (25, 33) if alpha else (30, 30), 20, (230, 20, 230, 255), -1)
    cv2.imwrite(str(path), image if alpha else image[..., :3])
    return path


def compute_centroid(image):
    weights = (image[..., 0] - image[..., 1]).clip(0.15 * image.max()) - 0.15 * image.max()
    moments = cv2.moments(weights)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


@pytest.mark.parametrize(("name", "alpha"), [("a.png", True), ("a.png", False), ("a.JPG", False)])
def test_cutout_background_is_removed(tmp_path, name, alpha):
    sample = center_cutout(read_cutout(write_disc(tmp_path / name, alpha)))
    assert sample[..., 3].sum() == pytest.approx(np.pi * LENGTH**2 / 4, rel=0.08)
    np.testing.assert_allclose(compute_centroid(sample), 95.5, atol=2)


@pytest.mark.parametrize("source", ["collage", "footage"])
def test_patches_match_their_labels(tmp_path, rng, source):
    if source == "collage":
        ground = np.full((64, 64, 3), 100, np.uint8)
        sampler = CompositeDataset(read_cutout(write_disc(tmp_path / "a.png")), [ground], 8, rng)
    else:
        box = np.array([[0.5, 0.5, 41 / 61, 41 / 61]])
        sampler = LabeledFrameDataset(
            [LabeledFrame(write_disc(tmp_path / "a.png", False), box)], [], rng
        )
    samples = [sampler.sample_patch(rng, 32, np.array([13.3, 17.8]), 12) for _ in range(200)]
    np.testing.assert_allclose(samples[0].targets, [[13.3, 17.8, 12]])
    median_image = np.median([sample.image for sample in samples], axis=0)
    np.testing.assert_allclose(compute_centroid(median_image), [13.3, 17.8], atol=0.15)


def test_paper_patches_match_simulator_frames(rng):
    simulation = Simulation(SimulatorSettings("paper"))
    sampler, differences = PaperPatchSampler(rng, 1), []
    for frame in itertools.islice(simulation.iter_frames(), 300):
        pixel = simulation.get_rendered_pixel(frame.truth)
        sample = sampler.sample_patch(rng, 30, pixel, 0)
        np.testing.assert_allclose(sample.targets[0, :2], pixel, atol=1e-6)
        differences.append(cv2.getRectSubPix(sample.image[..., 0] - frame.image, (7, 7), pixel))
    assert np.abs(np.mean(differences, axis=0)).max() < 0.1


def test_training_is_deterministic():
    def train_weights(seed):
        rng = np.random.default_rng(seed)
        model = recipes.train_two_stage_model(PaperPatchSampler(rng), rng, 0.001)
        return model.network.SerializeToString()

    assert train_weights(1) == train_weights(1) != train_weights(2)


def test_dense_training_beats_the_constant_predictor(rng, monkeypatch):
    monkeypatch.setattr(dense, "MAX_EPOCHS_WITHOUT_IMPROVEMENT", 2)
    torch.manual_seed(0)
    network = dense.train_dense_network(rng, 5000)
    sampler = PaperPatchSampler(rng, 10)
    samples = [sampler.sample_patch(rng, 30, rng.normal(14.5, 2.6, 2), 0) for _ in range(300)]
    images = torch.tensor(np.array([sample.image[None, ..., 0] for sample in samples]))
    positions = np.array([sample.targets[0, :2] for sample in samples])
    errors = network(images.float()).detach().numpy() - positions
    assert errors.std() < 0.85 * positions.std()


@pytest.mark.parametrize("source", ["--target", "--frames"])
def test_a_short_training_finds_the_target(tmp_path, rng, source, capsys, monkeypatch):
    monkeypatch.setattr(stages, "PROPOSAL_BATCH_SIZE", 12)
    monkeypatch.setattr(stages, "REFINEMENT_BATCH_SIZE", 32)
    monkeypatch.setattr(recipes, "MINED_IMAGE_COUNT", 200)
    for index in range(21):
        center = rng.integers(30, 130, 2)
        image = cv2.resize(rng.integers(60, 120, (20, 20, 3), dtype=np.uint8), (160, 160))
        cv2.imwrite(str(tmp_path / "ground.png"), image)
        cv2.circle(image, center.tolist(), 15, (230, 20, 230), -1)
        if index < 20:
            (tmp_path / "frames").mkdir(exist_ok=True)
            cv2.imwrite(str(tmp_path / f"frames/{index}.png"), image)
            x, y = (center + 0.5) / 160
            (tmp_path / f"frames/{index}.txt").write_text(f"0 {x} {y} 0.19 0.19")
    source_arguments = [tmp_path / "frames"]
    if source == "--target":
        source_arguments = [write_disc(tmp_path / "disc.png"), "--ground", tmp_path / "ground.png"]
    output_path = tmp_path / "new/disc.onnx"
    assert (
        main(
            [
                "train",
                source,
                *map(str, source_arguments),
                "--effort",
                "0.08",
                "--out",
                str(output_path),
            ]
        )
        == 0
    )
    assert output_path.with_suffix(".report.txt").read_text() in capsys.readouterr().out
    assert cv2.imread(str(output_path.with_suffix(".report.png"))).std() > 10
    detector = Detector(DetectorSettings(str(output_path)))
    assert np.hypot(*(detector.detect(image, 0).candidates[0].pixel - center)) < 2.5
    assert str(tmp_path) not in detector.model.info.command


def test_an_interrupted_training_leaves_the_old_model(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(stages, "optimize_network", interrupt)
    (tmp_path / "a.onnx").write_text("old")
    assert main(["train", "--scenario", "paper", "--out", str(tmp_path / "a.onnx")]) == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("train --target none.png", "none.png is missing"),
        ("train --target notes.txt", "notes.txt is not an image"),
        ("train --target clear.png", "too little of a target"),
        ("train --target disc.png --ground none.jpg", "none.jpg is missing"),
        ("train --target disc.png --effort 0", "--effort must be above 0"),
        ("train --target disc.png --out .", "is a directory"),
        ("train --target disc.png --out disc.png --effort 0.001", "is an input"),
        ("train --target disc.png --dense", "only with --scenario paper"),
        ("train --frames .", "has a label"),
        ("calibrate aerial --scenario aerial", "name the calibrated copy with --out"),
        ("calibrate aerial --scenario aerial --seed -1 --out a.onnx", "seed must be at least 0"),
        ("calibrate paper --scenario aerial --out a.onnx", "takes 30x30 images"),
    ],
)
def test_bad_input_is_named_before_any_work(
    tmp_path, monkeypatch, capsys, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    write_disc(tmp_path / "disc.png")
    (tmp_path / "notes.txt").write_text("arguments")
    cv2.imwrite("clear.png", np.zeros((40, 40, 4), np.uint8))
    assert main(arguments.split()) == 1
    assert expected_message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.glob("*.onnx"))
