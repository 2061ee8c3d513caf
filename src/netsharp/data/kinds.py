"""What a feature's number stands for. Every column of a table is one float32, with NaN for a gap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, TypeAlias

import numpy as np

from netsharp.graph.node import Array
from netsharp.options import DateOrder

Kind: TypeAlias = Literal["number", "category", "boolean", "date", "time"]

UNSEEN = -1
"""The code of a category that is not among a column's."""
PERCENT = "%"
_FURTHEST_DAY = 2_900_000


@dataclass(frozen=True)
class Column:
    """A number is itself, a Boolean 0 or 1, and a category its position.

    A date is the days since 1970, and a time of day the seconds since midnight.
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
    """Of the hundred years that two digits stand for, if not the usual ones."""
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
        """A number, a date or a time as the user would write it."""
        if self.kind == "date" and abs(number) < _FURTHEST_DAY:
            return str(np.datetime64(int(number // 1), "D"))
        if self.kind == "time":
            minutes, second = divmod(round(number), 60)
            return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{second:02}" if second else "")
        return f"{digits(100 * number)}%" if self.is_percentage else digits(number)

    @property
    def limit(self) -> float:
        """Of a column in percent: a bare number of this size is more likely a percentage than a share."""
        return share_limit(self.largest) if self.is_percentage else inf

    @property
    def reach(self) -> float:
        """Of a column in percent: the largest bare number to take, where shares are known to be meant."""
        return max(10 * (self.largest or 1), 1.0) if self.is_percentage else inf


NUMBER = Column()


def are_bare(columns: Sequence[Column]) -> bool:
    """An array's columns, which may be millions, are all one object. Those are counted in no time."""
    return columns.count(NUMBER) == len(columns)


def are_plain(columns: Sequence[Column]) -> bool:
    return are_bare(columns) or all(column.is_plain for column in columns)


def are_zeros_and_ones(values: Array) -> bool:
    """Or gaps."""
    return bool(((values == 0) | (values == 1) | (values != values)).all())


def share_limit(largest: float | None) -> float:
    """Twice the largest share in training, or up to ten times it while that stays within 100%."""
    return min(10 * largest, max(2 * largest, 1.0)) if largest else 2.0


def roughly(size: float | None) -> float | None:
    """To two digits, so that a model file gives no row's value away."""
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
    """Of them all, if the table had names."""

    @property
    def labels(self) -> tuple[int, ...]:
        return () if self.label is None else (self.label, *self.other_labels)

    @property
    def features(self) -> list[int]:
        others = {*self.labels, *self.unused}
        return [position for position in range(self.width) if position not in others]

    def features_among(self, width: int) -> list[int] | None:
        """Their positions in a table of this width, which is the same one with or without its labels."""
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
    levels: tuple[tuple[float, float], ...] | None = None
    """For pictures of more than 8 bits: rising stored values, each with the brightness of 0 to 255 it gets.

    Values between them are interpolated. Without levels, a 16-bit value keeps its high byte.
    """

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.channels_last:
            return self.height, self.width, self.channels
        return self.channels, self.height, self.width
