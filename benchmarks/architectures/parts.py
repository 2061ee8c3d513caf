"""What the architectures share."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn


class Architecture(NamedTuple):
    build: Callable[[], nn.Module]
    data: Callable[[int], tuple]
    """For a number of rows: a tuple of inputs, and the target or None."""
    loss: Callable
    batch_size: int


def reals(*shape):
    return lambda rows: torch.randn(rows, *shape)


def shares(*shape):
    return lambda rows: torch.rand(rows, *shape)


def integers(limit, *shape):
    return lambda rows: torch.randint(limit, (rows, *shape))


def drawing(*inputs, target=None):
    return lambda rows: (tuple(draw(rows) for draw in inputs), target and target(rows))


def perceptron(*sizes, activation=nn.ReLU):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)
