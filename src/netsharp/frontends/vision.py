"""The built-in image networks. Each takes pixels from 0 to 255, as [batch, channels, height, width]."""

import math

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.graph import Array, Shape
from netsharp.graph.random import STEP
from netsharp.nn import Tensor, functional

_WIDEST_FIRST_MAPS = 48
"""The cnn's first convolution takes strides until the side of its maps is no more than this."""
_SMALLEST_POOLED = 6
_MOMENTUM = 0.1
_MAPS = (32, 64, 64, 128, 128)
"""The maps of the cnn's layers. A layer that has more than the one before also pools."""
_IMAGENET_MEAN, _IMAGENET_SPREAD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class _Standardise(nn.Module):
    """Takes a mean and a spread for each channel. Three of them make a grey image a coloured one."""

    offset: Tensor
    factor: Tensor

    def __init__(self, mean: Array, spread: Array) -> None:
        self.register_buffer("offset", mean.reshape(-1, 1, 1), persistent=False)
        self.register_buffer("factor", 1 / spread.reshape(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.offset) * self.factor


class Conv(nn.Conv2d):
    """A convolution without a bias, padded so that a stride of 1 keeps the size."""

    def __init__(self, channels: int, maps: int, kernel: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__(channels, maps, kernel, stride, kernel // 2, groups=groups, bias=False)

    def reset_parameters(self) -> None:
        """Draws nothing, since each network sets its own filters."""


class CNN(nn.Sequential):
    """A small network to train from scratch, fitted to the image's size. It gives its last maps' means."""

    def __init__(self, shape: Shape, mean: Array, spread: Array, rng: np.random.Generator) -> None:
        channels, height, width = shape
        stride = math.ceil(math.sqrt(height * width) / _WIDEST_FIRST_MAPS)
        layers: dict[str, nn.Module] = {"pixels": _Standardise(mean, spread)}
        for number, maps in enumerate(_MAPS, 1):
            layers[f"conv{number}"] = conv = Conv(channels, maps, 2 * stride + 1, stride)
            conv.weight.copy_(_first_filters(conv.weight.shape, number > 1, rng))
            if maps > channels:  # Pooling comes first, so that the gradients can skip the cells that lost.
                layers[f"pool{number}"] = _Halve()
            layers |= {f"norm{number}": _UnscaledBatchNorm(maps), f"relu{number}": nn.ReLU()}
            channels, stride = maps, 1
        super().__init__(layers)

    def forward(self, input: Tensor) -> Tensor:
        maps: Tensor = super().forward(input)
        return maps.mean((2, 3))


def _first_filters(shape: Shape, passes_on: bool, rng: np.random.Generator) -> Array:
    """Draws filters of length 1. Some copy their channel, so that the network learns like a shallow one."""
    filters = rng.standard_normal(shape)
    if passes_on:
        copied = np.arange(min(shape[:2]))
        filters[copied] = 0
        filters[copied, copied, shape[2] // 2, shape[3] // 2] = 1
    return np.asarray(filters / np.sqrt(np.square(filters).sum((1, 2, 3), keepdims=True)))


class _Halve(nn.Module):
    """Max pooling along each axis that is still long enough."""

    def forward(self, maps: Tensor) -> Tensor:
        kernel = [2 if size >= _SMALLEST_POOLED else 1 for size in maps.shape[2:]]
        return functional.max_pool2d(maps, kernel, ceil_mode=True) if 2 in kernel else maps


class _UnscaledBatchNorm(nn.BatchNorm2d):
    """Batch norm with no scale to learn, since the next filters can do that."""

    def __init__(self, maps: int) -> None:
        super().__init__(maps)
        self.weight = self.num_batches_tracked = None

    def forward(self, input: Tensor) -> Tensor:
        # Plain means at first, so that a short run doesn't predict with the moments' made-up starts.
        momentum = g.maximum(_MOMENTUM, 1 / g.cast(g.state(STEP, dtype="int32") + 1, "float32"))
        running = self.running_mean, self.running_var
        return functional.batch_norm(input, *running, None, self.bias, self.training, momentum)


class Backbone(nn.Module):
    """A network with the state-dict keys of weights that were trained on ImageNet, to be loaded into it."""

    unused: tuple[str, ...] = ()
    """The starts of the keys that it has no use for."""

    def __init__(self) -> None:
        self.pixels = _Standardise(_IMAGENET_MEAN, _IMAGENET_SPREAD)

    def freeze(self, stages: int) -> None:
        """Stops the stem and so many stages from learning, and folds their batch norm away."""
        raise NotImplementedError


class ResNet18(Backbone):
    def __init__(self, has_head: bool = True) -> None:
        super().__init__()
        self.unused = () if has_head else ("fc.",)
        self.conv1, self.bn1 = Conv(3, 64, 7, 2), batch_norm(64)
        self.maxpool: nn.Module = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2 = _stage(64, 64), _stage(64, 128)
        self.layer3, self.layer4 = _stage(128, 256), _stage(256, 512)
        with nn.init.drawing_from(np.random.default_rng(0)):  # leaves the user's generator as it is
            self.fc: nn.Module = nn.Linear(512, 1000) if has_head else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.maxpool(self.bn1(self.conv1(self.pixels(pixels)))).relu()
        logits: Tensor = self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))
        return logits

    def freeze(self, stages: int) -> None:
        # A bias keeps the order of values, so it can wait until pooling has left fewer.
        self.maxpool, self.bn1 = nn.Sequential(self.maxpool, fold(self.conv1, self.bn1)), nn.Identity()
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4)[:stages]:
            for block in stage:
                block.bn1, block.bn2 = fold(block.conv1, block.bn1), fold(block.conv2, block.bn2)
                if block.downsample:
                    block.downsample[1] = fold(*block.downsample)


class _BasicBlock(nn.Module):
    """Two convolutions beside a shortcut. A block that widens also halves the size."""

    def __init__(self, channels: int, maps: int) -> None:
        stride = maps // channels
        self.conv1, self.bn1 = Conv(channels, maps, 3, stride), batch_norm(maps)
        self.conv2, self.bn2 = Conv(maps, maps, 3), batch_norm(maps)
        shortcut = [Conv(channels, maps, 1, stride), batch_norm(maps)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(x)).relu()
        return functional.relu(self.bn2(self.conv2(inner)) + self.downsample(x))


def _stage(channels: int, maps: int) -> nn.Sequential:
    return nn.Sequential(_BasicBlock(channels, maps), _BasicBlock(maps, maps))


def batch_norm(maps: int) -> nn.Module:
    norm = nn.BatchNorm2d(maps)
    norm.num_batches_tracked = None  # nothing would read the count
    return norm


class _Bias(nn.Module):
    def __init__(self, bias: Array) -> None:
        self.bias = nn.Parameter(bias.reshape(1, -1, 1, 1), requires_grad=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.bias


def fold(conv: nn.Module, norm: nn.Module) -> nn.Module:
    """Freezes a convolution with its batch norm's scale folded in, and returns what is left of the norm."""
    assert isinstance(conv, Conv)
    assert isinstance(norm, nn.BatchNorm2d)
    arrays = norm.state_dict()
    factor = arrays["weight"] / np.sqrt(arrays["running_var"] + norm.eps)
    conv.weight.copy_(conv.weight.numpy() * factor.reshape(-1, 1, 1, 1)).requires_grad_(False)
    return _Bias(arrays["bias"] - arrays["running_mean"] * factor)
