"""A PyTorch export of the pretrained ResNet-18, built here because timm needs torchvision."""

import onnx
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from benchmarks.export import export_module

REPOSITORY = "timm/resnet18.a1_in1k"


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def export_network(size: int) -> onnx.ModelProto:
    """The network for normalized RGB images (1, 3, size, size)."""
    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.act1, net.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for index, width in enumerate((64, 128, 256, 512), 1):
        blocks = Block(max(width // 2, 64), width), Block(width, width)
        net.add_module(f"layer{index}", nn.Sequential(*blocks))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net.load_state_dict(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    return export_module(net, (3, size, size), dynamic_batch=False)
