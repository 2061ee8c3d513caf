"""A model's results as one page that needs no other file. The studio shows its `main` element."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import dense_rows, feature_names
from netsharp.data.schema import NUMBER, Column, ImageFormat
from netsharp.errors import Wording, reword
from netsharp.files import write_whole
from netsharp.forking import cached_property
from netsharp.graph import Array
from netsharp.model import ClassificationEvaluation, Evaluation, Model
from netsharp.model.labels import UNKNOWN, known_class_numbers, regression_targets
from netsharp.model.predictor import PREDICTION
from netsharp.training import Outcome, TrainingResult
from netsharp.training.verdict import Verdict, is_led_by_auc
from netsharp.views.charts import curves, scatter
from netsharp.views.columns import cell_value
from netsharp.views.diagram import diagram
from netsharp.views.facts import blend_facts, method_facts
from netsharp.views.layers import boxes_of_model, boxes_of_network
from netsharp.views.markup import Child, as_html, scrolling, table, tag
from netsharp.views.measures import (
    MOST_CLASSES_SHOWN,
    WEAKEST_HEADINGS,
    brief,
    measures,
    percent,
    score_table,
    weakest_classes,
)
from netsharp.views.pictures import as_pictures, data_url, first_filters, picture_format
from netsharp.wording import counted, shortened

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_ITEMS = 12
_MOST_PICTURES, _MOST_ROWS, _MOST_COLUMNS = 18, 10, 24
_LONGEST_LEVEL_NAME = 4
_FEW_CLASSES = 4
_MEANINGS = {
    "Log loss": "Lower is better",
    "AUC": "1 ranks perfectly, and 0.5 is chance",
    "MAE": "The mean size of an error",
    "R squared": "1 is perfect, and 0 is the mean alone",
}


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
            rows = outcome.scored_rows
            findings = Findings(model, evaluations, problem.dataset, rows, problem.targets.values[rows])
        return replace(findings, outcome=outcome, verdict=verdict)

    @property
    def scored(self) -> tuple[str, Evaluation]:
        return list(self.evaluations.items())[-1]

    @cached_property
    def image(self) -> ImageFormat | None:
        return picture_format(self.model.schema, self.model.source, self.dataset.features)

    @cached_property
    def outputs(self) -> dict[str, Array]:
        if self.outcome and self.outcome.left_out and self.dataset is self.outcome.problem.dataset:
            return dict(self.outcome.left_out)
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


def write_report(path: Path, findings: Findings, title: str, subtitle: str, wording: Wording) -> None:
    write_whole(path, [report_page(findings, title, subtitle, wording).encode()])


def report_page(findings: Findings, title: str, subtitle: str, wording: Wording = str) -> str:
    """The page's HTML. `wording` is how its notes and its verdict name options."""
    style = tag("style")
    style.text = files("netsharp.views").joinpath("report.css").read_text("utf-8")
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · netsharp"),
        style,
    ]
    header = tag("header", tag("p.quiet", "netsharp report"), tag("h1", title), tag("p.quiet", subtitle))
    body = tag("body.report", header, tag("main.results", _sections(findings, wording)))
    return "<!doctype html>\n" + as_html(tag("html", tag("head", head), body, lang="en"))


def _sections(findings: Findings, wording: Wording) -> Iterator[Child]:
    (which, scores), outcome = findings.scored, findings.outcome
    rows = counted(scores.rows, f"{which.lower()} row" if outcome else "row")
    yield _tiles(scores, rows)
    judged = findings.verdict
    is_sound = judged and judged.kind == "good"
    verdict = (
        tag("p.notice.good" if is_sound else "p.notice", reword(judged.message, wording)) if judged else None
    )
    yield None if is_sound else verdict
    notes = (*findings.model.notes, *scores.notes, *(outcome.plan.notes if outcome else ()))
    yield (tag("p.notice", f"Note: {reword(note, wording)}") for note in notes)

    if not isinstance(scores, ClassificationEvaluation):
        hint = "Perfect answers would lie on the dashed line."
        yield _card("Predicted against actual", hint, scatter(findings.truth, findings.outputs[PREDICTION]))
    elif len(scores.classes) > MOST_CLASSES_SHOWN:
        weakest = table(WEAKEST_HEADINGS, weakest_classes(scores), "The weakest classes")
        yield _card("The weakest classes", f"Of {len(scores.classes):,}, lowest recall first.", weakest)
    else:
        hint = "Each line is a true class, and each column a predicted one."
        yield _card("Confusion matrix", hint, _confusion(scores), is_wide=len(scores.classes) > 12)
    headings, *lines = score_table(findings.evaluations)
    # A good verdict compares these scores. Under the tiles, it would seem to be about the baseline.
    compared = table(headings, lines, "Scores")
    yield _card("Scores", None, compared, verdict if is_sound else None, _facts(outcome))
    order = "that it was surest of" if findings.model.schema.classes else "with the largest errors"
    yield _card("Worst mistakes", f"Of the {rows}, those {order}.", _worst_mistakes(findings), is_wide=True)

    if isinstance(outcome, TrainingResult) and outcome.history:
        why = ", chosen by the loss on the validation rows" if outcome.validation else ""
        hint = f"The model has the weights of epoch {outcome.best_epoch:,}{why}."
        name = "The network" if outcome.plan.member else "This model"
        hint = "The blend's network on its own, in its first trial." if outcome.plan.member else hint
        yield _card("Training", hint, curves({name: outcome.history}, outcome.plan.task), is_wide=True)
    yield _filters(findings)
    boxes = boxes_of_model(findings.model)
    if not boxes and isinstance(outcome, TrainingResult) and not outcome.plan.member:
        boxes = boxes_of_network(outcome.plan.network)
    if boxes:
        yield _card("Network", None, scrolling(diagram(boxes), "The network"))


def _card(title: str, hint: str | None, *content: Child, is_wide: bool = False) -> Element:
    heading = tag("header", tag("h2", title), hint and tag("p.quiet", hint))
    return tag("section.card.wide" if is_wide else "section.card", heading, content)


def _tiles(scores: Evaluation, rows: str) -> Element:
    shown = measures(scores)
    del shown["Rows"]
    headline, baseline, *_ = shown
    hints = {headline: f"On {rows}", baseline: "The baseline to beat", **_MEANINGS}
    if is_led_by_auc(scores):
        headline, hints[baseline] = "AUC", "High, as a class is rare, so go by the AUC"
    tiles = (
        tag(
            "div.tile.lead" if name == headline else "div.tile",
            tag("dt", name),
            tag("dd", tag("b", text), hints[name]),
        )
        for name, text in shown.items()
        if text != "-"
    )
    return tag("dl.tiles", tiles)


def _facts(outcome: Outcome | None) -> Element | None:
    if not outcome:
        return None
    entries = []
    for name, fact in {**method_facts(outcome.plan), **blend_facts(outcome)}.items():
        items = [fact] if isinstance(fact, str) else fact
        more = f" and {len(items) - _MOST_ITEMS:,} more" if len(items) > _MOST_ITEMS else ""
        entries += [tag("dt", name), tag("dd", "; ".join(items[:_MOST_ITEMS]) + more)]
    return tag("dl.facts", entries)


def _filters(findings: Findings) -> Element | None:
    filters = first_filters(findings.model, findings.image) if findings.image else None
    if not filters:
        return None
    noun, shown = "kernel" if filters.are_kernels else "node", len(filters.pictures)
    which = (
        counted(filters.count, noun)
        if shown == filters.count
        else f"first {shown} of {filters.count:,} {noun}s"
    )
    key = "Grey is zero." if filters.are_coloured else "Orange is positive, and blue negative."
    images = (
        tag("img", src=data_url(picture), alt=f"{noun} {number}")
        for number, picture in enumerate(filters.pictures, 1)
    )
    return _card("First layer's filters", f"The weights of its {which}. {key}", tag("div.filters", images))


def _confusion(scores: ClassificationEvaluation) -> Element:
    """The confusion matrix as a table, in which a cell's shade shows its share of its true class."""
    names = [shortened(str(label)) for label in scores.classes]
    is_upright = len(names) > _FEW_CLASSES and max(map(len, names)) > _LONGEST_LEVEL_NAME
    head = (tag("th.upright" if is_upright else "th", tag("span", name), scope="col") for name in names)
    lines = []
    for true, (name, counts) in enumerate(zip(names, scores.confusion.tolist(), strict=True)):
        cells = (
            tag(
                "td.none" if not count else "td.right" if predicted == true else "td.wrong",
                f"{count:,}",
                style=f"--share:{(count / sum(counts)) ** 0.5:.2f}" if count else None,
            )
            for predicted, count in enumerate(counts)
        )
        lines.append(
            tag(
                "tr",
                tag("th", tag("span", name), scope="row"),
                cells,
                tag("td.recall", percent(scores.recall[true])),
            )
        )
    heading = tag("tr", tag("td"), head, tag("th.recall", "Recall", scope="col"))
    matrix = tag(
        "table.confusion.few" if len(names) <= _FEW_CLASSES else "table.confusion", tag("thead", heading)
    )
    matrix.append(tag("tbody", lines))
    return scrolling(matrix, "The confusion matrix")


def _worst_mistakes(findings: Findings) -> Element:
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
    schema, features = findings.model.schema, dense_rows(findings.dataset.features, findings.rows[worst])
    names = feature_names(schema, schema.feature_count)[:_MOST_COLUMNS]
    columns = schema.columns or (NUMBER,) * len(names)
    lines: list[list[Child]] = [
        [*_answer(findings, at), *map(_cell, columns, row[:_MOST_COLUMNS])]
        for at, row in zip(worst.tolist(), features, strict=True)
    ]
    if schema.takes_tensors:  # they have no columns to know a row by
        names = ["Row"]
        lines = [[*line, str(row)] for line, row in zip(lines, findings.rows[worst], strict=True)]
    detail = schema.class_heading.capitalize() if schema.classes else "Error"
    return table(["Actual", "Predicted", detail, *map(shortened, names)], lines, "The worst rows")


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
