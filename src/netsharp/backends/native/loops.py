"""Loops over one part's share of a stage's axes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

from netsharp.backends.native.builder import BIT, INT, REAL, WORD, Value, Variable, constant
from netsharp.backends.native.evaluation import Evaluator, Point, Register
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.stages import Skip, Stage


class Loops:
    def __init__(self, stage: Stage, evaluator: Evaluator) -> None:
        self._stage, self._e, self._f = stage, evaluator, evaluator.f

    @cached_property
    def part(self) -> Index:
        split = self._stage.split
        return Index.of(Register(self._e.argument("part"), split.parts)) if split else Index()

    def first(self, axis: Axis) -> Index:
        split = self._stage.split
        return self.part * split.share if split and axis == split.axis else Index()

    def stop(self, axis: Axis) -> Value | int:
        """Where this part's real positions on the axis end."""
        stop = self._e.argument("rows") if axis.is_batch else axis.extent
        split = self._stage.split
        if split and axis == split.axis:
            return self._f.minimum(self._e.integer(self.first(axis) + split.share), stop)
        return stop

    def own_lanes(self, axis: Axis, at: Index) -> Value | None:
        """Which lanes are in this part's share, if some may be in the next part's."""
        split = self._stage.split
        return (
            self._e.inside(at + self.first(axis) * -1, split.share) if split and axis == split.axis else None
        )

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

    def nonzero_bits(self, skip: Skip, point: Point) -> Value:
        """A bit for each position of one scan, from where `point` stands."""
        f = self._f
        values = f.load(self._e.first_lane(skip.load, point), REAL, skip.width)
        real = self.real_bits(skip.axis, point[skip.axis], skip.width)
        return f.binary("and", self._bits(f.binary("fcmp une", values, 0)), real)

    def _bits(self, flags: Value) -> Value:
        bits = self._f.convert("bitcast", flags, f"i{flags.lanes}", 1)
        return bits if bits.element == WORD else self._f.convert("zext", bits, WORD)

    def real_bits(self, axis: Axis, start: Index, size: int) -> Value:
        """Which of `size` positions from `start` are this part's, and not padding."""
        f = self._f
        surplus = f.maximum(f.subtract(self._e.integer(start + 64), self.stop(axis)), 64 - size)
        return f.select(f.compare("lt", surplus, 64), f.binary("lshr", constant(-1), surplus), 0)

    def scan_along(self, skip: Skip, corner: Point, axis: Axis, height: int, scans: Value) -> Value:
        """Store the bits of `height` rows in `scans`, and give a bit for each row that has any."""
        f, occupied = self._f, Variable(constant(0))
        with self.steps(axis, corner[axis], height, 1, [occupied]) as at:
            row, found = (
                self._e.integer(at + corner[axis] * -1),
                self.nonzero_bits(skip, {**corner, axis: at}),
            )
            f.store(f.element_at(scans, WORD, row), found)
            any_found = f.convert("zext", f.binary("icmp ne", found, 0), WORD)
            occupied.value = f.binary("or", occupied.value, f.binary("shl", any_found, row))
        return occupied.value

    def scan_across(self, skip: Skip, corner: Point, axis: Axis, height: int, scans: Value) -> Value:
        """The same, where it is the rows that lie side by side. Each has a lane, which gathers its bits."""
        f, element = self._f, WORD if skip.width > 32 else INT
        found, bit = Variable(constant(0, element, height)), Variable(constant(1, element, self._stage.lanes))
        with self.steps(skip.axis, corner[skip.axis], skip.width, 1, [found, bit]) as at:
            values = f.load(self._e.first_lane(skip.load, {**corner, skip.axis: at}), REAL, height)
            marked = f.binary(
                "or",
                found.value,
                f.shuffle(bit.value, bit.value, [lane % bit.value.lanes for lane in range(height)]),
            )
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
        with self.each(skip.axis, skip.width, carrying) as start:
            found = self.nonzero_bits(skip, {**point, skip.axis: start})
            with self.each_bit(found, skip.width, carrying) as bit:
                yield start + bit
