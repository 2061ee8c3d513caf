"""What a feature's number stands for. Every column of a table is one float32, with NaN for a gap."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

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


NUMBER = Column()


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
