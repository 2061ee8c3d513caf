"""Fusion: a nest without a reduction joins the nest that feeds it, when both run over the same points.

This one rule puts bias and activation into a product, the optimiser into the product that gives the
gradient, and the copy of new state over old into the optimiser, which makes the update happen in place.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from math import prod

from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.nests import (
    Apply,
    Buffer,
    Expr,
    Load,
    Nest,
    PreviousStep,
    Store,
    Time,
    loads,
)

MAX_FUSED_EXPRESSIONS = 120


def fuse(nests: Sequence[Nest], heuristics: Heuristics) -> list[Nest]:
    """Fuses the nests. Each that is left has its `after` filled in, and is listed behind those."""
    kept: dict[Nest, int] = {}
    writers: dict[Buffer, set[Nest]] = defaultdict(set)
    readers: dict[Buffer, set[Nest]] = defaultdict(set)
    nests = _without_dead_nests(nests)
    before_loop: dict[Time | None, set[Nest]] = {None: set()}
    for nest in nests:
        place, sources = nest.writes()[0], _sources(nest)
        scratch = [buffer for buffer in sources if buffer.space == "scratch"]
        producers = {writer for buffer in scratch for writer in writers[buffer]}
        if nest.loop not in before_loop:
            # A loop runs as a whole, so each of its nests waits for all that any of them needs.
            used = (x.buffer for own in nests if own.loop is nest.loop for x in own.reads() + own.writes())
            before_loop[nest.loop] = _with_whole_loops({w for x in used for w in writers[x]}, nest, kept)
        nest.after = _with_whole_loops(producers | readers[place.buffer], nest, kept) | before_loop[nest.loop]
        latest_first = sorted(producers, key=kept.__getitem__, reverse=True)
        # Two nests that go through the same large buffer had better fetch it once.
        large = [buffer for buffer in scratch if prod(buffer.shape) >= heuristics.large_buffer]
        siblings = {other for buffer in large for other in readers[buffer] if not other.reduction}
        candidates = latest_first + sorted(siblings, key=kept.__getitem__)
        home = next((other for other in candidates if _absorbed(other, nest)), nest)
        kept.setdefault(home, len(kept))
        writers[place.buffer].add(home)
        for buffer in sources:
            readers[buffer].add(home)
    _drop_dead_stores(kept)
    graph = {nest: sorted(nest.after, key=kept.__getitem__) for nest in kept}
    return list(TopologicalSorter(graph).static_order())


def _sources(nest: Nest) -> set[Buffer]:
    return {load.buffer for load in nest.reads() + nest.adds_to if not isinstance(load, PreviousStep)}


def _with_whole_loops(earlier: set[Nest], nest: Nest, kept: Iterable[Nest]) -> set[Nest]:
    """The earlier nests, with the rest of their loops, unless `nest` is in the same one."""
    loops = {other.loop for other in earlier} - {None, nest.loop}
    return earlier | {other for other in kept if other.loop in loops} if loops else earlier


def _without_dead_nests(nests: Sequence[Nest]) -> list[Nest]:
    """Eliminates dead code: nests whose values are never read, as can happen once an index is simplified."""
    needed: list[Nest] = []
    read: set[Buffer] = set()
    for nest in reversed(nests):
        if any(_is_wanted(store, read) for store in nest.stores):
            needed.append(nest)
            read.update(load.buffer for load in nest.reads())
    return needed[::-1]


def _is_wanted(store: Store, read: set[Buffer]) -> bool:
    return not store.place.buffer.is_temporary or store.place.buffer in read


def _absorbed(producer: Nest, consumer: Nest) -> bool:
    """Moves the consumer's store into the producer, if that is right and worthwhile, and says if it did."""
    if consumer.reduction or consumer.is_exact or producer.is_exact or consumer.axes != producer.axes:
        return False
    if producer.is_block or consumer.is_block or producer.loop is not consumer.loop:
        return False
    if len(producer.epilogue()) + len(consumer.epilogue()) > MAX_FUSED_EXPRESSIONS:
        return False
    (store,) = consumer.stores
    if store.place.buffer.space == "state" and not _may_overwrite(producer, store.place.buffer):
        return False
    produced = {own.place.buffer: own for own in producer.stores}
    if store.place.buffer in produced:
        return False
    inlined: dict[Expr, Expr] = {}

    def inline(expr: Expr) -> Expr:
        if type(expr) is Load and (own := produced.get(expr.buffer)):
            return own.value if expr.indices == own.place.indices else expr
        if isinstance(expr, Apply) and expr not in inlined:
            inlined[expr] = Apply(expr.dtype, expr.function, tuple(map(inline, expr.operands)))
        return inlined.get(expr, expr)

    moved = Store(store.place, inline(store.value))
    still_read = _sources(Nest(consumer.axes, [moved])) - {store.place.buffer}
    others = consumer.after - {producer}
    if any(buffer.space == "scratch" for buffer in still_read & produced.keys()):
        return False
    if _depends_on(others, producer):
        return False
    # One number is not worth delaying the sum's other readers for.
    if producer.reduction and not producer.axes and not all(_depends_on({producer}, x) for x in others):
        return False
    producer.set_stores([*producer.stores, moved])
    producer.after |= others
    return True


def _may_overwrite(nest: Nest, state: Buffer) -> bool:
    """Whether the nest may update the state in place, because each point reads only its own element."""
    # Scalars are copied apart, so that every thread can compute the new value for itself.
    if not nest.axes or any(load.buffer is state for load in loads(nest.term())):
        return False
    return all(load.indices == nest.point for load in loads(nest.epilogue()) if load.buffer is state)


def _depends_on(nests: set[Nest], earlier: Nest) -> bool:
    seen, pending = set(nests), list(nests)
    while pending and earlier not in seen:
        found = pending.pop().after - seen
        seen |= found
        pending += found
    return earlier in seen


def _drop_dead_stores(nests: Iterable[Nest]) -> None:
    read = {load.buffer for nest in nests for load in nest.reads()}
    for nest in nests:
        wanted = [store for store in nest.stores if _is_wanted(store, read)]
        if len(wanted) < len(nest.stores):
            nest.set_stores(wanted)
