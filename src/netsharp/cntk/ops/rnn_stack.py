"""cuDNN's recurrent layers, whose weights are all in one array. Their formulas are also PyTorch's."""

from itertools import accumulate, pairwise
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk.arguments import as_integers
from netsharp.cntk.core.functions import Function, operation
from netsharp.cntk.core.sequences import Padded
from netsharp.cntk.variables import Stored, Variable
from netsharp.graph import BATCH, Node, Shape
from netsharp.graph.node import require
from netsharp.nn.recurrent import CELLS, Weights, recur_layers
from netsharp.nn.tensors import Tensor
from netsharp.nn.tracing import Tracer

__all__ = ["optimized_rnnstack"]

_CELLS = {"lstm": "LSTM", "gru": "GRU", "rnnTanh": "RNN_TANH", "rnnReLU": "RNN_RELU"}
_MOST_LAYERS = 100


def _shapes(
    inputs: int, hidden_size: int, num_layers: int, bidirectional: bool, recurrent_op: str
) -> list[Shape]:
    """The array's parts: two matrices for each layer and direction, and after all those, two biases each."""
    require(recurrent_op in _CELLS, f"the recurrent operation must be one of {', '.join(_CELLS)}")
    require(
        hidden_size > 0 and 0 < num_layers <= _MOST_LAYERS,
        f"it takes from 1 to {_MOST_LAYERS} layers of at least 1 cell",
    )
    rows, directions = CELLS[_CELLS[recurrent_op]].gates * hidden_size, 1 + bidirectional
    widths = [inputs] * directions + [directions * hidden_size] * directions * (num_layers - 1)
    matrices = [(rows, size) for width in widths for size in (width, hidden_size)]
    return [*matrices, *[(rows,)] * len(matrices)]


def optimized_rnnstack(
    operand: Any,
    weights: Any,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool = False,
    recurrent_op: str = "lstm",
    name: str = "",
) -> Function:
    """Layers of the kind "lstm", "gru", "rnnTanh" or "rnnReLU", which start from zeros."""
    sizes = as_integers((hidden_size, num_layers))
    return _rnn_stack(operand, weights, *sizes, bool(bidirectional), recurrent_op=recurrent_op, name=name)


@operation("OptimizedRNNStack")
def _rnn_stack(
    operand: Padded, weights: Node, hidden_size: int, num_layers: int, bidirectional: bool, recurrent_op: str
) -> Padded:
    inputs, directions = prod(operand.sample), 1 + bidirectional
    shapes = _shapes(inputs, hidden_size, num_layers, bidirectional, recurrent_op)
    ends = list(accumulate(map(prod, shapes), initial=0))
    require(prod(weights.shape) == ends[-1], f"these layers have {ends[-1]:,} weights")
    flat, count = g.reshape(weights, (ends[-1],)), num_layers * directions
    parts = [
        g.reshape(g.slice_axis(flat, 0, *span), shape)
        for span, shape in zip(pairwise(ends), shapes, strict=True)
    ]

    def run(x: Tensor, mask: Tensor, zeros: Tensor, *arrays: Tensor) -> Tensor:
        matrices, biases = arrays[: 2 * count], arrays[2 * count :]
        cells = list(map(Weights, matrices[::2], matrices[1::2], biases[::2], biases[1::2]))
        layers = [cells[first : first + directions] for first in range(0, count, directions)]
        initial = (zeros,) * (1 + (recurrent_op == "lstm"))
        return recur_layers(CELLS[_CELLS[recurrent_op]], x, initial, layers, mask=mask)[1]

    x, zeros = (
        g.reshape(operand.values, (BATCH, operand.size, inputs)),
        g.broadcast(g.reshape(g.constant(0), (1, 1, 1)), (count, BATCH, hidden_size)),
    )
    return Padded(Tracer().trace(run, x, operand.mask, zeros, *parts), operand.lengths)


@_rnn_stack.inferring
def _infer_weights(operand: Variable, weights: Variable, **attributes: Any) -> None:
    if isinstance(weights, Stored):
        size, hidden = sum(map(prod, _shapes(prod(operand.shape), **attributes))), attributes["hidden_size"]
        weights.infer_shape((size // hidden, hidden))
