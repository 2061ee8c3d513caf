"""Loops that visit only the non-zeros of a load. A scan compares up to 64 values and keeps a bit for each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from netsharp.backends.native.evaluation import Evaluator, Point, Register
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.loops import Loops
from netsharp.backends.native.stages import SCAN_WIDTH, Skip, Stage
from netsharp.llvm.builder import BIT, INT, REAL, WORD, Value, Variable, constant


class Scans:
    def __init__(self, stage: Stage, evaluator: Evaluator, loops: Loops) -> None:
        self._stage, self._e, self._f, self._loops = stage, evaluator, evaluator.f, loops

    @contextmanager
    def rows(
        self, skip: Skip, corner: Point, axis: Axis, height: int, every: bool
    ) -> Iterator[tuple[Index, Value]]:
        """Of `height` rows from the corner, those with a non-zero in one scan, or every one, with their bits.

        All are scanned first, so that the processor has the next bits at hand after it has mispredicted.
        """
        f, scans = self._f, self._f.stack(WORD, height)
        real = self._real_bits(axis, corner[axis], height)
        occupied = (self._scan_across if skip.across else self._scan_along)(skip, corner, axis, height, scans)
        with self.each_bit(real if every else f.binary("and", real, occupied), height) as row:
            yield row, f.load(f.element_at(scans, WORD, self._e.integer(row)), WORD)

    def _nonzero_bits(self, skip: Skip, point: Point) -> Value:
        """A bit for each position of one scan, from where `point` stands."""
        f = self._f
        values = f.load(self._e.first_lane(skip.load, point), REAL, skip.width)
        real = self._real_bits(skip.axis, point[skip.axis], skip.width)
        return f.binary("and", self._bits(f.binary("fcmp une", values, 0)), real)

    def _bits(self, flags: Value) -> Value:
        bits = self._f.convert("bitcast", flags, f"i{flags.lanes}", 1)
        return bits if bits.element == WORD else self._f.convert("zext", bits, WORD)

    def _real_bits(self, axis: Axis, start: Index, size: int) -> Value:
        """Which of `size` positions from `start` are this part's, and not padding."""
        f = self._f
        surplus = f.maximum(
            f.subtract(self._e.integer(start + SCAN_WIDTH), self._loops.stop(axis)), SCAN_WIDTH - size
        )
        return f.select(f.compare("lt", surplus, SCAN_WIDTH), f.binary("lshr", constant(-1), surplus), 0)

    def _scan_along(self, skip: Skip, corner: Point, axis: Axis, height: int, scans: Value) -> Value:
        """Store the bits of `height` rows in `scans`, and give a bit for each row that has any."""
        f, occupied = self._f, Variable(constant(0))
        with self._loops.steps(axis, corner[axis], height, 1, [occupied]) as at:
            row, found = (
                self._e.integer(at - corner[axis]),
                self._nonzero_bits(skip, {**corner, axis: at}),
            )
            f.store(f.element_at(scans, WORD, row), found)
            any_found = f.convert("zext", f.binary("icmp ne", found, 0), WORD)
            occupied.value = f.binary("or", occupied.value, f.binary("shl", any_found, row))
        return occupied.value

    def _scan_across(self, skip: Skip, corner: Point, axis: Axis, height: int, scans: Value) -> Value:
        """The same, where it is the rows that lie side by side. Each has a lane, which gathers its bits."""
        f, element = self._f, WORD if skip.width > 32 else INT
        found, bit = Variable(constant(0, element, height)), Variable(constant(1, element, self._stage.lanes))
        with self._loops.steps(skip.axis, corner[skip.axis], skip.width, 1, [found, bit]) as at:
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
        with self._loops.each(skip.axis, skip.width, carrying) as start:
            found = self._nonzero_bits(skip, {**point, skip.axis: start})
            with self.each_bit(found, skip.width, carrying) as bit:
                yield start + bit
