"""Quasi-affine index expressions, such as `4*i + k // 3 + 1`: a constant plus multiples of some atoms.

Every atom has a known range, which removes most divisions: `(4*i + k) // 4` is `i` if k is below 4.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import gcd, prod


class Atom:
    """An integer from 0 to `extent` - 1."""

    extent: int

    def axes(self) -> Iterator[Axis]:
        """Yields the loop axes that it depends on."""
        yield from ()

    def substituted(self, rule: Callable[[Atom], Index]) -> Index:
        return rule(self)


@dataclass(frozen=True)
class Axis(Atom):
    """A loop's variable. A batch axis has the batch's capacity as its extent, and stops at the live rows."""

    name: str
    extent: int
    is_batch: bool = False

    def __hash__(self) -> int:
        return hash(self.name)

    def axes(self) -> Iterator[Axis]:
        yield self


@dataclass(frozen=True)
class Division(Atom):
    """The quotient or the remainder of an index that is never negative."""

    dividend: Index
    divisor: int
    is_remainder: bool
    extent: int

    def axes(self) -> Iterator[Axis]:
        return self.dividend.axes()

    def substituted(self, rule: Callable[[Atom], Index]) -> Index:
        return divmod(self.dividend.substituted(rule), self.divisor)[self.is_remainder]


class Index:
    """A constant plus a multiple of each of some atoms."""

    __slots__ = ("offset", "terms")

    def __init__(self, offset: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.offset = offset
        self.terms = terms or {}

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(0, {atom: 1} if atom.extent > 1 else {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.offset, frozenset(self.terms.items())))

    def __repr__(self) -> str:
        return " + ".join([*(f"{factor}*{atom}" for atom, factor in self.terms.items()), str(self.offset)])

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.offset + other, self.terms)
        return _sum(0, [(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, scale: int) -> Index:
        return Index(self.offset * scale, {atom: factor * scale for atom, factor in self.terms.items()})

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        """Divides and rounds down, as Python does."""
        whole, rest = self._split(divisor)
        if rest.highest < divisor:
            return whole, rest
        # Dividing 16 * a + lane by 64 is dividing a by 4, which keeps the lanes side by side.
        for unit in sorted({gcd(factor, divisor) for factor in rest.terms.values()} - {1}, reverse=True):
            coarse, fine = rest._split(unit)
            if fine.highest < unit:
                quotient, remainder = divmod(coarse, divisor // unit)
                return whole + quotient, remainder * unit + fine
        quotient = Index.of(Division(rest, divisor, False, rest.highest // divisor + 1))
        return whole + quotient, Index.of(Division(rest, divisor, True, divisor))

    def _split(self, unit: int) -> tuple[Index, Index]:
        """Gives `whole` and `rest` such that this is `whole * unit + rest`, and `rest` is never negative."""
        whole = {atom: factor // unit for atom, factor in self.terms.items() if factor % unit == 0}
        rest = {atom: factor for atom, factor in self.terms.items() if factor % unit}
        carried = Index(self.offset, rest).lowest // unit
        return Index(carried, whole), Index(self.offset - carried * unit, rest)

    @property
    def lowest(self) -> int:
        return self.offset + sum(min(factor, 0) * (atom.extent - 1) for atom, factor in self.terms.items())

    @property
    def highest(self) -> int:
        return self.offset + sum(max(factor, 0) * (atom.extent - 1) for atom, factor in self.terms.items())

    def within(self, extent: int) -> bool:
        return self.lowest >= 0 and self.highest < extent

    def axes(self) -> Iterator[Axis]:
        for atom in self.terms:
            yield from atom.axes()

    def leaves(self) -> Iterator[Atom]:
        """Yields its atoms, with each division replaced by the atoms of its dividend."""
        for atom in self.terms:
            yield from atom.dividend.leaves() if isinstance(atom, Division) else [atom]

    def divides(self, axis: Axis) -> bool:
        return any(isinstance(atom, Division) and axis in atom.axes() for atom in self.terms)

    def without(self, dropped: Atom) -> Index:
        return Index(self.offset, {atom: factor for atom, factor in self.terms.items() if atom != dropped})

    def substituted(self, rule: Callable[[Atom], Index]) -> Index:
        """Applies `rule` to each atom that is not a division."""
        if not self.terms:
            return self
        return _sum(self.offset, [(atom.substituted(rule), factor) for atom, factor in self.terms.items()])


def _sum(offset: int, multiples: Iterable[tuple[Index, int]]) -> Index:
    terms: dict[Atom, int] = {}
    for index, scale in multiples:
        offset += index.offset * scale
        for atom, factor in index.terms.items():
            if total := terms.get(atom, 0) + factor * scale:
                terms[atom] = total
            else:
                del terms[atom]
    return Index(offset, terms)


def flattened(at: Sequence[Index], sizes: Sequence[int]) -> Index:
    """The position of these indices in a row-major array of these sizes."""
    return _sum(0, [(index, prod(sizes[axis + 1 :])) for axis, index in enumerate(at)])


def unflattened(flat: Index, sizes: Sequence[int]) -> tuple[Index, ...]:
    digits: list[Index] = []
    for size in reversed(sizes[1:]):
        flat, digit = divmod(flat, size)
        digits.insert(0, digit)
    return (flat, *digits) if sizes else ()
