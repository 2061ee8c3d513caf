"""Operations along axes. Without `axis` a reduction gives one number for each sample."""

from collections.abc import Callable
from functools import reduce
from math import inf, prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk.arguments import as_integers, as_list
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import Function, combine, operation
from netsharp.cntk.core.rules import as_number, position, swapped, with_sample_shape
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.ops.shapes import swapaxes
from netsharp.graph import BATCH, Node
from netsharp.graph.activations import rectified_sqrt
from netsharp.graph.indexing import Gather
from netsharp.graph.node import require

_WHOLE = (None, Axis.all_static_axes(), Axis.all_axes())


def _reduced(reducer: Callable[[Node, list[int], bool], Node], x: Node, axis: Any, keepdims: bool) -> Node:
    rank = len(x.shape) - 1
    if axis in _WHOLE:
        axes, keepdims = list(range(0 if axis == Axis.all_axes() else 1, rank + 1)), False
    else:
        axes = sorted(
            {0 if one == Axis.default_batch_axis() else position(one, rank) for one in as_list(axis)}
        )
    y = reducer(x, axes, True)
    return y if keepdims else with_sample_shape(y, [y.shape[i] for i in range(1, rank + 1) if i not in axes])


def _product(x: Node, axes: list[int], keepdims: bool) -> Node:
    """Multiply along the axes, half by half, so that the graph stays small."""
    for axis in axes:
        require(x.shape[axis] != BATCH, "it cannot work along the batch axis")
        odd_ones = []
        while (size := x.shape[axis]) > 1:
            odd_ones += [g.slice_axis(x, axis, size - 1, size)] if size % 2 else []
            x = g.slice_axis(x, axis, 0, size // 2) * g.slice_axis(x, axis, size // 2, size // 2 * 2)
        x = reduce(Node.__mul__, odd_ones, x)
    return x


def _first_largest(x: Node, axes: list[int], keepdims: bool = True) -> Node:
    """The position of the first largest value, counted through the axes as if they were one."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    require(BATCH not in sizes, "it cannot work along the batch axis")
    places = g.reshape(g.iota(prod(sizes)), sizes)
    return g.reduce_min(g.select(x < g.reduce_max(x, axes, True), prod(sizes) - 1, places), axes, True)


@operation("ReduceSum")
def reduce_sum(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(g.reduce_sum, x, axis, keepdims)


@operation("ReduceMean")
def reduce_mean(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(g.reduce_mean, x, axis, keepdims)


@operation("ReduceMax")
def reduce_max(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(g.reduce_max, x, axis, keepdims)


@operation("ReduceMin")
def reduce_min(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(g.reduce_min, x, axis, keepdims)


@operation("ReduceProd")
def reduce_prod(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(_product, x, axis, keepdims)


@operation("ReduceLogSumExp")
def reduce_log_sum_exp(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(lambda z, axes, _: g.log_sum_exp(z, axes), x, axis, keepdims)


@operation("ReduceL1")
def reduce_l1(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(g.reduce_sum, abs(x), axis, keepdims)


@operation("ReduceSumSquare")
def reduce_sum_square(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return _reduced(g.reduce_sum, x * x, axis, keepdims)


@operation("ReduceL2")
def reduce_l2(x: Node, axis: Any = None, keepdims: bool = True) -> Node:
    return rectified_sqrt(reduce_sum_square.rule(x, axis, keepdims))


@operation("Argmax")
def argmax(x: Node, axis: Any = None) -> Node:
    return as_number(_reduced(_first_largest, x, axis, True))


@operation("Argmin")
def argmin(x: Node, axis: Any = None) -> Node:
    return argmax.rule(-x, axis)


def top_k(x: Any, k: int, axis: Any = -1, name: str = "") -> Function:
    """Give the k largest values in falling order, and their positions. Of equal values, the first wins."""
    along_last = swapaxes(x, axis, -1)
    positions = _top_positions(along_last, k)
    outputs = (swapaxes(y, axis, -1) for y in (_values_at(along_last, positions), positions))
    return combine(*outputs, name=name)


@operation("TopK")
def _top_positions(x: Node, k: int) -> Node:
    size, positions = x.shape[-1], []
    require(1 <= as_integers(k)[0] <= size, f"k must be from 1 to {size}, not {k}")
    places, left = g.iota(size), g.broadcast(g.iota(size), x.shape)
    for _ in range(k):  # a place that has been taken is `size` in `left`
        largest = g.reduce_max(g.select(left < size, x, -inf), -1, True)
        positions.append(g.reduce_min(g.select(x < largest, size, left), -1, True))
        left = g.select(g.equal(places, positions[-1]), size, left)
    return as_number(g.concat(positions, len(x.shape) - 1))


@operation("GatherOp")
def _values_at(x: Node, positions: Node) -> Node:
    return Gather(stacked=len(x.shape) - 1)(x, g.cast(positions, "int32"))


def _along(function: Callable[[Node], Node], x: Node, axis: Any) -> Node:
    """Apply a function of the last axis along `axis`.

    Without an axis, CNTK takes a whole sample at once, but a constant row by row.
    """
    rank = len(x.shape) - 1
    if rank == 0 or axis == Axis.all_static_axes() or (axis is None and x.shape[0] == BATCH):
        return g.reshape(function(with_sample_shape(x, [prod(x.shape[1:])])), x.shape)
    at = position(-1 if axis is None else axis, rank)
    return swapped(function(swapped(x, at, rank)), at, rank)


@operation("Softmax")
def softmax(x: Node, axis: Any = None) -> Node:
    """The softmax along `axis`, or else over the whole sample."""
    return _along(g.softmax, x, axis)


@operation("LogSoftmax")
def log_softmax(x: Node, axis: Any = None) -> Node:
    """The logarithm of the softmax along `axis`, or else along the last axis."""
    return _along(g.log_softmax, x, -1 if axis is None else axis)


@operation("Hardmax")
def hardmax(x: Node) -> Node:
    """Give 1 at the sample's first largest value, and 0 elsewhere."""
    return _along(lambda z: g.one_hot(g.argmax(z), z.shape[-1]), x, None)


export_definitions(__name__)
