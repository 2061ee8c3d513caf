"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import median_high
from typing import NamedTuple

from netsharp.data.cells.categories import GAPS_AMONG_VALUES
from netsharp.data.cells.dates import looks_like_a_date
from netsharp.data.cells.numbers import looks_numeric
from netsharp.data.header import Header
from netsharp.data.options import DEFAULT_LABEL, ReadOptions, folded
from netsharp.errors import Message, Option
from netsharp.wording import counted, listed

SAMPLE_RECORDS = 100
_MOST_ROWS_ABOVE = 30


class Record(NamedTuple):
    line: int
    """Where it starts, counted from 1."""
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


@dataclass(frozen=True)
class Layout:
    header: Header
    lines_before_data: int
    rows: Sequence[Record]
    """The first few of the data."""
    notes: tuple[str, ...]


def find_layout(sample: list[Record], options: ReadOptions, origin: str, unit: str = "line") -> Layout:
    """Find the header and where the data starts.

    `sample` is the first records that aren't blank, and `unit` what the user calls one.
    """
    top = _Top(sample, options)
    header_at = None if options.header is False else top.header()
    if header_at is None and options.header:
        header_at = top.start
    notes = []
    if header_at is None:
        first, rows = sample[top.start], sample[top.start :]
        width = max(_filled_width(row) for row in rows if len(row.cells) <= top.width)
        names = [str(position + 1) for position in range(width)]
        lines_before_data = first.line - 1
    else:
        tiers, names = top.tiers(header_at)
        first, last, rows = sample[tiers[0]], sample[tiers[-1]], sample[tiers[-1] + 1 :]
        lines_before_data = last.line + ("".join(last.cells).count("\n") if unit == "line" else 0)
        if last is not first:
            notes.append(f"the header has two {unit}s, as with merged cells; the columns are {listed(names)}")
    if rows:
        names += [""] * (median_high(len(row.cells) for row in rows) - len(names))

    if first is not sample[0]:
        notes.append(f"skipped {counted(first.line - 1, unit)} above the table")
    if header_at is None and options.header is None:
        note = f"{unit} {first.line} looks like data, so it is not read as a header (see "
        notes.append(Message(note, Option("header"), ")"))
    return Layout(Header(names, header_at is not None, origin, unit), lines_before_data, rows, tuple(notes))


def expected_names(options: ReadOptions) -> set[str]:
    given = (DEFAULT_LABEL, options.label, options.model_label, options.split_by, *options.other_labels)
    names = (*given, *options.ignore, *options.keep, *(options.model_features or ()))
    return {folded(name) for name in names if name}


def is_value(cell: str) -> bool:
    return looks_numeric(cell) or looks_like_a_date(cell)


class _Top:
    """The first records of a table. Their later half shows what rows of data look like."""

    def __init__(self, sample: list[Record], options: ReadOptions) -> None:
        self._sample, self._options = sample, options
        self._expected = expected_names(options)
        self._features = set(map(folded, options.model_features or ()))
        self._body = body = sample[len(sample) // 2 :]
        self.width = median_high(len(record.cells) for record in body)
        self._filled = median_high(map(_filled, body))
        wide = [at for at, record in enumerate(sample[:_MOST_ROWS_ABOVE]) if self._is_wide(record)]
        self._wide = wide or [0]
        fitting = (at for at in wide if len(sample[at].cells) == self.width)
        self.start = next(fitting, len(sample) // 2)
        """The first row of data, if there is no header."""

    def header(self) -> int | None:
        """Find the header's position in the sample, or give None if there is no header."""
        named = max(self._wide, key=self._known_names)
        if self._known_names(named):
            return named
        valued = list(filter(self._has_values, range(self.width)))
        if not valued:
            return self._header_over_text()
        headings = []
        for at in self._wide:
            record = self._sample[at]
            cells = [record.cells[position] for position in valued if position < len(record.cells)]
            words = sum(not is_value(cell) and not _is_gap(cell) for cell in cells)
            if 2 * words > len(valued) or (words and self._names_all(record)) or _counts_up(record):
                headings.append(at)
            elif _filled(record) >= self._filled and len(record.cells) >= self.width:
                break
        return max(headings, key=self._different_cells, default=None)

    def tiers(self, at: int) -> tuple[list[int], list[str]]:
        """Give the header's rows and the columns' names. Missing or repeated names may mean two rows."""
        names = [cell.strip() for cell in self._sample[at].cells]
        width = median_high(map(_filled_width, self._body))
        # The first column may be an index, which needs no name.
        for upper in (at, at - 1) if not _are_names(names, width) else () if names[0] else (at - 1,):
            pair = self._sample[max(upper, 0) : upper + 2]
            if len(pair) < 2 or pair[0].line + 1 != pair[1].line or _filled(pair[0]) < 2:
                continue
            groups, members = ([cell.strip() for cell in record.cells] for record in pair)
            if upper == at and not self._is_heading(members, groups):
                continue
            if len(groups) >= width and _are_names(joined := _joined(groups, members), width):
                return [upper, upper + 1], joined
        return [at], names

    def _is_heading(self, cells: list[str], groups: list[str]) -> bool:
        """Whether these cells are words above values, or years beneath a group's name."""
        names = [(position, cell) for position, cell in enumerate(cells) if not _is_gap(cell)]
        if any(is_value(cell) and not _is_year(cell) for _, cell in names):
            return False
        has_merged = any(group and cell in ("", group) for group, cell in zip(groups, cells, strict=False))
        return any(
            self._has_values(position) and (has_merged or not _is_year(cell)) for position, cell in names
        )

    def _has_values(self, position: int) -> bool:
        return _are_values([record.cells[position] for record in self._body if position < len(record.cells)])

    def _is_wide(self, record: Record) -> bool:
        return 2 * _filled(record) > self._filled and len(record.cells) >= min(2, self.width)

    def _different_cells(self, at: int) -> int:
        return min(len({cell.strip() for cell in self._sample[at].cells} - {""}), self.width)

    def _names_all(self, record: Record) -> bool:
        """Whether the first wide row gives each column a name of its own, as `id,2019,2020` does."""
        cells = [cell.strip() for cell in record.cells]
        return record is self._sample[self._wide[0]] and len(set(cells)) == len(cells) and all(cells[1:])

    def _known_names(self, at: int) -> int:
        """Count the names that we look for in a record.

        A number counts only beside all the model's other names, or at the top and too large for a position.
        """
        names = set(map(folded, set(self._sample[at].cells)))
        has_all = self._features <= names

        def is_no_chance(number: str) -> bool:
            if number in self._features:
                return has_all
            return at == self._wide[0] and not (number.isdecimal() and float(number) <= self.width)

        return sum(not looks_numeric(name) or is_no_chance(name) for name in names & self._expected)

    def _header_over_text(self) -> int | None:
        """Find a header above text. Names differ from the cells below them, while categories recur."""
        at = max(self._wide[:5], key=lambda at: _filled(self._sample[at]))
        cells = [cell.strip() for cell in self._sample[at].cells]
        below = {
            pair for record in self._sample[at + 1 :] for pair in enumerate(map(str.strip, record.cells))
        }
        known = {name for column in self._options.model_columns or () for name in column.categories}
        again = sum((position, cell) in below or cell in known for position, cell in enumerate(cells) if cell)
        return None if again and 3 * again >= len(cells) else at


def _is_gap(cell: str) -> bool:
    return cell.strip().lower() in GAPS_AMONG_VALUES


def _are_values(cells: list[str]) -> bool:
    cells = [cell for cell in cells[:12] if not _is_gap(cell)]
    return bool(cells) and 4 * sum(map(is_value, cells)) > 3 * len(cells)


def _filled(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)


def _filled_width(record: Record) -> int:
    return max(position + 1 for position, cell in enumerate(record.cells) if cell.strip())


def _is_year(cell: str) -> bool:
    return re.fullmatch(r"(19|20)\d\d", cell) is not None


def _counts_up(record: Record) -> bool:
    """Whether the cells are consecutive years, or 0, 1, 2 as pandas heads an array, beside a name or two."""
    numbers = [cell for cell in record.cells if re.fullmatch(r"\d{1,9}", cell)]
    if len(numbers) < max(3, len(record.cells) - 2):
        return False
    first = int(numbers[0]) if _is_year(numbers[0]) else 0
    return numbers == [*map(str, range(first, first + len(numbers)))]


def _are_names(cells: list[str], width: int) -> bool:
    return len(set(cells[:width]) - {""}) == width - (not cells[0])


def _joined(groups: list[str], members: list[str]) -> list[str]:
    """Join a header's two rows. Only a repeated name needs its group's, which stands in its first column."""
    counts, names, group = Counter(members), [], ""
    for above, member in zip_longest(groups, members, fillvalue=""):
        group = above or group
        names.append(f"{group} {member}".strip() if member and counts[member] > 1 else member or above)
    return names
