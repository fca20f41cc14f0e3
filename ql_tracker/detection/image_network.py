"""A third-party ONNX network that takes one image, and its settings."""

import ast
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

from ql_tracker.detection.preprocessing import Preprocessor
from ql_tracker.errors import InputError
from ql_tracker.network import open_session
from ql_tracker.network.loading import RUNTIME_ERRORS, format_error
from ql_tracker.settings import Settings, declare_setting


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """How to run a third-party network and decode its output."""

    kind: str = declare_setting(
        "auto",
        "Type of the network's output; auto infers it from the shape",
        choices=("auto", "point", "heat_map", "boxes"),
    )
    layout: str = declare_setting(
        "auto",
        "Columns of a (1, anchors, columns) output without metadata: yolov5 has an objectness",
        choices=("auto", "yolov8", "yolov5"),
    )
    output: str = declare_setting("", "Name of the network output to decode; the first if empty")
    target_class: int = declare_setting(
        0, "Index of the class or heat map channel to report, if `classes` is empty", minimum=0
    )
    classes: str = declare_setting(
        "", "Names or indices of the classes to report, separated by commas, or `all`"
    )
    point_units: str = declare_setting(
        "auto", "Units of a point output", choices=("auto", "pixels", "0..1", "-1..1")
    )
    letterbox: bool = declare_setting(
        True, "Keep the image's aspect ratio and pad it; if false, stretch it"
    )
    size: int = declare_setting(640, "Input side, px, of a network with dynamic axes", minimum=8)
    max_reduction: float = declare_setting(
        2.0,
        "Also search for boxes in full-resolution tiles if the image is reduced by more than this",
        minimum=1,
    )
    channel_order: str = declare_setting(
        "auto",
        "Color order of the network's input; auto is bgr for YOLOX, else rgb",
        choices=("auto", "rgb", "bgr"),
    )
    white: float = declare_setting(
        0.0, "Input value of white; 0 selects 255 for YOLOX, else 1", minimum=0
    )
    mean: tuple[float, ...] = declare_setting(
        (0.0, 0.0, 0.0), "Subtracted from each input channel, after scaling to `white`"
    )
    std: tuple[float, ...] = declare_setting(
        (1.0, 1.0, 1.0), "Divisor of each input channel, after subtracting `mean`", minimum=1e-6
    )
    threads: int = declare_setting(
        1, "Number of ONNX Runtime threads of the network", minimum=1, maximum=256
    )
    provider: str = declare_setting(
        "CPUExecutionProvider", "ONNX Runtime execution provider, such as CUDAExecutionProvider"
    )


def open_configured_session(
    network: onnx.ModelProto, settings: NetworkSettings
) -> onnxruntime.InferenceSession:
    """Open a session with the configured threads and execution provider."""
    if settings.provider not in (available := onnxruntime.get_available_providers()):
        raise InputError(
            f"network.provider is {settings.provider!r}, but this ONNX Runtime has only "
            f"{', '.join(available)}"
        )
    session = open_session(network, thread_count=settings.threads, provider=settings.provider)
    if settings.provider not in session.get_providers():
        raise InputError(f"network.provider {settings.provider!r} failed to initialize")
    return session


class ImageNetwork:
    """An inference session for one output, at one input size."""

    def __init__(self, network: onnx.ModelProto, settings: NetworkSettings, output: str) -> None:
        self.network, self._settings = network, settings
        self._session = open_configured_session(network, settings)
        inputs = self._session.get_inputs()
        declared = inputs[0].shape if len(inputs) == 1 else []
        if len(declared) != 4 or not {declared[1], declared[3]} & {1, 3}:
            shapes = " and ".join(str(value.shape) for value in inputs)
            raise InputError(f"the model must take one image of 1 or 3 channels, not {shapes}")
        self._input = inputs[0].name
        self._dtype = np.float16 if inputs[0].type == "tensor(float16)" else np.float32
        self.channels_last = declared[1] not in (1, 3)
        lengths = [n if isinstance(n, int) and n > 0 else settings.size for n in declared[1:]]
        self.input_shape = (1, *lengths)
        self.channel_count, height, width = np.roll(lengths, int(self.channels_last)).tolist()
        self.size = (width, height)
        self.output_shapes = {value.name: value.shape for value in self._session.get_outputs()}
        self.output = output or next(iter(self.output_shapes))
        if self.output not in self.output_shapes:
            names = ", ".join(self.output_shapes)
            raise InputError(f"the model has no output {self.output!r}, only {names}")
        self.metadata = {entry.key: entry.value for entry in network.metadata_props}

    def create_preprocessor(self, *, is_yolox: bool = False) -> Preprocessor:
        """Create the configured preprocessor. YOLOX takes BGR in 0..255, padded at the end."""
        settings = self._settings
        return Preprocessor(
            self.size,
            self.channel_count,
            settings.white or (255.0 if is_yolox else 1.0),
            settings.mean,
            settings.std,
            is_yolox if settings.channel_order == "auto" else settings.channel_order == "bgr",
            settings.letterbox,
            is_centered=not is_yolox,
        )

    def build_batch(self, tensor: np.ndarray) -> np.ndarray:
        """Convert a (C, H, W) tensor to a batch of one in the network's axis order."""
        return np.ascontiguousarray(tensor.transpose(1, 2, 0) if self.channels_last else tensor)[
            None
        ]

    def run_inference(self, tensor: np.ndarray) -> np.ndarray:
        """Return the float32 output for a (C, H, W) tensor."""
        feed = {self._input: self.build_batch(tensor).astype(self._dtype, copy=False)}
        try:
            return self._session.run([self.output], feed)[0].astype(np.float32, copy=False)
        except RUNTIME_ERRORS as error:
            message = f"the model fails on shape {self.input_shape}: {format_error(error)}"
            raise InputError(message) from None

    def run_probe(self) -> np.ndarray:
        """Return the output for a black image, from which its layout is inferred."""
        return self.run_inference(np.zeros((self.channel_count, *self.size[::-1]), np.float32))

    def read_class_names(self) -> list[str]:
        """Return the class names in the metadata that Ultralytics writes; [] if there are none."""
        try:
            names = ast.literal_eval(self.metadata.get("names", "[]"))
            return [str(name) for name in (names.values() if isinstance(names, dict) else names)]
        except (ValueError, SyntaxError, TypeError):
            raise InputError("the model's metadata `names` is not a list or a dictionary") from None


def select_classes(
    settings: NetworkSettings, names: list[str], class_count: int | None
) -> list[int] | None:
    """Return the indices of the classes to report, or None for all of them."""
    entries = [entry.strip() for entry in settings.classes.split(",") if entry.strip()]
    if [entry.casefold() for entry in entries] == ["all"]:
        return None
    setting_name = "network.classes" if entries else "network.target_class"
    indices_by_name = {name.casefold(): index for index, name in enumerate(names)}
    indices = []
    for entry in entries or [str(settings.target_class)]:
        if entries and entry.casefold() in indices_by_name:
            indices.append(indices_by_name[entry.casefold()])
        elif not entry.isdecimal():
            known = f"its classes are {', '.join(names)}" if names else "it stores no class names"
            raise InputError(f"network.classes: the model has no class {entry!r}; {known}")
        elif class_count is not None and int(entry) >= class_count:
            raise InputError(f"{setting_name} is {entry}, but the classes are 0..{class_count - 1}")
        else:
            indices.append(int(entry))
    return sorted(set(indices))
