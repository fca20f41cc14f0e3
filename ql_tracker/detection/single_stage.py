"""The backend of ONNX networks whose output is a point or a heat map."""

import math

import numpy as np

from ql_tracker.detection import heads
from ql_tracker.detection.box_noise import warn_about_propagation
from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.image_adapter import create_image_adapter
from ql_tracker.detection.image_network import ImageNetwork, NetworkSettings, select_classes
from ql_tracker.detection.model import Model
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.errors import InputError
from ql_tracker.network import ChosenAtRunTime, ImageNoise, Propagator, compile_network

MAX_PEAK_COUNT = 256


class SingleStageDetector:
    """Propagates the noise to the best detection; a heat map's other peaks share its covariance."""

    def __init__(
        self,
        model: Model,
        network: ImageNetwork,
        probe: np.ndarray,
        head_type: str,
        settings: NetworkSettings,
        method: str,
        min_score: float,
    ) -> None:
        self._network, self._min_score = network, min_score
        self._preprocessor = network.create_preprocessor()
        self._adapter = create_image_adapter(model)
        self._class_names = network.read_class_names()
        self.has_confidence_output = head_type == "heat_map"
        if self.has_confidence_output:
            class_count = heads.validate_heatmap(network, probe)
            classes = select_classes(settings, self._class_names, class_count)
            self._classes = classes or list(range(class_count))
        else:
            self._units = heads.infer_point_units(probe, settings.point_units)
        gains = tuple(self._preprocessor.gains.tolist())
        self._propagate: Propagator | None = None
        try:
            compiled = compile_network(
                model.network,
                method=method,
                output=network.output,
                select=ChosenAtRunTime(6) if self.has_confidence_output else None,
                noise=ImageNoise(self._adapter.correlated_fraction, model.info.noise_blur, gains),
                shape=network.input_shape,
            )
            self._propagate = Propagator(compiled)
        except InputError as error:
            warn_about_propagation(error)

    def detect_objects(
        self, image: np.ndarray, noise: PixelNoise, stamp: int
    ) -> list[RawDetection]:
        network_input = self._preprocessor.apply(image)
        step = network_input.step
        decoded = self._decode_output(self._network.run_inference(network_input.tensor))
        covariance = np.zeros((2, 2))
        if decoded and self._propagate:
            best = decoded[0][0]
            result = self._propagate(
                self._network.build_batch(network_input.tensor),
                self._adapter.get_input_noise_std(noise, math.sqrt(step.prod())),
                **({"select": best.elements} if self.has_confidence_output else {}),
            )
            jacobian = step[:, None] * best.jacobian
            covariance = jacobian @ result.covariance @ jacobian.T
        return [
            RawDetection(
                network_input.convert_to_image(item.pixel),
                item.logit,
                0.0,
                item.predicted_std * step.max(),
                covariance,
                label=label,
            )
            for item, label in decoded
        ]

    def _decode_output(self, output: np.ndarray) -> list[tuple[heads.DecodedOutput, str]]:
        size, output = np.array(self._network.size, float), output.astype(float)
        if not self.has_confidence_output:
            return [(heads.decode_point(output, size, self._units), "")]
        decoded = [
            (item, self._class_names[index] if index < len(self._class_names) else str(index))
            for index in self._classes
            for item in heads.decode_heatmap(
                output, size, index, self._network.channels_last, self._min_score, MAX_PEAK_COUNT
            )
        ]
        return sorted(decoded, key=lambda pair: -pair[0].logit)
