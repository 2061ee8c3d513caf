"""Sizes and shapes as `forward` sees them, and PyTorch's ways to rearrange a value, as functions of nodes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NoReturn, TypeAlias, cast

from netsharp import graph as g
from netsharp.errors import ShapeError
from netsharp.graph import BATCH, Node, Shape
from netsharp.graph.layout import Concat, positive_axis, unmerged
from netsharp.graph.node import batch_axes, require, show_shape


@dataclass(frozen=True, repr=False)
class BatchSize:
    """The number of rows in the batch, times `factor`. It is not known while `forward` is traced."""

    factor: int = 1

    def __mul__(self, other: Any) -> "BatchSize":
        return BatchSize(self.factor * other) if isinstance(other, int) else NotImplemented

    __rmul__ = __mul__

    def __floordiv__(self, other: int) -> "BatchSize":
        return self.__index__() if self.factor % other else BatchSize(self.factor // other)

    def __index__(self, other: Any = None) -> NoReturn:
        raise ShapeError(
            "the batch's size is not a Python number, since one compiled `forward` serves every size; "
            "`x.size(0)` can be part of a shape, or of arithmetic on a tensor"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __truediv__ = __rtruediv__ = __pow__ = __index__
    __lt__ = __le__ = __gt__ = __ge__ = __index__

    def __repr__(self) -> str:
        return "batch" if self.factor == 1 else f"batch * {self.factor}"


class EachRow:
    """What `arange(x.size(0))` gives. Rows have no numbers, so it serves only to index the batch axis."""

    def _same(self, *args: Any, **kwargs: Any) -> "EachRow":
        return self

    to = long = unsqueeze = __getitem__ = _same

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ShapeError("arange(x.size(0)) can only index the batch, as in x[arange(x.size(0)), places]")

    __add__ = __radd__ = __mul__ = __rmul__ = __array__


Size: TypeAlias = int | BatchSize
RangeCheck: TypeAlias = Callable[[Node, int, str], None]


def sizes_of(shape: Shape) -> tuple[Size, ...]:
    """A node's shape as `forward` sees it."""
    return tuple(size if size > 0 else BatchSize(size // BATCH) for size in shape)


def shape_of(sizes: Sequence[Size]) -> Shape:
    """The inverse of `sizes_of`."""
    require(all(isinstance(x, BatchSize) or x > 0 for x in sizes), f"{list(sizes)} is not a shape")
    return tuple(x.factor * BATCH if isinstance(x, BatchSize) else operator.index(x) for x in sizes)


def listed(arguments: Sequence[Any]) -> list[Any]:
    """Sizes or axes may be given one by one, as in `view(2, 3)`, or together, as in `view((2, 3))`."""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments)


def fixed_size(x: Node, axis: int) -> int:
    size = x.shape[positive_axis(x, axis)]
    require(size > 0, f"axis {axis} of {show_shape(x.shape)} is the batch, which cannot be cut or indexed")
    return size


def size_left(x: Node, others: Sequence[Size]) -> Size:
    """The size that, beside `others`, makes room for all of x: what -1 stands for in a shape."""
    given = shape_of(others)
    count, rest = divmod(abs(prod(x.shape)), abs(prod(given)))
    batches = sum(size < 0 for size in x.shape) - sum(size < 0 for size in given)
    fits = not rest and batches in (0, 1)
    require(fits, f"cannot divide {show_shape(x.shape)} into parts of {show_shape(given)}")
    return BatchSize(count) if batches else count


def view(x: Node, sizes: Sequence[Size]) -> Node:
    require(sizes.count(-1) <= 1, "only one size of a shape can be -1")
    others = [size for size in sizes if size != -1]
    return g.reshape(x, shape_of([size_left(x, others) if size == -1 else size for size in sizes]))


def unsqueeze(x: Node, axis: int) -> Node:
    require(-len(x.shape) - 1 <= axis <= len(x.shape), f"{show_shape(x.shape)} has no room for axis {axis}")
    axis %= len(x.shape) + 1
    return g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = list(range(len(x.shape)))
    order.insert(positive_axis(x, destination), order.pop(positive_axis(x, source)))
    return x if order == sorted(order) else g.transpose(x, order)


def rows_first(x: Node) -> Node:
    """The value as [batch, ...], if it has the batch on another axis, or merged with one."""
    for axis in batch_axes(x.shape)[:1]:
        x = move_axis(x, axis, 0)
    return g.reshape(x, unmerged(x.shape))


def matmul(a: Node, b: Node) -> Node:
    """NumPy's product: a vector counts as one row or one column, and leading axes broadcast."""
    fits = bool(a.shape and b.shape) and a.shape[-1] == b.shape[-2:][0]
    require(fits, f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}")
    if len(b.shape) == 1:
        return g.reshape(matmul(a, unsqueeze(b, 1)), a.shape[:-1])
    if len(a.shape) == 1:
        return g.reshape(matmul(unsqueeze(a, 0), b), (*b.shape[:-2], b.shape[-1]))
    return a @ b


def index(x: Node, keys: Sequence[Any], expect_range: RangeCheck) -> Node:
    """`x[keys]`, for integers, slices, None, an ellipsis and at most one node of positions."""
    spare = len(x.shape) - sum(key is not None and key is not ... for key in keys)
    require(spare >= 0, f"there are too many indices for {show_shape(x.shape)}")
    require(sum(isinstance(key, Node) for key in keys) <= 1, "only one index can be a tensor; use gather()")
    if any(isinstance(key, EachRow) for key in keys):
        return _index_in_rows(x, keys, expect_range)
    axis = 0
    for key in keys:
        if key is ...:
            axis, spare = axis + spare, 0
        elif key is None:
            x, axis = unsqueeze(x, axis), axis + 1
        elif isinstance(key, Node):
            x, axis = take(x, axis, _positions(x, axis, key, expect_range)), axis + len(key.shape)
        elif isinstance(key, slice):
            x, axis = _slice(x, axis, key), axis + 1
        else:
            size = fixed_size(x, axis)
            require(-size <= key < size, f"index {key} is outside axis {axis} of {show_shape(x.shape)}")
            x = g.reshape(_one_place(x, axis, int(key % size)), x.shape[:axis] + x.shape[axis + 1 :])
    return x


def _one_place(x: Node, axis: int, place: int) -> Node:
    """Of values that were joined, as in `h[-1]`, it takes only the one, so the rest are not computed."""
    if isinstance(x.op, Concat) and x.op.axis == axis:
        spans = zip(x.operands, x.op.spans(x), strict=True)
        x, place = next((part, place - start) for part, (start, stop) in spans if place < stop)
    return g.slice_axis(x, axis, place, place + 1)


def _positions(x: Node, axis: int, key: Node, expect_range: RangeCheck) -> Node:
    advice = "a mask would make the shape depend on the data, so use where() or masked_fill()"
    require(key.dtype == "int32", f"a tensor that indexes must hold integers; {advice}")
    positions = g.select(key < 0, key + fixed_size(x, axis), key)
    expect_range(positions, x.shape[axis], "indexing")
    return positions


def _index_in_rows(x: Node, keys: Sequence[Any], expect_range: RangeCheck) -> Node:
    """`x[arange(batch), places]`, which takes from each row at its own places, or the same time first."""
    if len(keys) > 1 and isinstance(keys[1], EachRow):
        x, keys = move_axis(x, 1, 0), [keys[1], keys[0], *keys[2:]]
    rows, places, *rest = keys if len(keys) > 1 else [*keys, ...]
    fits = isinstance(rows, EachRow) and x.shape[0] == BATCH and not any(isinstance(k, Node) for k in rest)
    require(fits, "arange(x.size(0)) can only index the batch, as in x[arange(x.size(0)), places]")
    if not isinstance(places, Node):
        return index(x, [slice(None), places, *rest], expect_range)
    x = index(x, [slice(None), slice(None), *rest], expect_range)
    return g.gather_in_rows(x, _positions(x, 1, places, expect_range))


def assigned(x: Node, keys: Sequence[Any], values: Node) -> Node:
    """x after `x[keys] = values`."""
    mask = keys[0] if len(keys) == 1 and isinstance(keys[0], Node) else None
    if mask is not None and mask.dtype == "bool" and not values.shape:
        require(mask.shape == x.shape[: len(mask.shape)], f"the mask does not fit {show_shape(x.shape)}")
        return g.select(g.reshape(mask, mask.shape + (1,) * (len(x.shape) - len(mask.shape))), values, x)
    plain = not any(isinstance(key, Node | EachRow) for key in keys)
    require(plain, "`forward` assigns only to slices, or one number under a mask; use nn.where")
    whole = g.broadcast(g.constant(0), x.shape)
    part = index(whole, keys, lambda *_: None)
    values = g.reshape(values, values.shape[-len(part.shape) :]) if part.shape else g.reshape(values, ())
    spread, inside = (g.broadcast(y, part.shape) for y in (values, g.constant(1)))
    while part is not whole:  # The gradient of a slice puts its values back where they came from.
        spread, inside = (cast(Node, part.op.gradient(part, y)[0]) for y in (spread, inside))
        part = part.operands[0]
    return g.select(inside > 0, spread, x)


def _slice(x: Node, axis: int, key: slice) -> Node:
    if key in (slice(None), slice(sizes_of(x.shape)[axis])):
        return x
    start, stop, step = key.indices(fixed_size(x, axis))
    require(step > 0, "the step of a slice must be positive")
    x = g.slice_axis(x, axis, start, stop)
    if step == 1:
        return x
    before, count, after = x.shape[:axis], len(range(start, stop, step)), x.shape[axis + 1 :]
    runs = g.reshape(g.pad(x, axis, 0, count * step - x.shape[axis]), (*before, count, step, *after))
    return g.reshape(g.slice_axis(runs, axis + 1, 0, 1), (*before, count, *after))


def take(x: Node, axis: int, positions: Node) -> Node:
    taken = g.gather(move_axis(x, axis, 0), positions)
    for _ in range(axis):
        taken = move_axis(taken, len(positions.shape) + axis - 1, 0)
    return taken
