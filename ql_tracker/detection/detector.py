"""Image to `Scan`: estimate the noise, run a backend, and calibrate its detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import logit

from ql_tracker.detection.backend import DetectorBackend
from ql_tracker.detection.box_detector import BoxDetector
from ql_tracker.detection.box_network import BoxNetwork
from ql_tracker.detection.box_tracking.follower import BoxFollower, BoxTrackerAdapter
from ql_tracker.detection.box_tracking.siamese import load_siamese_network
from ql_tracker.detection.calibration import UNCALIBRATED, RawDetection, UncertaintyCalibration
from ql_tracker.detection.calibration_settings import restore_settings
from ql_tracker.detection.fiducials import DEFAULT_DICTIONARIES, FiducialDetector, FiducialSettings
from ql_tracker.detection.ground_motion import GroundMotionEstimator
from ql_tracker.detection.heads import infer_head_type
from ql_tracker.detection.image_adapter import ImageAdapter, ResamplingAdapter, create_image_adapter
from ql_tracker.detection.image_network import ImageNetwork, NetworkSettings
from ql_tracker.detection.model import SHIPPED_MODEL_NAMES, Model, ModelInfo, load_model
from ql_tracker.detection.pyramid import get_full_scale
from ql_tracker.detection.single_stage import SingleStageDetector
from ql_tracker.detection.two_stage import TwoStageDetector
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.settings import Settings, declare_setting, resolve_model_path
from ql_tracker.types import MAX_PIXEL_COUNT, Scan

MIN_IMAGE_SIDE = 16
BUILT_IN_CALIBRATION = UncertaintyCalibration(frames=1)
"""The identity, for the backends whose own error model is calibrated."""


@dataclass(frozen=True)
class DetectorSettings(Settings):
    """The detector's model and options."""

    model: str = declare_setting(
        "aerial",
        f"{SHIPPED_MODEL_NAMES}, aruco, apriltag, an ONNX file's path, or a box tracker: box, "
        "or a directory of NanoTrack or VitTrack weights",
    )
    method: str = declare_setting(
        "moments",
        "Method of pixel noise propagation; box networks always use the Jacobian",
        choices=("moments", "sl", "jacobian"),
    )
    calibrated: bool = declare_setting(
        True, "Report the total calibrated covariance; if false, the propagated noise only"
    )
    min_confidence: float = declare_setting(
        0.02, "Minimum confidence of a reported candidate", minimum=0, maximum=1
    )
    max_candidates: int = declare_setting(
        300,
        "Maximum number of candidates per image; with 1, only that object is searched for",
        minimum=1,
        maximum=4096,
    )
    ground_flow: bool = declare_setting(
        True,
        "Track ground features, from which fusion calibrates the mount, the clock and the "
        "terrain; in small images, the ground's flow",
    )
    network: NetworkSettings = NetworkSettings()  # noqa: RUF009
    fiducial: FiducialSettings = FiducialSettings()  # noqa: RUF009
    box: tuple[float, ...] = declare_setting(
        (0.0, 0.0, 0.0, 0.0),
        "Left, top, width and height, px, of the object to follow from the next image; "
        "zeros for none",
        dynamic=True,
    )


class _Pipeline(NamedTuple):
    backend: DetectorBackend
    adapter: ImageAdapter = ResamplingAdapter(ModelInfo())
    calibration: UncertaintyCalibration = BUILT_IN_CALIBRATION


class Detector:
    """Detects objects in images. `model` overrides `settings.model`."""

    def __init__(
        self, settings: DetectorSettings | None = None, model: Model | None = None
    ) -> None:
        settings = settings or DetectorSettings()
        is_directory = model is None and _is_tracker_directory(settings.model)
        network = None
        if is_directory:
            network = load_siamese_network(resolve_model_path(settings.model), settings.network)
        self._follower = BoxFollower(network, logit(settings.min_confidence))
        self._box_pipeline = self._model_pipeline = _Pipeline(self._follower, BoxTrackerAdapter())
        if model is None and settings.model in DEFAULT_DICTIONARIES:
            self._model_pipeline = _Pipeline(FiducialDetector(settings.model, settings.fiducial))
        elif model or not (is_directory or settings.model == "box"):
            model = model or load_model(settings.model)
            if settings.calibrated:
                settings = restore_settings(settings, model.calibration_settings)
            backend = _create_network_backend(model, settings)
            self._model_pipeline = _Pipeline(
                backend, create_image_adapter(model), model.info.calibration
            )
        self.settings, self.model = settings, model
        """`model` is None for a backend that is not a stored detector."""
        self.has_confidence_output = self._model_pipeline.backend.has_confidence_output
        """False for a network that returns one point for every image."""
        self._ground_motion = GroundMotionEstimator() if settings.ground_flow else None
        self.follow_box(settings.box)

    @property
    def is_waiting_for_box(self) -> bool:
        """Whether the model is a box tracker that has no object to follow."""
        return self._model_pipeline is self._box_pipeline and not self._follower.is_active

    def follow_box(self, box: Sequence[float] | None) -> None:
        """Follow the object in `box` of the next image, in place of the model's detections.

        `box` is left, top, width and height, px, from the image's corner. None or all zeros
        return to the model.
        """
        values = () if box is None else tuple(map(float, box))
        if any(values) and not (len(values) == 4 and min(values[2:]) > 0):
            raise InputError(
                f"box must be left, top, width and height, with a positive size; got {values}"
            )
        self._follower.set_request(values if any(values) else ())

    def follow_pixel(self, pixel: Sequence[float]) -> None:
        """Follow the object at (u, v) of the next image. Ignored while a model detects objects."""
        if self._pipeline is self._box_pipeline:
            u, v = pixel
            self._follower.set_request((u, v))

    @property
    def _pipeline(self) -> _Pipeline:
        return self._box_pipeline if self._follower.is_active else self._model_pipeline

    def detect(self, image: np.ndarray, stamp: int) -> Scan:
        """Return the candidates in an (H, W, 3) RGB or (H, W) gray image, best first.

        Images may have any value range. The noise level is a fraction of an integer type's full
        scale, or in a float image's own units.
        """
        return self.add_features(image, self.detect_objects(image, stamp))

    def detect_objects(self, image: np.ndarray, stamp: int) -> Scan:
        """The first step of `detect`: return the scan without ground features."""
        image, gain = self._pipeline.adapter.normalize_range(_validate_image(image))
        detections, noise_std = self._run_backend(image, stamp)
        calibration = self._pipeline.calibration if self.settings.calibrated else UNCALIBRATED
        candidates = tuple(calibration.apply(d, _measure_appearance(image, d)) for d in detections)
        scan = Scan(stamp, candidates, noise_std / gain)
        return self._ground_motion.add_flow(image, scan) if self._ground_motion else scan

    def add_features(self, image: np.ndarray, scan: Scan) -> Scan:
        """The second step of `detect`: add the ground features if `image` is a keyframe."""
        if self._ground_motion is None:
            return scan
        return self._ground_motion.add_features(_validate_image(image), scan)

    def detect_raw(self, image: np.ndarray, stamp: int) -> tuple[list[RawDetection], float]:
        """Return the detections before calibration, and the image's noise level."""
        image, gain = self._pipeline.adapter.normalize_range(_validate_image(image))
        detections, noise_std = self._run_backend(image, stamp)
        return detections, noise_std / gain

    def _run_backend(self, image: np.ndarray, stamp: int) -> tuple[list[RawDetection], float]:
        noise = self._pipeline.adapter.estimate_noise(image)
        detections = self._pipeline.backend.detect_objects(image, noise, stamp)
        finite = [d for d in detections if np.isfinite(d.pixel + d.noise_covariance).all()]
        return finite[: self.settings.max_candidates], noise.std


def _is_tracker_directory(name: str) -> bool:
    return name not in ("", "box", *DEFAULT_DICTIONARIES) and resolve_model_path(name).is_dir()


def _create_network_backend(model: Model, settings: DetectorSettings) -> DetectorBackend:
    if model.info.two_stage:
        return TwoStageDetector(
            model, settings.method, settings.min_confidence, settings.max_candidates
        )
    network = ImageNetwork(model.network, settings.network, settings.network.output)
    probe = network.run_probe()
    head_type = settings.network.kind
    if head_type == "auto":
        head_type = infer_head_type(probe.shape)
    min_score = model.info.calibration.compute_min_score(settings.min_confidence)
    if head_type == "boxes":
        box_network = BoxNetwork(network, probe, settings.network, min_score)
        return BoxDetector(box_network, settings.network, settings.max_candidates)
    return SingleStageDetector(
        model, network, probe, head_type, settings.network, settings.method, min_score
    )


def _measure_appearance(image: np.ndarray, detection: RawDetection) -> Array | None:
    """Return the mean color of the central third of the detection's box."""
    sides: Sequence[float] = (detection.size,) * 2
    if detection.box_size is not None:
        sides = detection.box_size.tolist()
    (top, bottom), (left, right) = (
        (max(round(center - side / 6), 0), max(round(center + side / 6) + 1, 0))
        for center, side in zip(detection.pixel.tolist()[::-1], sides[::-1], strict=True)
    )
    region = image[top:bottom, left:right]
    if not detection.size or not region.size:
        return None
    mean = cv2.mean(region)
    return np.array(mean[:3] if image.ndim == 3 else [mean[0]] * 3) / get_full_scale(image)


def _validate_image(image: np.ndarray) -> np.ndarray:
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(f"an image must be gray or RGB; got shape {image.shape}")
    height, width = image.shape[:2]
    if min(height, width) < MIN_IMAGE_SIDE or height * width > MAX_PIXEL_COUNT:
        raise InputError(
            f"a {width}x{height} image is outside the limits of at least {MIN_IMAGE_SIDE} pixels "
            f"a side and at most {MAX_PIXEL_COUNT / 1e6:.1f} megapixels"
        )
    if image.dtype.kind == "f":
        low, high = image.min(), image.max()
        if not max(float(high), -float(low)) < 1e6:
            raise InputError(
                f"image values must be finite with magnitude < 1e6; got min={low:g}, max={high:g}"
            )
        return image.astype(np.float32, copy=False)
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"an image must be uint8, uint16 or float, not {image.dtype}")
    return image
