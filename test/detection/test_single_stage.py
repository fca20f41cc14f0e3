"""Third-party networks: a point, a heat map, and a small YOLOv8 trained here."""

# ruff: noqa: E402
import io

import cv2
import numpy as np
import onnx
import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch.nn import functional

from ql_tracker.cli.main import main
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.detection.model import load_model
from ql_tracker.errors import InputError
from ql_tracker.settings import apply_overrides
from ql_tracker.training.optimization import optimize_network

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
SIDE, BINS = 64, 8
COLORS = np.array([[0.85, 0.15, 0.15], [0.15, 0.15, 0.85]], np.float32)


def render_scene(centers, size=(320, 200), radius=30):
    """A red disc and a blue one on grey, as float32."""
    image = np.full((size[1], size[0], 3), 0.45, np.float32)
    u, v = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    for (x, y), color in zip(centers, COLORS, strict=False):
        image += (radius - np.hypot(u - x, v - y) + 0.5).clip(0, 1)[..., None] * (color - image)
    return image


def export_network(network, path, shape=(1, 3, SIDE, SIDE), **options):
    file = io.BytesIO()
    arguments = (torch.zeros(shape),)
    torch.onnx.export(
        network.eval(), arguments, file, input_names=["images"], dynamo=False, **options
    )
    onnx.save(onnx.load_from_string(file.getvalue()), path)
    return str(path)


def build_detector(model, **network):
    values = {f"network.{name}": value for name, value in network.items()}
    return Detector(apply_overrides(DetectorSettings(model), values))


def build_conv(inputs, outputs, kernel=3, stride=1):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())


class Yolo(nn.Module):
    """YOLOv8 in small: a split block, pooled pyramid, top-down neck and distributed box edges."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            build_conv(3, 8, 3, 2), build_conv(8, 16, 3, 2), build_conv(16, 16, 3, 2)
        )
        self.inner, self.join = build_conv(8, 8), build_conv(24, 16, 1)
        self.down, self.pooled, self.neck = (
            build_conv(16, 16, 3, 2),
            build_conv(32, 16, 1),
            build_conv(32, 24),
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 * BINS + 2, 1) for width in (24, 16))
        grids = [np.mgrid[:n, :n][::-1].reshape(2, -1) + 0.5 for n in (8, 4)]
        self.anchors = torch.tensor(np.hstack(grids), dtype=torch.float32)
        self.strides = torch.tensor([8.0] * 64 + [16.0] * 16)
        self.bins = torch.arange(BINS).float().view(1, BINS, 1, 1)

    def forward(self, image):
        one, other = self.stem(image).chunk(2, dim=1)
        fine = self.join(torch.cat([one, other, other + self.inner(other)], dim=1))
        coarse = self.down(fine)
        coarse = self.pooled(torch.cat([coarse, functional.max_pool2d(coarse, 5, 1, 2)], dim=1))
        fine = self.neck(torch.cat([functional.interpolate(coarse, scale_factor=2), fine], dim=1))
        cells = [head(x).flatten(2) for head, x in zip(self.heads, (fine, coarse), strict=True)]
        edges, classes = torch.cat(cells, dim=2).split([4 * BINS, 2], dim=1)
        edges = edges.view(-1, 4, BINS, 80).transpose(1, 2).softmax(dim=1)
        before, after = functional.conv2d(edges, self.bins).view(-1, 4, 80).chunk(2, dim=1)
        box = torch.cat([self.anchors + (after - before) / 2, before + after], dim=1)
        return torch.cat([box * self.strides, classes.sigmoid()], dim=1)


@pytest.fixture(scope="module")
def yolo(tmp_path_factory):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rng, network = np.random.default_rng(0), Yolo()

    def compute_loss():
        centers = rng.uniform(6, SIDE - 6, (16, 2, 2))
        images = np.stack([render_scene(pair, (SIDE, SIDE), 6) for pair in centers])
        images += rng.normal(0, 0.02, images.shape)
        output = network(torch.from_numpy(images).permute(0, 3, 1, 2))
        truth = torch.tensor(centers + 0.5, dtype=torch.float32)[..., None]
        is_positive = (truth - network.anchors * network.strides).abs().amax(dim=2) < 5
        is_positive &= network.strides == 8
        error_vector = (output[:, None, :2] - truth).abs() + (output[:, None, 2:4] - 12).abs()
        classes = functional.binary_cross_entropy(output[:, 4:], is_positive.float())
        return 30 * classes + 0.3 * error_vector.sum(dim=2)[is_positive].mean()

    optimize_network(network, compute_loss, 220, "yolo", learning_rate=0.04)
    return export_network(network, tmp_path_factory.mktemp("yolo") / "yolo.onnx", opset_version=12)


@pytest.mark.parametrize("size", [(320, 200), (190, 320)])
@pytest.mark.parametrize("target_class", [0, 1])
def test_boxes_are_letterboxed_and_chosen_by_class(yolo, size, target_class):
    centers = [(60.3, 140.6), (141.2, 50.8)]
    best = (
        build_detector(yolo, target_class=target_class)
        .detect(render_scene(centers, size), 0)
        .candidates[0]
    )
    assert best.confidence > 0.5
    assert np.hypot(*(best.pixel - centers[target_class])) < 4
    assert not build_detector(yolo).detect(render_scene([], size), 0).candidates


class HeatMap(nn.Module):
    """Blurred redness, at half resolution."""

    def __init__(self, gain=1.3, bias=0.0):
        super().__init__()
        taps = torch.tensor(cv2.getGaussianKernel(16, 3.5, cv2.CV_32F))
        self.kernel = gain * torch.tensor([1.0, -1, 0]).view(1, 3, 1, 1) * (taps @ taps.T)
        self.bias = torch.tensor([bias])

    def forward(self, image):
        return functional.conv2d(image, self.kernel, self.bias, 2, 7)


class Point(nn.Module):
    """The soft arg-max of that map, as fractions of the input."""

    def forward(self, image):
        grid = torch.tensor((np.mgrid[:32, :32][::-1].reshape(2, -1).T + 0.5) / 32).float()
        return HeatMap(25.0)(image).flatten(1).softmax(dim=1) @ grid


class Keras(nn.Module):
    """The heat map with channels last, for BGR in 0..255 less a mean."""

    def forward(self, image):
        rgb = (image.permute(0, 3, 1, 2)[:, [2, 1, 0]] + 100) / 255
        return HeatMap()(rgb).permute(0, 2, 3, 1)


@pytest.fixture
def configured_detector(request, tmp_path):
    path = tmp_path / "own.onnx"
    return {
        "boxes": lambda: build_detector(request.getfixturevalue("yolo")),
        "heat map": lambda: build_detector(export_network(HeatMap(), path)),
        "log-odds": lambda: build_detector(export_network(HeatMap(20.0, -6.0), path)),
        "open size": lambda: build_detector(
            export_network(HeatMap(), path, dynamic_axes={"images": {0: "n", 2: "h", 3: "w"}}),
            size=SIDE,
        ),
        "channels last": lambda: build_detector(
            export_network(Keras(), path, (1, SIDE, SIDE, 3)),
            white=255,
            mean=[100] * 3,
            channel_order="bgr",
        ),
        "point": lambda: build_detector(export_network(Point(), path), point_units="0..1"),
    }[request.param]()


HEAD_TYPES = ["boxes", "heat map", "log-odds", "open size", "channels last", "point"]


@pytest.mark.parametrize("configured_detector", HEAD_TYPES, indirect=True)
def test_propagated_covariance_matches_sampling(configured_detector, rng):
    center = (118.0, 78.0)  # The same cell has the maximum in every sample.
    clean = render_scene([center], (256, 192), 24)
    noises = (0.04 * rng.standard_normal(clean.shape, np.float32) for _ in range(100))
    best = [configured_detector.detect(clean + noise, 0).candidates[0] for noise in noises]
    pixels = np.array([candidate.pixel for candidate in best])
    assert np.hypot(*(pixels.mean(axis=0) - center)) < 2.5
    propagated = np.mean([candidate.noise_covariance for candidate in best], axis=0)
    assert 0.5 < propagated.trace() / np.cov(pixels.T).trace() < 2


def test_calibration_is_stored_in_third_party_model(yolo, tmp_path, rng, capsys):
    for index in range(15):
        center = rng.uniform(40, 160, 2)
        image = 255 * render_scene([center]) + rng.normal(0, 4, (200, 320, 3))
        cv2.imwrite(str(tmp_path / f"{index}.png"), image[..., ::-1].astype(np.uint8))
        x, y = (center + 0.5) / (320, 200)
        (tmp_path / f"{index}.txt").write_text(f"0 {x} {y} {60 / 320} {60 / 200}\n")
    output_path = tmp_path / "calibrated.onnx"
    assert main(["calibrate", yolo, "--frames", str(tmp_path), "--out", str(output_path)]) == 0
    assert "in 95% ellipse" in capsys.readouterr().out
    assert load_model(output_path).info.calibration.frames == 80
    image = render_scene([(100, 100)])
    before, after = (
        build_detector(str(path)).detect(image, 0).candidates[0] for path in (yolo, output_path)
    )
    np.testing.assert_array_equal(before.pixel, after.pixel)
    assert after.covariance.trace() < before.covariance.trace()


def test_invalid_setting_is_rejected_at_startup(yolo, tmp_path):
    for model, settings, expected_message in [
        (yolo, {"target_class": 2}, r"classes are 0\.\.1"),
        (yolo, {"output": "boxes"}, "no output 'boxes'"),
        (yolo, {"kind": "point"}, "a point is 2 numbers"),
        (export_network(Point(), tmp_path / "a.onnx"), {}, "set network.point_units"),
        (export_network(nn.Flatten(), tmp_path / "b.onnx"), {}, "no known layout"),
        (export_network(nn.ReLU(), tmp_path / "c.onnx", (1, 784)), {}, "must take one image"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            build_detector(model, **settings)
