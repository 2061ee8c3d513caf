"""Networks as people write them in PyTorch, each with a maker of rows."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def perceptron(*widths: int) -> nn.Module:
    layers = [x for a, b in pairwise(widths) for x in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def tabular_resnet() -> nn.Module:
    def block() -> nn.Module:
        return Residual(
            nn.BatchNorm1d(128), nn.Linear(128, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 128)
        )

    return nn.Sequential(
        nn.Linear(30, 128), block(), block(), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 2)
    )


class FTTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(14, 64)), nn.Parameter(torch.randn(14, 64))
        self.first = nn.Parameter(torch.randn(1, 1, 64))
        layer = nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 2))

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.cat([self.first.expand(x.size(0), -1, -1), x[..., None] * self.weight + self.bias], 1)
        return self.head(self.blocks(tokens)[:, 0])


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), perceptron(400, 120, 84, 10), nn.Softmax(1)),
    )


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def classifying(width: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def resnet() -> nn.Module:
    layers = []
    for inputs, width, stride in ((3, 16, 1), (16, 32, 2), (32, 64, 2)):
        block = Residual(convolution(width, width), nn.ReLU(), convolution(width, width))
        layers += [convolution(inputs, width, stride=stride), nn.ReLU(), block, nn.ReLU()]
    return nn.Sequential(*layers, classifying(64))


def mobilenet() -> nn.Module:
    layers = [convolution(3, 16, stride=2), nn.ReLU6()]
    for inputs, outputs, stride in ((16, 24, 2), (24, 24, 1), (24, 32, 2), (32, 32, 1), (32, 64, 2)):
        wide, kind = 4 * inputs, Residual if inputs == outputs else nn.Sequential
        depthwise = convolution(wide, wide, 3, stride, wide)
        layers.append(
            kind(
                convolution(inputs, wide, 1), nn.ReLU6(), depthwise, nn.ReLU6(), convolution(wide, outputs, 1)
            )
        )
    return nn.Sequential(*layers, classifying(64))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = ((1, 8), (8, 16), (16, 32), (32, 16), (24, 8))
        self.blocks = nn.ModuleList(nn.Sequential(convolution(a, b), nn.ReLU()) for a, b in widths)
        self.up, self.head = nn.ConvTranspose2d(32, 16, 2, 2), nn.Conv2d(8, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.blocks[0](x)
        coarse = self.blocks[1](F.max_pool2d(fine, 2))
        x = self.blocks[3](torch.cat([self.up(self.blocks[2](F.max_pool2d(coarse, 2))), coarse], 1))
        x = F.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.blocks[4](torch.cat([x, fine], 1))).sigmoid()


class TCN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.head = nn.Conv1d(6, 32, 1), nn.Linear(32, 1)
        self.layers = nn.ModuleList(
            nn.Conv1d(32, 32, 3, padding=2 * gap, dilation=gap) for gap in (1, 2, 4, 8)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for layer in self.layers:
            x = x + layer(x)[:, :, : -layer.padding[0]].relu()
        return self.head(x[:, :, -1])


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(1000, 32), nn.Linear(128, 12)
        self.lstm = nn.LSTM(32, 64, batch_first=True, bidirectional=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0]).log_softmax(-1)


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(8, 48, 2, batch_first=True), nn.Linear(48, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.gru(x)[1][-1])


class CausalAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.joined, self.output = nn.Linear(64, 192), nn.Linear(64, 64)

    def forward(self, x: Tensor) -> Tensor:
        rows, steps, width = x.shape
        q, k, v = (y.view(rows, steps, 4, -1).transpose(1, 2) for y in self.joined(x).split(width, 2))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.output(mixed.transpose(1, 2).reshape(rows, steps, width))


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places, layers = nn.Embedding(65, 64), nn.Embedding(64, 64), []
        for _ in range(2):
            layers.append(Residual(nn.LayerNorm(64), CausalAttention()))
            layers.append(Residual(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)))
        self.blocks = nn.Sequential(*layers, nn.LayerNorm(64), nn.Linear(64, 65))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.blocks(self.tokens(tokens) + self.places(torch.arange(tokens.size(1))))


class Factorisation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(1000, 32), nn.Embedding(1000, 32)

    def forward(self, pairs: Tensor) -> Tensor:
        return (self.users(pairs[:, 0]) * self.items(pairs[:, 1])).sum(1)


def policy() -> nn.Module:
    return nn.Sequential(
        nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4), nn.Softmax(1)
    )


def reals(*shape: int) -> Callable[[int], Tensor]:
    return lambda rows: torch.randn(rows, *shape)


def integers(limit: int, count: int) -> Callable[[int], Tensor]:
    return lambda rows: torch.randint(limit, (rows, count))


NETWORKS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Tensor]]] = {
    "policy": (policy, reals(8)),
    "factorisation": (Factorisation, integers(1000, 2)),
    "autoencoder": (partial(perceptron, 784, 128, 32, 128, 784), reals(784)),
    "tabular-resnet": (tabular_resnet, reals(30)),
    "ft-transformer": (FTTransformer, reals(14)),
    "lenet": (lenet, reals(1, 28, 28)),
    "resnet": (resnet, reals(3, 32, 32)),
    "mobilenet": (mobilenet, reals(3, 96, 96)),
    "u-net": (UNet, reals(1, 64, 64)),
    "tcn": (TCN, reals(6, 100)),
    "lstm-tagger": (Tagger, integers(1000, 30)),
    "gru": (Forecaster, reals(50, 8)),
    "gpt": (GPT, integers(65, 32)),
}
