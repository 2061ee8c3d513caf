"""Lowering matrix products, and packing: copying an operand so that a tile can read it in vectors.

The panels that a packed operand is cut into depend on the tile, so `schedule/tiling.py` sets those.
"""

from math import prod

from netsharp.backends.native import cost_model
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import Expr, loads, subexpressions
from netsharp.backends.native.lower.legalisation import Contraction
from netsharp.backends.native.lower.nest_builder import NestBuilder, Writer, product
from netsharp.graph import Node
from netsharp.graph.node import with_rows

ROWS_WORTH_PACKING_FOR = 2


def lower_product(builder: NestBuilder, node: Node, result: Writer) -> None:
    """Adds the nest of a matrix product, after one that packs an operand if that pays."""
    axes, at = builder.loops(node.shape, order=builder.order(node))
    m, k, n = node.op.ranks if isinstance(node.op, Contraction) else (1, 1, 1)
    over, terms = builder.loops(node.operands[0].shape[-k:], "k")
    stack, rows, columns = at[: -m - n], at[-m - n : -n], at[-n:]
    places = [(*stack, *rows, *terms), (*stack, *terms, *columns)]
    operands = list(node.operands)
    if over and axes and (along := Index.of(axes[-1])) in rows + columns:
        side = int(along in columns)
        factors = [builder.value(x, place) for x, place in zip(operands, places, strict=True)]
        sizes = with_rows(node.shape, builder.capacity)
        height = prod(sizes[-m - n : -n] if side else sizes[-n:])
        if builder.time and operands[side] not in builder.body:  # it is packed once for all steps
            height *= builder.time.extent
        is_worth_it = _is_worth_packing(factors, side, height, axes[-1], over[-1], builder.lanes)
        if builder.heuristics.either("packing", node.shape, is_worth_it):
            order = sorted(range(len(places[side])), key=lambda d: places[side][d] == along)
            operands[side] = builder.packed(operands[side], order)
    builder.add_nest(axes, result(at), product(*map(builder.value, operands, places)), over)


def _is_worth_packing(
    factors: list[Expr], side: int, height: int, width: Axis, terms: Axis, lanes: int
) -> bool:
    """Whether to transpose the factor that vectors are read from. The other way is by horizontal sums."""

    def is_scattered(factor: Expr, axis: Axis) -> bool:
        return any(load.pattern(axis, lanes) == "scattered" for load in loads(subexpressions([factor])))

    if not is_scattered(factors[side], width):
        return False
    if any(is_scattered(factor, terms) for factor in factors):
        return height >= ROWS_WORTH_PACKING_FOR
    sizes = height, width.extent, terms.extent, lanes
    return cost_model.by_packing(*sizes) < cost_model.by_dot_products(*sizes, along=width.extent)
