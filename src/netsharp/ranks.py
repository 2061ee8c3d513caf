"""The processes that share one training run. `pytorch.cluster` has the kind with more than one."""

from typing import Any

from netsharp.errors import NetsharpError


class RankLost(NetsharpError):
    """Another process has ended, or has stopped answering."""


class Ranks:
    """A process on its own. All ranks must make the same calls in the same order."""

    rank = 0
    count = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def added_up(self, values: Any) -> Any:
        """The sum of every rank's array."""
        return values

    def from_first(self, content: bytes) -> bytes:
        """What the first rank passed."""
        return content


ALONE = Ranks()
