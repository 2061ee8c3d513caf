"""Binning: each value becomes one byte, the number of its quantile. Trees split only between bins."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import BYTE
from netsharp.llvm.routines import Code, Memory, Term, aligned, routine
from netsharp.llvm.sizes import ceil_div, round_up

BLOCK = 16
"""The columns whose histograms lie side by side, bin by bin, so that one vector scans them all."""
CHUNK = 256
"""The rows are padded to whole chunks, and threads share them by chunks."""
MOST_BINS = 255
"""Besides these, bin 0 holds the gaps."""
_EDGES, _COARSE = 256, 16
_CHUNKS_IN_A_TASK = 4


class Bins(NamedTuple):
    """The binned rows. Routines get it with Memory for the arrays, and terms for the numbers."""

    by_row: Any
    """[rows, width], for histograms."""
    by_column: Any
    """[columns, rows], for sending rows left or right."""
    rows: Any
    columns: Any
    width: Any
    """The columns, rounded up to whole blocks."""
    starts: Any
    """Where each block starts in a histogram, and where the last one ends."""
    has_gaps: Any
    """For each block."""


class Binning:
    """The edges of each column's bins, from a sample of the rows. Constant columns are left out."""

    def __init__(self, sample: Array, most_bins: int) -> None:
        by_column = np.sort(np.ascontiguousarray(sample.T), 1)
        found = [_edges(values, most_bins) for values in by_column]
        self.sizes = np.array([len(edges) + 2 for edges in found])
        has_gaps = np.isnan(by_column[:, -1]) & ~np.isnan(by_column[:, 0])
        # A block has as many bins as its largest column, so like columns go together.
        order = np.argsort(-self.sizes, kind="stable")
        self.sources = order[((self.sizes > 2) | has_gaps)[order]].astype(np.int32)
        """The column of the data that each binned column is. There is at least one."""
        self.sources = self.sources if len(self.sources) else np.zeros(1, np.int32)
        self.edges = np.full((len(self.sources), _EDGES), np.inf, np.float32)
        """A value is in bin 1 plus the number of edges below it."""
        for edges, source in zip(self.edges, self.sources, strict=True):
            edges[: len(found[source])] = found[source]

    def thresholds(self, columns: Array, bins: Array) -> Array:
        """The values above which rows are in a later bin than these."""
        return np.where(bins > 0, self.edges[columns, bins - 1], np.float32(-np.inf))

    def binned(self, pieces: Iterable[Array], rows: int, threads: int) -> Bins:
        """Bins so many rows, which come in float32 pieces of whole chunks."""
        columns, padded, done = len(self.sources), round_up(rows, CHUNK), 0
        width, firsts = round_up(columns, BLOCK), np.arange(0, columns, BLOCK)
        starts = np.concatenate([[0], BLOCK * self.sizes[self.sources[firsts]].cumsum()]).astype(np.int64)
        by_row, by_column = aligned((padded, width), np.uint8), aligned((columns, padded), np.uint8)
        bins = Bins(by_row, by_column, padded, columns, width, starts, np.zeros(len(firsts), np.int64))
        coarse = np.ascontiguousarray(self.edges[:, _COARSE - 1 :: _COARSE])
        for piece in pieces:
            tasks = ceil_div(len(piece), CHUNK * _CHUNKS_IN_A_TASK)
            _bin(tasks, threads, piece, *piece.shape, done, self.sources, coarse, self.edges, bins)
            done += len(piece)
        bins.has_gaps[:] = np.minimum.reduceat(by_column[:, :rows].min(1), firsts) == 0
        return bins


def _edges(values: Array, most_bins: int) -> Array:
    """Edges halfway between sorted values, for bins of about equal counts. A common value takes only one."""
    values = values[: values.searchsorted(np.nan)]
    ends = np.flatnonzero(values[1:] != values[:-1])
    if len(ends) >= most_bins:
        counts = np.diff(ends, prepend=-1)
        for _ in range(4):
            counts = np.minimum(counts, ceil_div(int(counts.sum()), most_bins))
        totals = counts.cumsum()
        ends = ends[np.unique(totals.searchsorted(np.arange(1, most_bins) * totals[-1] // most_bins))]
    low, high = values[ends], values[ends + 1]
    middles = low / 2 + high / 2
    return np.where(middles < high, middles, low)


@routine
def _bin(
    code: Code,
    task: Term,
    values: Memory,
    rows: Term,
    width: Term,
    done: Term,
    sources: Memory,
    coarse: Memory,
    edges: Memory,
    bins: Bins,
) -> None:
    """Two comparisons with a vector of edges find a bin, with none of a binary search's waiting."""
    with code.loop(bins.columns) as column, code.share(task, CHUNK * _CHUNKS_IN_A_TASK, rows) as row:
        x = values[row * width + sources[column]]
        first = (coarse.vector(column * _COARSE, _COARSE) < x).bits().bit_count() * _COARSE
        rest = (edges.vector(column * _EDGES + first, _COARSE) < x).bits().bit_count()
        found = x.equals(x).choose(1 + first + rest, 0).to(BYTE)
        bins.by_row[(done + row) * bins.width + column] = found
        bins.by_column[column * bins.rows + done + row] = found
