"""Labels that were read as text."""

from collections.abc import Iterator

import polars as pl

from netsharp.data.columns import folded
from netsharp.data.csv_numbers import are_numbers, tidied
from netsharp.wording import listed, quoted

# An array of strings gives every row the room of the longest.
LONGEST_LABEL = 256


def tidied_labels(cells: pl.Series) -> pl.Series:
    """Without the differences that nobody can see: padding, and how accents are stored."""
    return cells.fill_null("").str.strip_chars("\0").str.strip_chars().str.normalize("NFC")


def warnings_about(labels: pl.Series) -> Iterator[str]:
    """Signs that text labels aren't what the user meant. None is sure: `a` and `A` can be two classes."""
    spellings = labels.unique(maintain_order=True)
    words = spellings.filter(~are_numbers(tidied(spellings)))
    if labels.is_in(words.implode()).sum() <= len(labels) / 10:
        yield f"the labels are numbers except for {listed(words.to_list())}; correct any that is a slip"
    elif are_numbers(tidied(words.str.replace_all(r"[\p{Sc}%]", ""))).all():
        yield f"labels such as {quoted(words[0])} are read as text; to predict the amount, remove the unit"

    seen: dict[str, str] = {}
    for spelling in words:
        first = seen.setdefault(folded(spelling).rstrip("."), spelling)
        if first != spelling:
            yield (
                f"the labels {quoted(first)} and {quoted(spelling)} differ only in letter case, form or a "
                "final dot, and count as different classes; if they are one, spell them alike"
            )
            return
