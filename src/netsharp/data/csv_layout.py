"""Finding the separator and the header from the top of a CSV file."""

import re
from dataclasses import dataclass
from itertools import islice
from statistics import median_high

from netsharp.data.columns import DEFAULT_LABEL, Columns, Header, folded
from netsharp.data.csv_numbers import looks_numeric
from netsharp.data.csv_text import Record, records
from netsharp.errors import NetsharpError
from netsharp.wording import counted

# In the order that settles a tie: decimal commas stand between semicolons, never the reverse.
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas"}
SAMPLE_RECORDS = 100
SAMPLE_CELLS = 2_000


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Header
    lines_before_data: int
    notes: tuple[str, ...]


def find_layout(top: str, wanted: Columns, origin: str) -> Layout:
    samples = {separator: _sample(top, separator, origin) for separator in SEPARATORS}
    separator = max(samples, key=lambda separator: _fit(samples[separator]))
    sample = samples[separator]
    if not sample:
        next(records(top, separator, 1, origin), None)  # says so, if the text is malformed
        raise NetsharpError(f"{origin} is empty")

    data_start = _first_data_row(sample)
    header_at = _find_header(sample[: data_start + 1], wanted)
    first = sample[data_start if header_at is None else header_at]
    rows = sample[data_start if header_at is None else header_at + 1 :]

    if header_at is None:
        names = [str(position + 1) for position in range(median_high(map(_filled_width, rows)))]
        lines_before_data = first.line - 1
    else:
        names = [cell.strip() for cell in first.cells]
        lines_before_data = first.line + "".join(first.cells).count("\n")
    if rows:
        names += [""] * (median_high(len(row.cells) for row in rows) - len(names))

    notes = []
    if separator != "," and len(names) > 1:
        notes.append(f"columns are separated by {SEPARATORS[separator]}")
    if first is not sample[0]:
        notes.append(f"skipped {counted(first.line - 1, 'line')} above the table")
    if header_at is None:
        notes.append(f"line {first.line} holds numbers, so it is read as data, not as a header")
    return Layout(separator, Header(names, header_at is not None, origin), lines_before_data, tuple(notes))


def _sample(top: str, separator: str, origin: str) -> list[Record]:
    sample: list[Record] = []
    for record in islice(records(top, separator, 1, origin, strict=False), SAMPLE_RECORDS):
        sample.append(record)
        if len(sample) >= 8 and sum(len(cells) for _, cells in sample[-8:]) > SAMPLE_CELLS:
            break
    return sample


def _fit(sample: list[Record]) -> tuple[float, bool]:
    """The right separator is the one that uncovers the most numbers in a row."""
    if not sample:
        return 0, False
    return median_high(map(_numbers, sample)), any(len(record.cells) > 1 for record in sample)


def _numbers(record: Record) -> int:
    return sum(map(looks_numeric, record.cells))


def _filled_width(record: Record) -> int:
    return max(position + 1 for position, cell in enumerate(record.cells) if cell.strip())


def _first_data_row(sample: list[Record]) -> int:
    """Titles and export details may hold a number or two, but fewer than the table's rows do."""
    usual = median_high(map(_numbers, sample[len(sample) // 2 :]))
    enough = max(1, usual // 2 + 1)
    return next((at for at, record in enumerate(sample) if _numbers(record) >= enough), len(sample) - 1)


def _find_header(top: list[Record], wanted: Columns) -> int | None:
    """The header among the records down to the first that looks like data, which may be it too."""
    features = {folded(name) for name in wanted.model_features or ()}
    options = (DEFAULT_LABEL, wanted.label, wanted.model_label, *wanted.ignore)
    expected = features | {folded(name) for name in options if name}

    def merit(at: int) -> tuple[int, bool, int]:
        names = {folded(cell) for cell in top[at].cells} - {""}
        has_all = features <= names
        # A number counts as a known name only where it can't be chance: beside all the model's others.
        known = sum(not looks_numeric(name) or (name in features and has_all) for name in names & expected)
        is_wide = 2 * len(names) >= _filled_width(top[-1]) and len(top[at].cells) >= min(
            2, len(top[-1].cells)
        )
        is_words = at < len(top) - 1 or not _numbers(top[at])
        return known, (is_wide and is_words) or _counts_from_zero(top[at]), len(names)

    best = max(range(len(top)), key=merit)
    return best if any(merit(best)[:2]) else None


def _counts_from_zero(record: Record) -> bool:
    """How pandas heads the columns of an array: 0, 1, 2 and so on, perhaps beside a named one."""
    numbers = [cell for cell in record.cells if re.fullmatch(r"\d+", cell)]
    return len(numbers) >= max(3, len(record.cells) - 2) and numbers == [*map(str, range(len(numbers)))]
