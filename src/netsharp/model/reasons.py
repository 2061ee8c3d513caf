"""Why a row got its answer: what each of its columns, or each part of a photo, adds to the baseline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import FEATURES, dense_rows, feature_names
from netsharp.data.schema import ImageFormat
from netsharp.data.texts import TEXTS, Texts
from netsharp.errors import NetsharpError, Place, warn
from netsharp.graph import Array
from netsharp.model.background import MOST_COLUMNS, typical_rows
from netsharp.model.predictor import PREDICTION, Predictor, numbers_among
from netsharp.model.schema import Schema
from netsharp.model.shapley import Shapley
from netsharp.model.text.words import MOST_WORDS, word_effects

REGIONS = ("top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom", "bottom right")
_PAIRS_OF_ORDERS, _ROWS_AT_ONCE = 3, 4096
_ROWS_FOR_A_BACKGROUND = 20
_GREY = 128
_NO_BACKGROUND = "this model keeps no typical rows to set a row against"


@dataclass(frozen=True, eq=False)
class Reasons:
    """A row's values add up to its answer less its baseline.

    The answer is its number, or the probability or score of a class: of two the positive one, and of more
    the one predicted.
    """

    columns: tuple[str, ...]
    values: Array
    """Shapley values, as [rows, columns]."""
    baselines: Array
    """The mean answer for the model's typical rows, or for a blank photo."""
    words: Sequence[Mapping[str, Mapping[str, float]]] = ()
    """If the table has text: for each row and column of text, the strongest words' shares of its value."""

    def strongest(self, count: int) -> tuple[Array, Array, Array]:
        """The names and values of each row's strongest reasons, and the sum of its others."""
        columns, words, values, others = self._ranked(count)
        return np.where(words == "", columns, columns + ": " + words), values, others

    def lists(self, count: int) -> dict[str, list[Any]]:
        """The same for JSON, with an item for each row."""
        *parts, others = (x.tolist() for x in self._ranked(count))
        reasons = [
            [
                {"column": column, **({"word": word} if word else {}), "effect": effect}
                for column, word, effect in zip(*row, strict=True)
                if column
            ]
            for row in zip(*parts, strict=True)
        ]
        return {"baselines": self.baselines.tolist(), "reasons": reasons, "other_effects": others}

    def _ranked(self, count: int) -> tuple[Array, Array, Array, Array]:
        """A text gives way to its words. Where a row has few of those, the last reasons have no name."""
        room = MOST_WORDS * len(self.words[0]) if self.words else 0
        values = np.pad(self.values, ((0, 0), (0, room)))
        columns = np.tile(np.array([*self.columns, *[""] * room], object), (len(values), 1))
        words = np.full(values.shape, "", object)
        for row, texts in enumerate(self.words):
            free = len(self.columns)
            for column, effects in texts.items():
                own, at = slice(free, free := free + len(effects)), self.columns.index(column)
                columns[row, own], words[row, own], values[row, own] = column, [*effects], [*effects.values()]
                values[row, at] -= sum(effects.values())
                columns[row, at] = "" if effects else column
        order = np.argsort(np.where(columns == "", 1, -np.abs(values)), 1, kind="stable")
        columns, words, values = (np.take_along_axis(x, order, 1) for x in (columns, words, values))
        others = (values * ((columns == "") | (np.arange(values.shape[1]) >= count))).sum(1)
        columns, words, values = (x[:, :count] for x in (columns, words, values * (columns != "")))
        return columns, words, values, others

    @staticmethod
    def joined(parts: Sequence["Reasons"]) -> "Reasons":
        values, baselines = (
            np.concatenate([getattr(x, name) for x in parts]) for name in ("values", "baselines")
        )
        return Reasons(parts[0].columns, values, baselines, [row for part in parts for row in part.words])


def require_explainable(schema: Schema) -> None:
    if not schema.task or schema.takes_tensors:
        raise NetsharpError(
            f"only a model of a table or photos can be explained, and this takes {schema.input_summary}"
        )
    if not schema.image and schema.feature_count > MOST_COLUMNS:
        raise NetsharpError(
            f"up to {MOST_COLUMNS:,} columns can be explained, and this model has {schema.feature_count:,}"
        )


def require_reasons(schema: Schema, rows: int = 0) -> None:
    """A model that keeps no typical rows, such as an imported one, needs enough `rows` to stand in."""
    require_explainable(schema)
    if schema.target_count > 1:
        raise NetsharpError("reasons are for a model of classes or of one number, and this one has several")
    if not schema.image and schema.background is None and rows < _ROWS_FOR_A_BACKGROUND:
        raise NetsharpError(
            f"{_NO_BACKGROUND}; train it with `netsharp train`, or give `netsharp predict` "
            f"{_ROWS_FOR_A_BACKGROUND} or more rows at once"
        )


class Reasoner:
    """Finds a model's reasons. A row gets the same ones whatever other rows come with it."""

    def __init__(self, schema: Schema, predictor: Predictor, rows: Dataset | None = None) -> None:
        require_reasons(schema, rows.rows if rows else 0)
        self._schema, self._predictor, background = schema, predictor, schema.background
        if rows and background is None and not schema.image:
            warn(f"{_NO_BACKGROUND}, so the baseline is that of the rows given")
            background = typical_rows(rows.features, np.arange(rows.rows), schema, np.random.default_rng(0))
        if background is not None:
            self._shapley = Shapley(self._answers, background, _PAIRS_OF_ORDERS)

    def _answers(self, features: Array) -> Array:
        return _numbers(self._predictor.run(features))

    def _explained(self, outputs: dict[str, Array]) -> tuple[Array, Array]:
        """For each row, the value to explain and its position among the answers."""
        schema, numbers = self._schema, _numbers(outputs)
        which = (
            outputs[PREDICTION] if len(schema.classes) > 2 else np.full(len(numbers), schema.positive_or_last)
        )
        return numbers[np.arange(len(which)), which], which

    def reasons(self, dataset: Dataset) -> Reasons:
        schema = self._schema
        names = REGIONS if schema.image else tuple(feature_names(schema, schema.feature_count))
        if schema.image:
            found = [Reasons(names, *self.of_photo(row, 3, 2)) for row in dataset.features]
        else:
            blocks = np.split(np.arange(dataset.rows), range(_ROWS_AT_ONCE, dataset.rows, _ROWS_AT_ONCE))
            found = [self._of_rows(names, dataset, rows) for rows in blocks if len(rows)]
        reasons = Reasons.joined([Reasons(names, np.zeros((0, len(names))), np.zeros(0)), *found])
        for row in np.flatnonzero(~np.isfinite(reasons.values).all(1))[:1].tolist():
            fault = "the model's answer overflows for rows like this one, so it has no reasons"
            raise NetsharpError(Place(dataset.origin, row=row), ": ", fault)
        return reasons

    def _of_rows(self, names: tuple[str, ...], dataset: Dataset, chosen: Array) -> Reasons:
        rows = dense_rows(dataset.features, chosen).astype(np.float32)
        texts, positions = dataset.texts or Texts.of([]), self._schema.text_positions
        run = self._predictor.among({FEATURES: rows, TEXTS: texts})
        answers, which = self._explained(run(rows))
        values = self._shapley.of(lambda mixed: _numbers(run(mixed))).values(rows, answers, which)
        words = [
            self._words(names, row, texts.spelled(texts.numbers(row[positions])), output, effects)
            for row, output, effects in zip(rows, which, values, strict=True)
            if positions
        ]
        return Reasons(names, values, self._shapley.baselines[which], words)

    def _words(
        self, names: tuple[str, ...], row: Array, texts: list[str], output: int, values: Array
    ) -> dict[str, dict[str, float]]:
        positions = self._schema.text_positions

        def answers(at: int, others: Iterable[str]) -> Array:
            every = Texts.of(chain(texts, others))
            rows = np.tile(row, (len(every) - 1 - len(texts), 1))
            rows[:, positions] = np.arange(len(texts))
            rows[:, at] = len(texts) + np.arange(len(rows))
            return _numbers(self._predictor.run({FEATURES: rows, TEXTS: every}))[:, output]

        return {
            names[at]: word_effects(text, partial(answers, at), values[at])
            for at, text in zip(positions, texts, strict=True)
        }

    def of_photo(self, pixels: Array, side: int, pairs: int) -> tuple[Array, Array]:
        """The values of a grid of patches, as [1, side * side], and the baseline, as [1].

        A patch is hidden in the colour of the photo's edge, which is likely its backdrop, and also in grey.
        """
        image = self._schema.image
        assert image
        patches, channels, is_edge = _grid(image, side)
        backdrop = np.array([np.median(pixels[is_edge & (channels == at)]) for at in range(image.channels)])
        blanks = np.stack([backdrop[channels], np.full(len(pixels), _GREY)]).astype(pixels.dtype)
        answers, which = self._explained(self._predictor.run(pixels[None]))
        shapley = Shapley(self._answers, blanks, pairs, patches, side * side)
        return shapley.values(pixels[None], answers, which), shapley.baselines[which]


def _numbers(outputs: dict[str, Array]) -> Array:
    numbers = outputs[numbers_among(outputs)]
    return numbers.reshape(len(numbers), -1)


def _grid(image: ImageFormat, side: int) -> tuple[Array, Array, Array]:
    """For each of a photo's features: its patch, its channel, and whether it lies on the edge."""
    axes = np.indices(image.shape, np.int32).reshape(3, -1)
    y, x, channels = axes if image.channels_last else np.roll(axes, -1, 0)
    is_edge = (y == 0) | (y == image.height - 1) | (x == 0) | (x == image.width - 1)
    return y * side // image.height * side + x * side // image.width, channels, is_edge
