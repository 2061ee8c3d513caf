"""A user's own text inside a message: short, and on one line."""

from collections.abc import Sequence

from netsharp.errors import LONGEST_QUOTE as LONGEST_QUOTE
from netsharp.errors import printable as printable
from netsharp.errors import quoted as quoted
from netsharp.errors import shortened as shortened

LONGEST_LIST = 30


def listed(names: Sequence[str]) -> str:
    """A long list keeps both its ends, where a label usually is."""
    if len(names) <= LONGEST_LIST:
        return ", ".join(map(quoted, names))
    return f"{listed(names[:4])}, ... {listed(names[-4:])} ({len(names):,} in all)"


def show_some(values: Sequence[object], limit: int = 5) -> str:
    """The first few names or labels, for a message."""
    shown = ", ".join(quoted(value) if isinstance(value, str) else str(value) for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """As in "1 node", "1,000 nodes" and "2 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"
