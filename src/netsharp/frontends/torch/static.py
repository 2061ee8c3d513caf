"""Frees the batch's size in a program that was exported for one number of rows.

Such a program has that number among its sizes, where nothing marks it out. A second export, for another
number, shows where it is. A file has no second export, so there it is guessed: a wrong guess leads to shapes
that do not fit, or to rows that meet, and both are refused.
"""

from dataclasses import replace
from math import isclose, log, prod
from typing import Any

from netsharp.frontends.torch.program import Layout, Name, Operation, Program, UnsupportedError
from netsharp.frontends.torch.rearranging import values_before_batch
from netsharp.graph.node import batch_axes
from netsharp.nn.shapes import BatchSize, Size
from netsharp.nn.tensors import Tensor

DEPENDS_ON_ROWS = (
    "the code depends on the number of rows in the batch, as a loop over the rows or a test of their number "
    "does; one compiled call serves every size, so use x.size(0) only in shapes and in arithmetic"
)
_RESHAPES = ("view", "reshape", "_unsafe_view")
_SIZES_AT = {
    **dict.fromkeys(("zeros", "ones", "empty", "full"), 0),
    **dict.fromkeys(("new_zeros", "new_ones", "new_empty", "new_full", "expand", "repeat"), 1),
}


def generalised(program: Program, other: Program) -> Program:
    """The program for any number of rows, from two that differ only in that number."""
    operations: list[Operation] = []

    def computed(name: str, *args: Any) -> Name:
        operations.append(Operation(f"operator.{name}", args, {}, result := Name(f"size {len(operations)}")))
        return result

    def merged(a: Any, b: Any) -> Any:
        if isinstance(a, list | tuple) and len(a) == len(b):
            return list(map(merged, a, b))
        if isinstance(a, dict) and a.keys() == b.keys():
            return {key: merged(a[key], b[key]) for key in a}
        if a == b or a != a:
            return a
        if type(a) is type(b) is int and (b - a) % (other.rows - program.rows) == 0:
            size = BatchSize((b - a) // (other.rows - program.rows))
            rest = a - size.factor * program.rows
            if size.factor > 0 and abs(rest) < program.rows:
                return computed("add", size, rest) if rest else size
        if type(a) is type(b) is float and a * b > 0:
            power = log(b / a) / log(other.rows / program.rows)
            if isclose(2 * power, round(2 * power)):
                power = round(2 * power) / 2
                return computed("mul", computed("pow", BatchSize(), power), a / program.rows**power)
        raise UnsupportedError(DEPENDS_ON_ROWS)

    if [x.name for x in program.operations] != [x.name for x in other.operations]:
        raise UnsupportedError(DEPENDS_ON_ROWS)
    for a, b in zip(program.operations, other.operations, strict=True):
        args, kwargs = merged([a.args, a.kwargs], [b.args, b.kwargs])
        operations.append(replace(a, args=args, kwargs=kwargs))
    return replace(program, operations=operations)


def with_any_batch(name: str, args: list[Any], result: Layout | None, rows: int) -> tuple[str, list[Any]]:
    """An operation's name and arguments, with the batch's size in place of the example's."""
    x = args[0] if args and isinstance(args[0], Tensor) else None
    axes = batch_axes(x.node.shape) if x is not None else []
    if x is not None and axes and result:
        if name in _RESHAPES:
            return name, [x, _new_sizes(x, axes[0], result.sizes, rows)]
        if name == "expand":
            return name, [x, _replaced(args[1], axes[0] - x.ndim, -1)]
        if (
            name == "slice"
            and x.node.shape[args[1]] < 0
            and result.sizes[args[1]] == -x.node.shape[args[1]] * rows
        ):
            return "alias", [x]
    if name == "arange" and rows == 1 and result and result.sizes == (1,) and args == [1]:
        return name, [BatchSize()]
    # One row needs no guess, since an axis of size 1 broadcasts to the batch.
    if name in _SIZES_AT and rows > 1 and not (axes and name == "repeat"):
        sizes = list(args[_SIZES_AT[name]])
        if name == "expand" and x is not None:
            sizes[-x.ndim :] = [-1 if a == b else a for a, b in zip(sizes[-x.ndim :], x.shape, strict=False)]
        if rows in sizes[:2]:
            return name, _replaced(args, _SIZES_AT[name], _replaced(sizes, sizes.index(rows), BatchSize()))
    return name, args


def _new_sizes(x: Tensor, axis: int, sizes: tuple[int, ...], rows: int) -> list[Size]:
    """The sizes of a reshaped tensor, with the batch in the axis that the rows' values come to lie along."""
    before = values_before_batch(x)
    spanning = [
        n
        for n in range(len(sizes))
        if before % prod(sizes[:n]) == 0 and prod(sizes[: n + 1]) % (before * rows) == 0
    ]
    if not spanning:
        return list(sizes)
    # Several axes can span a single row. The last holds features, and one of size 1 was meant for the batch.
    best = min(spanning, key=lambda n: (0 < n == len(sizes) - 1, sizes[n] > 1, abs(n - axis)))
    return _replaced(sizes, best, BatchSize(sizes[best] // rows))


def _replaced(items: Any, place: int, item: Any) -> list[Any]:
    result = list(items)
    result[place] = item
    return result
