"""ResNet-18 in PyTorch for inference: batch norm is folded, and rectifiers and sums work in place."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from benchmarks.layers import Array


class FoldedResNet(nn.Module):
    def __init__(self, weights: Mapping[str, Array]) -> None:
        super().__init__()
        tensors = {name: torch.tensor(array) for name, array in weights.items()}

        def folded(convolution: str, norm: str, stride: int = 1) -> nn.Conv2d:
            filters = tensors[f"{convolution}.weight"]
            maps, channels, kernel, _ = filters.shape
            layer = nn.Conv2d(channels, maps, kernel, stride, kernel // 2)
            mean, variance, scale, shift = (
                tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
            )
            layer.weight, layer.bias = nn.utils.fuse_conv_bn_weights(
                filters, None, mean, variance, 1e-5, scale, shift
            )
            return layer

        self.stem = nn.Sequential(folded("conv1", "bn1", 2), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True))
        self.branches, self.shortcuts = nn.ModuleList(), nn.ModuleList()
        for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
            halves = f"{block}.downsample.0.weight" in tensors
            first = folded(f"{block}.conv1", f"{block}.bn1", 1 + halves)
            second = folded(f"{block}.conv2", f"{block}.bn2")
            self.branches.append(nn.Sequential(first, nn.ReLU(inplace=True), second))
            self.shortcuts.append(
                folded(f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else nn.Identity()
            )
        self.head = nn.Linear(*reversed(tensors["fc.weight"].shape))
        self.head.load_state_dict({"weight": tensors["fc.weight"], "bias": tensors["fc.bias"]})

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        for branch, shortcut in zip(self.branches, self.shortcuts, strict=True):
            x = branch(x).add_(shortcut(x)).relu_()
        return self.head(x.mean((2, 3))).softmax(1)
