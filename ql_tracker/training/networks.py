"""The architectures, and their export as one ONNX graph."""

import io
import warnings

import onnx
import torch
from torch import nn


def _build_conv_layer(
    input_channels: int, output_channels: int, *, halve: bool = False, dilation: int = 1
) -> nn.Sequential:
    """A convolution and a ReLU. An even kernel keeps a halved grid centred on the image's."""
    if halve:
        return nn.Sequential(nn.Conv2d(input_channels, output_channels, 4, 2, 1), nn.ReLU())
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, 3, 1, dilation, dilation), nn.ReLU()
    )


def build_proposal_network(channels: int) -> nn.Module:
    """(N, C, H, W) to (N, 4, H/4, W/4): log-odds, offsets in cells, and log length."""
    return nn.Sequential(
        _build_conv_layer(channels, 16, halve=True),
        _build_conv_layer(16, 16, halve=True),
        _build_conv_layer(16, 24),
        _build_conv_layer(24, 24, dilation=2),
        nn.Conv2d(24, 4, 1),
    )


def build_refinement_network(channels: int, side: int) -> nn.Module:
    """(N, C, side, side) to (N, 5): the offset in pixels, logit, log length and log std."""
    return nn.Sequential(
        _build_conv_layer(channels, 16, halve=True),
        _build_conv_layer(16, 32, halve=True),
        _build_conv_layer(32, 32),
        _build_conv_layer(32, 48, halve=True),
        nn.Flatten(),
        nn.Linear(48 * (side // 8) ** 2, 96),
        nn.ReLU(),
        nn.Linear(96, 5),
    )


class FixedSizeRefinementNetwork(nn.Module):
    """A refinement network for a target of fixed size and heading: a soft-argmax over positions.

    The log-likelihood of a known shape on Gaussian ground is linear in the pixels and in their
    squared local differences, which mark where the ground's texture is occluded. Given both, the
    network approaches the optimal estimator with few weights.
    """

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.differences = nn.Conv2d(channels, 3, 3)
        self.votes = nn.Sequential(
            nn.Conv2d(channels + 3, 16, 15),
            nn.ReLU(),
            nn.Conv2d(16, 32, 1),
            nn.ReLU(),
            nn.Conv2d(32, 6, 1),
        )
        axis = torch.arange(side - 16) - (side - 17) / 2
        positions = torch.stack(torch.meshgrid(axis, axis, indexing="xy")).flatten(1)
        self.count = len(axis) ** 2
        self.positions = nn.functional.pad(positions, (0, 0, 0, 3))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        differences = self.differences(image)
        features = torch.cat([image[:, :, 1:-1, 1:-1], differences * differences], dim=1)
        votes = self.votes(features).reshape(-1, 6, self.count)
        return ((votes[:, :5] + self.positions) * votes[:, 5:].softmax(dim=2)).sum(dim=2)


def build_noise_network() -> nn.Module:
    """(N, 1, H, W) to (N, 1): the log noise std, for ground whose texture resembles noise."""
    return nn.Sequential(
        _build_conv_layer(1, 16, halve=True),
        _build_conv_layer(16, 16),
        _build_conv_layer(16, 24, halve=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(24, 32),
        nn.ReLU(),
        nn.Linear(32, 1),
    )


def build_dense_network() -> nn.Sequential:
    """The paper's 900-225-113-120-2 detector: (N, 1, 30, 30) to (N, 2)."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(900, 225),
        nn.Tanh(),
        nn.Linear(225, 113),
        nn.Tanh(),
        nn.Linear(113, 120),
        nn.Tanh(),
        nn.Linear(120, 2),
    )


class _Branches(nn.ModuleDict):
    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(network(image) for network in self.values())


def export_branches(branches: dict[str, nn.Module], shape: tuple[int, int, int]) -> onnx.ModelProto:
    """One graph from a (1, *shape) `image` to an output for each branch."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Its successor needs onnxscript.
        torch.onnx.export(
            _Branches(branches).eval(),
            (torch.zeros(1, *shape),),
            file,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=list(branches),
            opset_version=17,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
