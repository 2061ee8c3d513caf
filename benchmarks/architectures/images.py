"""Networks for small pictures."""

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.architectures.parts import (
    Architecture,
    Residual,
    drawing,
    integers,
    perceptron,
    reals,
    shares,
)


def convolution(inputs, outputs, size=3, stride=1, groups=1, activation=nn.ReLU):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def pooled_head(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def lenet():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), perceptron(400, 120, 84, 10)),
    )


def resnet():
    def stage(inputs, width, stride):
        block = Residual(convolution(width, width), convolution(width, width, activation=nn.Identity))
        return convolution(inputs, width, stride=stride), block, nn.ReLU(inplace=True)

    return nn.Sequential(*stage(3, 16, 1), *stage(16, 32, 2), *stage(32, 64, 2), pooled_head(64))


class SqueezeAndExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gates = perceptron(channels, channels // 4, channels)

    def forward(self, x):
        return x * F.hardsigmoid(self.gates(x.mean((2, 3))))[:, :, None, None]


def mobilenet():
    def inverted(inputs, outputs, stride):
        wide = 4 * inputs
        return (Residual if inputs == outputs else nn.Sequential)(
            convolution(inputs, wide, 1, activation=nn.Hardswish),
            convolution(wide, wide, 3, stride, wide, nn.ReLU6),
            SqueezeAndExcite(wide),
            convolution(wide, outputs, 1, activation=nn.Identity),
        )

    blocks = inverted(16, 16, 1), inverted(16, 24, 2), inverted(24, 24, 1), inverted(24, 48, 2)
    return nn.Sequential(convolution(3, 16, stride=2), *blocks, pooled_head(48))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def twice(inputs, outputs):
            return nn.Sequential(convolution(inputs, outputs), convolution(outputs, outputs))

        self.down = nn.ModuleList([twice(1, 8), twice(8, 16)])
        self.bottom, self.head = twice(16, 32), nn.Conv2d(8, 3, 1)
        self.widen = nn.ModuleList([nn.ConvTranspose2d(32, 16, 2, 2), nn.ConvTranspose2d(16, 8, 2, 2)])
        self.up = nn.ModuleList([twice(32, 16), twice(16, 8)])

    def forward(self, x):
        skipped = []
        for block in self.down:
            skipped.append(block(x))
            x = F.max_pool2d(skipped[-1], 2)
        x = self.bottom(x)
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skipped.pop(), widen(x)], 1))
        return self.head(x)


def convolutional_autoencoder():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.ConvTranspose2d(32, 16, 3, 2, 1, 1), nn.ReLU()),
        *(nn.Upsample(scale_factor=2), nn.Conv2d(16, 1, 3, padding=1), nn.Sigmoid()),
    )


def super_resolution():
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5, padding=2, padding_mode="reflect"), nn.Tanh()),
        *(nn.Conv2d(32, 16, 3, padding=1), nn.Tanh(), nn.Conv2d(16, 4, 3, padding=1), nn.PixelShuffle(2)),
    )


class VisionTransformer(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.patches, self.places = nn.Conv2d(1, width, 7, 7), nn.Parameter(torch.randn(16, width) / 50)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0, "gelu", batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(width, 10)

    def forward(self, x):
        return self.head(self.encoder(self.patches(x).flatten(2).transpose(1, 2) + self.places).mean(1))


class Mixer(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.patches, self.head = nn.Conv2d(1, width, 7, 7), nn.Linear(width, 10)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.across = nn.ModuleList(perceptron(16, 32, 16, activation=nn.GELU) for _ in range(2))
        self.within = nn.ModuleList(
            Residual(nn.LayerNorm(width), perceptron(width, 128, width, activation=nn.GELU)) for _ in range(2)
        )

    def forward(self, x):
        x = self.patches(x).flatten(2).mT
        for norm, across, within in zip(self.norms, self.across, self.within, strict=True):
            x = within(x + across(norm(x).mT).mT)
        return self.head(x.mean(1))


DIGITS = drawing(reals(1, 28, 28), target=integers(10))
PHOTOS = drawing(reals(3, 32, 32), target=integers(10))
ARCHITECTURES = {
    "lenet": Architecture(lenet, DIGITS, F.cross_entropy, 64),
    "resnet": Architecture(resnet, PHOTOS, F.cross_entropy, 32),
    "mobilenet": Architecture(mobilenet, PHOTOS, F.cross_entropy, 32),
    "u-net": Architecture(UNet, drawing(reals(1, 32, 32), target=integers(3, 32, 32)), F.cross_entropy, 8),
    "conv-autoencoder": Architecture(
        convolutional_autoencoder, drawing(shares(1, 28, 28), target=shares(1, 28, 28)), nn.BCELoss(), 32
    ),
    "super-resolution": Architecture(
        super_resolution, drawing(shares(1, 16, 16), target=shares(1, 32, 32)), F.mse_loss, 16
    ),
    "vision-transformer": Architecture(VisionTransformer, DIGITS, F.cross_entropy, 64),
    "mixer": Architecture(Mixer, DIGITS, F.cross_entropy, 64),
}
