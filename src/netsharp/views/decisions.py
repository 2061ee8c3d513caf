"""The cards that help to act on a model: precision against recall, calibration, and intervals."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

import numpy as np

from netsharp.errors import Message, Option, Wording, reword
from netsharp.graph import Array
from netsharp.model import ClassificationEvaluation, Model
from netsharp.model.estimates import Estimate
from netsharp.model.labels import UNKNOWN
from netsharp.views.charts import graph, side_by_side
from netsharp.views.markup import table, tag
from netsharp.views.measures import brief
from netsharp.views.page import card
from netsharp.wording import show_some

_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_EDGES, _FEWEST_IN_A_BIN = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97), 15
_LEVELS = (0.5, 0.8, 0.9, 0.95)
_MOST_POINTS = 200


def trade_card(scores: ClassificationEvaluation, wording: Wording) -> Element | None:
    if not (ranking := scores.ranking) or scores.positive is None:
        return None
    name, count = show_some([scores.classes[scores.positive]]), len(ranking.positives)

    def points(thresholds: Array) -> list[tuple[float, float]]:
        found, alarms = ranking.counts_from(thresholds)
        return [
            (x / count, x / (x + y)) for x, y in zip(found.tolist(), alarms.tolist(), strict=True) if x + y
        ]

    curve = points(
        np.unique(np.quantile(ranking.positives, np.linspace(0, 1, _MOST_POINTS), method="nearest"))
    )
    own = points(np.array([scores.threshold], np.float32)) if scores.threshold else []
    chart = graph("Precision", "Recall", {name: curve}, shares=(True, True), dots=own, is_whole=True)
    hint = (
        f"Recall is the share of {name} that is found, and precision the share of its alarms that are true."
    )
    if not scores.threshold:
        return card("Precision against recall", hint, chart)
    thresholds, lines = np.unique(np.array([*_THRESHOLDS, scores.threshold], np.float32)), []
    for threshold, found, alarms in zip(thresholds, *ranking.counts_from(thresholds), strict=True):
        precision = f"{found / (found + alarms):.0%}" if found + alarms else "-"
        texts = [
            f"{threshold:g}",
            f"{found:,}",
            f"{count - found:,}",
            f"{alarms:,}",
            f"{found / count:.0%}",
            precision,
        ]
        lines.append([tag("b", x) if threshold == np.float32(scores.threshold) else x for x in texts])
    listed = table(
        ["Threshold", "Found", "Missed", "False alarms", "Recall", "Precision"], lines, "Thresholds"
    )
    advice = Message(" The dot is the model's threshold, which ", Option("threshold"), " sets.")
    hint += reword(advice, wording)
    if scores.confusion[:, scores.positive].sum() != sum(
        ranking.counts_from(np.array(scores.threshold, np.float32))
    ):
        hint += " It was chosen on these rows, so the scores give each row a threshold chosen without it."
    return card(
        "Precision against recall",
        hint,
        side_by_side(chart, tag("div", listed, style="flex:1 1 280px;min-width:0")),
        is_wide=True,
    )


def calibration_card(scores: ClassificationEvaluation, probabilities: Array) -> Element | None:
    """Of two classes it is about the positive one, and of more about the likeliest."""
    known = scores.truth != UNKNOWN
    about = probabilities.argmax(1) if scores.positive is None else np.full(scores.rows, scores.positive)
    said, happened = probabilities[np.arange(scores.rows), about][known], (scores.truth == about)[known]
    order, ends = said.argsort(), [0]
    for end in said[order].searchsorted(_EDGES).tolist():
        ends += [end] * (min(end - ends[-1], len(said) - end) >= _FEWEST_IN_A_BIN)
    if len(said) < _FEWEST_IN_A_BIN:
        return None
    bins = np.split(order, ends[1:])
    dots = [(float(said[rows].mean()), float(happened[rows].mean())) for rows in bins]
    ranges = [Estimate.of_mean(happened[rows], len(rows)).interval(None) for rows in bins]
    what = "its likeliest class" if scores.positive is None else show_some([scores.classes[scores.positive]])
    hint = f"Rows are grouped by the probability of {what}. It holds where a bar meets the dashed line."
    chart = graph("How often it was so", "Probability given", {}, (True, True), dots, ranges, is_whole=True)
    return card("Can the probabilities be trusted?", hint, chart)


def interval_card(
    model: Model, fed: Mapping[str, Array], truth: Array, predicted: Array, is_own: bool
) -> Element | None:
    """`is_own` says that the intervals were set by these same rows."""
    if not model.bounds:
        return None
    lines = []
    for level in (level for level in _LEVELS if level <= model.bounds.highest_level):
        lower, upper = model.bounds.around(predicted, fed, level, model.predictor.label_origin)
        widths = np.quantile(upper - lower, [0.1, 0.5, 0.9]).tolist()
        lines.append(
            [f"{level:.0%}", f"{np.mean((lower <= truth) & (truth <= upper)):.1%}", *map(brief, widths)]
        )
    hint = "How often the true value lies between a prediction's bounds, and how far apart those are."
    hint += " These rows also set the bounds, so other rows are the real test." * is_own
    headings = ["Level", "Inside", "Narrow", "Usual", "Wide"]
    return card("Prediction intervals", hint, table(headings, lines, "Prediction intervals"))
