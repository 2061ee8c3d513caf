"""A table's column names: finding one, naming one in a message, and choosing features and labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypeAlias

from netsharp.data.options import DEFAULT_LABEL, ReadOptions, folded
from netsharp.data.schema import Column
from netsharp.errors import Message, NetsharpError, Option, Part, Place
from netsharp.wording import listed, printable, quoted, shortened, show_some

Where: TypeAlias = Callable[[int], Place]
"""Gives the place of the cell in a row of one column of a block."""

SEPARATOR_ADVICE = Message(
    "unless commas, semicolons, tabs or pipes stand between its columns, ", Option("separator", lead="pass")
)

# pandas and R write their row numbers first, with no name. These are pandas' names for such a column.
_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__")


def _squeezed(name: str) -> str:
    """Give one spelling for SibSp, Sib Sp and sib_sp, but not for x_1_1 and x_11."""
    return re.sub(r"(?<![0-9])[ _]+|[ _]+(?![0-9])", "", folded(name))


class Header:
    """A table's column names. A table that has none is given the columns' positions as names."""

    def __init__(
        self,
        names: Sequence[str],
        is_named: bool,
        origin: str,
        unit: str | None = None,
        takes_options: bool = False,
    ) -> None:
        """`unit` is what a file calls its rows, and None for a table in memory.

        A file is always read with options. A frame is not, if it is an estimator's or a model's X.
        """
        self.names, self.is_named, self.origin, self.unit = names, is_named, origin, unit
        self.is_file = unit is not None
        self._takes_options = takes_options or self.is_file
        self.width = 1 + max((position for position, name in enumerate(names) if name), default=-1)
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            if name:
                self._positions[_squeezed(name)].append(position)

    def find(self, name: str) -> int | None:
        """Find a column by its name, whatever its letter case and spacing. Two that fit are an error."""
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

    def require(self, name: str, purpose: Part) -> int:
        """Find the column that the user gave to an option, by its name or else by its position."""
        position = self.find(name)
        if position is not None:
            return position
        is_position = name.isdecimal() and len(name) < 10 and 1 <= int(name) <= len(self.names)
        if is_position and (self.is_file or self.is_named):
            return int(name) - 1
        names = [name for name in self.names if name]
        if self.width == 1 and self.is_file:
            advice: str = "it has only one: " + SEPARATOR_ADVICE
        elif self.is_file and not self.is_named:
            advice = Message(
                f"it seems to have no header, so give a position from 1 to {len(names)}, or ",
                Option("header", True, lead="pass"),
            )
        elif name.lstrip("-").isdecimal() and self.is_named:
            advice = f"positions count from 1 to {len(self.names):,}"
        elif self.is_named and (close := get_close_matches(name, names, n=1)):
            advice = f"did you mean {quoted(close[0])}?"
        else:
            advice = f"its columns are {listed(names)}"
        raise NetsharpError(f"{self.origin} has no column {quoted(name)} for ", purpose, "; ", advice)

    def describe(self, position: int) -> str:
        """Name a column in a message, as in `column "price"` or `column 3`."""
        name = self.place(position).column
        return f"column {quoted(name) if name else position + self.is_file}"

    def place(self, position: int, row: int | None = None, value: str | None = None) -> Place:
        """The place of a column, or of its cell in the row that the user knows by this number."""
        name = self.names[position] if self.is_named and position < len(self.names) else None
        line, row = (row, None) if self.is_file else (None, row)
        return Place(self.origin, line, row, position, name or None, value, self.unit)

    def unnamed(self, position: int, row: int, cell: str) -> NetsharpError:
        """The error for a value in a column that has no name, where a row's cells may have slipped."""
        fault = f": found {quoted(cell)}, but the column has no name; name or ignore it"
        return NetsharpError(self.place(position, row, cell), fault)

    def advice(self, *parts: Part, otherwise: str = "") -> str:
        """Advice that names options, or the other advice for a caller that has none to pass."""
        return Message(*parts) if self._takes_options else otherwise

    def option(self, name: str, position: int, lead: str = "pass") -> Option:
        """An option with this column as its value. A name that is awkward to type gives way to a position."""
        column = self.names[position]
        is_typable = column and column == printable(shortened(column))
        return Option(name, column if is_typable else str(position + 1), lead=lead)


def column_names(X: Any) -> tuple[str, ...] | None:
    """Give a frame's names, or the keys of a list of dicts. Names that are pandas' positions give None."""
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        names = tuple({name: None for row in X for name in row})
        if not names or not all(isinstance(name, str) for name in names):
            raise NetsharpError("X is a list of dicts, whose keys must be the names of columns, as strings")
        return names
    names = tuple(X.columns) if hasattr(X, "shape") and hasattr(X, "columns") else ()
    if not any(isinstance(name, str) for name in names) and _are_positions(names):
        return None
    names = tuple(map(str, names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise NetsharpError(f"X has several columns named {show_some(repeated)}; give each its own name")
    return names


def _are_positions(names: Sequence[Any]) -> bool:
    """Whether pandas numbered the columns of a file with no header. The label may have been dropped."""
    return not names or (all(isinstance(name, Integral) for name in names) and min(names) in (0, 1))


@dataclass(frozen=True)
class Selection:
    """The columns that are chosen from a table, by their positions counted from 0."""

    features: tuple[int, ...]
    labels: tuple[int, ...]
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
    earlier: Mapping[int, Column] = field(default_factory=dict)
    """What the run that is being resumed took the features for."""


def select(header: Header, options: ReadOptions) -> Selection:
    """Choose a table's features and labels, by the user's options and by what a model expects."""
    ignored = {header.require(name, Option("ignore")) for name in options.ignore}
    labels = _find_labels(header, options)
    split = None if options.split_by is None else header.require(options.split_by, Option("split_by"))
    for label in labels:
        if label == split or (options.labelled and label in ignored):
            fault = "split the rows" if label == split else "be ignored"
            raise NetsharpError(header.place(label), f" is the label, so it can't {fault}")
    kept = {
        header.names[at] or name: at for name in options.keep for at in [header.require(name, Option("keep"))]
    }

    others = {*labels, *ignored}
    unused = [position for position in range(len(header.names)) if position not in others]
    index = [p for p in unused if (p == 0 and not header.names[0]) or header.names[p] in _INDEX_NAMES]
    unnamed = [p for p in unused if not header.names[p] and p not in (*index, split, *kept.values())]
    features = [position for position in unused if header.names[position] and position not in index]

    names: tuple[str, ...] | None = None
    notes: list[str] = []
    if header.is_named and options.model_features:
        names = options.model_features
        features = match_by_name(header, names, ignored)
    elif options.model_width:
        features = _match_by_position(header, options, features, set(kept.values()))
    else:
        for position in features if header.is_named else ():
            header.find(header.names[position])  # refuses a name that stands twice
        notes = [f"left out column {position + 1}, an unnamed row index" for position in index]
    if not features:
        raise _no_features(header, bool(options.ignore))
    for label in set(labels).intersection(features):
        raise NetsharpError(header.place(label), " is one of the model's features, not its label")
    declared = _declared(header, options, {*features, split}, labels)
    labels = labels if options.labelled else ()
    return Selection(tuple(features), labels, tuple(unnamed), names, tuple(notes), declared, kept, split)


def _no_features(header: Header, are_ignored: bool = False) -> NetsharpError:
    advice = "ignore fewer" if are_ignored else SEPARATOR_ADVICE if header.is_file else "add some"
    return NetsharpError(f"{header.origin} has no feature columns; ", advice)


def _declared(
    header: Header, options: ReadOptions, features: set[int | None], labels: Sequence[int]
) -> dict[int, Column]:
    declared: dict[int, Column] = {}
    for name, kind in options.kinds:
        position, column = header.require(name, Option(kind)), Column(kind, words_are_gaps=kind != "category")
        if position not in features and not (position in labels and kind == "category"):
            raise NetsharpError(
                header.place(position),
                " is not a feature, so ",
                Option(kind),
                " doesn't apply; for the label, ",
                Option("task", lead="use"),
            )
        if declared.setdefault(position, column) != column:
            raise NetsharpError(header.place(position), " is given two kinds; choose one")
    return declared


def _find_labels(header: Header, options: ReadOptions) -> tuple[int, ...]:
    source = options.model_source
    if options.label is not None:
        names = (options.label, *options.other_labels)
        given = tuple(dict.fromkeys(header.require(name, Option("label")) for name in names))
        known = [header.find(name) for name in source.label_names] if source else []
        return tuple(sorted(given, key=known.index)) if set(known) == set(given) else given
    if source and source.label_names and header.is_named and options.labelled:
        return tuple(header.require(name, "the labels") for name in source.label_names)
    for name in (options.model_label, DEFAULT_LABEL):
        is_feature = name in (options.model_features or ())
        if name and header.is_named and not is_feature and (position := header.find(name)) is not None:
            return (position,)
    is_by_position = not (header.is_named and options.model_features)
    # A column that the user points at for prediction may be an ID in the label's place.
    may_have_label = options.labelled or not (options.ignore or options.keep)
    if source and source.labels and source.width == header.width and is_by_position and may_have_label:
        return source.labels
    if not options.labelled:
        return ()
    present = [name for name in header.names if name]
    if header.width == 1:
        raise _no_features(header)
    if header.is_file and not header.is_named:
        raise NetsharpError(
            f"{header.origin} starts with data, not with a header, so the column to predict is unknown; ",
            Option("label", lead="pass"),
            f" with its position, from 1 to {len(present)}, or ",
            Option("header", True),
            " if that row is one",
        )
    raise NetsharpError(
        f"{header.origin} has no column named {quoted(options.model_label or DEFAULT_LABEL)}; ",
        Option("label", lead="pass"),
        f" with the column that holds the answers, one of {listed(present)}",
    )


def match_by_name(header: Header, names: Sequence[str], ignored: Container[int] = ()) -> list[int]:
    """Find the positions of a model's columns, whatever their letter case and spacing."""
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
            header.place(shared),
            " fits two of the model's columns, whose names differ "
            "only in letter case or spacing; the file needs both",
        )
    return positions


def _match_by_position(header: Header, options: ReadOptions, left: list[int], kept: set[int]) -> list[int]:
    """Take the columns that the options have `left`, or else those that stand where training's did."""
    source = options.model_source
    alike = source.features_among(header.width) if source else None
    for features in (left, alike or [], [position for position in left if position not in kept]):
        if len(features) == options.model_width and set(features) <= set(left):
            return features
    assert options.model_width
    advice = (
        header.advice("; leave the others out ", Option("ignore", lead="with"))
        if len(left) > options.model_width
        else ""
    )
    raise NetsharpError(
        f"{header.origin} has {len(left):,} feature columns, but the model takes {options.model_width:,}, "
        f"which it matches by position",
        advice,
    )
