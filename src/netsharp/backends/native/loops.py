"""Loops over one part's share of a stage's axes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from netsharp.backends.native.evaluation import Evaluator, Register
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.stages import Stage
from netsharp.forking import cached_property
from netsharp.llvm.builder import Value, Variable, constant


class Loops:
    def __init__(self, stage: Stage, evaluator: Evaluator) -> None:
        self._stage, self._e, self._f = stage, evaluator, evaluator.f

    @cached_property
    def part(self) -> Index:
        split = self._stage.split
        return Index.of(Register(self._e.argument("part"), split.parts)) if split else Index()

    @cached_property
    def _chunk(self) -> Index:
        assert self._stage.chunks
        return Index.of(Register(self._e.argument("chunk"), self._stage.chunks.count))

    def first(self, axis: Axis) -> Index:
        share, chunks = self._stage.share(axis), self._stage.chunks
        first = self.part * share if share else Index()
        return first + self._chunk * chunks.rows if chunks and axis.is_batch else first

    def stop(self, axis: Axis) -> Value | int:
        """Where this part's real positions on the axis end."""
        stop = self._e.argument("rows") if axis.is_batch else axis.extent
        if share := self._stage.share(axis):
            return self._f.minimum(self._e.integer(self.first(axis) + share), stop)
        return stop

    def own_lanes(self, axis: Axis, at: Index) -> Value | None:
        """Which lanes are in this part's share, if some may be in the next part's."""
        share = self._stage.share(axis)
        return self._e.inside(at - self.first(axis), share) if share else None

    @contextmanager
    def count(
        self, most: int, carrying: Sequence[Variable] = (), live: Value | None = None
    ) -> Iterator[Index]:
        """`most` rounds, or `live` if that is given, which is then no more."""
        if most == 1 and live is None:
            yield Index()
        else:
            with self._f.loop(live or most, carrying) as counter:
                yield Index.of(Register(counter, most))

    @contextmanager
    def steps(
        self, axis: Axis, first: Index, most: int, step: int = 1, carrying: Sequence[Variable] = ()
    ) -> Iterator[Index]:
        """Up to `most` steps from `first`, while they start at real positions."""
        f, stop, live = self._f, self.stop(axis), None
        even = not axis.is_batch and first.highest + (most - 1) * step < axis.extent
        if not (even or (most == 1 and first == Index())):
            left = f.subtract(stop if isinstance(stop, Value) else constant(stop), self._e.integer(first))
            live = f.minimum(f.binary("sdiv", f.add(left, step - 1), step), most)
        with self.count(most, carrying, live) as i:
            yield first + i * step

    @contextmanager
    def each(self, axis: Axis, step: int = 1, carrying: Sequence[Variable] = ()) -> Iterator[Index]:
        with self.steps(axis, self.first(axis), self._stage.span(axis) // step, step, carrying) as at:
            yield at

    def enter(
        self, stack: ExitStack, axes: Sequence[Axis], carrying: Sequence[Variable] = ()
    ) -> dict[Axis, Index]:
        return {axis: stack.enter_context(self.each(axis, 1, carrying)) for axis in axes}

    def tiles(self, axis: Axis, size: int) -> Iterator[tuple[Index, int]]:
        """The start and size of the tiles in a loop, and then of the smaller one that is left, if any."""
        span = self._stage.span(axis)
        if span >= size:
            with self.each(axis, size) as start:
                yield start, size
        if rest := span % size:
            with self.steps(axis, self.first(axis) + (span - rest), 1, rest) as start:
                yield start, rest

    def vectors(self, axis: Axis, carrying: Sequence[Variable]) -> Iterator[tuple[Index, Value | None]]:
        """The whole vectors of real positions in a loop, and then the last few positions with their mask."""
        f, lanes, lane = self._f, self._stage.lanes, Index.of(self._e.lane)
        first, stop, most = self.first(axis), self.stop(axis), self._stage.span(axis) // lanes
        if isinstance(stop, int):
            if whole := stop // lanes:
                with self.count(whole, carrying) as i:
                    yield i * lanes + lane, None
            if stop % lanes:
                yield lane + whole * lanes, self._e.inside(lane + whole * lanes, stop)
            return
        length = f.maximum(f.subtract(stop, self._e.integer(first)), 0)
        done = f.binary("udiv", length, lanes)
        with self.count(most, carrying, done) as i:
            yield first + i * lanes + lane, None
        with f.when(f.binary("icmp ne", f.binary("urem", length, lanes), 0), carrying):
            last = first + Index.of(Register(done, most)) * lanes + lane
            yield last, self._e.inside(last, stop)
