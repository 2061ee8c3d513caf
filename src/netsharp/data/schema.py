"""The types that describe features: a column's kind and range, the source table, and an image's format.

Every column of a table is one float32, with NaN for a gap, which is a missing value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, Self, TypeAlias

import numpy as np

from netsharp.graph.node import Array
from netsharp.options import DateOrder

Kind: TypeAlias = Literal["number", "category", "boolean", "date", "time", "text"]

UNSEEN = -1
"""The code of a category that is not among a column's."""
PERCENT = "%"
SECONDS_A_DAY = 86_400
AFTER_THE_HOUR = r":([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?"
"""A pattern for the minutes and any seconds of a time, with a group for each."""
CLOCK = rf"([0-9]{{1,3}}){AFTER_THE_HOUR}"
_HOUR = "([01][0-9]|2[0-3])"
_DAY = "[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
ISO_DATE = rf"{_DAY}([T ]{_HOUR}{AFTER_THE_HOUR}(Z|[-+]{_HOUR}:[0-5][0-9])?)?"
"""This and `CLOCK` are the patterns of the plain spellings, which need no guessing."""
_FURTHEST_DAY = 2_900_000

Levels: TypeAlias = tuple[tuple[float, float], ...]

_FEWEST_ALIKE = 16
_NARROW, _TIMES_SMALLER = 20, 10
LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Column:
    """What the numbers of one feature stand for.

    A number is itself, a Boolean is 0 or 1, and a category is its position. A date is the days since 1970,
    and a time of day is the seconds since midnight. Free text is its number among its data set's `texts`.
    """

    kind: Kind = "number"
    categories: tuple[str, ...] = ()
    origin: float = 0.0
    """Subtracted from a number or a date in float64, where float32 alone would blur it.

    A date's is a whole number of weeks.
    """
    date_order: DateOrder | None = None
    """How the training data wrote dates such as 01/02/2024, if it had any."""
    first_year: int | None = field(default=None, compare=False)
    """The first of the hundred years that two digits stand for, if it is not the usual one."""
    words_are_gaps: bool = False
    """Whether text that isn't a number or a date counts as missing. Otherwise it is refused."""
    variants: tuple[str, ...] = field(default=(), compare=False)
    """The training data's other spellings, for slips such as `male.`, and for ONNX, which can't tidy text."""
    rare_share: float = field(default=0.0, compare=False)
    """About what share of the training data's rows had a category that was too rare to keep."""
    unit: str | None = None
    """The currency that the training data's numbers showed, or % if they were percentages."""
    thousands: str | None = None
    """The comma or the point, if the training data had one between thousands."""
    largest: float | None = field(default=None, compare=False)
    """About how far from zero the training data's numbers reached, which tells 12 from 12%."""

    @property
    def is_plain(self) -> bool:
        """Whether a number in the user's data is the feature as it stands."""
        return self.kind in ("number", "boolean") and not self.origin

    @property
    def is_percentage(self) -> bool:
        """Whether the user writes 12% for the feature 0.12."""
        return self.unit == PERCENT

    def spelled(self, number: float, digits: Callable[[float], str]) -> str:
        """Write a number, a date or a time as the user would."""
        if self.kind == "date" and abs(number) < _FURTHEST_DAY:
            return str(np.datetime64(int(number // 1), "D"))
        if self.kind == "time":
            minutes, second = divmod(round(number), 60)
            return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{second:02}" if second else "")
        return f"{digits(100 * number)}%" if self.is_percentage else digits(number)

    @property
    def limit(self) -> float:
        """In a column of percentages, a bare number of this size is more likely 12 for 12% than a share."""
        return share_limit(self.largest) if self.is_percentage else inf

    @property
    def reach(self) -> float:
        """The largest bare number that a column of percentages takes, where shares are known to be meant."""
        return max(10 * (self.largest or 1), 1.0) if self.is_percentage else inf


NUMBER = Column()


def are_bare(columns: Sequence[Column]) -> bool:
    """Whether all columns are numbers with no origin or unit.

    An array's columns, which may be millions, are all one object, so counting them is quick.
    """
    return columns.count(NUMBER) == len(columns)


def are_plain(columns: Sequence[Column]) -> bool:
    return are_bare(columns) or all(column.is_plain for column in columns)


def are_zeros_and_ones(values: Array) -> bool:
    """Whether every value is 0, 1 or a gap."""
    return bool(((values == 0) | (values == 1) | (values != values)).all())


def share_limit(largest: float | None) -> float:
    """The least number that is too large to be a share.

    It is twice the largest share in training, or up to ten times that while it stays within 100%.
    """
    return min(10 * largest, max(2 * largest, 1.0)) if largest else 2.0


def roughly(size: float | None) -> float | None:
    """Round to two digits, so that a model file gives no row's value away."""
    return float(f"{size:.2g}") if size else None


@dataclass(frozen=True)
class Source:
    """The table that features were taken from, for matching a later one by position, and its labels."""

    width: int
    label: int | None = None
    unused: tuple[int, ...] = ()
    label_column: Column | None = field(default=None, compare=False)
    """The unit and the size of its labels, if they were numbers."""
    other_labels: tuple[int, ...] = ()
    """Where several numbers are predicted, the positions of all but the first."""
    label_names: tuple[str, ...] = ()
    """The names of all the labels, if the table had names."""

    @property
    def labels(self) -> tuple[int, ...]:
        return () if self.label is None else (self.label, *self.other_labels)

    @property
    def features(self) -> list[int]:
        others = {*self.labels, *self.unused}
        return [position for position in range(self.width) if position not in others]

    def features_among(self, width: int) -> list[int] | None:
        """Find the features' positions in the same table with or without its labels, by its width."""
        if width == self.width:
            return self.features
        if width == self.width - len(labels := self.labels):
            return [position - sum(label < position for label in labels) for position in self.features]
        return None


@dataclass(frozen=True)
class ImageFormat:
    """The features are an image's bytes: grey, or red, green and blue."""

    channels: int
    height: int
    width: int
    channels_last: bool = False
    levels: Levels | None = None
    """For pictures of more than 8 bits: rising stored values, each with the brightness of 0 to 255 it gets.

    Values between them are interpolated. Without levels, a 16-bit value keeps its high byte.
    """

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.channels_last:
            return self.height, self.width, self.channels
        return self.channels, self.height, self.width


@dataclass(frozen=True, eq=False)
class Ranges:
    """Each column's least and greatest value, as float64. Both are 0 for a column that is all gaps."""

    low: Array
    high: Array
    gaps: Array
    """Whether each column has any gap."""

    @property
    def are_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def largest(self, position: int) -> float:
        return float(max(-self.low[position], self.high[position]))

    def to_keep(self, columns: Sequence[Column]) -> Self:
        """Give the ranges that a model stores, in the user's units.

        They are rounded outwards, so that they give no row's value away.
        """
        origins = _origins(columns)
        low, high = self.low + origins, self.high + origins
        is_wide = len(low) >= _FEWEST_ALIKE
        # Many columns with much the same range are taken to share one scale, as pixels do.
        if is_wide and low.min() == np.median(low) and np.median(high) >= 0.9 * high.max() > 0:
            low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
        width = np.where(high > low, high - low, np.abs(high))
        digits = 1 - np.floor(np.log10(np.where(width > 0, width, 1)))
        up, down = 10 ** np.maximum(digits, 0), 10 ** np.maximum(-digits, 0)
        # The slack keeps float32's 0.1, which is a little more, from becoming 0.11.
        low, high = np.floor(low * up / down + 1e-3) * down / up, np.ceil(high * up / down - 1e-3) * down / up
        return type(self)(low, high, self.gaps)

    def bounds(self, columns: Sequence[Column]) -> Array:
        """Give the [2, columns] bounds beyond which a feature is far outside its range.

        That is so if it misses the range by more than the range's width. Where all values were of one size, a
        tenth of the least is far outside too, as metres are among centimetres.
        """
        low, high = self.low, self.high
        width = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        least = np.where(high < _NARROW * low, np.maximum(low - width, low / _TIMES_SMALLER), low - width)
        bounds = np.array([least, high + width]) - _origins(columns)
        if not are_bare(columns):
            bounds[:, [column.kind in ("category", "boolean", "text") for column in columns]] = [
                [-np.inf],
                [np.inf],
            ]
        return np.asarray(bounds.clip(-LARGEST, LARGEST), np.float32)


def _origins(columns: Sequence[Column]) -> Array | float:
    return 0.0 if are_bare(columns) else np.array([column.origin for column in columns])
