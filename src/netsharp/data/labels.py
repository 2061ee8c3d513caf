"""Labels that were read as text."""

from collections.abc import Iterable

import polars as pl

from netsharp.data.columns import folded
from netsharp.data.wording import quoted

# An array of strings gives every row the room of the longest.
LONGEST_LABEL = 256


def tidied_labels(cells: pl.Series) -> pl.Series:
    """Without the differences that nobody can see: padding, and how accents are stored."""
    return cells.fill_null("").str.strip_chars("\0").str.strip_chars().str.normalize("NFC")


def lookalike_note(spellings: Iterable[str]) -> str | None:
    """A warning about two labels that may be one. They are kept apart, since `a` and `A` can be classes."""
    seen: dict[str, str] = {}
    for spelling in spellings:
        first = seen.setdefault(folded(spelling).rstrip("."), spelling)
        if first != spelling:
            return (
                f"the labels {quoted(first)} and {quoted(spelling)} differ only in letter case, form or a "
                "final dot, and count as different classes; if they are one, spell them alike"
            )
    return None
