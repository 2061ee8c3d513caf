"""The cost model: rough costs in processor cycles. They only choose between correct schedules."""

from collections.abc import Iterable
from functools import cache
from math import lcm, prod

from netsharp.backends.native.ir.index import Axis, Division
from netsharp.backends.native.ir.nests import Apply, Buffer, Expr, Load, loads
from netsharp.backends.native.ir.stages import Stage
from netsharp.llvm.sizes import ceil_div, round_up
from netsharp.llvm.target import CACHE_LINE

INSTRUCTION = 0.5
FMA_LATENCY = 4
VECTOR_FROM_L2 = 2.2
"""The cost of streaming one operand of a tile, when the tile has too few rows to hide it."""
TILE_START = 24
DENSITY = 0.2
"""The share of non-zeros that is assumed in a buffer of mostly zeros."""
SCAN = 25
"""The cost of finding some non-zeros, and of mispredicting the end of the loop over them."""
LINE_FROM_MEMORY = 3
"""The cost of a cache line of the caller's rows, which are prefetched."""
BARRIER = 1000
LINE_BETWEEN_CORES = 25
"""One processor measured 13 between cores that share a cache, and 44 between those that don't."""
LINE_FROM_FAR = 6
"""The cost of a line of a buffer that overflows the L2 cache."""
SUMS_SIDE_BY_SIDE = 4
"""A long sum waits on its own additions, so this many run together."""
SHORT_SUM = 9
"""A sum of up to this many terms is unrolled."""
HORIZONTAL_SUM = 2.5
"""The cost of adding up the lanes of one sum."""
TRANSPOSE = 0.3
"""The cost of transposing one number."""
LONGEST_PERIOD = 3

_SLOW_FUNCTIONS = {"divide": 3, "sqrt": 5, "exp": 7, "log": 12, "tanh": 14, "sin": 8, "cos": 8, "floor": 3}


def expression_cycles(exprs: Iterable[Expr], stage: Stage, along: Axis | None) -> float:
    """The cost of evaluating these expressions for one vector of points."""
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
    if not stage.nest.reduction or stage.horizontal_axis:
        return False
    term = stage.nest.reduction.term
    if not (isinstance(term, Apply) and term.function == "multiply"):
        return False
    tile_axes = {stage.row_axis, stage.vector_axis}
    return all(isinstance(x, Load) and not tile_axes <= set(x.axes) for x in term.operands)


def multiply_add(vectors: float) -> float:
    """The cost of a multiply-add in a tile of this width. With one vector, each needs its own load."""
    return INSTRUCTION * (1.2 if vectors <= 1 else 1)


def by_dot_products(height: int, width: int, terms: int, lanes: int, along: int) -> float:
    """The cost of a product by horizontal sums, with results stored in vectors `along` one size."""
    results = height * width / along * round_up(along, SUMS_SIDE_BY_SIDE if along < lanes else lanes)
    return results * (ceil_div(terms, lanes) * multiply_add(1) + HORIZONTAL_SUM)


def by_packing(height: int, width: int, terms: int, lanes: int) -> float:
    """The cost of a product in register tiles, including that of packing the operand that has the `width`."""
    vectors = ceil_div(width, lanes)
    return vectors * (lanes * round_up(terms, lanes) * TRANSPOSE + height * terms * multiply_add(vectors))


def stage_cycles(stage: Stage, registers: int) -> float:
    """The cost of one part's share of the stage, if its data is in the cache."""
    nest = stage.nest
    results = prod(stage.span(axis) for axis in nest.axes) / (stage.lanes if stage.vector_axis else 1)
    inputs = sum(load.buffer.space == "input" for load in loads(nest.epilogue()))
    total = results * (epilogue_cycles(stage) + inputs * LINE_FROM_MEMORY * stage.lanes / 16)
    if not nest.reduction:
        return total * (DENSITY if stage.skip else 1)
    terms = prod(stage.span(axis) for axis in nest.reduction.axes)
    if stage.skip:
        per_vector = INSTRUCTION * 1.3 if stage.row_axis else VECTOR_FROM_L2
        per_term = DENSITY * max(FMA_LATENCY, stage.vectors * per_vector) + SCAN / stage.skip.width
        return total + results / stage.vectors * terms * per_term
    if stage.vector_axis and is_product(stage):
        rows, width = stage.span(stage.row_axis) if stage.row_axis else 1, stage.span(stage.vector_axis)
        planes = results * stage.lanes / (rows * width)
        return total + planes * _panels_cycles(rows, width // stage.lanes, stage.vectors, terms, registers)
    term = expression_cycles(nest.term(), stage, stage.horizontal_axis or stage.vector_axis) + INSTRUCTION
    if stage.horizontal_axis and stage.row_axis:
        term = multiply_add(1)
    return total + results * (terms * term + (2 * stage.lanes if stage.horizontal_axis else 0))


def lines_in(buffer: Buffer) -> int:
    return prod(buffer.shape[:-1]) * ceil_div(prod(buffer.shape[-1:]) * buffer.dtype.size, CACHE_LINE)


def uncached_cycles(stage: Stage, cached_lines: int) -> float:
    """The cost for one part of moving what is too large for its cache."""
    parts = stage.split.parts if stage.split else 1
    accesses = stage.nest.reads() + stage.nest.writes()
    lines = {a.buffer: lines_in(a.buffer) / (parts if stage.owned(a) else 1) for a in accesses}
    if stage.nest.loop:  # a step uses one item of each sequence
        lines |= {a.buffer: 0 for a in accesses if any(stage.nest.loop in at.leaves() for at in a.indices)}
    return sum(max(0, count - cached_lines) for count in lines.values()) * LINE_FROM_FAR


def best_vectors(rows: int, width: int, terms: int, registers: int) -> int:
    """The width of the register tile for a product of `rows` by `width` vectors."""
    choices = range(min(width, registers // 2 - 1), 0, -1)
    return min(choices, key=lambda vectors: _panels_cycles(rows, width, vectors, terms, registers))


def tile_rows(stage: Stage, vectors: int, registers: int) -> int:
    """The height of a stage's tile of this width."""
    if stage.transposes:
        return stage.lanes
    if not stage.row_axis or stage.skip or stage.nest.is_block:
        return 1
    if stage.horizontal_axis:  # besides the sums, registers hold the columns' vectors and one row's
        rows, most = stage.span(stage.row_axis), max(1, (registers - 1) // SUMS_SIDE_BY_SIDE - 1)
        return ceil_div(rows, ceil_div(rows, most))
    if not is_product(stage) and 1 < (period := _period(stage, stage.row_axis)) <= LONGEST_PERIOD:
        return period
    if not stage.nest.reduction:
        return 1
    rows, terms = stage.span(stage.row_axis), prod(map(stage.span, stage.nest.reduction.axes))
    if is_product(stage):
        return _best_rows(rows, vectors, terms, registers)
    wanted = max(1, SUMS_SIDE_BY_SIDE // vectors) if terms > SHORT_SUM else 1
    return max(height for height in range(1, wanted + 1) if rows % height == 0)


def _period(stage: Stage, axis: Axis) -> int:
    """The period of the divisions along an axis, as by a pool's stride. A tile this high omits them."""
    atoms = (atom for load in stage.nest.reads() for index in load.indices for atom in index.terms)
    return lcm(*(atom.divisor for atom in atoms if isinstance(atom, Division) and axis in atom.axes()))


@cache
def _best_rows(rows: int, vectors: int, terms: int, registers: int) -> int:
    """The best height of a tile. Besides its sums, registers hold a row and an element of the operands."""
    most = max(1, min(rows, 16, (registers - vectors - 1) // vectors))
    return min(range(most, 0, -1), key=lambda height: _panel_cycles(rows, height, vectors, terms))


def _panels_cycles(rows: int, width: int, vectors: int, terms: int, registers: int) -> float:
    def panel(vectors: int) -> float:
        return _panel_cycles(rows, _best_rows(rows, vectors, terms, registers), vectors, terms)

    full, rest = divmod(width, vectors)
    return full * panel(vectors) + (1.02 * panel(rest) if rest else 0)


def _panel_cycles(rows: int, height: int, vectors: int, terms: int) -> float:
    def tile(height: int) -> float:
        loading = (height + vectors) * INSTRUCTION * 1.2
        step = max(height * vectors * INSTRUCTION, loading, vectors * VECTOR_FROM_L2, FMA_LATENCY)
        # Rows that aren't evenly spaced each need an address register.
        return terms * (step + 0.05 * loading) * (1.03 if height > 10 else 1) + TILE_START

    full, rest = divmod(rows, height)
    # A second shape of tile is more code to compile, so it has to gain something.
    return (full * tile(height) + tile(rest)) * 1.01 if rest else full * tile(height)
