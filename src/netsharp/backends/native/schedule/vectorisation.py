"""Vectorisation: which axes of a nest the vectors and the tile's rows run along.

That picks one of the microkernel's forms: a register tile, horizontal reductions where the terms run along
memory, a transposition in registers, or loops that skip zeros.
"""

from math import prod

from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import Apply, Expr, Load, Nest, Number, Reduced, Store, loads
from netsharp.backends.native.ir.stages import Skip, Stage, sharing_vectors
from netsharp.backends.native.request import Request

FEWEST_TILE_ROWS = 6


def vectorise(nest: Nest, request: Request) -> Stage:
    """Chooses the axes that vectors and tiles run along, so that loads are contiguous."""
    lanes = request.target.lanes
    vector_axis = nest.axes[-1] if nest.axes else None
    if vector_axis and nest.writes()[0].pattern(vector_axis, lanes) != "contiguous":
        vector_axis = None  # lanes of a scatter that could collide
    if nest.reduction:
        term, is_weight_bound = loads(nest.term()), _is_weight_bound(nest, request.heuristics)

        def scattered(axis: Axis) -> int:
            return sum(load.pattern(axis, lanes) == "scattered" for load in term)

        best = min(reversed(nest.reduction.axes), key=scattered)
        if vector_axis is None or scattered(best) < scattered(vector_axis):
            row_axis = vector_axis and _horizontal_rows(nest)
            return Stage(
                nest, lanes, vector_axis, row_axis, horizontal_axis=best, is_weight_bound=is_weight_bound
            )
        row_axis = _row_axis(nest, is_weight_bound)
        skip = _skipped_terms(nest, vector_axis, row_axis)
        return Stage(nest, lanes, vector_axis, row_axis, is_weight_bound=is_weight_bound, skip=skip)
    if vector_axis and len(nest.axes) > 1 and not nest.is_exact:
        for load in [] if nest.is_block else nest.reads():
            for axis in nest.axes[:-1]:
                if is_transposed(load, vector_axis, axis, lanes):
                    return Stage(nest, lanes, vector_axis, axis, transposes=True)
        row_axis = nest.axes[-2]
        return Stage(nest, lanes, vector_axis, row_axis, skip=_skipped_rows(nest, row_axis, vector_axis))
    return Stage(nest, lanes, vector_axis)


def is_transposed(load: Load, across: Axis, down: Axis, lanes: int) -> bool:
    return load.pattern(across, lanes) == "scattered" and load.pattern(down, lanes) == "contiguous"


def _row_axis(nest: Nest, is_weight_bound: bool) -> Axis | None:
    """The axis of a tile's rows. The best is one whose rows all use the same vectors."""
    # A tile may hold rows past the batch's end, which must not be added to a sum that counts.
    axes = [axis for axis in nest.axes[:-1] if not nest.scatters or axis in nest.writes()[0].axes]
    sharing = sharing_vectors(nest, axes)
    # A convolution's tile keeps to one image, however narrow, so that images can be blocked for the cache.
    may_cross_rows = is_weight_bound or (_is_product_of_sequences(nest) and not nest.scatters)
    if len(sharing) > 1 and sharing[-1].extent < FEWEST_TILE_ROWS and may_cross_rows:
        return max(reversed(sharing), key=lambda axis: axis.extent)
    return (sharing or axes)[-1] if axes else None


def _is_product_of_sequences(nest: Nest) -> bool:
    """Whether the nest has the loops of `[batch, time, d] @ [d, e]`."""
    return [axis.is_batch for axis in nest.all_axes] == [True, False, False, False] and len(nest.axes) == 3


def _horizontal_rows(nest: Nest) -> Axis | None:
    """An axis for a horizontal product's rows, so that each load serves a row or column of sums."""
    assert nest.reduction
    term = nest.reduction.term
    if nest.scatters or not (isinstance(term, Apply) and term.function == "multiply"):
        return None
    if not all(isinstance(factor, Load) for factor in term.operands):
        return None
    sharing = sharing_vectors(nest, nest.axes[:-1])
    return sharing[-1] if sharing else None


def _skips(accesses: list[Load], axis: Axis, vector_axis: Axis) -> list[Skip]:
    """The loads of mostly zeros that can be scanned along the axis, and are the same for all lanes."""
    return [
        Skip(axis, load)
        for load in accesses
        if load.buffer.mostly_zeros and load.dtype == "float32" and load.indices[-1:] == (Index.of(axis),)
        if vector_axis not in load.axes and not any(axis in index.axes() for index in load.indices[:-1])
    ]


def _skipped_terms(nest: Nest, vector_axis: Axis, row_axis: Axis | None) -> Skip | None:
    """Finds an operand of mostly zeros whose zeros the sum can skip."""
    assert nest.reduction
    if nest.reduction.reducer != "add":
        return None
    term, (*outer, axis) = loads(nest.term()), nest.reduction.axes
    candidates = _skips(term, axis, vector_axis)
    if row_axis and not outer:
        columns = [skip.load for skip in _skips(term, row_axis, vector_axis) if axis in skip.load.axes]
        candidates += [Skip(axis, load, across=row_axis) for load in columns]
    return next((skip for skip in candidates if _vanishes(nest.reduction.term, skip.load)), None)


def _skipped_rows(nest: Nest, row_axis: Axis, vector_axis: Axis) -> Skip | None:
    """Finds an operand of mostly zeros whose zeros leave a whole row of an update in place unchanged."""
    candidates = _skips(nest.reads(), row_axis, vector_axis)
    return next((skip for skip in candidates if all(_keeps(s, skip.load) for s in nest.stores)), None)


def ignores_zero_sums(nest: Nest) -> bool:
    """Whether the nest changes nothing where its reduction gives zero."""
    (total,) = (expr for expr in nest.epilogue() if isinstance(expr, Reduced))
    return all(_vanishes(s.value, total) if nest.scatters else _keeps(s, total) for s in nest.stores)


def _vanishes(expr: Expr, zero: Expr) -> bool:
    """Whether the expression is zero wherever `zero` is."""
    match expr:
        case Apply(_, "multiply" | "negate", operands):
            return any(_vanishes(operand, zero) for operand in dict.fromkeys(operands))
        case Apply(_, "select", [_, chosen, Number(_, 0)]):
            return _vanishes(chosen, zero)
    return expr is zero


def _keeps(store: Store, zero: Expr) -> bool:
    """Whether the store writes back the old value wherever `zero` is zero."""
    match store.value:
        case Apply(_, "add" | "subtract", [Load(_, indices, buffer), change]):
            return (buffer, indices) == (store.place.buffer, store.place.indices) and _vanishes(change, zero)
    return False


def _is_weight_bound(nest: Nest, heuristics: Heuristics) -> bool:
    """Compares the weights, which are whatever all the rows read, with the cache and with one row."""
    if not (nest.reduction and nest.axes and nest.axes[0].is_batch):
        return False
    buffers = {access.buffer: nest.axes[0] in access.axes for access in loads(nest.term()) + nest.writes()}
    shared = sum(prod(buffer.shape) for buffer, has_rows in buffers.items() if not has_rows)
    own = sum(prod(buffer.shape[1:]) for buffer, has_rows in buffers.items() if has_rows)
    return not nest.part and shared > max(heuristics.cached_weights, heuristics.weights_to_a_row * own)
