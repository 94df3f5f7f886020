"""Plain `nn.Module`s: the headline workloads, and whole networks."""

import importlib.util
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

Shapes = dict[str, tuple[int, ...]]


class LinearInstanceNorm(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.InstanceNorm2d(outputs)

    def forward(self, x: Any, y: Any) -> Any:
        h = self.norm(self.linear(x).unsqueeze(1).unsqueeze(1)).squeeze(1).squeeze(1)
        return (h + y) * y


class LinearBatchNorm(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs)
        self.shift, self.divisor = nn.Parameter(torch.randn(1)), 1.0

    def forward(self, x: Any) -> Any:
        h = (self.norm(self.linear(x)) + self.shift) / self.divisor
        return h * torch.sigmoid(h)


class ConvInstanceNorm(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, kernel), nn.InstanceNorm2d(outputs)

    def forward(self, x: Any) -> Any:
        return self.norm(self.conv(x)) / 2.0


HEADLINE: dict[str, Callable[[Shapes], Any]] = {
    "linear_instancenorm": lambda shapes: LinearInstanceNorm(shapes["w"][1], shapes["w"][0]),
    "instancenorm": lambda shapes: nn.InstanceNorm2d(shapes["x"][1]),
    "batchnorm": lambda shapes: nn.BatchNorm2d(shapes["x"][1]),
    "linear_batchnorm": lambda shapes: LinearBatchNorm(shapes["w"][1], shapes["w"][0]),
    "conv_instancenorm": lambda shapes: ConvInstanceNorm(shapes["w"][1], shapes["w"][0], shapes["w"][2]),
}
"""The module of each headline workload, from the shapes of its chain's inputs. It takes `x`, and any `y`."""


def _conv_batch_norm(inputs: int, outputs: int, kernel: int, stride: int) -> Any:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class _Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = _conv_batch_norm(inputs, outputs, 3, stride), _conv_batch_norm(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else _conv_batch_norm(inputs, outputs, 1, stride)

    def forward(self, x: Any) -> Any:
        h = self.second(self.first(x).relu_())
        h += self.shortcut(x)
        return h.relu_()


class _Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride, width = 2 if outputs == 2 * inputs else 1, outputs // 4
        self.narrow, self.mix = _conv_batch_norm(inputs, width, 1, 1), _conv_batch_norm(width, width, 3, stride)
        self.widen = _conv_batch_norm(width, outputs, 1, 1)
        self.shortcut = nn.Identity() if inputs == outputs else _conv_batch_norm(inputs, outputs, 1, stride)

    def forward(self, x: Any) -> Any:
        h = self.widen(self.mix(self.narrow(x).relu_()).relu_())
        h += self.shortcut(x)
        return h.relu_()


def has_torchvision() -> bool:
    return importlib.util.find_spec("torchvision") is not None


def resnet18() -> Any:
    """torchvision's, or where that is missing, one with the same layers."""
    if has_torchvision():
        return importlib.import_module("torchvision").models.resnet18()
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return _resnet(map(_Residual, widths, widths[1:]), widths[-1])


def resnet50() -> Any:
    """torchvision's, or where that is missing, one with the same layers."""
    if has_torchvision():
        return importlib.import_module("torchvision").models.resnet50()
    widths = [64, *[256] * 3, *[512] * 4, *[1024] * 6, *[2048] * 3]
    return _resnet(map(_Bottleneck, widths, widths[1:]), widths[-1])


def _resnet(blocks: Iterable[Any], width: int) -> Any:
    stem = [_conv_batch_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def llama(width: int = 512, layers: int = 4) -> Any:
    """That of `transformers`, with random weights and no token that ends a text."""
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=8 * width,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=8,
        num_key_value_heads=2,
        eos_token_id=None,
    )
    return transformers.LlamaForCausalLM(config)


def _double_conv(inputs: int, outputs: int) -> Any:
    layers = [
        (
            nn.Conv2d(channels, outputs, 3, padding=1),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.LeakyReLU(inplace=True),
        )
        for channels in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int = 32, levels: int = 3) -> None:
        super().__init__()
        widths = [width << level for level in range(levels + 1)]
        self.down = nn.ModuleList(map(_double_conv, [3, *widths], widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * each, each, 2, stride=2) for each in reversed(widths[:-1]))
        self.up = nn.ModuleList(_double_conv(2 * each, each) for each in reversed(widths[:-1]))
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x: Any) -> Any:
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.head(x)


def encoder_layer(width: int = 1024, heads: int = 16) -> Any:
    return nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", batch_first=True)
