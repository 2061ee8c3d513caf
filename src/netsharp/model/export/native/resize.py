"""Machine code that stretches RGB bytes to a model's image, giving the same bytes as Pillow does.

That filter is a triangle as wide as two pixels of the coarser image. It runs along the rows and then down
the columns, with weights of 22 bits, and rounds to bytes after each. Here the result is made a column at a
time, so the memory that it needs doesn't grow with the photo.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netsharp.data.photos.pixels import GREY_BITS, GREY_SHARES, LONGEST_SIDE, WEIGHT_BITS
from netsharp.data.schema import ImageFormat
from netsharp.llvm.builder import BYTE, INT, POINTER, REAL, WORD, Function, Value, Variable, constant
from netsharp.llvm.library import Library
from netsharp.llvm.sizes import ceil_div

_MOST_SHRINKING, _MOST_SHRINKING_IN_LITTLE_RAM = 2048, 128


@dataclass(frozen=True)
class Resizing:
    function: str
    """This function takes the RGB bytes, their width, height and stride, the features and the scratch."""
    widest: int
    tallest: int
    scratch_bytes: int


def add_resizing(library: Library, image: ImageFormat, has_little_ram: bool) -> Resizing:
    shrinking = _MOST_SHRINKING_IN_LITTLE_RAM if has_little_ram else _MOST_SHRINKING
    widest, tallest = (
        min(LONGEST_SIDE, shrinking * side, 2**29 // side) for side in (image.width, image.height)
    )
    f = Function()
    rgb, width, height, stride, features, weights = map(
        f.parameter, (POINTER, INT, INT, INT, POINTER, POINTER)
    )

    with f.loop(image.width, start=constant(0, INT)) as column:
        across = _Window(f, column, width, image.width)
        with f.loop(across.stop, start=across.first) as x:
            f.store(f.element_at(weights, INT, f.subtract(x, across.first)), across.weight(x))

        def filtered_line(y: Value) -> list[Value]:
            line = f.element_at(
                rgb, BYTE, f.multiply(f.convert("sext", y, WORD), f.convert("sext", stride, WORD))
            )
            return across.sums(
                image.channels,
                lambda x: _pixel(f, f.element_at(line, BYTE, f.multiply(x, 3)), image.channels),
                lambda x: f.load(f.element_at(weights, INT, f.subtract(x, across.first)), INT),
            )

        with f.loop(image.height, start=constant(0, INT)) as row:
            down, cell = _Window(f, row, height, image.height), f.add(f.multiply(row, image.width), column)
            for channel, value in enumerate(down.sums(image.channels, filtered_line, down.weight)):
                if image.channels_last:
                    place = f.add(f.multiply(cell, image.channels), channel)
                else:
                    place = f.add(cell, channel * image.height * image.width)
                f.store(f.element_at(features, BYTE, place), f.convert("trunc", value, BYTE))
    return Resizing(library.add(f), widest, tallest, 4 * (2 * ceil_div(widest, image.width) + 1))


def _pixel(f: Function, place: Value, channels: int) -> list[Value]:
    colours = [f.convert("zext", f.load(f.element_at(place, BYTE, n), BYTE), INT) for n in range(3)]
    if channels == 3:
        return colours
    grey = constant(1 << (GREY_BITS - 1), INT)
    for colour, share in zip(colours, GREY_SHARES, strict=True):
        grey = f.add(grey, f.multiply(colour, share))
    return [f.binary("lshr", grey, GREY_BITS)]


class _Window:
    """The old pixels that make one new one. A side counts as 2 * old * new long, so lengths are whole."""

    def __init__(self, f: Function, position: Value, old: Value, new: int) -> None:
        self._f, self._new = f, new
        self._centre = f.multiply(f.add(f.add(position, position), 1), old)
        self._radius = f.multiply(f.maximum(old, new), 2)
        ends = (f.add(edge(self._centre, self._radius), new) for edge in (f.subtract, f.add))
        self.first, stop = (f.binary("udiv", f.maximum(end, 0), 2 * new) for end in ends)
        self.stop = f.minimum(stop, old)
        total = Variable(constant(0, INT))
        with f.loop(self.stop, [total], start=self.first) as at:
            total.value = f.add(total.value, self._height(at))
        self._total = total.value
        self._scale = f.binary(
            "fdiv", constant(1 << WEIGHT_BITS, REAL), f.convert("sitofp", total.value, REAL)
        )

    def _height(self, at: Value) -> Value:
        f = self._f
        distance = f.subtract(f.add(f.multiply(at, 2 * self._new), self._new), self._centre)
        return f.minimum(f.subtract(self._radius, distance), f.add(self._radius, distance))

    def weight(self, at: Value) -> Value:
        """An old pixel's rounded share of the total. Float32 may be one off, which the remainder corrects."""
        f, height, divisor = self._f, self._height(at), self._f.add(self._total, self._total)
        guess = f.convert(
            "fptosi", f.add(f.multiply(f.convert("sitofp", height, REAL), self._scale), 0.5), INT
        )
        rest = f.subtract(
            f.add(f.binary("shl", height, WEIGHT_BITS + 1), self._total), f.multiply(guess, divisor)
        )
        return f.add(
            f.add(guess, f.convert("zext", f.compare("ge", rest, divisor), INT)), f.binary("ashr", rest, 31)
        )

    def sums(
        self, channels: int, pixel: Callable[[Value], Sequence[Value]], weight: Callable[[Value], Value]
    ) -> list[Value]:
        f, totals = self._f, [Variable(constant(1 << (WEIGHT_BITS - 1), INT)) for _ in range(channels)]
        with f.loop(self.stop, totals, start=self.first) as at:
            values, share = pixel(at), weight(at)
            for total, value in zip(totals, values, strict=True):
                total.value = f.add(total.value, f.multiply(value, share))
        return [f.minimum(f.binary("lshr", total.value, WEIGHT_BITS), 255) for total in totals]
