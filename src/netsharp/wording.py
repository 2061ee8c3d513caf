"""Functions that put a user's own text into a message, so that it is short and on one line."""

from collections.abc import Sequence

LONGEST_QUOTE = 40
LONGEST_LIST = 30


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and invisible characters."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str) -> str:
    return f"{text[:LONGEST_QUOTE]}..." if len(text) > LONGEST_QUOTE else text


def quoted(text: str) -> str:
    return f'"{printable(shortened(text))}"'


def listed(names: Sequence[str]) -> str:
    """Quote names in a list. A long one keeps both its ends, where a label usually is."""
    if len(names) <= LONGEST_LIST:
        return ", ".join(map(quoted, names))
    return f"{listed(names[:4])}, ... {listed(names[-4:])} ({len(names):,} in all)"


def show_some(values: Sequence[object], limit: int = 5) -> str:
    """The first few names or labels, for a message."""
    shown = ", ".join(quoted(value) if isinstance(value, str) else str(value) for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 node", "1,000 nodes" and "2 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"
