"""What a feature's number stands for. Every column of a table is one float32, with NaN for a gap."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from netsharp.choices import DateOrder

Kind: TypeAlias = Literal["number", "category", "boolean", "date"]

UNSEEN = -1
"""The code of a category that is not among a column's."""


@dataclass(frozen=True)
class Column:
    """A number is itself, a Boolean 0 or 1, a category its position, and a date the days since 1970."""

    kind: Kind = "number"
    categories: tuple[str, ...] = ()
    origin: float = 0.0
    """Subtracted from a number or a date in float64, where float32 alone would blur it.

    A date's is a whole number of weeks.
    """
    date_order: DateOrder | None = None
    """How the training data wrote dates such as 01/02/2024, if it had any."""
    words_are_gaps: bool = False
    """Whether text that isn't a number or a date counts as missing. Otherwise it is refused."""
    variants: tuple[str, ...] = field(default=(), compare=False)
    """The training data's other spellings, for slips such as `male.`, and for ONNX, which can't tidy text."""
    currency: str | None = None
    """That of the training data's numbers, if they showed one. Later numbers may show no other."""

    @property
    def is_plain(self) -> bool:
        """Whether a number in the user's data is the feature as it stands."""
        return self.kind in ("number", "boolean") and not self.origin


NUMBER = Column()


def are_plain(columns: Sequence[Column]) -> bool:
    """An array's columns, which may be millions, are all one object. Those are counted in no time."""
    return columns.count(NUMBER) == len(columns) or all(column.is_plain for column in columns)


@dataclass(frozen=True)
class Source:
    """The table that features were taken from, for matching a later one by position."""

    width: int
    label: int | None = None
    unused: tuple[int, ...] = ()

    @property
    def features(self) -> list[int]:
        others = {self.label, *self.unused}
        return [position for position in range(self.width) if position not in others]

    def features_among(self, width: int) -> list[int] | None:
        """Their positions in a table of this width, which is the same one with or without its label."""
        if width == self.width:
            return self.features
        if self.label is not None and width == self.width - 1:
            return [position - (position > self.label) for position in self.features]
        return None


@dataclass(frozen=True)
class ImageFormat:
    """The features are an image's bytes: grey, or red, green and blue."""

    channels: int
    height: int
    width: int
    channels_last: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.channels_last:
            return self.height, self.width, self.channels
        return self.channels, self.height, self.width
