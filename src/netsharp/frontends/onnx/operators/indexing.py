"""Operators that look values up, or put them in place, by their positions."""

from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.frontends.onnx.files import check_size
from netsharp.frontends.onnx.operators.shapes import axis_among, reshaped, sliced
from netsharp.frontends.onnx.rules import MOST_FOLDED, Labels, Site, Value, rule
from netsharp.graph import Array, Node
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.loops import Carry, Result, Step
from netsharp.graph.node import require, topological_order
from netsharp.nn import Tensor, where
from netsharp.nn.shapes import move_axis, take


def _from_front(site: Site, places: Value | Tensor, size: int) -> Node:
    """Positions from 0, of those that may also count from the end."""
    if isinstance(places, np.ndarray):
        require(places.dtype.kind in "iu", "positions must be integers")
        require(bool(((-size <= places) & (places < size)).all()), f"a position is outside an axis of {size}")
        return site.lowerer.tensor(places % size).node
    x = places.node if isinstance(places, Tensor) else site.lowerer.tensor(places).node
    return g.select((x < 0) & (x >= -size), x + size, x)


def _checked(positions: Node, size: int) -> Node:
    """The same positions, through a lookup, so that a model refuses any that are outside the size."""
    return g.gather(g.iota(size), positions)


def _outside_loops(x: Node) -> list[Node]:
    """What x depends on, but for the bodies of loops that have ended."""
    return topological_order([x], lambda y: () if isinstance(y.op, Result) else y.operands)


@rule("Gather")
def gather(x: Value, places: Value, *, site: Site, axis: int = 0) -> Value:
    size = x.shape[axis := axis_among(len(x.shape), axis)]
    shape = [*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]]
    check_size(shape)
    if isinstance(places, np.ndarray):
        if isinstance(x, np.ndarray) and prod(shape) <= MOST_FOLDED:
            return np.asarray(x.take(places, axis))
        first = int(places.flat[0]) if places.size else 0
        is_run = places.size <= size and np.array_equal(places.ravel(), first + np.arange(places.size))
        if is_run and len(run := range(size)[first:][: places.size]) == places.size and first >= -size:
            return reshaped(sliced(site, x, axis, run), shape)
    elif isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "iOb" and size > 1:
        return Labels(x, _checked(_from_front(site, places, size), size))
    table = site.lowerer.tensor(x).node
    length = site.lowerer.counters.get(places, size + 1) if isinstance(places, Node) else size + 1
    if length <= size and not any(isinstance(y.op, Step | Carry) for y in _outside_loops(table)):
        return Step(axis)(g.slice_axis(table, axis, 0, length))  # so that its products can be hoisted
    return take(table, axis, _from_front(site, places, size))


@rule("GatherElements")
def gather_elements(x: Tensor, places: Value, *, site: Site, axis: int = 0) -> Tensor:
    axis = axis_among(x.ndim, axis)
    part = x[tuple(slice(None if at == axis else size) for at, size in enumerate(places.shape))]
    return part.gather(axis, Tensor(_from_front(site, places, x.shape[axis])))


@rule("GatherND")
def gather_nd(x: Tensor, places: Tensor, *, site: Site, batch_dims: int = 0) -> Node:
    stop = batch_dims + places.shape[-1]
    sizes, flat = x.shape[batch_dims:stop], g.constant(0, "int32")
    for at, size in enumerate(sizes):
        along = _from_front(site, places[..., at], size)
        flat = flat * size + (_checked(along, size) if len(sizes) > 1 else along)
    return Gather(batch_dims)(x.view(*x.shape[:batch_dims], prod(sizes), *x.shape[stop:]).node, flat)


@rule("ScatterND", limit="at constant positions, without a reduction")
def scatter_nd(x: Tensor, places: Array, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """PyTorch writes it for an assignment to a slice."""
    require(reduction == "none", "a reduction is not supported")
    sizes, rest = x.shape[: places.shape[-1]], x.shape[places.shape[-1] :]
    places = places.reshape(-1, len(sizes))
    written = np.ravel_multi_index(tuple(np.where(places < 0, places + sizes, places).T), sizes)
    sources = np.full(prod(sizes), -1, np.int32)
    sources[written] = np.arange(len(written))
    spread = updates.view(-1, *rest)[Tensor(sources.clip(0))].view(x.shape)
    return x.masked_fill((sources >= 0).reshape(*sizes, *[1] * len(rest)), spread)


@rule("ScatterElements", limit="with no reduction but `add`")
def scatter_elements(
    x: Tensor, places: Value, updates: Tensor, *, site: Site, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """PyTorch writes it to undo the sorting of packed sequences."""
    require(reduction in ("none", "add"), "the only reduction that is supported is add")
    size = x.shape[axis := axis_among(x.ndim, axis)]
    positions = move_axis(_checked(_from_front(site, places, size), size), axis, -1)
    require(
        positions.shape[:-1] == move_axis(x.node, axis, -1).shape[:-1], "it must have positions for all of x"
    )
    add = ScatterAdd(size, x.ndim - 1)
    if reduction == "add":
        require(x.dtype == "float32", "only reals can be added")
        return x + Tensor(move_axis(add(move_axis(updates.node, axis, -1), positions), -1, axis))
    # For each place, 1 more than the number of the last update that is written to it, or else 0.
    is_written = Tensor(positions).unsqueeze(-2) == Tensor(g.iota(size)).unsqueeze(-1)
    last = (is_written * Tensor(g.iota(positions.shape[-1]) + 1)).amax(-1)
    sources = Tensor(move_axis(last.node, -1, axis))
    return x.masked_fill(sources > 0, updates.gather(axis, (sources - 1).clamp(0)))


@rule("ReverseSequence")
def reverse_sequences(
    x: Tensor, lengths: Tensor, *, site: Site, batch_axis: int = 1, time_axis: int = 0
) -> Any:
    """Keras writes it for the backward half of a masked recurrent layer."""
    require({batch_axis, time_axis} == {0, 1}, "the rows and the steps must be the first two axes")
    steps, ends = Tensor(g.iota(x.shape[time_axis])), checked_lengths(site, lengths, x.shape[time_axis])
    places = where(steps < ends.unsqueeze(1), ends.unsqueeze(1) - 1 - steps, steps)
    return move_axis(Gather(1)(move_axis(x.node, batch_axis, 0), places.node), 0, batch_axis)


def checked_lengths(site: Site, lengths: Tensor, steps: int) -> Tensor:
    is_outside = (lengths < 0) | (lengths > steps)
    return site.lowerer.refusing(lengths, is_outside, "a length is not from 0 to the number of steps")


@rule("OneHot")
def one_hot(places: Tensor, depth: int, values: Tensor, *, site: Site, axis: int = -1) -> Any:
    is_hot = g.one_hot(_from_front(site, places.long(), depth), depth) > 0
    return move_axis(g.select(is_hot, values[1].node, values[0].node), -1, axis)
