"""A block of CSV text becomes features and labels.

Polars parses a clean block straight into numbers. Any other block is split into cells first, which is slower
but knows the line of each: it mends what has one meaning and points at what doesn't.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from netsharp.data.columns import Selection
from netsharp.data.csv_layout import Layout
from netsharp.data.csv_numbers import decimal_marks, in_plain_notation, tidied
from netsharp.data.csv_text import Record, decoded, records
from netsharp.data.dataset import narrowed
from netsharp.data.labels import LONGEST_LABEL, tidied_labels
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array
from netsharp.wording import counted, quoted

MARK_NAMES = {".": "point", ",": "comma"}
# As Python strings, cells take 30 times the room of their text.
CELLS_AT_ONCE = 500_000


class Block(NamedTuple):
    features: Array
    labels: pl.Series | None


class BlockParser:
    """Parses the blocks of one file, in order."""

    def __init__(self, layout: Layout, selection: Selection, decimal_mark: str | None) -> None:
        self.decimal_mark = decimal_mark
        """None until a number shows it."""
        self._separator, self._header, self._selection = layout.separator, layout.header, selection
        self._line = layout.lines_before_data + 1
        self._only_bytes = True
        self._keys = [str(position) for position in range(len(layout.header.names))]

    def parse(self, encoded: bytes) -> list[Block]:
        clean = self._parse_clean(encoded)
        blocks = [clean] if clean else list(self._parse_cells(encoded))
        self._only_bytes &= all(block.features.dtype == np.uint8 for block in blocks)
        self._line += int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
        return blocks

    def settle_mark(
        self, cells: pl.Series, lines: list[int] | None = None, hints: pl.Series | None = None
    ) -> None:
        """Learn the decimal mark from tidied cells, unless it is known. `hints` may break a tie."""
        if self.decimal_mark:
            return
        marks = decimal_marks(cells, self._separator)
        if len(marks) > 1 and hints is not None:
            marks = decimal_marks(pl.concat([cells, tidied(hints)]), self._separator)
        if len(marks) > 1:
            at = int(cells.str.contains(r"\d[.,]\d").arg_true()[0])
            line = f" line {lines[at * len(lines) // len(cells)]}" if lines else ""
            raise NetsharpError(
                f"{self._header.origin}{line}: the decimal mark could be a point or a comma, which changes "
                f"the meaning of {quoted(cells[at])}; pass --decimal point or --decimal comma"
            )
        self.decimal_mark = marks[0] if marks else None

    def _parse_clean(self, encoded: bytes) -> Block | None:
        # Bytes parse twice as fast as floats and take a quarter of the memory.
        if self._only_bytes and (block := self._parse_as(pl.UInt8, encoded)):
            return block
        # Polars takes every point for a decimal point, though 1.200 may be a thousand and more.
        doubts_points = self.decimal_mark == "," or (not self.decimal_mark and self._separator == ";")
        if doubts_points and b"." in encoded:
            return None
        block = self._parse_as(pl.Float32, encoded)
        if block is None or not np.isfinite(block.features).all():
            return None
        if not self.decimal_mark and (block.features != np.trunc(block.features)).any():
            self.decimal_mark = "."
        return Block(narrowed(block.features), block.labels)

    def _parse_as(self, dtype: type[pl.DataType], encoded: bytes) -> Block | None:
        features = [self._keys[position] for position in self._selection.features]
        try:
            frame = pl.read_csv(
                encoded,
                has_header=False,
                schema=dict.fromkeys(self._keys, pl.String) | dict.fromkeys(features, dtype),
                separator=self._separator,
                quote_char='"' if b'"' in encoded else None,
                decimal_comma=self.decimal_mark == ",",
            )
        except (pl.exceptions.PolarsError, OSError):  # OSError: text that starts like a zlib stream, x^2
            return None
        if frame[features[0]].null_count():
            frame = frame.filter(~pl.all_horizontal(pl.all().is_null()))  # blank rows
        blanks = frame.null_count().row(0)
        if any(blanks[position] for position in self._selection.features):
            return None
        if any(blanks[position] < frame.height for position in self._selection.must_be_blank):
            return None
        # Polars fills a short row with nulls, which would hide a lost cell.
        if blanks[-1] and encoded.count(self._separator.encode()) != frame.height * (frame.width - 1):
            return None
        labels = None
        if self._selection.label is not None:
            labels = tidied_labels(frame.to_series(self._selection.label))
            if _unusable(labels).any() or labels.str.contains('"', literal=True).any():
                return None
        return Block(frame[features].to_numpy(order="c", writable=True), labels)

    def _parse_cells(self, encoded: bytes) -> Iterator[Block]:
        origin = self._header.origin
        remaining = records(decoded(encoded, self._line, origin), self._separator, self._line, origin)
        while rows := list(islice(remaining, 1 + CELLS_AT_ONCE // len(self._keys))):
            self._check_widths(rows)
            labels = self._labels(rows)
            yield Block(self._features(rows, labels), labels)

    def _check_widths(self, rows: list[Record]) -> None:
        names, selection = self._header.names, self._selection
        needed = 1 + max(p for p, name in enumerate(names) if name or p == selection.label)
        for line, cells in rows:
            unnamed = (*selection.must_be_blank, *range(len(names), len(cells)))
            stray = next((p for p in unnamed if p < len(cells) and cells[p].strip()), None)
            if stray is not None and stray < needed:
                raise self._error(
                    line,
                    stray,
                    f"found {quoted(cells[stray])}, but the column has no name; name or ignore it",
                )
            if stray is not None or len(cells) < needed:
                advice = (
                    f"the row starts with {quoted(self._separator.join(cells))}; complete or delete it"
                    if stray is None
                    else f"{quoted(cells[stray])} is left over; a cell that holds the separator needs quotes"
                )
                raise NetsharpError(
                    f"{self._header.origin} line {line}: expected {counted(needed, 'cell')}, "
                    f"found {len(cells):,}; {advice}"
                )

    def _features(self, rows: list[Record], labels: pl.Series | None) -> Array:
        positions = self._selection.features
        cells = tidied(pl.Series([cells[p] for _, cells in rows for p in positions], dtype=pl.String))
        self.settle_mark(cells, [row.line for row in rows], labels)
        numbers = in_plain_notation(cells, self.decimal_mark or ".").cast(pl.Float32)
        values = numbers.to_numpy(writable=True).reshape(len(rows), len(positions))
        finite = np.isfinite(values)
        if not finite.all():
            row, column = divmod(int(finite.argmin()), len(positions))
            cell = cells[row * len(positions) + column]
            problem = self._not_a_number(cell, whole_column=not finite[:, column].any())
            raise self._error(rows[row].line, positions[column], problem)
        return narrowed(values)

    def _not_a_number(self, cell: str, whole_column: bool) -> str:
        found = f"expected a number, found {quoted(cell) if cell else 'an empty cell'}"
        mark = self.decimal_mark or "."
        other = "," if mark == "." else "."
        if in_plain_notation(pl.Series([cell]), mark).count():
            return f"{found}; numbers must be finite and between -3.4e38 and 3.4e38"
        if in_plain_notation(pl.Series([cell]), other).count():
            return (
                f"{found}; the file is read with a decimal {MARK_NAMES[mark]}, so correct the cell, "
                f"or pass --decimal {MARK_NAMES[other]}"
            )
        if whole_column:
            return f"{found}; features must be numbers, so convert the column, or leave it out with --ignore"
        return f"{found}; write a plain number there, such as -12{mark}5, or delete the row"

    def _labels(self, rows: list[Record]) -> pl.Series | None:
        position = self._selection.label
        if position is None:
            return None
        labels = tidied_labels(pl.Series([cells[position] for _, cells in rows], dtype=pl.String))
        for at in _unusable(labels).arg_true():
            problem = f"has more than {LONGEST_LABEL} characters" if labels[at] else "is empty"
            raise self._error(rows[at].line, position, f"the label {problem}; correct it, or delete the row")
        return labels

    def _error(self, line: int, position: int, problem: str) -> NetsharpError:
        return NetsharpError(
            f"{self._header.origin} line {line}, {self._header.describe(position)}: {problem}"
        )


def _unusable(labels: pl.Series) -> pl.Series:
    return ~labels.str.len_chars().is_between(1, LONGEST_LABEL)
