"""Which of the emitter's schedules suits a nest: a tile, a fold, a turn, or skipping zeros."""

from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.nests import Apply, Expr, Folded, Load, Nest, Number, Store, loads
from netsharp.backends.native.stages import Skip, Stage, is_weight_bound, sharing_vectors

FEWEST_TILE_ROWS = 6


def vectorise(nest: Nest, lanes: int) -> Stage:
    """Choose the axes that vectors and tiles run along, so that loads are contiguous."""
    vector_axis = nest.axes[-1] if nest.axes else None
    if vector_axis and nest.writes()[0].pattern(vector_axis, lanes) != "contiguous":
        vector_axis = None  # lanes of a scatter that could collide
    if nest.reduction:
        term = loads(nest.term())

        def scattered(axis: Axis) -> int:
            return sum(load.pattern(axis, lanes) == "scattered" for load in term)

        best = min(reversed(nest.reduction.axes), key=scattered)
        if vector_axis is None or scattered(best) < scattered(vector_axis):
            return Stage(nest, lanes, vector_axis, vector_axis and _folded_rows(nest), folded_axis=best)
        return Stage(nest, lanes, vector_axis, _row_axis(nest), skip=_skipped_terms(nest, vector_axis))
    if vector_axis and len(nest.axes) > 1 and not nest.scatters:
        for load in [] if nest.is_block else nest.reads():
            for axis in nest.axes[:-1]:
                if is_turned(load, vector_axis, axis, lanes):
                    return Stage(nest, lanes, vector_axis, axis, transposes=True)
        row_axis = nest.axes[-2]
        return Stage(nest, lanes, vector_axis, row_axis, skip=_skipped_rows(nest, row_axis, vector_axis))
    return Stage(nest, lanes, vector_axis)


def is_turned(load: Load, across: Axis, down: Axis, lanes: int) -> bool:
    return load.pattern(across, lanes) == "scattered" and load.pattern(down, lanes) == "contiguous"


def _row_axis(nest: Nest) -> Axis | None:
    """Best is an axis whose rows all use the same vectors."""
    # A tile may hold rows past the batch's end, which must not be added to a sum that counts.
    axes = [axis for axis in nest.axes[:-1] if not nest.scatters or axis in nest.writes()[0].axes]
    sharing = sharing_vectors(nest, axes)
    if len(sharing) > 1 and sharing[-1].extent < FEWEST_TILE_ROWS and is_weight_bound(nest):
        return max(reversed(sharing), key=lambda axis: axis.extent)
    return (sharing or axes)[-1] if axes else None


def _folded_rows(nest: Nest) -> Axis | None:
    """An axis that makes a fold a product: each load then serves a whole row or column of sums."""
    assert nest.reduction
    term = nest.reduction.term
    if nest.scatters or not (isinstance(term, Apply) and term.function == "multiply"):
        return None
    if not all(isinstance(factor, Load) for factor in term.operands):
        return None
    sharing = sharing_vectors(nest, nest.axes[:-1])
    return sharing[-1] if sharing else None


def _skips(accesses: list[Load], axis: Axis, vector_axis: Axis) -> list[Skip]:
    return [
        Skip(axis, load)
        for load in accesses
        if load.buffer.mostly_zeros and load.dtype == "float32" and load.indices[-1:] == (Index.of(axis),)
        if vector_axis not in load.axes and not any(axis in index.axes() for index in load.indices[:-1])
    ]


def _skipped_terms(nest: Nest, vector_axis: Axis) -> Skip | None:
    """A sum needs no term that is zero."""
    assert nest.reduction
    if nest.reduction.reducer != "add":
        return None
    term, (*outer, axis), row_axis = loads(nest.term()), nest.reduction.axes, _row_axis(nest)
    candidates = _skips(term, axis, vector_axis)
    if row_axis and not outer:
        columns = [skip.load for skip in _skips(term, row_axis, vector_axis) if axis in skip.load.axes]
        candidates += [Skip(axis, load, across=row_axis) for load in columns]
    return next((skip for skip in candidates if _vanishes(nest.reduction.term, skip.load)), None)


def _skipped_rows(nest: Nest, row_axis: Axis, vector_axis: Axis) -> Skip | None:
    """An update in place needs no row to which it adds zero."""
    candidates = _skips(nest.reads(), row_axis, vector_axis)
    return next((skip for skip in candidates if all(_keeps(s, skip.load) for s in nest.stores)), None)


def ignores_zero_sums(nest: Nest) -> bool:
    """Whether the nest changes nothing where its reduction gives zero."""
    (total,) = (expr for expr in nest.epilogue() if isinstance(expr, Folded))
    return all(_vanishes(s.value, total) if nest.scatters else _keeps(s, total) for s in nest.stores)


def _vanishes(expr: Expr, zero: Expr) -> bool:
    if isinstance(expr, Apply) and expr.function in ("multiply", "negate"):
        return any(_vanishes(operand, zero) for operand in dict.fromkeys(expr.operands))
    match expr:
        case Apply(_, "select", [_, chosen, Number(_, 0)]):
            return _vanishes(chosen, zero)
    return expr is zero


def _keeps(store: Store, zero: Expr) -> bool:
    match store.value:
        case Apply(_, "add" | "subtract", [Load(_, indices, buffer), change]):
            return (buffer, indices) == (store.place.buffer, store.place.indices) and _vanishes(change, zero)
    return False
