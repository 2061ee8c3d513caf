"""The readers for categories and Booleans. Each spelling is looked at once, however many rows have it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np
import polars as pl

from netsharp.data.cells.categories import TRUTHS, are_truths, matcher, merged, slips_among, spelling
from netsharp.data.columns.heuristics import are_mostly_unique
from netsharp.data.header import Where
from netsharp.data.image_formats import are_photo_names
from netsharp.data.schema import UNSEEN, Column, are_zeros_and_ones
from netsharp.data.table import as_text
from netsharp.graph.node import Array
from netsharp.wording import counted, quoted

MOST_CATEGORIES = 250_000
_MOST_BYTES = 32_000_000
_FEW_ROWS = 4000
"""Up to here a dict is quicker than setting Polars up for a column."""
_FEW_CATEGORIES = 200
"""An enum may have this many categories. Polars goes through them all at each cast."""
_USUAL_TRUTHS = tuple(spell(word) for word in TRUTHS for spell in (str.lower, str.title, str.upper))
_MOST_UNSEEN_NAMES = 1000
_MOST_SHOWN = 5


class Spellings:
    """Numbers each different text in the order of its first appearance."""

    def __init__(self) -> None:
        self.texts = pl.Series(dtype=pl.String)
        self.counts = np.zeros(0, np.int64)
        self._lookup = pl.Enum([])

    @property
    def is_full(self) -> bool:
        return len(self.texts) > MOST_CATEGORIES or self.texts.str.len_bytes().sum() > _MOST_BYTES

    def number(self, cells: pl.Series) -> pl.Series:
        """Give each cell the number of its text. Null stays null."""
        numbers = cells.cast(self._lookup, strict=False)
        if numbers.null_count() > cells.null_count():
            new = cells.filter(numbers.is_null()).drop_nulls().unique(maintain_order=True)
            self.texts = pl.concat([self.texts, new.rename("")], rechunk=True)
            self.counts = np.concatenate([self.counts, np.zeros(len(new), np.int64)])
            self._lookup = pl.Enum(self.texts)
            numbers = cells.cast(self._lookup)
        numbers = numbers.to_physical()
        self.counts += np.bincount(numbers.drop_nulls().to_numpy(), minlength=len(self.counts))
        return numbers


@dataclass(frozen=True)
class TextColumn:
    """What a column of text proved to be."""

    column: Column | None
    """None if the column is of no use."""
    codes: Array | None = None
    """What each number that the reader gave becomes, unless it stays."""
    remark: str | None = None
    holds: str | None = None
    """What a column that is set aside seems to hold instead: "words" or "photos"."""


class TextReader:
    """Learns a column's categories. `declared` ones are never taken for Booleans or IDs."""

    def __init__(self, declared: bool) -> None:
        self.declared = declared
        self._spellings: Spellings | None = Spellings()

    def read(self, cells: pl.Series, where: Where) -> Array:
        if self._spellings is None:
            return np.zeros(len(cells), np.float32)
        numbers = self._spellings.number(as_text(cells)).cast(pl.Float32).to_numpy()
        if self._spellings.is_full:
            self._spellings = None
        return numbers

    def finish(self) -> TextColumn:
        if self._spellings is None:
            return TextColumn(
                None, remark=f"it has over {MOST_CATEGORIES:,} different values or 32 MB of them"
            )
        texts, counts = self._spellings.texts.to_list(), self._spellings.counts
        names = list(map(spelling, texts))
        chosen = merged(names, counts.tolist())
        if slips := slips_among(list(set(filter(None, chosen.values())))):
            chosen = {name: kept and slips.get(kept, kept) for name, kept in chosen.items()}
        categories = tuple(dict.fromkeys(filter(None, map(chosen.get, names))))
        if not self.declared and are_truths(categories):
            column = Column("boolean", variants=tuple(texts))
            return TextColumn(column, np.array(list(map(matcher(column), texts)), np.float32))
        positions = {name: code for code, name in enumerate(categories)}
        codes = np.array([positions.get(chosen[name] or "", np.nan) for name in names], np.float32)
        is_known = ~np.isnan(codes)
        totals = np.bincount(codes[is_known].astype(np.int64), counts[is_known])
        if not self.declared and are_mostly_unique(totals):
            remark, spaced = (
                "most rows have a value of their own, as in an ID or a name",
                sum(" " in x for x in names),
            )
            holds = "photos" if are_photo_names(names) else "words" if 2 * spaced > len(names) else None
            return TextColumn(None, None, remark, holds)
        column = Column("category", categories, variants=tuple(x for x in texts if x not in positions))
        return TextColumn(column, None if len(categories) == len(texts) else codes)


class _Lookup:
    """A column's tables of spellings. They are cached, since a server must not build them for every call."""

    def __init__(self, column: Column) -> None:
        self.match = matcher(column)
        usual = _USUAL_TRUTHS if column.kind == "boolean" else column.categories
        self._usual = pl.Enum(list(dict.fromkeys(usual)) if len(usual) <= _FEW_CATEGORIES else [])
        self._codes = np.array(list(map(self.match, self._usual.categories)), np.float32)

    def usual_codes(self, cells: pl.Series) -> Array | None:
        """Give the codes at once if every cell is spelled just as a category is, and else None."""
        numbers = cells.cast(self._usual, strict=False)
        return None if numbers.null_count() else self._codes.take(numbers.to_physical().to_numpy())


@lru_cache(maxsize=1024)
def _lookup(column: Column, variants: tuple[str, ...]) -> _Lookup:
    """The variants are part of the cache's key, since columns compare equal without them."""
    return _Lookup(column)


class CodeReader:
    """Reads categories or Booleans as a model knows them."""

    def __init__(self, column: Column) -> None:
        self.column, self._lookup = column, _lookup(column, column.variants)
        self.unseen: Counter[str] = Counter()
        """How many rows have each unknown text. Past a limit, further texts are all counted under ""."""
        self._rows = 0
        self._spellings: Spellings | None = None
        self._codes = np.zeros(0, np.float32)

    @property
    def has_many_unseen(self) -> bool:
        """Whether more categories are unknown than the rare ones of training would explain."""
        usual = self._rows * self.column.rare_share
        return bool(self.unseen.total() > 1.05 * usual + 2 * usual**0.5)

    def read(self, cells: pl.Series, where: Where) -> Array:
        self._rows += len(cells)
        if self.column.kind == "boolean" and (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            truths = cells.cast(pl.Float32).to_numpy()
            if are_zeros_and_ones(truths):
                return truths
        cells = as_text(cells)
        if (codes := self._lookup.usual_codes(cells)) is not None:
            return codes
        codes = self._codes_of(cells) if len(cells) <= _FEW_ROWS else self._looked_up(cells)
        if (is_unseen := codes == UNSEEN).any():
            for text, count in cells.filter(is_unseen).rename("text").value_counts(sort=True).iter_rows():
                has_room = len(self.unseen) < _MOST_UNSEEN_NAMES
                self.unseen[spelling(text) if has_room else ""] += count
            if self.column.kind == "boolean":
                codes[is_unseen] = np.nan
        return codes

    def _codes_of(self, texts: pl.Series) -> Array:
        cells = texts.to_list()
        codes = {text: self._lookup.match(text or "") for text in set(cells)}
        return np.fromiter(map(codes.__getitem__, cells), np.float32, len(cells))

    def _looked_up(self, cells: pl.Series) -> Array:
        if self._spellings is None or self._spellings.is_full:
            self._spellings, self._codes = Spellings(), self._codes[:0]
        numbers = self._spellings.number(cells.fill_null("")).to_numpy()
        self._codes = np.concatenate([self._codes, self._codes_of(self._spellings.texts[len(self._codes) :])])
        return np.asarray(self._codes[numbers])


def unseen_note(unseen: Mapping[str, Counter[str]]) -> str:
    """Write the note on unknown categories. `unseen` counts each column's rows by category."""

    def describe(rows: Counter[str]) -> str:
        shown = [(name, count) for name, count in rows.most_common(3) if name]
        rest = rows.total() - sum(count for _, count in shown)
        parts = [f"{quoted(name)} in {counted(count, 'row')}" for name, count in shown]
        return ", ".join([*parts, f"others in {counted(rest, 'row')}"] if rest else parts)

    columns = [f"{column} has {describe(rows)}" for column, rows in islice(unseen.items(), _MOST_SHOWN)]
    if len(unseen) > _MOST_SHOWN:
        columns.append(f"and {counted(len(unseen) - _MOST_SHOWN, 'more column')}")
    return f"categories that training never saw, or saw too rarely, are read as unknown: {'; '.join(columns)}"
