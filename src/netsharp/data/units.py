"""A column of numbers has one currency, or is in percent. This finds the cells that don't fit it."""

from dataclasses import replace

import numpy as np
import polars as pl

from netsharp.data.kinds import PERCENT, Column, roughly, share_limit
from netsharp.data.numbers import signs_of
from netsharp.graph.node import Array
from netsharp.wording import quoted

_CLEARLY_PAST, _CLEARLY_PAST_ABOVE_ONE = 5, 25
"""A percentage can only mean a share if its number is this many times the largest number in training."""


class Unit:
    """That of a model's column, or else that of most of the first cells that show any."""

    def __init__(self, trained: Column | None = None) -> None:
        self._trained = trained
        self.sign = trained.unit if trained else None
        self.largest = trained.largest if trained else None
        self._takes_percents = trained is None or trained.unit == PERCENT
        self._lead_of_shares = 0

    def misfits(self, values: Array, cells: pl.Series | None) -> Array:
        """The rows of what can't be compared with the rest: €5 among dollars, or 12 among percents.

        `values` has NaN where the tidied `cells` have no number. Without cells, all numbers are bare.
        """
        sizes = np.where(np.isinf(values), np.nan, np.abs(values))  # infinity has a message of its own
        if cells is None:
            return np.flatnonzero(self._are_no_shares(sizes))
        signs = signs_of(cells).set(pl.Series(np.isnan(sizes)), None)
        is_percent = (signs == PERCENT).fill_null(False).to_numpy()
        largest = float(sizes[is_percent].max(initial=0))
        if not self._takes_percents and not self.sign:
            self._takes_percents = self._shows_shares(largest)
            if largest and not self._takes_percents:
                return np.flatnonzero(is_percent & (sizes > 0))
            if not self._takes_percents:  # 0% is 0 either way, and says nothing of the other cells
                signs = signs.set(pl.Series(is_percent), None)
        if not self.sign and signs.count():
            self.sign = signs.drop_nulls().mode().sort()[0]
        if not self._trained:
            self.largest = roughly(max(self.largest or 0, largest))
        is_other = (signs != (self.sign or "")).fill_null(False).to_numpy()
        bare = np.where(signs.is_null().to_numpy(), sizes, np.nan)
        return np.flatnonzero(is_other | self._are_no_shares(bare))

    def _are_no_shares(self, bare: Array) -> Array:
        """A bare number among percents is a share, as a spreadsheet stores it, unless it is too large."""
        if self.sign != PERCENT:
            return np.zeros(len(bare), bool)
        is_large: Array = bare >= share_limit(self.largest)
        if self._trained:
            is_usual = (bare > 0) & (bare <= (self.largest or 0))
            self._lead_of_shares += int(is_usual.sum() - is_large.sum())
            if self._lead_of_shares > 0:
                return bare > replace(self._trained, unit=PERCENT).reach
        return is_large

    def _shows_shares(self, percentage: float) -> bool:
        """Whether the bare numbers of training must have been shares, if they measure the same as this."""
        if not self.largest:
            return False
        return 100 * percentage >= self.largest * (
            _CLEARLY_PAST_ABOVE_ONE if self.largest > 1 else _CLEARLY_PAST
        )

    def complaint(self, cell: str) -> str:
        found = quoted(cell)
        if cell.rstrip(")-").endswith(PERCENT) and not self.sign:
            reach = f", up to about {self.largest:g}" if self.largest else ""
            return (
                f"found {found}, but training had plain numbers here{reach}, so 12% could be 12 or 0.12; "
                "write it as the training data did"
            )
        if self._trained and self.sign == PERCENT and not signs_of(pl.Series([cell])).count():
            had = "percentages" if self._trained.unit else "shares"
            return (
                f"found {found}, but training had {had} here, and as a share that is far above them; "
                "write 12% with its sign, or as 0.12"
            )
        others = "in training" if self._trained and self._trained.unit else "the others are"
        return (
            f"expected a number in {self.sign}, as {others}, found {found}; convert the column "
            "to one unit, or give the unit a column of its own"
        )
