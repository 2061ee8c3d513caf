"""Which of a table's columns are features, and which is the label."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from netsharp.data.kinds import Column
from netsharp.errors import NetsharpError
from netsharp.wording import listed, quoted

DEFAULT_LABEL = "label"


@dataclass(frozen=True)
class Columns:
    """What the caller wants from a file. The defaults suit training."""

    label: str | None = None
    """The user's choice: a name, or a position counted from 1."""
    ignore: tuple[str, ...] = ()
    labelled: bool = True
    """False for prediction, which doesn't read labels even if the file has them."""
    model_label: str | None = None
    model_features: tuple[str, ...] | None = None
    """The names that a model was trained on, to be delivered in this order."""
    model_width: int | None = None
    """How many features the model takes."""
    model_columns: tuple[Column, ...] | None = None
    """The kinds that a model expects, and the categories to number by."""
    keep: tuple[str, ...] = ()
    split_by: str | None = None


@dataclass(frozen=True)
class Selection:
    """Positions in the file's rows, counted from 0."""

    features: tuple[int, ...]
    label: int | None
    must_be_blank: tuple[int, ...]
    """Columns with no name. A value there means that the row's cells have slipped."""
    feature_names: tuple[str, ...] | None
    notes: tuple[str, ...]


def folded(name: str) -> str:
    """A spelling that ignores letter case, spacing and Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Header:
    """A table's column names. Without a header line they are the positions, counted from 1."""

    def __init__(self, names: Sequence[str], in_file: bool, origin: str) -> None:
        self.names, self.in_file, self.origin = names, in_file, origin
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            if name:
                self._positions[folded(name)].append(position)

    def find(self, name: str) -> int | None:
        alike = self._positions.get(folded(name), [])
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            raise NetsharpError(
                f"{self.origin}: columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}; "
                "rename or delete one"
            )
        return found[0] if found else None

    def require(self, name: str, option: str) -> int:
        """The column that the user gave to an option, by name or else by position."""
        position = self.find(name)
        if position is not None:
            return position
        if name.isdecimal() and len(name) < 10 and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        names = [name for name in self.names if name]
        if not self.in_file:
            advice = f"the file has no header, so give a position from 1 to {len(names)}"
        elif close := get_close_matches(name, names, n=1):
            advice = f"did you mean {quoted(close[0])}?"
        else:
            advice = f"its columns are {listed(names)}"
        raise NetsharpError(f"{self.origin} has no column {quoted(name)} for {option}; {advice}")

    def describe(self, position: int) -> str:
        named = self.in_file and position < len(self.names) and self.names[position]
        return f"column {quoted(named) if named else position + 1}"


def select(header: Header, wanted: Columns) -> Selection:
    ignored = {header.require(name, "--ignore") for name in wanted.ignore}
    label = _find_label(header, wanted)
    if wanted.labelled and label in ignored:
        raise NetsharpError(f"{header.origin}: {header.describe(label)} is the label, so it can't be ignored")

    unused = [position for position in range(len(header.names)) if position not in {label, *ignored}]
    # pandas and R write their row numbers first, with no name; pandas calls them this on a second trip.
    index = [p for p in unused if (p == 0 and not header.names[0]) or header.names[p] == "Unnamed: 0"]
    unnamed = [position for position in unused if not header.names[position] and position not in index]
    features = [position for position in unused if header.names[position] and position not in index]

    names: tuple[str, ...] | None = None
    notes: list[str] = []
    if header.in_file and wanted.model_features:
        names = wanted.model_features
        features = _match_by_name(header, names, ignored)
        if label is not None and label in features:
            raise NetsharpError(
                f"{header.origin}: {header.describe(label)} is one of the model's features, not its label"
            )
    else:
        if header.in_file:
            names = tuple(header.names[position] for position in features)
            for name in names:
                header.find(name)  # refuses a name that stands twice
        notes = [f"left out column {position + 1}, an unnamed row index" for position in index]
        _check_count(header, wanted, len(features))
    return Selection(tuple(features), label if wanted.labelled else None, tuple(unnamed), names, tuple(notes))


def _find_label(header: Header, wanted: Columns) -> int | None:
    if wanted.label is not None:
        return header.require(wanted.label, "--label")
    for name in (wanted.model_label, DEFAULT_LABEL):
        is_feature = name in (wanted.model_features or ())
        if name and not is_feature and (position := header.find(name)) is not None:
            return position
    if not wanted.labelled:
        return None
    names = [name for name in header.names if name]
    if not header.in_file:
        raise NetsharpError(
            f"{header.origin} starts with numbers, not with a header, so the column to predict is unknown; "
            f"pass --label with its position, from 1 to {len(names)}"
        )
    raise NetsharpError(
        f"{header.origin} has no column named {quoted(wanted.model_label or DEFAULT_LABEL)}; "
        f"pass --label with the column that holds the answers, one of {listed(names)}"
    )


def _match_by_name(header: Header, names: Sequence[str], ignored: set[int]) -> list[int]:
    found = [header.find(name) for name in names]
    missing = [name for name, at in zip(names, found, strict=True) if at is None or at in ignored]
    if missing:
        raise NetsharpError(
            f"{header.origin} lacks {len(missing):,} of the {len(names):,} columns that the model needs: "
            f"{listed(missing)}; its own are {listed([name for name in header.names if name])}"
        )
    positions = [position for position in found if position is not None]
    if len(set(positions)) < len(positions):
        shared = next(position for position in positions if positions.count(position) > 1)
        raise NetsharpError(
            f"{header.origin}: {header.describe(shared)} fits two of the model's columns, whose names differ "
            "only in letter case or spacing; the file needs both"
        )
    return positions


def _check_count(header: Header, wanted: Columns, count: int) -> None:
    if not count:
        advice = "ignore fewer" if wanted.ignore else "columns are separated by commas, semicolons or tabs"
        raise NetsharpError(f"{header.origin} has no feature columns; {advice}")
    if wanted.model_width not in (None, count):
        advice = "; leave the others out with --ignore" if count > wanted.model_width else ""
        raise NetsharpError(
            f"{header.origin} has {count:,} feature columns, but the model takes {wanted.model_width:,}, "
            f"which it matches by position{advice}"
        )
