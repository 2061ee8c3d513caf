"""Rough costs in processor cycles. They only choose between schedules, all of which are right."""

from collections.abc import Iterable
from functools import cache
from math import prod

from netsharp.backends.native.index import Axis, ceil_div
from netsharp.backends.native.nests import Apply, Expr, Load
from netsharp.backends.native.stages import Stage

INSTRUCTION = 0.5
FMA_LATENCY = 4
VECTOR_FROM_L2 = 2.2
"""What streaming one operand of a tile costs, when the tile has too few rows to hide it."""
TILE_START = 24
NONZERO_TERM = 0.6
"""A visited term costs about three dense ones, and about a fifth of them are visited."""
BARRIER = 400
LINE_BETWEEN_CORES = 6

_SLOW_FUNCTIONS = {"divide": 3, "sqrt": 5, "exp": 7, "log": 12, "tanh": 14}


def expression_cycles(exprs: Iterable[Expr], stage: Stage, along: Axis | None) -> float:
    """For one vector of values."""
    total = 0.0
    for expr in exprs:
        if isinstance(expr, Apply):
            total += _SLOW_FUNCTIONS.get(expr.function, INSTRUCTION)
        elif isinstance(expr, Load):
            scattered = along is not None and expr.pattern(along, stage.lanes) == "scattered"
            total += (3 if stage.transposes else 2 * stage.lanes) if scattered else INSTRUCTION
    return total


def epilogue_cycles(stage: Stage) -> float:
    return expression_cycles(stage.nest.epilogue(), stage, stage.vector_axis) + len(stage.nest.stores)


def is_product(stage: Stage) -> bool:
    """Whether each load of the reduction serves a whole row or a whole column of a tile."""
    if not stage.nest.reduction or stage.folded_axis:
        return False
    term = stage.nest.reduction.term
    if not (isinstance(term, Apply) and term.function == "multiply"):
        return False
    tile_axes = {stage.row_axis, stage.vector_axis}
    return all(isinstance(x, Load) and not tile_axes <= set(x.axes) for x in term.operands)


def stage_cycles(stage: Stage, registers: int) -> float:
    """For one part."""
    nest = stage.nest
    results = prod(stage.span(axis) for axis in nest.axes) / (stage.lanes if stage.vector_axis else 1)
    total = results * epilogue_cycles(stage)
    if not nest.reduction:
        return total
    terms = prod(stage.span(axis) for axis in nest.reduction.axes)
    if stage.skip:
        return total + results * terms * INSTRUCTION * NONZERO_TERM
    if stage.vector_axis and is_product(stage):
        rows, width = stage.span(stage.row_axis) if stage.row_axis else 1, stage.span(stage.vector_axis)
        planes = results * stage.lanes / (rows * width)
        return total + planes * _panels_cycles(rows, width // stage.lanes, stage.vectors, terms, registers)
    term = expression_cycles(nest.term(), stage, stage.folded_axis or stage.vector_axis) + INSTRUCTION
    return total + results * (terms * term + (2 * stage.lanes if stage.folded_axis else 0))


def best_vectors(rows: int, width: int, terms: int, registers: int) -> int:
    """The width of the register tile for a product of `rows` by `width` vectors."""
    choices = range(min(width, registers // 2 - 1), 0, -1)
    return min(choices, key=lambda vectors: _panels_cycles(rows, width, vectors, terms, registers))


@cache
def best_rows(rows: int, vectors: int, terms: int, registers: int) -> int:
    """Its height. Besides the sums, registers hold a row of one operand and an element of the other."""
    most = max(1, min(rows, 16, (registers - vectors - 1) // vectors))
    return min(range(most, 0, -1), key=lambda height: _panel_cycles(rows, height, vectors, terms))


def _panels_cycles(rows: int, width: int, vectors: int, terms: int, registers: int) -> float:
    def panel(vectors: int) -> float:
        return _panel_cycles(rows, best_rows(rows, vectors, terms, registers), vectors, terms)

    full, rest = divmod(width, vectors)
    return full * panel(vectors) + (1.02 * panel(rest) if rest else 0)


def _panel_cycles(rows: int, height: int, vectors: int, terms: int) -> float:
    def tile(height: int) -> float:
        loading = (height + vectors) * INSTRUCTION * 1.2
        step = max(height * vectors * INSTRUCTION, loading, vectors * VECTOR_FROM_L2, FMA_LATENCY)
        return terms * (step + 0.05 * loading) + TILE_START

    full, rest = divmod(rows, height)
    # A second shape of tile is more code to compile, so it has to gain something.
    return (full * tile(height) + tile(rest)) * 1.01 if rest else full * tile(height)


def even_width(width: int, most: int) -> int:
    """The size of the fewest nearly equal pieces of at most `most`."""
    return ceil_div(width, ceil_div(width, most))
