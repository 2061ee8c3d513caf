"""Finding the rows that sum others up: totals, subtotals and averages. As examples they would mislead."""

from collections.abc import Collection

import numpy as np
import polars as pl

from netsharp.data.table import Block
from netsharp.graph.node import Array

MOST_COLUMNS = 16
"""Only this many columns of numbers are searched, which is evidence enough."""

_WORD = (
    r"(?:(?:grand|sub|sous)[- ]?)?tota(?:ls?|le|al)|sum|overall|average|avg|mean|total g[eé]n[eé]ral"
    r"|(?:zwischen|gesamt)?(?:summe|ergebnis)|(?:ins)?gesamt|mittelwert|durchschnitt"
    r"|somme|moyenne|suma|soma|summa|promedio|razem|celkem|toplam|итого?|всего"
)
_WORD_WITHOUT_SPACES = "[合小総总][計计]|集計|汇总|平均|합계|소계"
_ONLY_A_WORD = rf"(?i)^\W*(?:{_WORD}|{_WORD_WITHOUT_SPACES})\W*$"
_HAS_A_WORD = (
    rf"(?i)^\W*(?:{_WORD})\b.{{0,60}}$|^.{{0,60}}\b(?:{_WORD})\W*$|^.{{0,30}}(?:{_WORD_WITHOUT_SPACES})$"
)
_STATISTIC = (
    r"(?i)^\W*(?:all|count|min(?:imum)?|max(?:imum)?|median|st(?:d|andard)?\W*(?:dev(?:iation)?)?)\W*$"
)
_TOP_ROWS, _FOOT_ROWS = 2000, 10
"""A table with totals has one among these, so other rows are searched only then."""
_FEWEST_ABOVE_A_FOOT = 20
_MOST_MISSES = 100
"""Once so many more rows with a word fail to add up than do, the word is an ordinary one."""
_MANY_TERMS = 5
_SAME, _EXACT, _ROUNDED = 1e-6, 1e-4, 5e-3
"""How far off a sum may be: by float32 alone, by its own rounding, and by that of all its terms."""
_PRECISE = 1000
_LEAST_EXCESS = 4
"""Without a word, the sums must be worth this many more large rows than one. Small ones add up by chance."""


class Totals:
    """Sees a table's blocks go by, and then finds the totals among their rows."""

    def __init__(self, categories: Collection[int]) -> None:
        """In columns that the user calls `categories`, "Total" is one like any other."""
        self._categories = categories
        self._rows = 0
        self._worded: list[Array] = []
        self._foot = 0
        """How many of the last rows are totals by their word alone."""

    def see(self, block: Block) -> None:
        texts = [x for at, x in block.cells.items() if x.dtype == pl.String and at not in self._categories]
        if texts:
            ends = pl.concat([part for x in texts for part in (x[:_TOP_ROWS], x[_TOP_ROWS:][-_FOOT_ROWS:])])
            if self._worded or _has(ends.unique(), f"{_HAS_A_WORD}|{_STATISTIC}").any():
                has_word = np.logical_or.reduce([_has(cells, _HAS_A_WORD) for cells in texts])
                self._worded.append(self._rows + np.flatnonzero(has_word))
                self._foot = max(map(_foot, texts))
        self._rows += block.rows

    @np.errstate(all="ignore")  # an infinite label has its own message, later
    def among(self, columns: list[Array]) -> Array:
        """Find the totals' rows, counted from 0.

        `columns` are those of numbers, for all rows that were seen.
        """
        is_total = np.zeros(self._rows, bool)
        if self._rows - self._foot >= _FEWEST_ABOVE_A_FOOT:
            is_total[self._rows - self._foot :] = True
        if not columns:
            return np.flatnonzero(is_total)
        if len(worded := np.concatenate([*self._worded, np.zeros(0, np.intp)])):
            for step in (1, -1, 1):  # totals below their rows, those above, and then a total of all the rest
                rows = worded if step == 1 else self._rows - 1 - worded[::-1]
                _mark_worded([column[::step] for column in columns], rows, is_total[::step])
        for step in (1, -1):
            if not is_total.all():
                rest = np.flatnonzero(~is_total)[::step]
                others = [column[rest] if is_total.any() else column[::step] for column in columns]
                is_total[rest[_unworded(others)]] = True
        return np.flatnonzero(is_total)


def _foot(cells: pl.Series) -> int:
    """Count the last rows that have only a word such as Total or Median, which no other row has.

    They need not add up: the rows above may have changed since.
    """
    last = cells[-_FOOT_ROWS:].reverse()
    is_summary = _has(last, f"{_ONLY_A_WORD}|{_STATISTIC}")
    count = 0
    while count < len(last) and is_summary[count] and (cells == last[count]).sum() == 1:
        count += 1
    return 0 if count == 1 and last[0].strip() == "Max" else count  # alone, that is somebody's name


def _has(cells: pl.Series, pattern: str) -> Array:
    return cells.str.contains(pattern).fill_null(False).to_numpy()


def _rows_of(columns: list[Array], rows: slice) -> Array:
    return np.array([column[rows] for column in columns], np.float64).T


def _matches(values: Array, sums: Array, counts: Array, tolerance: float) -> tuple[Array, Array]:
    """Tell which values are the sums, and which are the sums or the means."""
    is_sum = np.isclose(values, sums, rtol=tolerance, atol=0)
    return is_sum, is_sum | np.isclose(values * counts, sums, rtol=_ROUNDED, atol=0)


def _mark_worded(columns: list[Array], worded: Array, is_total: Array) -> None:
    """Mark those of these rows that sum up the rows above them, since the last total or from the top.

    "Total" is a brand too, and "Average" a grade. So what chance could explain counts only if most rows fit.
    """
    # Each row's own part, and that of all the rows above it: the sums, the values and those that aren't 0.
    own, above = (np.empty((len(worded), 3, len(columns))) for _ in range(2))
    for at, column in enumerate(columns):
        is_filled = (column == column) & ~is_total
        values = np.where(is_filled, column, 0)
        for kind, part in enumerate((values, is_filled, values != 0)):
            own[:, kind, at] = part[worded]
            above[:, kind, at] = part.cumsum(dtype=np.float64)[worded] - part[worded]
    # What `above` has too much: for the rows since the last total, since the last total of totals, and all.
    starts, last, misses = np.zeros((3, 3, len(columns))), -1, 0
    found: dict[int, bool] = {}
    for at, row in enumerate(worded.tolist()):
        if misses > _MOST_MISSES and row < len(is_total) - _FOOT_ROWS:
            continue
        values = np.array([column[row] for column in columns], np.float64)
        fits, is_sure = _sums_up(values, *(above[at] - starts).swapaxes(0, 1))
        misses += 1
        if fits or is_total[row]:
            starts += own[at]
            starts[: 2 if row == last + 1 else 1] = above[at] + own[at]
            found[row], last, misses = is_sure, row, 0 if is_sure else max(0, misses - 2)
    is_total[[row for row, is_sure in found.items() if is_sure or 2 * len(found) > len(worded)]] = True


def _sums_up(values: Array, sums: Array, counts: Array, terms: Array) -> tuple[bool, bool]:
    """Whether the values are those of one of these runs of rows, and whether chance could not explain it."""
    is_sum, fits = _matches(values, sums, counts, _ROUNDED)
    is_close = np.abs(values - sums) <= np.minimum(np.sqrt(terms), abs(sums) / _PRECISE) + _EXACT * abs(sums)
    is_sure = bool((is_sum & is_close & (terms >= _MANY_TERMS) & (np.abs(values) > _MANY_TERMS**2)).any())
    is_filled = ~np.isnan(values) & (terms > 0)
    says_enough = (counts * is_filled).sum(1) > 1
    return is_sure or bool((says_enough & (fits | ~is_filled).all(1)).any()), is_sure


def _unworded(columns: list[Array]) -> Array:
    """Find totals that have no word: subtotals after their groups, and a total of all in the last row."""
    rows = len(columns[0])
    sizes = np.sort(np.nan_to_num(np.abs(_rows_of(columns, slice(None, None, 1 + rows // 256)))), 0)
    used = np.count_nonzero(sizes, 0)
    large = sizes[len(sizes) - 1 - (used + 4) // 10, np.arange(len(columns))]  # nine in ten are smaller
    large[large == 0] = np.inf

    def are_totals(values: Array, sums: Array, counts: Array, least_excess: float) -> Array:
        is_sum, fits = _matches(values, sums, counts, _EXACT)
        excess = np.where(is_sum, np.maximum(np.abs(values) / large - 1, 0), 0).sum(-1)
        is_filled = ~np.isnan(values) & ((values != 0) | (sums != 0))
        are_most = 2 * (fits & is_filled).sum(-1) > is_filled.sum(-1)
        # Small whole numbers can meet a sum by chance, so they need the other columns to agree.
        is_same = np.isclose(values, sums, rtol=_SAME, atol=0)
        are_most |= (is_same & ((np.abs(values) >= _PRECISE) | (values % 1 != 0))).any(-1)
        return np.asarray(are_most & (is_sum & is_filled).any(-1) & (excess >= least_excess))

    found: list[int] = []
    start = 0
    while start < rows:
        for size in (64, _TOP_ROWS):
            run = _rows_of(columns, slice(start, start + size))
            sums, counts = np.nancumsum(run, 0)[:-1], (~np.isnan(run)).cumsum(0)[:-1]
            if (is_total := are_totals(run[1:], sums, counts, _LEAST_EXCESS / (1 + 3 * bool(found)))).any():
                found.append(start + 1 + int(is_total.argmax()))
                break
        else:
            break
        start = found[-1] + 1
    last = _rows_of(columns, slice(-1, None))[0]
    if start < rows and (np.abs(last) > 2 * large).any():
        others = [np.delete(column, [*found, rows - 1]) for column in columns]
        sums = np.array([np.nansum(column, dtype=np.float64) for column in others])
        if are_totals(last, sums, np.array([(x == x).sum() for x in others]), _LEAST_EXCESS):
            found.append(rows - 1)
    return np.array(found, np.intp)
