"""Why a row got its answer: what each of its columns, or each part of a photo, adds to the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import dense_rows, feature_names
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError, Place, warn
from netsharp.graph import Array
from netsharp.model.background import MOST_COLUMNS, typical_rows
from netsharp.model.predictor import PREDICTION, Predictor, numbers_among
from netsharp.model.schema import Schema
from netsharp.model.shapley import Shapley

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

    def strongest(self, count: int) -> tuple[Array, Array, Array]:
        """The names and values of each row's strongest reasons, and the sum of its others."""
        order = np.argsort(-np.abs(self.values), 1, kind="stable")
        values = np.take_along_axis(self.values, order, 1)
        return np.array(self.columns, object)[order[:, :count]], values[:, :count], values[:, count:].sum(1)

    def lists(self, count: int) -> dict[str, list[Any]]:
        """The same for JSON, with an item for each row."""
        names, effects, others = (x.tolist() for x in self.strongest(count))
        pairs = (zip(*row, strict=True) for row in zip(names, effects, strict=True))
        reasons = [[{"column": name, "effect": effect} for name, effect in row] for row in pairs]
        return {"baselines": self.baselines.tolist(), "reasons": reasons, "other_effects": others}

    @staticmethod
    def joined(parts: Sequence["Reasons"]) -> "Reasons":
        values, baselines = (
            np.concatenate([getattr(x, name) for x in parts]) for name in ("values", "baselines")
        )
        return Reasons(parts[0].columns, values, baselines)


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
        outputs = self._predictor.run(features)
        return outputs[numbers_among(outputs)].reshape(len(features), -1)

    def _explained(self, features: Array) -> tuple[Array, Array]:
        """For each row, the value to explain and its position among the answers."""
        schema, outputs = self._schema, self._predictor.run(features)
        which = (
            outputs[PREDICTION]
            if len(schema.classes) > 2
            else np.full(len(features), schema.positive_or_last)
        )
        return outputs[numbers_among(outputs)].reshape(len(features), -1)[np.arange(len(which)), which], which

    def reasons(self, dataset: Dataset) -> Reasons:
        schema = self._schema
        names = REGIONS if schema.image else tuple(feature_names(schema, schema.feature_count))
        found = [Reasons(names, np.zeros((0, len(names))), np.zeros(0))]
        if schema.image:
            found += (Reasons(names, *self.of_photo(row, 3, 2)) for row in dataset.features)
        for start in () if schema.image else range(0, dataset.rows, _ROWS_AT_ONCE):
            rows = dense_rows(dataset.features, np.arange(start, min(dataset.rows, start + _ROWS_AT_ONCE)))
            answers, which = self._explained(rows := rows.astype(np.float32))
            found.append(
                Reasons(names, self._shapley.values(rows, answers, which), self._shapley.baselines[which])
            )
        reasons = Reasons.joined(found)
        for row in np.flatnonzero(~np.isfinite(reasons.values).all(1))[:1].tolist():
            fault = "the model's answer overflows for rows like this one, so it has no reasons"
            raise NetsharpError(Place(dataset.origin, row=row), ": ", fault)
        return reasons

    def of_photo(self, pixels: Array, side: int, pairs: int) -> tuple[Array, Array]:
        """The values of a grid of patches, as [1, side * side], and the baseline, as [1].

        A patch is hidden in the colour of the photo's edge, which is likely its backdrop, and also in grey.
        """
        image = self._schema.image
        assert image
        patches, channels, is_edge = _grid(image, side)
        backdrop = np.array([np.median(pixels[is_edge & (channels == at)]) for at in range(image.channels)])
        blanks = np.stack([backdrop[channels], np.full(len(pixels), _GREY)]).astype(pixels.dtype)
        answers, which = self._explained(pixels[None])
        shapley = Shapley(self._answers, blanks, pairs, patches, side * side)
        return shapley.values(pixels[None], answers, which), shapley.baselines[which]


def _grid(image: ImageFormat, side: int) -> tuple[Array, Array, Array]:
    """For each of a photo's features: its patch, its channel, and whether it lies on the edge."""
    axes = np.indices(image.shape, np.int32).reshape(3, -1)
    y, x, channels = axes if image.channels_last else np.roll(axes, -1, 0)
    is_edge = (y == 0) | (y == image.height - 1) | (x == 0) | (x == image.width - 1)
    return y * side // image.height * side + x * side // image.width, channels, is_edge
