"""A model beside the rows that it was scored on, and its worst mistakes among them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import dense_rows, feature_names
from netsharp.data.schema import NUMBER, Column, ImageFormat
from netsharp.forking import cached_property
from netsharp.graph import Array
from netsharp.model import Evaluation, Model
from netsharp.model.labels import UNKNOWN, known_class_numbers, regression_targets
from netsharp.model.predictor import PREDICTION
from netsharp.training import Outcome
from netsharp.training.verdict import Verdict
from netsharp.views.columns import cell_value
from netsharp.views.markup import Child, table, tag
from netsharp.views.measures import brief
from netsharp.views.pictures import as_pictures, data_url, picture_format
from netsharp.wording import shortened

_IN_MEMORY = ("X", "test", "validation")
_MOST_PICTURES, _MOST_ROWS, _MOST_COLUMNS = 18, 10, 24


@dataclass(frozen=True, eq=False)
class Findings:
    """A model beside the rows that it was scored on, from which a report is drawn."""

    model: Model
    evaluations: Mapping[str, Evaluation]
    """The scores, by the name of their rows. The last are those of `rows`."""
    dataset: Dataset
    rows: Array
    """The rows of the data set whose mistakes are shown."""
    truth: Array
    """For each of `rows`, the number of its class, or its targets."""
    outcome: Outcome | None = None
    verdict: Verdict | None = None

    @staticmethod
    def of_scoring(model: Model, dataset: Dataset, evaluations: Mapping[str, Evaluation]) -> "Findings":
        dataset, schema = model.dataset(dataset, labelled=True), model.schema
        if schema.classes:
            truth = known_class_numbers(dataset, schema.classes)[0]
        else:
            truth = regression_targets(dataset, schema.target_count)
        return Findings(model, evaluations, dataset, np.arange(dataset.rows, dtype=np.int32), truth)

    @staticmethod
    def of_training(
        outcome: Outcome, evaluations: Mapping[str, Evaluation], verdict: Verdict, test_set: Dataset | None
    ) -> "Findings":
        """The findings on the test rows, or else the validation rows, or else the training rows."""
        model, problem = outcome.model, outcome.problem
        if test_set:
            findings = Findings.of_scoring(model, test_set, evaluations)
        else:
            rows = outcome.validated.rows if outcome.validated else outcome.training_rows
            findings = Findings(model, evaluations, problem.dataset, rows, problem.targets.values[rows])
        return replace(findings, outcome=outcome, verdict=verdict)

    @property
    def scored(self) -> tuple[str, Evaluation]:
        return list(self.evaluations.items())[-1]

    @property
    def are_own_rows(self) -> bool:
        """Whether the rows are those that training was given, and no test."""
        return bool(self.outcome and self.dataset is self.outcome.problem.dataset)

    @cached_property
    def image(self) -> ImageFormat | None:
        return picture_format(self.model.schema, self.model.source, self.dataset.features)

    @cached_property
    def outputs(self) -> dict[str, Array]:
        if self.outcome and self.outcome.validated and self.are_own_rows:
            return dict(self.outcome.validated.outputs)
        return self.model.predictor.run(self.dataset.inputs, self.rows)

    def worst(self, most: int) -> Array:
        """The positions in `rows` of the mistakes that the model was surest of, or of the largest errors."""
        predicted, schema = self.outputs[PREDICTION], self.model.schema
        if not schema.classes:
            errors = np.abs(predicted - self.truth).reshape(len(self.rows), -1).max(1)
            return np.argsort(-errors, kind="stable")[:most]
        wrong = np.flatnonzero((predicted != self.truth) & (self.truth != UNKNOWN))
        by_class = self.outputs[schema.per_class]
        # Many probabilities round to 1, and the right class's then tells them apart.
        order = np.lexsort((by_class[wrong, self.truth[wrong]], -by_class[wrong, predicted[wrong]]))
        return wrong[order[:most]]


def worst_mistakes(findings: Findings) -> Element:
    worst = findings.worst(_MOST_PICTURES if findings.image else _MOST_ROWS)
    if not len(worst):
        return tag("p.quiet", "There are none.")
    return _as_gallery(findings, worst) if findings.image else _as_table(findings, worst)


def _as_gallery(findings: Findings, worst: Array) -> Element:
    assert findings.image
    dataset, rows = findings.dataset, findings.rows[worst]
    pictures = as_pictures(
        dense_rows(dataset.features, rows), findings.image, 255 if findings.model.schema.image else None
    )
    files, figures = dataset.kept.get("file"), []
    for at, row, picture in zip(worst.tolist(), rows.tolist(), pictures, strict=True):
        actual, predicted, detail = _answer(findings, at)
        name = None if files is None else str(files[row])
        caption = [tag("b", f"Is {actual}"), tag("span", f"said {predicted}"), tag("small", detail)]
        caption += [tag("small.file", name.rpartition("/")[2])] if name else []
        image = tag("img", src=data_url(picture), alt=f"{actual}, taken for {predicted}")
        figures.append(tag("figure", image, tag("figcaption", caption), title=name))
    return tag("div.gallery", figures)


def _as_table(findings: Findings, worst: Array) -> Element:
    """The cells are the source's own if it can be read again, and otherwise what the model got."""
    schema, dataset, rows = findings.model.schema, findings.dataset, findings.rows[worst]
    names, lines = feature_names(schema, schema.feature_count)[:_MOST_COLUMNS], list[list[Child]]()
    spelled = dataset.cells.spelled(rows.tolist()) if dataset.cells and names else None
    for number, (at, features) in enumerate(
        zip(worst.tolist(), dense_rows(dataset.features, rows), strict=True)
    ):
        actual, *answer = _answer(findings, at)
        if spelled and len(spelled[number].features) == schema.feature_count:
            place, texts, labels = spelled[number]
            cells: list[Child] = [
                shortened(x) if x.strip() else tag("i.quiet", "missing") for x in texts[: len(names)]
            ]
            actual = shortened(", ".join(labels)) or actual
        else:
            place = f"row {rows[number]}" if dataset.origin in _IN_MEMORY else f"example {rows[number] + 1}"
            cells = list(map(_cell, schema.columns or [NUMBER] * len(names), features[: len(names)]))
        lines.append([place.capitalize(), actual, *answer, *cells])
    detail = schema.class_heading.capitalize() if schema.classes else "Error"
    headings = ["", shortened(schema.label_name or "Actual"), "Predicted", detail, *map(shortened, names)]
    return table(headings, lines, "The worst rows")


def _answer(findings: Findings, at: int) -> tuple[str, str, str]:
    """The right answer, the model's, and how sure or how far off it was."""
    schema, actual, predicted = findings.model.schema, findings.truth[at], findings.outputs[PREDICTION][at]
    if not schema.classes:
        return _numbers(actual), _numbers(predicted), _numbers(predicted - actual)
    given = float(findings.outputs[schema.per_class][at, predicted])
    detail = f"score {brief(given)}" if schema.has_scores else f"{given:.0%} sure"
    return shortened(str(schema.classes[actual])), shortened(str(schema.classes[predicted])), detail


def _numbers(values: Array) -> str:
    return ", ".join(map(brief, np.atleast_1d(values).tolist()))


def _cell(column: Column, feature: float) -> Child:
    value = cell_value(column, feature)
    if value is None:
        return tag("i.quiet", "missing" if np.isnan(feature) else "rare or new")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return shortened(value)
    return column.spelled(value, "{:.10g}".format)
