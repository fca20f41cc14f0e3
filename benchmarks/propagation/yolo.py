"""A detector with the layers, widths and head of YOLOv8n, and random weights."""

import onnx
import torch
from torch import nn

from benchmarks.export import export_module


def build_conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.SiLU())


class Stage(nn.Module):
    """Split the channels, pass one half through residual blocks, and join every result."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = (
            build_conv_block(inputs, outputs, 1),
            build_conv_block(half * (2 + depth), outputs, 1),
        )
        blocks = [
            nn.Sequential(build_conv_block(half, half), build_conv_block(half, half))
            for _ in range(depth)
        ]
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """Gives (1, 4 + 80, cells): boxes from distributions over distances, and class scores."""

    def __init__(self) -> None:
        super().__init__()
        stem = nn.Sequential(
            build_conv_block(3, 16, 3, 2), build_conv_block(16, 32, 3, 2), Stage(32, 32)
        )
        down = [
            nn.Sequential(build_conv_block(width // 2, width, 3, 2), Stage(width, width, depth))
            for width, depth in ((64, 2), (128, 2), (256, 1))
        ]
        self.stem, self.down = stem, nn.ModuleList(down)
        self.narrow, self.widen = build_conv_block(256, 128, 1), build_conv_block(512, 256, 1)
        self.neck = nn.ModuleList(
            [Stage(384, 128), Stage(192, 64), Stage(192, 128), Stage(384, 256)]
        )
        self.shrink = nn.ModuleList(
            [build_conv_block(64, 64, 3, 2), build_conv_block(128, 128, 3, 2)]
        )
        self.heads = nn.ModuleList(
            nn.Sequential(
                build_conv_block(width, size),
                build_conv_block(size, size),
                nn.Conv2d(size, size, 1),
            )
            for width in (64, 128, 256)
            for size in (64, 80)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = self.down[0](self.stem(x))
        middle = self.down[1](fine)
        pooled = [self.narrow(self.down[2](middle))]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse, up = self.widen(torch.cat(pooled, 1)), nn.Upsample(scale_factor=2)
        middle = self.neck[0](torch.cat([up(coarse), middle], 1))
        fine = self.neck[1](torch.cat([up(middle), fine], 1))
        middle = self.neck[2](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.neck[3](torch.cat([self.shrink[1](middle), coarse], 1))
        maps = [
            head((fine, middle, coarse)[n // 2]).flatten(2) for n, head in enumerate(self.heads)
        ]
        bins = torch.cat(maps[::2], 2).reshape(1, 4, 16, -1).transpose(1, 2).softmax(1)
        before, behind = (bins * torch.arange(16.0).reshape(16, 1, 1)).sum(1).chunk(2, 1)
        scores = torch.cat(maps[1::2], 2).sigmoid()
        return torch.cat([(behind - before) / 2, behind + before, scores], 1)


def export_network(size: int) -> onnx.ModelProto:
    torch.manual_seed(0)
    return export_module(Detector(), (3, size, size), dynamic_batch=False)
