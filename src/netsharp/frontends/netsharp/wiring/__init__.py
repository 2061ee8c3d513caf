"""Each kind of bundle once its sizes are known: its arrays, its graph, and the order of its weights."""

from netsharp.frontends.netsharp.wiring.base import BIASES, MASK, WEIGHTS, Biases, Store, Trainable, Wiring
from netsharp.frontends.netsharp.wiring.convolution import Convolution
from netsharp.frontends.netsharp.wiring.dense import Full, filtered
from netsharp.frontends.netsharp.wiring.pooling import Pooling

__all__ = [
    "BIASES",
    "MASK",
    "WEIGHTS",
    "Biases",
    "Convolution",
    "Full",
    "Pooling",
    "Store",
    "Trainable",
    "Wiring",
    "filtered",
]
