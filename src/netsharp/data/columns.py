"""Which of a table's columns are features, and which is the label."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from netsharp.choices import DateOrder
from netsharp.data.kinds import Column, Kind, Source
from netsharp.errors import NetsharpError
from netsharp.wording import listed, printable, quoted, shortened

DEFAULT_LABEL = "label"
# pandas and R write their row numbers first, with no name. These are pandas' names for such a column.
_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__")
_SEPARATOR_ADVICE = "unless commas, semicolons or tabs stand between its columns, pass --separator"


@dataclass(frozen=True)
class Columns:
    """What the caller wants from a file. The defaults suit training."""

    label: str | None = None
    """The user's choice: a name, or a position counted from 1."""
    ignore: tuple[str, ...] = ()
    labelled: bool = True
    """False for prediction, which doesn't read labels even if the file has them."""
    label_names_classes: bool = False
    """Whether labels such as 10% keep their spelling, or become numbers."""
    keep: tuple[str, ...] = ()
    split_by: str | None = None
    kinds: tuple[tuple[str, Kind], ...] = ()
    """Columns whose kind is not to be guessed."""

    # How the file is written. None leaves it to be learned from the file.
    decimal_mark: str | None = None
    date_order: DateOrder | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None

    model_width: int | None = None
    """How many features a model takes. With it, nothing about the columns is guessed."""
    model_features: tuple[str, ...] | None = None
    """The names that it was trained on, to be delivered in this order."""
    model_columns: tuple[Column, ...] | None = None
    """The kinds that it expects, and the categories to number by. Without them, gaps are refused."""
    model_source: Source | None = None
    model_inputs: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The names and shapes of a CNTK network's inputs, whose values make a row in this order."""
    model_label: str | None = None
    model_classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Selection:
    """Positions in the file's rows, counted from 0."""

    features: tuple[int, ...]
    label: int | None
    must_be_blank: tuple[int, ...]
    """Columns with no name. A value there means that the row's cells have slipped."""
    feature_names: tuple[str, ...] | None
    """The model's, if the columns were matched by name."""
    notes: tuple[str, ...] = ()
    declared: Mapping[int, Column] = field(default_factory=dict)
    kept: Mapping[str, int] = field(default_factory=dict)
    split: int | None = None
    hidden: tuple[int, ...] = ()
    """Read like the features, but not delivered as such."""


def folded(name: str) -> str:
    """A spelling that ignores letter case, spacing and Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _squeezed(name: str) -> str:
    """One spelling for SibSp, Sib Sp and sib_sp, but not for x_1_1 and x_11."""
    return re.sub(r"(?<![0-9])[ _]+|[ _]+(?![0-9])", "", folded(name))


class Header:
    """A table's column names. Without a header line they are the positions, counted from 1."""

    def __init__(self, names: Sequence[str], in_file: bool, origin: str, unit: str | None = None) -> None:
        """`unit` is what a file's rows are called. A table in memory has none."""
        self.names, self.in_file, self.origin, self._unit = names, in_file, origin, unit
        self.is_file = unit is not None
        self.width = 1 + max((position for position, name in enumerate(names) if name), default=-1)
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            if name:
                self._positions[_squeezed(name)].append(position)

    def find(self, name: str) -> int | None:
        found = self._positions.get(_squeezed(name), [])
        for spelled in (folded, str) if len(found) > 1 else ():  # the closest spelling wins
            found = [
                position for position in found if spelled(self.names[position]) == spelled(name)
            ] or found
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
        if self.width == 1:
            advice = f"it has only one: {_SEPARATOR_ADVICE}"
        elif not self.in_file:
            advice = f"the file has no header, so give a position from 1 to {len(names)}"
        elif close := get_close_matches(name, names, n=1):
            advice = f"did you mean {quoted(close[0])}?"
        else:
            advice = f"its columns are {listed(names)}"
        raise NetsharpError(f"{self.origin} has no column {quoted(name)} for {option}; {advice}")

    def describe(self, position: int) -> str:
        named = self.in_file and position < len(self.names) and self.names[position]
        return f"column {quoted(named) if named else position + self.is_file}"

    def cell(self, row: int, position: int) -> str:
        if self.is_file:
            return f"{self.origin} {self._unit} {row}, {self.describe(position)}"
        return f"X[{row}, {position}]" + (f" ({self.describe(position)})" if self.in_file else "")

    def advice(self, for_a_file: str, in_python: str) -> str:
        return for_a_file if self.is_file else in_python

    def option_value(self, position: int) -> str:
        """The column as the user would type it."""
        name = self.names[position]
        return shlex.quote(name) if name and name == printable(shortened(name)) else str(position + 1)

    def aside(self, position: int, reason: str, for_a_file: str, in_python: str) -> str:
        return (
            f"set aside {self.describe(position)}: {reason}; to use it, {self.advice(for_a_file, in_python)}"
        )

    def aside_as_id(self, position: int) -> str:
        option = f"pass --number {self.option_value(position)}"
        return self.aside(position, "its name and its values are those of an ID", option, "rename it")


def select(header: Header, wanted: Columns) -> Selection:
    ignored = {header.require(name, "--ignore") for name in wanted.ignore}
    label = _find_label(header, wanted)
    if wanted.labelled and label in ignored:
        raise NetsharpError(f"{header.origin}: {header.describe(label)} is the label, so it can't be ignored")
    split = None if wanted.split_by is None else header.require(wanted.split_by, "--split-by")
    if split is not None and split == label:
        raise NetsharpError(
            f"{header.origin}: {header.describe(split)} is the label, so it can't split the rows"
        )
    kept = {header.names[at] or name: at for name in wanted.keep for at in [header.require(name, "--keep")]}

    others = {label, *ignored}
    unused = [position for position in range(len(header.names)) if position not in others]
    index = [p for p in unused if (p == 0 and not header.names[0]) or header.names[p] in _INDEX_NAMES]
    unnamed = [p for p in unused if not header.names[p] and p not in (*index, split, *kept.values())]
    features = [position for position in unused if header.names[position] and position not in index]

    names: tuple[str, ...] | None = None
    notes: list[str] = []
    if header.in_file and wanted.model_features:
        names = wanted.model_features
        features = _match_by_name(header, names, ignored)
    elif wanted.model_width:
        features = _match_by_position(header, wanted, features, set(kept.values()))
    else:
        for position in features if header.in_file else ():
            header.find(header.names[position])  # refuses a name that stands twice
        notes = [f"left out column {position + 1}, an unnamed row index" for position in index]
    if not features:
        raise _no_features(header, "ignore fewer" if wanted.ignore else _SEPARATOR_ADVICE)
    if label in features:
        raise NetsharpError(
            f"{header.origin}: {header.describe(label or 0)} is one of the model's features, not its label"
        )
    declared = _declared(header, wanted, {*features, split})
    label = label if wanted.labelled else None
    return Selection(tuple(features), label, tuple(unnamed), names, tuple(notes), declared, kept, split)


def _no_features(header: Header, advice: str) -> NetsharpError:
    return NetsharpError(f"{header.origin} has no feature columns; {advice}")


def _declared(header: Header, wanted: Columns, features: set[int | None]) -> dict[int, Column]:
    declared: dict[int, Column] = {}
    for name, kind in wanted.kinds:
        position, column = header.require(name, f"--{kind}"), Column(kind, words_are_gaps=kind != "category")
        if position not in features:
            raise NetsharpError(
                f"{header.origin}: {header.describe(position)} is not a feature, so --{kind} doesn't apply; "
                "for the label, use --task"
            )
        if declared.setdefault(position, column) != column:
            raise NetsharpError(
                f"{header.origin}: {header.describe(position)} is given two kinds; choose one"
            )
    return declared


def _find_label(header: Header, wanted: Columns) -> int | None:
    if wanted.label is not None:
        return header.require(wanted.label, "--label")
    for name in (wanted.model_label, DEFAULT_LABEL):
        is_feature = name in (wanted.model_features or ())
        if name and header.in_file and not is_feature and (position := header.find(name)) is not None:
            return position
    source = wanted.model_source
    is_by_position = not (header.in_file and wanted.model_features)
    # A column that the user points at for prediction may be an ID in the label's place.
    may_have_label = wanted.labelled or not (wanted.ignore or wanted.keep)
    if (
        source
        and source.label is not None
        and source.width == header.width
        and is_by_position
        and may_have_label
    ):
        return source.label
    if not wanted.labelled:
        return None
    names = [name for name in header.names if name]
    if header.width == 1:
        raise _no_features(header, _SEPARATOR_ADVICE)
    if not header.in_file:
        raise NetsharpError(
            f"{header.origin} starts with data, not with a header, so the column to predict is unknown; "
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


def _match_by_position(header: Header, wanted: Columns, left: list[int], kept: set[int]) -> list[int]:
    """The columns that options have `left`, or else those that stand where the training table's did."""
    source = wanted.model_source
    alike = source.features_among(header.width) if source else None
    for features in (left, alike or [], [position for position in left if position not in kept]):
        if len(features) == wanted.model_width and set(features) <= set(left):
            return features
    assert wanted.model_width
    advice = "; leave the others out with --ignore" if len(left) > wanted.model_width else ""
    raise NetsharpError(
        f"{header.origin} has {len(left):,} feature columns, but the model takes {wanted.model_width:,}, "
        f"which it matches by position{advice}"
    )
