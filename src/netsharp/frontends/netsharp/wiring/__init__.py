"""Each kind of bundle once its sizes are known: its arrays, its graph, and the order of its weights."""

from netsharp.frontends.netsharp.wiring.base import BIASES, MASK, WEIGHTS, Biases, Store, Weighted, Wiring
from netsharp.frontends.netsharp.wiring.convolution import Convolution
from netsharp.frontends.netsharp.wiring.dense import Full, flattened
from netsharp.frontends.netsharp.wiring.pooling import Pooling
from netsharp.frontends.netsharp.wiring.where import filtered

__all__ = [
    "BIASES",
    "MASK",
    "WEIGHTS",
    "Biases",
    "Convolution",
    "Full",
    "Pooling",
    "Store",
    "Weighted",
    "Wiring",
    "filtered",
    "flattened",
]
