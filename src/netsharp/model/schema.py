"""What a model takes and gives, in the user's terms."""

from dataclasses import dataclass, field, fields
from math import prod
from typing import Any

from netsharp.data.columns.plain_rows import PlainRows
from netsharp.data.dataset import FEATURES, TensorSpec
from netsharp.data.schema import NUMBER, Column, ImageFormat, Ranges, Source, are_bare, are_plain
from netsharp.forking import cached_property
from netsharp.graph.node import Array
from netsharp.model.predictor import BOUNDS, PREDICTION, PROBABILITIES, SCORES, UNFAMILIAR
from netsharp.options import Label, Metric, Task
from netsharp.wording import show_some

TEXT_SCORES = "text scores"
"""The graph's input beside the features, if a table has text."""


@dataclass(frozen=True)
class Schema:
    """A model takes either a table's features, as one matrix, or named tensors of any shape."""

    task: Task | None
    """None for a model that just gives its `outputs`."""
    feature_count: int
    """The width of the matrix, or 0 for a model of tensors."""
    classes: tuple[Label, ...] = ()
    """The classes as the training data spelled them, in the order of the probabilities."""
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    classes_assumed: bool = False
    """Whether the output nodes' numbers stand in for classes that a script or a CNTK model didn't name."""
    columns: tuple[Column, ...] | None = None
    """What each feature stands for. A model without columns takes plain numbers, and no gaps."""
    image: ImageFormat | None = None
    target_count: int = 1
    """How many numbers regression predicts for a row."""
    source: Source | None = None
    """The training table's layout, if it had other columns than the features."""
    has_scores: bool = False
    """Whether a classifier's number for each class is a raw score, and not a probability."""
    inputs: tuple[TensorSpec, ...] = ()
    """The named tensors. An imported CNTK network has features too, which are its inputs' values in turn."""
    has_fills: bool = True
    """False for a script that knows its columns' units, but has nothing to put in a gap."""
    ranges: Ranges | None = field(default=None, compare=False)
    """The range of each column in the training data, in the user's units."""
    outputs: tuple[TensorSpec, ...] = ()
    """What a model with no task gives."""
    padded_sizes: tuple[int, ...] = ()
    """If rows differ in length, the numbers of steps that it has graphs for. The last is the limit."""
    longest: int = 0
    """The most steps that a row had in training."""
    metric: Metric | None = None
    """The measure that training was told to go by."""
    positive: int | None = None
    """Of two classes, the position of the one to find."""
    threshold: float | None = None
    """The probability from which that class is the answer. With None, the likelier class is."""
    class_factors: tuple[float, ...] = ()
    """Of more classes: what their probabilities are multiplied by, before the greatest is chosen."""
    interval: float | None = None
    """If the model gives bounds beside each number, the share of the true values that lie between them."""
    scores_a_text: int = 0
    """How many numbers the text layer makes of each column of text."""
    background: Array | None = field(default=None, compare=False)
    """Some made-up typical rows of features, which a row's reasons set it against."""
    false_alarms: float | None = None
    """If the model tells which photos are unfamiliar, the share of ordinary ones that it takes for such."""
    learned_photos: tuple[int, ...] = field(default=(), compare=False)
    """The checksums of their pixels, so that training which goes on from it doesn't validate on them."""

    @cached_property
    def takes_tensors(self) -> bool:
        return not self.feature_count

    @cached_property
    def is_imported(self) -> bool:
        """Whether it describes a CNTK network, whose file says little about its data."""
        return bool(self.inputs and self.feature_count)

    @property
    def graph_inputs(self) -> tuple[TensorSpec, ...]:
        """What the graph takes. A table is the case of one input."""
        lengths = {TensorSpec(x.lengths, (), "int32"): None for x in self.inputs if x.lengths}
        if self.takes_tensors:
            return *self.inputs, *lengths
        scores = [TensorSpec(TEXT_SCORES, (len(self.text_positions) * self.scores_a_text,))]
        return TensorSpec(FEATURES, (self.feature_count,)), *scores * bool(self.scores_a_text)

    @cached_property
    def text_positions(self) -> list[int]:
        return [] if self.is_plain else [at for at, x in enumerate(self.all_columns) if x.kind == "text"]

    @property
    def most_steps(self) -> int:
        """The longest row that a model of sequences takes, or 0 for any other model."""
        return max(self.padded_sizes, default=0)

    @property
    def given_outputs(self) -> tuple[TensorSpec, ...]:
        """The outputs but for those that only tell the others' lengths."""
        return tuple(y for y in self.outputs if all(y.name != other.lengths for other in self.outputs))

    @property
    def input_summary(self) -> str:
        """What the model takes, for a message."""
        return ", ".join(map(str, self.inputs)) if self.takes_tensors else f"{self.feature_count:,} features"

    @property
    def answer_size(self) -> int:
        """How many numbers the model gives for each row or step, apart from a classifier's choice."""
        return sum(prod(y.sized(1).shape) for y in self.outputs) or len(self.classes) or self.target_count

    @property
    def graph_outputs(self) -> tuple[TensorSpec, ...]:
        """What the graph gives. A classifier's prediction is the position of its class."""
        if self.task == "classify":
            return TensorSpec(PREDICTION, (), "int32"), TensorSpec(self.per_class, (len(self.classes),))
        shape = (self.target_count,) * (self.target_count > 1)
        return self.outputs or tuple(TensorSpec(name, shape) for name in (PREDICTION, *self.bound_names))

    @property
    def alarms(self) -> tuple[TensorSpec, ...]:
        """What the graph gives beside its answer."""
        return (TensorSpec(UNFAMILIAR, (), "bool"),) if self.false_alarms else ()

    @property
    def positive_or_last(self) -> int:
        """Of two classes, the one that a threshold and reasons are about. It is 0 for a number."""
        return max(0, len(self.classes) - 1) if self.positive is None else self.positive

    @property
    def decision(self) -> str | None:
        """How the class is chosen, unless it is just the likeliest."""
        if self.threshold:
            name = show_some([self.classes[self.positive_or_last]])
            return f"{name} from a probability of {self.threshold:.9g}"
        return "the likeliest class, with the rare ones favoured" if self.class_factors else None

    @property
    def bound_names(self) -> tuple[str, ...]:
        return BOUNDS if self.interval else ()

    @property
    def all_columns(self) -> tuple[Column, ...]:
        """A description of each feature, even where `columns` is None."""
        return self.columns or (NUMBER,) * self.feature_count

    @cached_property
    def bounds(self) -> Array | None:
        """The limits, as [2, features], beyond which a value is far outside the training data's range."""
        return self.ranges.bounds(self.columns or ()) if self.ranges else None

    @property
    def label_column(self) -> Column | None:
        """How a table wrote the number that is predicted."""
        return self.source.label_column if self.source and self.task == "regress" else None

    @property
    def target_names(self) -> tuple[str, ...]:
        """The names of the numbers that are predicted. Those without names are counted from 1."""
        named = self.source.label_names if self.source else ()
        return named or tuple(str(1 + at) for at in range(self.target_count))

    @cached_property
    def takes_gaps(self) -> bool:
        if self.takes_tensors:
            # An integer, such as the lengths that an export takes, has no way to be a gap.
            return {x.gaps for x in self.inputs if x.dtype == "float32"} == {True}
        return self.has_fills and self.columns is not None

    @cached_property
    def bounded(self) -> dict[int, Column]:
        """The columns that don't take just any number, by position: Booleans, and those in percent."""
        columns = self.columns or ()
        if are_bare(columns):
            return {}
        return {at: x for at, x in enumerate(columns) if x.kind == "boolean" or x.is_percentage}

    @cached_property
    def percentages(self) -> dict[int, Column]:
        return {at: column for at, column in self.bounded.items() if column.is_percentage}

    @cached_property
    def per_class(self) -> str:
        """What a classifier's numbers for its classes are called, wherever they are given out."""
        return SCORES if self.has_scores else PROBABILITIES

    @property
    def class_heading(self) -> str:
        """What one of those numbers is called, as in a column's heading."""
        return "score" if self.has_scores else "probability"

    @cached_property
    def takes_numbers(self) -> bool:
        """Whether it has no categories, text, dates or times."""
        return all(column.kind in ("number", "boolean") for column in self.columns or ())

    @cached_property
    def is_plain(self) -> bool:
        """Whether an array of numbers can be the features as it stands."""
        return are_plain(self.columns or ())

    @cached_property
    def plain_rows(self) -> PlainRows | None:
        return PlainRows(self.feature_names, self.columns) if self.feature_names else None

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle, since some hold closures."""
        return {x.name: getattr(self, x.name) for x in fields(self)}

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes that a Net# script's `auto` layers take for this model."""
        answers = {"classes": len(self.classes)} if self.classes else {"targets": self.target_count}
        return {"features": self.feature_count, **answers}
