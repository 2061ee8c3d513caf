"""A model's results as one page."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from netsharp.data.dataset import FEATURES
from netsharp.errors import Wording, reword
from netsharp.files import write_whole
from netsharp.model import ClassificationEvaluation, Evaluation
from netsharp.model.explanation import explain_table
from netsharp.model.predictor import PREDICTION, PROBABILITIES
from netsharp.training import Outcome, TrainingResult
from netsharp.views.charts import curves, scatter
from netsharp.views.decisions import calibration_card, interval_card, trade_card
from netsharp.views.diagram import diagram
from netsharp.views.explanations import explanation_cards
from netsharp.views.facts import method_facts, outcome_facts
from netsharp.views.findings import Findings, worst_mistakes
from netsharp.views.layers import boxes_of_model, boxes_of_network
from netsharp.views.markup import Child, scrolling, table, tag
from netsharp.views.measures import (
    MOST_CLASSES_SHOWN,
    WEAKEST_HEADINGS,
    lead_of,
    measures,
    percent,
    score_table,
    weakest_classes,
)
from netsharp.views.page import card, page
from netsharp.views.pictures import data_url, first_filters
from netsharp.wording import counted, quoted, shortened

_MOST_ITEMS = 12
_LONGEST_LEVEL_NAME = 4
_FEW_CLASSES = 4
_MOST_BOUNDED_ROWS, _MOST_EXPLAINED_COLUMNS, _PREDICTIONS_TO_EXPLAIN = 5000, 200, 100_000
_TILES = ("accuracy", "rmse", "baseline", "recall", "precision", "mae", "r2")
_ON_SEEN_ROWS = (
    " The model has learned from these rows, so even a useless column may seem to help; "
    "netsharp explain on new rows tells for sure."
)
_MEANINGS = {
    "baseline": "The baseline to beat",
    "recall": "The share of them that it finds",
    "precision": "The share of its alarms that are true",
    "auc": "1 ranks perfectly, and 0.5 is chance",
    "mae": "The mean size of an error",
    "r2": "1 is perfect, and 0 is the mean alone",
}


def write_report(path: Path, findings: Findings, title: str, subtitle: str, wording: Wording) -> None:
    write_whole(path, [report_page(findings, title, subtitle, wording).encode()])


def report_page(findings: Findings, title: str, subtitle: str, wording: Wording = str) -> str:
    """The page's HTML. `wording` is how its notes and its verdict name options."""
    label = findings.model.schema.label_name
    return page(
        title, f"Predicts {quoted(label)}. {subtitle}" if label else subtitle, _sections(findings, wording)
    )


def _sections(findings: Findings, wording: Wording) -> Iterator[Child]:
    (which, scores), outcome = findings.scored, findings.outcome
    rows = counted(scores.rows, f"{which.lower()} row" if outcome else "row")
    yield _tiles(scores, rows, which != "training")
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
        yield card("Predicted against actual", hint, scatter(findings.truth, findings.outputs[PREDICTION]))
    elif len(scores.classes) > MOST_CLASSES_SHOWN:
        weakest = table(WEAKEST_HEADINGS, weakest_classes(scores), "The weakest classes")
        yield card("The weakest classes", f"Of {len(scores.classes):,}, lowest recall first.", weakest)
    else:
        hint = "Each line is a true class, and each column a predicted one."
        yield card("Confusion matrix", hint, _confusion(scores), is_wide=len(scores.classes) > 12)
    yield _on_deciding(findings, wording)
    headings, *lines = score_table(findings.evaluations)
    # A good verdict compares these scores. Under the tiles, it would seem to be about the baseline.
    yield card("Scores", None, table(headings, lines, "Scores"), verdict if is_sound else None, is_wide=True)
    yield _explained(findings)
    order = "that it was surest of" if findings.model.schema.classes else "with the largest errors"
    yield card("Worst mistakes", f"Of the {rows}, those {order}.", worst_mistakes(findings), is_wide=True)

    if isinstance(outcome, TrainingResult) and outcome.history:
        why = ", chosen on held-out rows" if len(outcome.validation_rows) else ""
        hint = f"The model has the weights of epoch {outcome.best_epoch:,}{why}."
        name = "The network" if outcome.plan.member else "This model"
        hint = "The blend's network on its own, in its first trial." if outcome.plan.member else hint
        yield card("Training", hint, curves({name: outcome.history}, outcome.plan.task), is_wide=True)
    if outcome:
        yield card("How it was made", None, _facts(outcome, scores, wording))
    yield _filters(findings)
    boxes = boxes_of_model(findings.model)
    if not boxes and isinstance(outcome, TrainingResult) and not outcome.plan.member:
        boxes = boxes_of_network(outcome.plan.network)
    if boxes:
        yield card("Network", None, scrolling(diagram(boxes), "The network"))


def _tiles(scores: Evaluation, rows: str, is_held_out: bool) -> Element:
    shown, lead = measures(scores, is_held_out), lead_of(scores)
    names = {name: None for name in (lead, *_TILES) if name in shown and shown[name].text != "-"}
    if "recall" not in shown:
        names.pop("precision", None)
    tiles = []
    for name in names:
        heading, text, interval = shown[name]
        hints = interval, f"On {rows}" if name == lead else _MEANINGS.get(name)
        details = tag("dd", tag("b", text), (tag("div", hint) for hint in hints if hint))
        tiles.append(tag("div.tile.lead" if name == lead else "div.tile", tag("dt", heading), details))
    return tag("dl.tiles", tiles)


def _facts(outcome: Outcome, scores: Evaluation, wording: Wording) -> Element:
    entries = []
    for name, fact in {**method_facts(outcome.plan), **outcome_facts(outcome, scores)}.items():
        items = [reword(fact, wording)] if isinstance(fact, str) else fact
        more = f" and {len(items) - _MOST_ITEMS:,} more" if len(items) > _MOST_ITEMS else ""
        entries += [tag("dt", name), tag("dd", "; ".join(items[:_MOST_ITEMS]) + more)]
    return tag("dl.facts", entries)


def _on_deciding(findings: Findings, wording: Wording) -> Iterator[Element | None]:
    scores, outputs = findings.scored[1], findings.outputs
    if isinstance(scores, ClassificationEvaluation):
        yield calibration_card(scores, outputs[PROBABILITIES]) if PROBABILITIES in outputs else None
        yield trade_card(scores, wording)
    elif findings.model.bounds:
        some = slice(None, None, 1 + len(findings.rows) // _MOST_BOUNDED_ROWS)
        features = findings.model.predictor.fed(
            {FEATURES: findings.dataset.features, **findings.dataset.inputs}, findings.rows[some]
        )
        yield interval_card(
            findings.model, features, findings.truth[some], outputs[PREDICTION][some], findings.are_own_rows
        )


def _explained(findings: Findings) -> Iterator[Element]:
    """Wide tables and photos would take longer than their training, so they are left to `explain`."""
    schema, outcome = findings.model.schema, findings.outcome
    if findings.image or not 1 < schema.feature_count <= _MOST_EXPLAINED_COLUMNS:
        return
    data = findings.dataset, findings.rows, findings.truth
    found = explain_table(schema, findings.model.predictor, *data, None, _PREDICTIONS_TO_EXPLAIN)
    is_seen = (
        outcome
        and findings.are_own_rows
        and (outcome.members or outcome.plan.folds or not outcome.validation)
    )
    yield from explanation_cards(
        found,
        _ON_SEEN_ROWS * bool(is_seen),
    )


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
    return card("First layer's filters", f"The weights of its {which}. {key}", tag("div.filters", images))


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
