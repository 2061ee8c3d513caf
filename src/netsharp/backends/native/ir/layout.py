"""Layouts, which say where each element of a buffer lies. Graphs and files know nothing of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from netsharp.backends.native.ir.index import Index, flattened
from netsharp.graph import Array
from netsharp.llvm.sizes import ceil_div, round_up


@dataclass(frozen=True)
class Panels:
    """A packed layout: the last axis is cut into threads' shares, and each share into contiguous panels.

    A tile then streams its weights from consecutive addresses, and a thread touches only its own.
    """

    share: int
    width: int
    stacked: int
    """The number of leading axes that index a stack of matrices, each of which has panels of its own."""

    @property
    def per_share(self) -> int:
        return ceil_div(self.share, self.width)


@dataclass(frozen=True)
class Layout:
    padded: tuple[int, ...]
    """The shape, with room for what loops write past the ends."""
    panels: Panels | None = None
    order: tuple[int, ...] = ()
    """For each stored axis, the axis of the logical array that it is, not counting those of size 1."""

    @property
    def size(self) -> int:
        return prod(self._in_panels() if self.panels else self.padded)

    @property
    def row_size(self) -> int | None:
        """The distance between positions on the first axis, if each has a stretch of memory to itself."""
        if self.panels and not (self.panels.stacked and self._in_panels()[0] == 1):
            return None
        return self.size // prod(self.padded[:1])

    @property
    def panel_size(self) -> int:
        assert self.panels
        return prod(self.padded[self.panels.stacked : -1]) * self.panels.width

    def address(self, at: Sequence[Index]) -> Index:
        """The distance of an element from the start, in elements."""
        sizes = self.padded
        if self.panels:
            share, rest = divmod(at[-1], self.panels.share)
            panel, column = divmod(rest, self.panels.width)
            stacked = self.panels.stacked
            at, sizes = [share, *at[:stacked], panel, *at[stacked:-1], column], self._in_panels()
        return flattened(at, sizes)

    def _in_panels(self) -> tuple[int, ...]:
        assert self.panels
        shares, stacked = ceil_div(self.padded[-1], self.panels.share), self.panels.stacked
        return (
            shares,
            *self.padded[:stacked],
            self.panels.per_share,
            *self.padded[stacked:-1],
            self.panels.width,
        )

    def view(self, shape: tuple[int, ...], memory: Array) -> Array:
        """The logical array, as a view of the memory. A layout with panels has no such view."""
        kept = [size for size in shape if size != 1]
        ((_, block),) = self.blocks(shape, memory)
        permuted = block.transpose(sorted(range(len(kept)), key=self.order.__getitem__))
        return permuted[(*(None if size == 1 else slice(None) for size in shape), ...)]

    def permuted(self, array: Array) -> Array:
        """A view of the logical array with its axes as they are stored."""
        return array.squeeze().transpose(self.order)

    def pack(self, array: Array, memory: Array) -> None:
        for columns, block in self.blocks(array.shape, memory):
            block[...] = self.permuted(array)[columns]

    def blocks(self, logical: tuple[int, ...], memory: Array) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Yields the pieces of the `permuted` array, each with a view of where it is stored."""
        kept = [size for size in logical if size != 1]
        shape = [kept[axis] for axis in self.order]
        live = tuple(slice(size) for size in shape)
        if self.panels is None:
            whole = memory[: self.size].reshape(self.padded)
            yield live, whole[live] if live else whole
            return
        share, width = self.panels.share, self.panels.width
        shares = np.moveaxis(memory[: self.size].reshape(self._in_panels()), 1 + self.panels.stacked, 1)
        blocks = (block for panels in shares for block in panels)
        starts = [s + p for s in range(0, round_up(shape[-1], share), share) for p in range(0, share, width)]
        for start, block in zip(starts, blocks, strict=False):
            stop = min(start + width, round_up(start + 1, share), shape[-1])
            if start < stop:
                yield (*live[:-1], slice(start, stop)), block[(*live[:-1], slice(stop - start))]
