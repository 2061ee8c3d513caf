"""Loops over one part's share of a stage's axes: plain, tiled, in vectors, or over non-zeros only."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from netsharp.backends.native.codegen.expressions import Evaluator, Point, Register
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.stages import SCAN_WIDTH, Skip, Stage
from netsharp.forking import cached_property
from netsharp.llvm.builder import BIT, INT, REAL, WORD, Value, Variable, constant


class Loops:
    """Emits the loops of one stage, which cover one part's share of each axis."""

    def __init__(self, stage: Stage, evaluator: Evaluator) -> None:
        self._stage, self._evaluator, self._f = stage, evaluator, evaluator.f

    @cached_property
    def part(self) -> Index:
        split = self._stage.split
        return Index.of(Register(self._evaluator.argument("part"), split.parts)) if split else Index()

    @cached_property
    def _chunk(self) -> Index:
        assert self._stage.chunks
        return Index.of(Register(self._evaluator.argument("chunk"), self._stage.chunks.count))

    def first(self, axis: Axis) -> Index:
        share, chunks = self._stage.share(axis), self._stage.chunks
        first = self.part * share if share else Index()
        return first + self._chunk * chunks.rows if chunks and axis.is_batch else first

    def stop(self, axis: Axis) -> Value | int:
        """Where this part's real positions on the axis end, or else its chunk's."""
        stop = self._evaluator.argument("rows") if axis.is_batch else axis.extent
        if share := self._stage.share(axis):
            stop = self._f.minimum(self._evaluator.integer(self.part * share + share), stop)
        if (chunks := self._stage.chunks) and axis.is_batch:
            stop = self._f.minimum(self._evaluator.integer(self.first(axis) + chunks.rows), stop)
        return stop

    def own(self, axis: Axis, at: Index) -> Value | None:
        """The mask of a tile's positions that are in this part's share and chunk, if some may not be."""
        if self._stage.chunks and axis.is_batch:
            return self._evaluator.inside(at, self.stop(axis))
        share = self._stage.share(axis)
        return self._evaluator.inside(at - self.first(axis), share) if share else None

    @contextmanager
    def count(
        self, most: int, carrying: Sequence[Variable] = (), live: Value | None = None
    ) -> Iterator[Index]:
        """Loops `most` times, or `live` times if that is given. `live` must not be more than `most`."""
        if most == 1 and live is None:
            yield Index()
        else:
            with self._f.loop(live or most, carrying) as counter:
                yield Index.of(Register(counter, most))

    @contextmanager
    def steps(
        self, axis: Axis, first: Index, most: int, step: int = 1, carrying: Sequence[Variable] = ()
    ) -> Iterator[Index]:
        """Takes up to `most` steps from `first`, and stops where the real positions end."""
        f, stop, live = self._f, self.stop(axis), None
        even = not axis.is_batch and first.highest + (most - 1) * step < axis.extent
        if not (even or (most == 1 and first == Index())):
            left = f.subtract(
                stop if isinstance(stop, Value) else constant(stop), self._evaluator.integer(first)
            )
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
        """Yields the start and size of the full tiles in a loop, and then of a smaller last tile."""
        span = self._stage.span(axis)
        if span >= size:
            with self.each(axis, size) as start:
                yield start, size
        if rest := span % size:
            with self.steps(axis, self.first(axis) + (span - rest), 1, rest) as start:
                yield start, rest

    def vectors(self, axis: Axis, carrying: Sequence[Variable]) -> Iterator[tuple[Index, Value | None]]:
        """Yields the whole vectors inside a loop, and then the last few positions with their mask."""
        f, lanes, lane = self._f, self._stage.lanes, Index.of(self._evaluator.lane)
        first, stop, most = self.first(axis), self.stop(axis), self._stage.span(axis) // lanes
        if isinstance(stop, int):
            if whole := stop // lanes:
                with self.count(whole, carrying) as i:
                    yield i * lanes + lane, None
            if stop % lanes:
                yield lane + whole * lanes, self._evaluator.inside(lane + whole * lanes, stop)
            return
        length = f.maximum(f.subtract(stop, self._evaluator.integer(first)), 0)
        done = f.binary("udiv", length, lanes)
        with self.count(most, carrying, done) as i:
            yield first + i * lanes + lane, None
        with f.when(f.binary("icmp ne", f.binary("urem", length, lanes), 0), carrying):
            last = first + Index.of(Register(done, most)) * lanes + lane
            yield last, self._evaluator.inside(last, stop)


class NonzeroLoops:
    """Emits loops over a load's non-zeros. A *scan* compares up to 64 values, and keeps a bit for each."""

    def __init__(self, stage: Stage, evaluator: Evaluator, loops: Loops) -> None:
        self._stage, self._evaluator, self._f, self._loops = stage, evaluator, evaluator.f, loops

    @contextmanager
    def rows(
        self, skip: Skip, corner: Point, axis: Axis, height: int, every: bool
    ) -> Iterator[tuple[Index, Value]]:
        """Loops over those of `height` rows that have a non-zero, or over every one, and yields their bits.

        All are scanned first, so that the processor has the next bits at hand after it has mispredicted.
        """
        f, scans = self._f, self._f.stack(WORD, height)
        real = self._real_bits(axis, corner[axis], height)
        occupied = (self._scan_across if skip.across else self._scan_along)(skip, corner, axis, height, scans)
        with self.each_bit(real if every else f.binary("and", real, occupied), height) as row:
            yield row, f.load(f.element_at(scans, WORD, self._evaluator.integer(row)), WORD)

    def _nonzero_bits(self, skip: Skip, point: Point) -> Value:
        """Scans from where `point` stands, and gives a bit for each position that is not zero."""
        f = self._f
        values = f.load(self._evaluator.first_lane(skip.load, point), REAL, skip.width)
        real = self._real_bits(skip.axis, point[skip.axis], skip.width)
        return f.binary("and", self._bits(f.binary("fcmp une", values, 0)), real)

    def _bits(self, flags: Value) -> Value:
        bits = self._f.convert("bitcast", flags, f"i{flags.lanes}", 1)
        return bits if bits.element == WORD else self._f.convert("zext", bits, WORD)

    def _real_bits(self, axis: Axis, start: Index, size: int) -> Value:
        """A bit for each of `size` positions from `start`, set if it is this part's and not padding."""
        f = self._f
        surplus = f.maximum(
            f.subtract(self._evaluator.integer(start + SCAN_WIDTH), self._loops.stop(axis)), SCAN_WIDTH - size
        )
        return f.select(f.compare("lt", surplus, SCAN_WIDTH), f.binary("lshr", constant(-1), surplus), 0)

    def _scan_along(self, skip: Skip, corner: Point, axis: Axis, height: int, scans: Value) -> Value:
        """Stores the bits of `height` rows in `scans`, and gives a bit for each row that has any."""
        f, occupied = self._f, Variable(constant(0))
        with self._loops.steps(axis, corner[axis], height, 1, [occupied]) as at:
            row = self._evaluator.integer(at - corner[axis])
            found = self._nonzero_bits(skip, {**corner, axis: at})
            f.store(f.element_at(scans, WORD, row), found)
            any_found = f.convert("zext", f.binary("icmp ne", found, 0), WORD)
            occupied.value = f.binary("or", occupied.value, f.binary("shl", any_found, row))
        return occupied.value

    def _scan_across(self, skip: Skip, corner: Point, axis: Axis, height: int, scans: Value) -> Value:
        """Scans as `_scan_along` does, for rows that lie side by side. Each row's lane gathers its bits."""
        f, element = self._f, WORD if skip.width > 32 else INT
        found, bit = Variable(constant(0, element, height)), Variable(constant(1, element, self._stage.lanes))
        with self._loops.steps(skip.axis, corner[skip.axis], skip.width, 1, [found, bit]) as at:
            values = f.load(self._evaluator.first_lane(skip.load, {**corner, skip.axis: at}), REAL, height)
            bits = f.shuffle(bit.value, bit.value, [lane % bit.value.lanes for lane in range(height)])
            marked = f.binary("or", found.value, bits)
            found.value = f.select(f.binary("fcmp une", values, 0), marked, found.value)
            bit.value = f.add(bit.value, bit.value)
        f.store(scans, found.value if element == WORD else f.convert("zext", found.value, WORD))
        return self._bits(f.binary("icmp ne", found.value, 0))

    @contextmanager
    def each_bit(self, found: Value, width: int, carrying: Sequence[Variable] = ()) -> Iterator[Index]:
        f, bits = self._f, Variable(found)
        with f.while_(lambda: f.binary("icmp ne", bits.value, 0), [bits, *carrying]):
            yield Index.of(Register(f.intrinsic("cttz", bits.value, constant(1, BIT)), width))
            bits.value = f.binary("and", bits.value, f.subtract(bits.value, 1))

    @contextmanager
    def each_nonzero(self, skip: Skip, point: Point, carrying: Sequence[Variable] = ()) -> Iterator[Index]:
        with self._loops.each(skip.axis, skip.width, carrying) as start:
            found = self._nonzero_bits(skip, {**point, skip.axis: start})
            with self.each_bit(found, skip.width, carrying) as bit:
                yield start + bit
