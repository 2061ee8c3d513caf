"""The networks and their data. One module serves for netsharp and PyTorch, whose names are the same."""

from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np

import netsharp as ns
from benchmarks.drawn import MOST_FLOPS_A_STEP, between
from benchmarks.layers import Array

TRANSFORMER = "transformer"
GATES = {"RNN": 1, "LSTM": 4, "GRU": 3}
RATES = {"sgd": 0.01, "adamw": 0.001}
VALUES_IN_DATA, MOST_ROWS = 2_000_000, 8192


@dataclass(frozen=True)
class Case:
    kind: str
    length: int
    batch_size: int
    channels: int
    """Of the input, or of its embedding."""
    width: int
    layers: int = 1
    vocabulary: int = 0
    """Without one, the input is numbers."""
    loss_on: str = "last"
    """Or "mean" or "each"."""
    classes: int = 5
    optimiser: str = "adamw"
    bidirectional: bool = False
    heads: int = 0
    feedforward: int = 0
    activation: str = "relu"
    norm_first: bool = False
    causal: bool = False

    @property
    def name(self) -> str:
        source = f"{self.vocabulary} tokens as {self.channels}" if self.vocabulary else self.channels
        body = f"{self.layers} x {'bi' * self.bidirectional}{self.kind} {self.width}"
        if self.kind == TRANSFORMER:
            body += f"/{self.heads} {self.feedforward} {self.activation}"
            body += " pre-norm" * self.norm_first + " causal" * self.causal
        return f"{source}, {body}, {self.loss_on} {self.classes}"

    @property
    def features(self) -> int:
        """What each step gives to the head."""
        return self.width * (1 + self.bidirectional)

    @property
    def flops_per_row(self) -> float:
        """Each product has two gradients, except that numbers in the input need none."""
        width, of_input = self.width, 3 if self.vocabulary else 2
        if self.kind == TRANSFORMER:
            attended = (self.length + 1) / 2 if self.causal else self.length
            edges = 3 * self.layers * width * (4 * width + 2 * self.feedforward + 2 * attended)
            edges += 0 if self.vocabulary else 2 * self.channels * width
        else:
            sources = (
                of_input * self.channels + 3 * (self.layers - 1) * self.features + 3 * self.layers * width
            )
            edges = sources * GATES[self.kind] * self.features
        head = 3 * self.features * self.classes * (self.length if self.loss_on == "each" else 1)
        return 2 * (edges * self.length + head)

    def data(self, rows: int | None = None) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        fitting = min(MOST_ROWS, VALUES_IN_DATA // (self.length * self.channels))
        shape = rows or max(4, fitting // self.batch_size) * self.batch_size, self.length
        labels = rng.integers(self.classes, size=shape if self.loss_on == "each" else shape[0])
        if self.vocabulary:
            return rng.integers(self.vocabulary, size=shape), labels
        return rng.standard_normal((*shape, self.channels), np.float32), labels

    def weights(self) -> dict[str, Array]:
        ns.nn.manual_seed(0)
        return module(ns.nn, self).state_dict()


def draw_case(seed: int, number: int) -> Case:
    rng = Random(f"sequences {seed} {number}")
    kind = rng.choice(["RNN", "LSTM", "LSTM", "GRU", "GRU", TRANSFORMER, TRANSFORMER, TRANSFORMER])
    while True:
        vocabulary = between(rng, 30, 30_000) if rng.random() < 0.4 else 0
        case = Case(
            kind,
            length=between(rng, 5, 300),
            batch_size=between(rng, 1, 256),
            channels=between(rng, 8, 128) | 1 if vocabulary else between(rng, 1, 64),
            width=between(rng, 8, 256) | 1,
            layers=rng.choice([1, 1, 2, 2, 3]),
            vocabulary=vocabulary,
            loss_on=rng.choice(["last", "mean", "each"]),
            classes=between(rng, 2, 60),
            optimiser=rng.choice(list(RATES)),
        )
        if kind == TRANSFORMER:
            case = _as_transformer(case, rng)
        elif case.loss_on != "last":  # where the backward direction has seen only one step
            case = replace(case, bidirectional=rng.random() < 0.5)
        if case.flops_per_row * case.batch_size < MOST_FLOPS_A_STEP and case.width <= 257:
            return case


def _as_transformer(case: Case, rng: Random) -> Case:
    heads = rng.choice([1, 2, 3, 4, 4, 8])
    width = heads * between(rng, 5, 64)
    return replace(
        case,
        channels=width if case.vocabulary else case.channels,
        width=width,
        heads=heads,
        feedforward=round(width * rng.uniform(1, 4)) | 1,
        activation=rng.choice(["relu", "gelu"]),
        norm_first=rng.random() < 0.5,
        loss_on="each" if case.loss_on == "each" else "mean",
        causal=case.loss_on == "each" and rng.random() < 0.5,
    )


def causal_mask(length: int) -> Array:
    return np.triu(np.full((length, length), -np.inf, np.float32), 1)


def module(nn: Any, case: Case, tensor: Any = ns.nn.Tensor) -> Any:
    """`nn` is `netsharp.nn` or `torch.nn`, and `tensor` makes one of its tensors from an array."""

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.entry = nn.Embedding(case.vocabulary, case.channels) if case.vocabulary else nn.Identity()
            self.head = nn.Linear(case.features, case.classes)

        def forward(self, x: Any) -> Any:
            x = self.encode(self.entry(x))
            return self.head(
                x[:, -1] if case.loss_on == "last" else x.mean(1) if case.loss_on == "mean" else x
            )

    class Recurrent(Network):
        def __init__(self) -> None:
            super().__init__()
            self.body = getattr(nn, case.kind)(
                case.channels, case.width, case.layers, batch_first=True, bidirectional=case.bidirectional
            )

        def encode(self, x: Any) -> Any:
            return self.body(x)[0]

    class Transformer(Network):
        def __init__(self) -> None:
            super().__init__()
            if not case.vocabulary:
                self.entry = nn.Linear(case.channels, case.width)
            self.positions = nn.Embedding(case.length, case.width)
            sizes = case.width, case.heads, case.feedforward
            self.body = nn.ModuleList(
                nn.TransformerEncoderLayer(
                    *sizes, 0.0, case.activation, batch_first=True, norm_first=case.norm_first
                )
                for _ in range(case.layers)
            )
            self.register_buffer("mask", tensor(causal_mask(case.length)) if case.causal else None, False)

        def encode(self, x: Any) -> Any:
            x = x + self.positions.weight[: x.size(1)]
            for layer in self.body:
                x = layer(x, self.mask, is_causal=case.causal)
            return x

    return Transformer() if case.kind == TRANSFORMER else Recurrent()


def cross_entropy(nn: Any, logits: Any, labels: Any) -> Any:
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
