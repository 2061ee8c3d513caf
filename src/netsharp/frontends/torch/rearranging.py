"""ATen's ways to reshape, join, index and scatter, where they go beyond those of `nn`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp import nn
from netsharp.graph import BATCH, Node
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.layout import broadcast_shapes, positive_axis
from netsharp.graph.node import batch_axes, require, show_shape
from netsharp.nn import shapes
from netsharp.nn.shapes import BatchSize, Size
from netsharp.nn.tensors import Tensor, as_node, expect_range, real

ORDERING = {
    "view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten", "repeat", "tile",
    "repeat_interleave", "cat", "concat", "concatenate", "split", "chunk", "unsafe_chunk",
}  # fmt: skip
"""The operations whose rules say for themselves whether a result is `Interleaved`."""
_DEPENDS_ON_DATA = "a mask gives a size that depends on the data; use torch.where, or multiply by the mask"
ONLY_INDEXES = "arange(x.size(0)) can only index the batch, as in x[arange(x.size(0)), places]"
_MOST_PARTS = 100_000


class Interleaved(Tensor):
    """A tensor in which PyTorch has merged the batch with an *earlier* axis, as [time * batch, features].

    The graph only merges it with later ones, so the node has that axis in the order [batch * time]. Nothing
    indexes such an axis, so its order only matters when it is reshaped, or meets another.
    """

    def __init__(self, node: Node, lead: int) -> None:
        super().__init__(node)
        self.lead = lead
        """The size of the part that PyTorch has before the batch."""

    @staticmethod
    def like(model: Tensor, node: Node) -> Tensor:
        return Interleaved(node, model.lead) if isinstance(model, Interleaved) else Tensor(node)


@dataclass(frozen=True)
class RowPlaces:
    """What `arange(0, batch * step, step)` gives. Rows have no numbers, so few operations can take it."""

    step: int = 1

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return shapes.EachRow().__array__()


def _lead(x: Tensor) -> int:
    return x.lead if isinstance(x, Interleaved) else 1


def _merged_sizes(x: Tensor) -> set[int]:
    return {size for size in x.node.shape if size < BATCH}


def in_order_of(operands: Sequence[Tensor], results: list[Any]) -> list[Any]:
    """The results of an operation that keeps the order of its operands' merged axis."""
    if not any(isinstance(x, Interleaved) for x in operands):
        return results
    (size, lead), *others = {(size, _lead(x)) for x in operands for size in _merged_sizes(x)}
    merged = [_merged_sizes(y) if isinstance(y, Tensor) else set() for y in results]
    fits = not others and all(sizes <= {size} for sizes in merged)
    require(fits, "it pairs values in the order [time * batch] with others in the order [batch * time]")
    return [Interleaved(y.node, lead) if sizes else y for y, sizes in zip(results, merged, strict=True)]


def values_before_batch(x: Tensor) -> int:
    return prod(x.node.shape[: batch_axes(x.node.shape)[0]]) * _lead(x)


def reshape(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    node = x.node
    others = [size for size in sizes if size != -1]
    new = shapes.shape_of([shapes.size_left(node, others) if size == -1 else size for size in sizes])
    if len(batch_axes(node.shape)) != 1 or len(batch_axes(new)) != 1:
        require(_lead(x) == 1, f"cannot reshape {show_shape(node.shape)} to {show_shape(new)}")
        return Tensor(g.reshape(node, new))
    (old_axis,), (axis,) = batch_axes(node.shape), batch_axes(new)
    lead, rest = divmod(values_before_batch(x), prod(new[:axis]))
    require(
        not rest and new[axis] % lead == 0,
        f"reshaping {show_shape(node.shape)} to {show_shape(new)} would mix the rows",
    )
    if _lead(x) > 1:
        node = _swapped(node, old_axis, BATCH, _lead(x))
    if lead == 1:
        return Tensor(g.reshape(node, new))
    node = g.reshape(node, (*new[:axis], lead, new[axis] // lead, *new[axis + 1 :]))
    parts = g.reshape(node, (*new[:axis], lead, BATCH, -new[axis] // lead, *new[axis + 1 :]))
    return Interleaved(g.reshape(shapes.move_axis(parts, axis, axis + 1), new), lead)


def _swapped(x: Node, axis: int, first: int, second: int) -> Node:
    """Splits an axis into these two and what remains, and puts the second before the first."""
    parts = first, second, x.shape[axis] // (first * second)
    return shapes.move_axis(g.reshape(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :])), axis, axis + 1)


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    if not x.ndim:
        return x.view(1)
    start, end = (positive_axis(x.node, dim) for dim in (start_dim, end_dim))
    return reshape(x, [*x.shape[:start], -1, *x.shape[end + 1 :]])


def unflatten(x: Tensor, dim: int, sizes: Sequence[Size]) -> Tensor:
    dim = positive_axis(x.node, dim)
    return reshape(x, [*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])


def squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    if dim is None or not x.ndim:
        return x.squeeze()
    axes = sorted(positive_axis(x.node, axis) for axis in shapes.listed([dim]))
    return reduce(Tensor.squeeze, axes[::-1], x)


def repeat(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    x = reshape(x, [*[1] * (len(repeats) - x.ndim), *x.shape])
    for dim, count in enumerate([*[1] * (x.ndim - len(repeats)), *repeats]):
        if count != 1:
            x = _repeated(x, dim, dim, count)
    return x


def repeat_interleave(x: Tensor, repeats: Size, dim: int | None = None, output_size: Any = None) -> Tensor:
    require(not isinstance(repeats, Tensor), "it takes one number of repeats, for every element")
    x, dim = (flatten(x), 0) if dim is None else (x, positive_axis(x.node, dim))
    return _repeated(x, dim, dim + 1, repeats)


def _repeated(x: Tensor, dim: int, place: int, count: Size) -> Tensor:
    """Repeats along a new axis at `place`, and merges that with its neighbour."""
    spread = x.unsqueeze(place).expand(*x.shape[:place], count, *x.shape[place:])
    if not isinstance(count, BatchSize) or x.shape[dim] != 1:
        return flatten(Interleaved.like(x, spread.node), dim, dim + 1)
    return spread.squeeze(2 * dim + 1 - place)


def cat(tensors: Sequence[Tensor | None], dim: int = 0) -> Tensor:
    parts = [x for x in tensors if x is not None]
    dim = positive_axis(parts[0].node, dim)
    if isinstance(parts[0].shape[dim], BatchSize):
        # Batches that follow one another are an axis before the batch.
        apart = [unflatten(x, dim, [_lead(x), -1]) for x in parts]
        require(len({x.shape[dim + 1] for x in apart}) == 1, "the batches that it joins differ in size")
        return flatten(nn.cat(apart, dim), dim, dim + 1)
    shape = broadcast_shapes([(*x.node.shape[:dim], 1, *x.node.shape[dim + 1 :]) for x in parts])
    nodes = [g.broadcast(x.node, (*shape[:dim], x.shape[dim], *shape[dim + 1 :])) for x in parts]
    return in_order_of(parts, [nn.cat(nodes, dim)])[0]  # type: ignore[no-any-return]


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat([x.unsqueeze(dim) for x in tensors], dim)


def split(x: Tensor, sizes: Any, dim: int = 0) -> list[Any]:
    if isinstance(sizes, BatchSize):
        return chunk(x, x.shape[dim].factor // sizes.factor, dim)
    require(
        not isinstance(sizes, int) or shapes.fixed_size(x.node, dim) <= sizes * _MOST_PARTS, "too many parts"
    )
    return in_order_of([x], list(x.split(sizes, dim)))


def chunk(x: Tensor, chunks: int, dim: int = 0) -> list[Any]:
    dim = positive_axis(x.node, dim)
    if isinstance(x.shape[dim], BatchSize) and _lead(x) % chunks == 0:
        apart = unflatten(x, dim, [_lead(x), -1])
        return [flatten(part, dim, dim + 1) for part in apart.chunk(chunks, dim)]
    return split(x, -(-shapes.fixed_size(x.node, dim) // chunks), dim)


def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [part.squeeze(dim) for part in split(Tensor(x.node), 1, dim)]


def select(x: Tensor, dim: int, index: int | Tensor) -> Tensor:
    if isinstance(index, Tensor):
        return x.select(dim, index)
    return x.narrow(dim, index, 1).squeeze(dim)


def slice_(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    require(not isinstance(start, Tensor) and not isinstance(end, Tensor), "its limits depend on the data")
    is_whole = end is None or end == x.shape[dim] or (isinstance(end, int) and end >= 2**31)
    return x.select(dim, slice(start or None, None if is_whole else end, None if step == 1 else step))


def with_slice(
    x: Tensor, values: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    """x, with these values in a slice."""
    if values.shape == x.shape:
        return values
    key = [*[slice(None)] * positive_axis(x.node, dim), slice(start, end, step)]
    return Tensor(shapes.assigned(x.node, key, g.cast(values.node, x.dtype)))


def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    dim = positive_axis(x.node, dim)
    count = (shapes.fixed_size(x.node, dim) - size) // step + 1
    places = g.reshape(g.iota(count) * step, (count, 1)) + g.iota(size)
    return Tensor(shapes.move_axis(shapes.take(x.node, dim, places), dim + 1, -1))


def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    axes = [positive_axis(x.node, dim) for dim in (dim1, dim2)]
    height, width = (shapes.fixed_size(x.node, axis) for axis in axes)
    count = min(height + min(offset, 0), width - max(offset, 0))
    flat = x.permute(*(axis for axis in range(x.ndim) if axis not in axes), *axes).flatten(-2)
    places = g.iota(count) * (width + 1) + (offset if offset > 0 else -offset * width)
    return Tensor(shapes.take(flat.node, flat.ndim - 1, places))


def _places(x: Tensor, keys: dict[int, Tensor]) -> Node:
    """The positions in some axes as one position in all of them, merged. Negative ones count from the end."""
    total = None
    for axis, key in keys.items():
        require(key.dtype != "bool", _DEPENDS_ON_DATA)
        size, places = shapes.fixed_size(x.node, axis), g.cast(key.node, "int32")
        places = g.select(places < 0, places + size, places)
        expect_range(places, size, "indexing")
        total = places if total is None else total * size + places
    assert total is not None
    return total


def index(x: Tensor, indices: Sequence[Any]) -> Tensor:
    """NumPy's advanced indexing. None stands for an axis that is not indexed."""
    keys = {axis: key for axis, key in enumerate(indices) if isinstance(key, Tensor)}
    rows = [axis for axis, key in enumerate(indices) if isinstance(key, RowPlaces)]
    require(all(x.node.shape[axis] == BATCH for axis in rows), ONLY_INDEXES)
    if not keys:
        return x
    places, axes = _places(x, keys), sorted([*keys, *rows])
    table = x.permute(*rows, *keys, *(axis for axis in range(x.ndim) if axis not in axes))
    table = table.flatten(len(rows), len(axes) - 1)
    if rows:
        places = (
            places
            if batch_axes(places.shape)
            else g.broadcast(places, (BATCH, *places.shape[places.shape[:1] == (1,) :]))
        )
        taken = g.gather_in_rows(table.node, places)
    else:
        taken = g.gather(table.node, places)
    # The new axes stand where the indexed ones did, if those were together.
    for _ in range(axes[0] if axes[-1] - axes[0] < len(axes) else 0):
        taken = shapes.move_axis(taken, len(places.shape) + axes[0] - 1, 0)
    return Tensor(taken)


def index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Tensor:
    keys = {axis: key for axis, key in enumerate(indices) if key is not None}
    (first, key), *others = keys.items()
    if isinstance(key, Tensor) and key.dtype == "bool":
        later = x.ndim - first - key.ndim
        require(not others and (values.ndim <= later or values.shape[0] == 1), _DEPENDS_ON_DATA)
        mask = key.view(*key.shape, *[1] * later)
        return nn.where(mask, x + values if accumulate else values, x)
    require(list(keys) == list(range(first, first + len(keys))), "the indexed axes must be together")
    by_row = isinstance(key, RowPlaces)
    require(not by_row or (first == 0 and x.node.shape[0] == BATCH), ONLY_INDEXES)
    places = _places(x, dict(others) if by_row else keys)
    table = x.flatten(first + by_row, first + len(keys) - 1).node
    stack = table.shape[: first + by_row]
    places = g.broadcast(
        places,
        broadcast_shapes([stack, places.shape[:1]]) + places.shape[1:] if by_row else stack + places.shape,
    )
    rows = g.broadcast(real(values), places.shape + table.shape[len(stack) + 1 :])
    return Tensor(g.reshape(_scattered(table, places, rows, len(stack), accumulate), x.node.shape))


def _scattered(table: Node, places: Node, rows: Node, stacked: int, accumulate: bool) -> Node:
    """Where several rows are written to one place, PyTorch keeps any of them, and this keeps their mean."""
    add = ScatterAdd(shapes.fixed_size(table, stacked), stacked)
    if accumulate:
        return real(table) + add(rows, places)
    counts = add(g.broadcast(g.constant(1), rows.shape), places)
    return g.select(counts > 0, add(rows, places) / g.maximum(counts, 1), real(table))


def scatter(x: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None = None) -> Tensor:
    require(reduce in (None, "add"), f"reduce={reduce!r} is not supported")
    values = real(as_node(src))
    for axis, size in enumerate(index.node.shape[: len(values.shape)]):
        values = values if size < 0 else g.slice_axis(values, axis, 0, size)
    table, places, rows = (
        shapes.move_axis(y, dim, -1) for y in (x.node, index.node, g.broadcast(values, index.node.shape))
    )
    expect_range(places, shapes.fixed_size(table, -1), "scatter")
    return Tensor(shapes.move_axis(_scattered(table, places, rows, x.ndim - 1, bool(reduce)), -1, dim))


def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    """On the other axes, the index may be shorter than x."""
    for axis, (size, wanted) in enumerate(zip(x.node.shape, index.node.shape, strict=True)):
        if axis != dim % x.ndim and 0 < wanted < size:
            x = x.narrow(axis, 0, wanted)
    return x.gather(dim, index)
