"""The layers, activations and losses as functions, usually imported as `F`. Each lives beside its module."""

# ruff: noqa: F403

from netsharp.nn.activations import *
from netsharp.nn.layers import *
from netsharp.nn.losses import *
from netsharp.nn.normalisation import *
