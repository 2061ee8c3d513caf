"""What a model goes by: which columns matter and how its answer follows them, or where it looks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import FEATURES, dense_rows, feature_names
from netsharp.data.schema import Column, ImageFormat
from netsharp.errors import NetsharpError, Option
from netsharp.graph import Array
from netsharp.model.estimates import Estimate
from netsharp.model.evaluation import evaluate_outputs
from netsharp.model.predictor import PREDICTION, Predictor, numbers_among
from netsharp.model.reasons import REGIONS, Reasoner
from netsharp.model.schema import Schema
from netsharp.options import LOSSES, Label, Metric, metrics_for
from netsharp.wording import printable, shortened

USUAL_PREDICTIONS = 400_000
_FEWEST_ROWS, _MOST_SHUFFLES = 500, 10
_MOST_EFFECTS, _MOST_LINES, _ROWS_OF_AN_EFFECT = 6, 4, 300
_MOST_POINTS, _MOST_CATEGORIES, _TAIL = 17, 8, 0.02
_MOST_PHOTOS, _PATCHES_ACROSS, _MOST_LISTED = 12, 7, 30


@dataclass(frozen=True, eq=False)
class Effect:
    """The mean answer when every row is given each value of one column, which is its partial dependence."""

    column: Column
    values: list[float]
    """In the user's units. A category's is its position."""
    answers: Mapping[str, list[float]]
    """By the name of the class or of the number. Of many, these are the few that move most."""

    @property
    def has_order(self) -> bool:
        return self.column.kind not in ("category", "boolean")

    @property
    def spelled(self) -> list[Any]:
        """The values as JSON has them."""
        column = self.column
        if not self.has_order:
            return [column.categories[int(x)] if column.categories else bool(x) for x in self.values]
        return [x if column.kind == "number" else column.spelled(x, str) for x in self.values]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Which of a table's columns matter."""

    schema: Schema
    metric: Metric
    score: float
    rows: int
    """How many of the rows were used. A large table is sampled."""
    importance: Mapping[str, float]
    """How much worse the score is with a column's values shuffled among the rows, the greatest first."""
    margins: Mapping[str, float]
    """How far luck may have moved each, either way."""
    effects: Mapping[str, Effect]
    """Those of the few columns that matter most."""

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values, as `netsharp explain --json` prints them."""
        effects = {
            name: {"values": x.spelled, "answers": dict(x.answers)} for name, x in self.effects.items()
        }
        by_column = {"importance": dict(self.importance), "margins": dict(self.margins), "effects": effects}
        return {"metric": self.metric, "score": self.score, "rows": self.rows, **by_column}

    def __repr__(self) -> str:
        listed = list(self.importance.items())[:_MOST_LISTED]
        lines = [
            f"{loss:10.4g} ± {self.margins[name]:<9.2g}{printable(shortened(name))}" for name, loss in listed
        ]
        return "\n".join([f"What the {self.metric} of {self.score:.4g} loses without each column:", *lines])


@dataclass(frozen=True, eq=False, repr=False)
class PhotoExplanation:
    """Where a model looked, in a few photos."""

    image: ImageFormat
    pixels: Array
    """The photos as the model takes them, each as one row."""
    files: list[str]
    predictions: list[Label]
    maps: Array
    """[photos, 7, 7]: what each patch adds in favour of the prediction."""

    @property
    def regions(self) -> list[str]:
        """Where each photo's strongest patch lies."""
        y, x = np.divmod(self.maps.reshape(len(self.maps), -1).argmax(1), _PATCHES_ACROSS)
        return [
            REGIONS[at]
            for at in (6 * y + 3) // (2 * _PATCHES_ACROSS) * 3 + (6 * x + 3) // (2 * _PATCHES_ACROSS)
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "files": self.files,
            "predictions": self.predictions,
            "regions": self.regions,
            "maps": self.maps.tolist(),
        }

    def __repr__(self) -> str:
        found = zip(self.files, self.predictions, self.regions, strict=True)
        return "\n".join(
            printable(f"{file}: {answer}, most for its {region}") for file, answer, region in found
        )


def explain_photos(schema: Schema, predictor: Predictor, dataset: Dataset) -> PhotoExplanation:
    assert schema.image
    rows = np.linspace(0, dataset.rows - 1, min(dataset.rows, _MOST_PHOTOS)).round().astype(np.int32)
    pixels, reasoner = dense_rows(dataset.features, rows), Reasoner(schema, predictor)
    answers = predictor.run(pixels)[PREDICTION]
    maps = np.array([reasoner.of_photo(photo, _PATCHES_ACROSS, 1)[0] for photo in pixels])
    if len(schema.classes) == 2:  # the reasons are those for the positive class
        maps[answers != schema.positive_or_last] *= -1
    files = (
        dataset.kept["file"][rows].tolist() if "file" in dataset.kept else [f"photo {x + 1}" for x in rows]
    )
    predictions = [schema.classes[x] for x in answers] if schema.classes else answers.tolist()
    return PhotoExplanation(
        schema.image, pixels, files, predictions, maps.reshape(-1, *[_PATCHES_ACROSS] * 2)
    )


def explain_table(
    schema: Schema,
    predictor: Predictor,
    dataset: Dataset,
    rows: Array,
    truth: Array,
    metric: Metric | None = None,
    predictions: int = USUAL_PREDICTIONS,
) -> Explanation:
    """`truth` is of the `rows`. It takes about so many `predictions`."""
    if metric and metric not in (suited := metrics_for(len(schema.classes))):
        raise NetsharpError(f"this model has no {metric}; ", Option("metric", *suited, lead="use"))
    rng, width = np.random.default_rng(0), schema.feature_count
    some = rng.permutation(len(rows))[: max(_FEWEST_ROWS, predictions // width)]
    table, truth = dense_rows(dataset.features, rows[some]).astype(np.float32), truth[some]
    run = predictor.among({**dataset.inputs, FEATURES: table})
    scores = evaluate_outputs(run(table), truth, schema)
    metric, schema = metric or scores.metric, replace(schema, positive=getattr(scores, "positive", None))
    has_one_class = bool(schema.classes) and len(np.unique(truth)) < 2
    if not (usual := scores.estimate(metric)) or (has_one_class and metric == "f1"):
        raise NetsharpError(
            f"these rows give no {metric}, which takes both classes and probabilities; use another ",
            Option("metric"),
        )
    shuffles = [
        rng.permutation(len(table)) for _ in range(np.clip(predictions // table.size, 1, _MOST_SHUFFLES))
    ]

    def without(column: int) -> Estimate:
        values, found = table[:, column].copy(), []
        for order in shuffles if len(np.unique(values)) > 1 else ():
            table[:, column] = values[order]
            found.append(evaluate_outputs(run(table), truth, schema).estimate(metric) or usual)
        table[:, column] = values
        return Estimate.averaged(found or [usual])

    sign, losses, margins = 1 if metric in LOSSES else -1, np.zeros(width), np.zeros(width)
    for column in range(width):
        worse = without(column)
        losses[column], margins[column] = (
            sign * (worse.value - usual.value) + 0,
            worse.margin_from(usual, None),
        )
    order, names = np.argsort(-losses, kind="stable").tolist(), feature_names(schema, width)
    effects = {
        names[at]: _effect(schema, run, table, at)
        for at in order[:_MOST_EFFECTS]
        if losses[at] > margins[at] * (at != order[0]) and at not in schema.text_positions
    }
    lost, luck = ({names[at]: float(x[at]) for at in order} for x in (losses, margins))
    return Explanation(schema, metric, usual.value, len(table), lost, luck, effects)


def _effect(schema: Schema, run: Callable[[Array], dict[str, Array]], table: Array, position: int) -> Effect:
    column, known = schema.all_columns[position], table[:, position][np.isfinite(table[:, position])]
    known = np.floor(known) if column.kind == "date" else known  # each row keeps its own time of day
    values, counts = np.unique(known[known >= 0] if column.kind == "category" else known, return_counts=True)
    if column.kind == "category":
        values = values[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]
    elif len(values) > _MOST_POINTS:
        values = np.unique(np.quantile(known, np.linspace(_TAIL, 1 - _TAIL, _MOST_POINTS), method="nearest"))
    names = list(map(str, schema.classes)) or (
        schema.target_names if schema.target_count > 1 else [schema.label_name or PREDICTION]
    )
    rows, means = table[:_ROWS_OF_AN_EFFECT].copy(), np.zeros((len(names), len(values)))
    times_of_day = np.nan_to_num(rows[:, position] % 1) * (column.kind == "date")
    for at, value in enumerate(values):
        rows[:, position] = value + times_of_day
        outputs = run(rows)
        means[:, at] = outputs[numbers_among(outputs)].mean(0, dtype=np.float64)
    moves = np.ptp(means, axis=1) if len(values) else np.zeros(len(names))
    shown = (
        [schema.positive_or_last]
        if len(schema.classes) == 2
        else np.argsort(-moves, kind="stable")[:_MOST_LINES]
    )
    # Through text, so that a float32 0.1 stays 0.1.
    return Effect(
        column,
        [column.origin + float(str(x)) for x in values],
        {names[at]: means[at].tolist() for at in shown},
    )
