"""The depth network: a ResNet encoder and a feature pyramid decoder."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

DECODER_WIDTHS = (16, 32, 48, 64, 64)  # channels at 1/2 to 1/32 of the input size
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class EncoderLayout(NamedTuple):
    """The four stages of a ResNet with basic blocks."""

    widths: Sequence[int]
    block_counts: Sequence[int]


SMALL_ENCODER = EncoderLayout((16, 48, 96, 128), (1, 1, 1, 1))


class _BasicBlock(nn.Module):
    def __init__(self, input_width: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(input_width, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(input_width, width, 1, stride, bias=False), nn.BatchNorm2d(width)])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (residual + self.downsample(features)).relu_()


class ResNetEncoder(nn.Module):
    """Its parameters have the names of timm's and torchvision's ResNets, so that their weights load."""

    def __init__(self, layout: EncoderLayout) -> None:
        super().__init__()
        input_width = layout.widths[0]
        self.conv1 = nn.Conv2d(3, input_width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(input_width)
        for stage_index, (width, block_count) in enumerate(zip(*layout, strict=True)):
            blocks = [_BasicBlock(input_width, width, 2 if stage_index else 1)]
            blocks += [_BasicBlock(width, width, 1) for _ in range(block_count - 1)]
            self.add_module(f"layer{stage_index + 1}", nn.Sequential(*blocks))
            input_width = width

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Return the feature maps at 1/2 to 1/32 of the size of the (n, 3, height, width) normalized images."""
        features = self.bn1(self.conv1(images)).relu_()
        pyramid = [features]
        features = functional.max_pool2d(features, 3, 2, 1)
        for stage_number in range(1, 5):
            features = self.get_submodule(f"layer{stage_number}")(features)
            pyramid.append(features)
        return pyramid


class DepthNetwork(nn.Module):
    """Predicts log depth up to an additive constant. `input_size` is the (width, height) that it is trained at."""

    def __init__(self, input_size: tuple[int, int] = (160, 128), layout: EncoderLayout = SMALL_ENCODER) -> None:
        super().__init__()
        self.input_size = input_size
        self.layout = layout
        self.encoder = ResNetEncoder(layout)
        self.laterals = nn.ModuleList(
            nn.Conv2d(encoder_width, width, 1)
            for encoder_width, width in zip((layout.widths[0], *layout.widths), DECODER_WIDTHS, strict=True)
        )
        self.refinements = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, finer_width, 3, 1, 1, bias=False), nn.BatchNorm2d(finer_width))
            for finer_width, width in pairwise(DECODER_WIDTHS)
        )
        self.position_embedding = nn.Conv2d(2, DECODER_WIDTHS[3], 1)
        self.head = nn.Conv2d(DECODER_WIDTHS[0], 1, 1)
        nn.init.normal_(self.head.weight, std=0.01)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the (n, 1, height / 2, width / 2) log depths of (n, 3, height, width) RGB images from 0 to 1."""
        mean, std = images.new_tensor([_IMAGENET_MEAN, _IMAGENET_STD])[..., None, None]
        pyramid = self.encoder(((images - mean) / std).contiguous(memory_format=torch.channels_last))
        features = self.laterals[-1](pyramid[-1])
        for level in reversed(range(len(self.refinements))):
            lateral = self.laterals[level](pyramid[level])
            if level == 3:
                lateral = lateral + self.position_embedding(_make_coordinates(lateral))
            features = lateral + _resize(self.refinements[level](features.relu()), lateral)
        return self.head(features.relu())


def _make_coordinates(features: torch.Tensor) -> torch.Tensor:
    """Return the (1, 2, height, width) pixel coordinates of a feature map, from -1 to 1."""
    axes = [torch.linspace(-1, 1, length, device=features.device) for length in features.shape[2:]]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))[None]


def _resize(features: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(features, reference.shape[2:], mode="bilinear")
