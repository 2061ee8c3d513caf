"""The processes that share one training run, which are called its ranks."""

import os
from typing import Any

from netsharp.errors import NetsharpError


def is_one_of_several() -> bool:
    """Whether torchrun, or a launcher that sets the same variables, started this among other ranks."""
    count, rank = os.environ.get("WORLD_SIZE", ""), os.environ.get("RANK", "")
    return count.isdecimal() and int(count) > 1 and rank.isdecimal() and "MASTER_ADDR" in os.environ


class RankLost(NetsharpError):
    """Another process has ended, or has stopped answering."""


class Ranks:
    """The ranks of a run that has only one. `backends.pytorch.cluster` has the subclass for several.

    All ranks must make the same calls in the same order.
    """

    rank = 0
    count = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def added_up(self, values: Any) -> Any:
        """Returns the sum of every rank's array."""
        return values

    def from_first(self, content: bytes) -> bytes:
        """Returns what the first rank passed."""
        return content


ALONE = Ranks()
