"""Choosing a table's features and labels, by the user's options and by the columns that a model expects."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from netsharp.data.header import SEPARATOR_ADVICE, Header
from netsharp.data.options import DEFAULT_LABEL, ReadOptions
from netsharp.data.schema import Column
from netsharp.errors import NetsharpError, Option
from netsharp.wording import listed, quoted

# pandas and R write their row numbers first, with no name. These are pandas' names for such a column.
_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__")


@dataclass(frozen=True)
class Selection:
    """The columns that are chosen from a table, by their positions counted from 0."""

    features: tuple[int, ...]
    labels: tuple[int, ...]
    must_be_blank: tuple[int, ...]
    """Columns with no name. A value there means that the row's cells have slipped."""
    feature_names: tuple[str, ...] | None
    """The model's names for the features, if they were matched by name."""
    notes: tuple[str, ...] = ()
    declared: Mapping[int, Column] = field(default_factory=dict)
    kept: Mapping[str, int] = field(default_factory=dict)
    split: int | None = None
    hidden: tuple[int, ...] = ()
    """Columns that are read as features are, and then dropped, such as an ignored date to split by."""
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
