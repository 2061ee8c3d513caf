"""MobileNetV4's small convolutional form (Qin and others, 2024), with the state-dict keys of its weights."""

from netsharp import nn
from netsharp.frontends.vision import Backbone, Conv, batch_norm, fold
from netsharp.nn import Tensor

_BOTTLENECKS = (
    # A block's channels, its expansion, and the kernels of its two depthwise filters, where 0 is none.
    ((96, 3, 5, 5), *[(96, 2, 0, 3)] * 4, (96, 4, 3, 0)),
    ((128, 6, 3, 3), (128, 4, 5, 5), (128, 4, 0, 5), (128, 3, 0, 5), *[(128, 4, 0, 3)] * 2),
)


class MobileNetV4(Backbone):
    """It ends at the means of its last maps, without the published head and its many weights."""

    unused = ("conv_head.", "norm_head.", "classifier.")

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = Conv(3, 32, 3, 2), batch_norm(32)
        stages = [
            nn.Sequential(_Plain(32, 32, 3, 2), _Plain(32, 32, 1)),
            nn.Sequential(_Plain(32, 96, 3, 2), _Plain(96, 64, 1)),
        ]
        channels = 64
        for rows in _BOTTLENECKS:
            stages.append(stage := nn.Sequential())
            for row in rows:
                stage.append(_Bottleneck(channels, *row))
                channels = row[0]
        self.blocks = nn.Sequential(*stages, nn.Sequential(_Plain(channels, 960, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        maps: Tensor = self.blocks(self.bn1(self.conv_stem(self.pixels(pixels))).relu())
        return maps.mean((2, 3))

    def freeze(self, stages: int) -> None:
        self.bn1 = fold(self.conv_stem, self.bn1)
        for stage in list(self.blocks)[:stages]:
            for block in stage:
                block.freeze()


class _Plain(nn.Module):
    def __init__(self, channels: int, maps: int, kernel: int, stride: int = 1) -> None:
        self.conv, self.bn1 = Conv(channels, maps, kernel, stride), batch_norm(maps)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.bn1(self.conv(x)))

    def freeze(self) -> None:
        self.bn1 = fold(self.conv, self.bn1)


class _Bottleneck(nn.Module):
    """It widens and narrows again, beside a shortcut. One that adds channels also halves the size."""

    def __init__(self, channels: int, maps: int, expansion: int, first: int, middle: int) -> None:
        wide, self.keeps_size = channels * expansion, maps == channels
        stride = 1 if self.keeps_size else 2
        self.dw_start = _normed(Conv(channels, channels, first, groups=channels)) if first else nn.Identity()
        self.pw_exp = _normed(Conv(channels, wide, 1), nn.ReLU())
        self.dw_mid = _normed(Conv(wide, wide, middle, stride, wide), nn.ReLU()) if middle else nn.Identity()
        self.pw_proj = _normed(Conv(wide, maps, 1))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(x))))
        return x + y if self.keeps_size else y

    def freeze(self) -> None:
        for part in self.children():
            if isinstance(part, nn.Sequential):
                part[1] = fold(part[0], part[1])


def _normed(conv: Conv, activation: nn.Module | None = None) -> nn.Module:
    return nn.Sequential(
        {"conv": conv, "bn": batch_norm(conv.out_channels), "act": activation or nn.Identity()}
    )
