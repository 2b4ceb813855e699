"""Convolutional classifiers."""

from __future__ import annotations

import math
from typing import Any

from .framework import Framework, Step


def cnn(f: Framework) -> Step:
    """The network of examples/train_cnn.py, batch 100, Adam."""
    nn, batch = f.nn, f.batch(100)
    side, width = (8, 4) if f.tiny else (28, 32)
    blocks = [(nn.Conv2d(n, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 1, 1)) for n in (1, width)]
    model = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(width * side * side, 10))
    return f.classify(model, f.random(batch, 1, side, side), f.integers(10, batch), f.optim.Adam, lr=1e-6)


def resnet(f: Framework) -> Step:
    """ResNet-18 with the usual 3x3 stem for 3x32x32 images, batch 32, SGD with momentum."""
    nn, batch = f.nn, f.batch(32)
    side, width = (16, 2) if f.tiny else (32, 64)

    def normed(inputs: int, outputs: int, kernel: int, stride: int) -> Any:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.first, self.second = normed(inputs, outputs, 3, stride), normed(outputs, outputs, 3, 1)
            self.shortcut = nn.Identity() if stride == 1 else normed(inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return f.F.relu(self.second(f.F.relu(self.first(x))) + self.shortcut(x))

    layers = [normed(3, width, 3, 1), nn.ReLU()]
    for stride in 1, 2, 2, 2:
        layers += [Block(width, width * stride, stride), Block(width * stride, width * stride, 1)]
        width *= stride
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))
    x, labels = f.random(batch, 3, side, side), f.integers(10, batch)
    return f.classify(model, x, labels, f.optim.SGD, lr=1e-5, momentum=0.9)


def lenet(f: Framework) -> Step:
    """LeNet-5, with 6 and 16 channels, on 28x28 images. Batch 64, SGD with momentum."""
    nn, batch = f.nn, f.batch(64)
    side, left, width = (12, 1, 8) if f.tiny else (28, 5, 120)
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(16 * left * left, width), nn.ReLU(), nn.Linear(width, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    x, labels = f.random(batch, 1, side, side), f.integers(10, batch)
    return f.classify(model, x, labels, f.optim.SGD, lr=1e-5, momentum=0.9)


# Kernel, expanded channels, output channels, squeeze and excitation, hard swish, stride.
_MOBILENET_V3_SMALL = [
    (3, 16, 16, True, False, 2),
    (3, 72, 24, False, False, 2),
    (3, 88, 24, False, False, 1),
    (5, 96, 40, True, True, 2),
    *[(5, 240, 40, True, True, 1)] * 2,
    (5, 120, 48, True, True, 1),
    (5, 144, 48, True, True, 1),
    (5, 288, 96, True, True, 2),
    *[(5, 576, 96, True, True, 1)] * 2,
]


def mobilenet(f: Framework) -> Step:
    """MobileNetV3-Small on 3x160x160 images, batch 16, SGD with momentum."""
    nn, batch = f.nn, f.batch(16)
    side, blocks, head = (16, 3, 16) if f.tiny else (160, None, 1024)

    def normed(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> Any:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class SqueezeExcite(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self, width: int) -> None:
            super().__init__()
            narrow = math.ceil(width / 32) * 8
            self.down, self.up = nn.Conv2d(width, narrow, 1), nn.Conv2d(narrow, width, 1)

        def forward(self, x: Any) -> Any:
            return x * f.F.hardsigmoid(self.up(f.F.relu(self.down(x.mean(axis=(2, 3), keepdims=True)))))

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self, inputs: int, row: tuple[int, int, int, bool, bool, int]) -> None:
            super().__init__()
            kernel, wide, outputs, excites, swish, stride = row
            activation = nn.Hardswish if swish else nn.ReLU
            layers = [normed(inputs, wide), activation(inplace=True)] if wide != inputs else []
            layers += [normed(wide, wide, kernel, stride, wide), activation(inplace=True)]
            layers += [SqueezeExcite(wide)] if excites else []
            self.layers = nn.Sequential(*layers, normed(wide, outputs))
            self.residual = stride == 1 and inputs == outputs

        def forward(self, x: Any) -> Any:
            return x + self.layers(x) if self.residual else self.layers(x)

    layers, width = [normed(3, 16, 3, 2), nn.Hardswish(inplace=True)], 16
    for row in _MOBILENET_V3_SMALL[:blocks]:
        layers.append(Block(width, row))
        width = row[2]
    layers += [normed(width, 6 * width), nn.Hardswish(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(6 * width, head), nn.Hardswish(), nn.Linear(head, 100))
    x, labels = f.random(batch, 3, side, side), f.integers(100, batch)
    return f.classify(model, x, labels, f.optim.SGD, lr=1e-5, momentum=0.9)


def convnext(f: Framework) -> Step:
    """ConvNeXt-Atto (widths 40 to 320, depths 2-2-6-2) on 3x128x128 images, batch 8, AdamW."""
    nn, batch = f.nn, f.batch(8)
    side, width, depths = (16, 4, [1, 1]) if f.tiny else (128, 40, [2, 2, 6, 2])

    class ChannelNorm(nn.LayerNorm):  # type: ignore[name-defined,misc]
        def forward(self, x: Any) -> Any:
            return f.permute(super().forward(f.permute(x, 0, 2, 3, 1)), 0, 3, 1, 2)

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self, width: int) -> None:
            super().__init__()
            self.conv, self.norm = nn.Conv2d(width, width, 7, padding=3, groups=width), nn.LayerNorm(width)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            self.scale = nn.Parameter(0.1 * f.random(width))

        def forward(self, x: Any) -> Any:
            h = self.norm(f.permute(self.conv(x), 0, 2, 3, 1))
            return x + f.permute(self.scale * self.mlp(h), 0, 3, 1, 2)

    layers = [nn.Conv2d(3, width, 4, 4), ChannelNorm(width)]
    for stage, depth in enumerate(depths):
        if stage:
            layers += [ChannelNorm(width), nn.Conv2d(width, 2 * width, 2, 2)]
            width *= 2
        layers += [Block(width) for _ in range(depth)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(width), nn.Linear(width, 100)
    x, labels = f.random(batch, 3, side, side), f.integers(100, batch)
    return f.classify(nn.Sequential(*layers, *head), x, labels, f.optim.AdamW, lr=1e-6)
