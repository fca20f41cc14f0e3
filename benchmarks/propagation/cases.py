"""The benchmarked networks, their inputs, and their Monte Carlo reference moments."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
from matplotlib.cbook import get_sample_data

from ql_tracker.evaluation.propagation import ReferenceNetwork, fit_gaussian
from ql_tracker.evaluation.propagation_inputs import Preprocessing
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.network import ImageNoise, load_network

IMAGENET = Preprocessing(1.0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class BenchmarkCase(NamedTuple):
    """`preprocessing` is None for a network that takes MNIST digits."""

    name: str
    preprocessing: Preprocessing | None
    output: str | None = None
    images: int = 20
    samples: int = 10_000

    @property
    def noise_std(self) -> float:
        """10% of the input's range for digits, 3% for photos."""
        if self.preprocessing is None:
            return 0.1
        return float(0.03 * self.preprocessing.white / np.mean(self.preprocessing.std))

    def load(self, data: Path) -> onnx.ModelProto:
        if self.name == "resnet18":
            from benchmarks.propagation.resnet import export_network

            return export_network(224)
        return load_network(data / "networks" / f"{self.name}.onnx")

    def load_inputs(self, data: Path, shape: tuple[int, ...]) -> list[Array]:
        if self.preprocessing is None:
            return [digit.reshape(shape) for digit in load_digits(data, self.images)]
        views = zip(generate_photos(data), range(self.images), strict=False)
        return [self.preprocessing.apply(photo, shape) for photo, _ in views]


CASES = [
    BenchmarkCase("KJ_TinyTaxiNet", Preprocessing(1.0)),
    BenchmarkCase("mnist5x20_leaky_relu", None),
    BenchmarkCase("robust_model_sigmoid_linear", None),
    BenchmarkCase("cnn_max_mninst3", None),
    BenchmarkCase("mnist", None),
    BenchmarkCase("ImageClassifier", Preprocessing(1.0, (0.5,), (0.5,)), samples=4000),
    BenchmarkCase("yunet_n_320_320", Preprocessing(255.0, bgr=True), "bbox_8", 27, 2000),
    BenchmarkCase("SqueezeNet_fp16", Preprocessing(255.0, bgr=True), "pool10_1", 9, 1000),
    BenchmarkCase("resnet18", IMAGENET, None, 7, 1000),
]


def load_digits(data: Path, count: int) -> Array:
    """The first MNIST test digits (count, 784), in 0..1."""
    content = gzip.decompress((data / "mnist" / "t10k-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, count * 784, 16).reshape(count, 784) / np.float32(255)


def generate_photos(data: Path) -> Iterator[Array]:
    """Nine photos to which no constant of the compiler was fitted, then square cuts of them."""
    portrait = get_sample_data("grace_hopper.jpg", asfileobj=False)
    files = [
        portrait,
        data / "ground" / "caliterra_9409.jpg",
        *sorted(data.glob("flight/*.JPG"))[5:],
    ]
    full_images, rng = [cv2.imread(str(file)) for file in files], np.random.default_rng(0)
    yield from full_images
    while True:
        for photo in full_images:
            top, left = rng.parse_integers(0, np.array(photo.shape[:2]) - 400)
            yield photo[top : top + 400, left : left + 400]


def load_references(
    case: BenchmarkCase, reference: ReferenceNetwork, inputs: list[Array], cache: Path
) -> Iterator[tuple[Array, Gaussian]]:
    """For each input, the two noisiest outputs' indices and moments, sampled once and kept."""
    cache.mkdir(parents=True, exist_ok=True)
    for index, x in enumerate(inputs):
        path = cache / f"{case.name}-{index}-{case.samples}-v2.npz"
        if not path.exists():
            rng, noise = np.random.default_rng(index + 1), ImageNoise()
            output_indices = reference.find_noisiest_outputs(x, case.noise_std, noise, rng)
            samples = reference.sample_outputs(
                x, case.noise_std, noise, case.samples, rng, output_indices
            )
            np.savez(path, output_indices=output_indices, samples=samples)
        with np.load(path) as stored:
            yield stored["output_indices"], fit_gaussian(stored["samples"])
