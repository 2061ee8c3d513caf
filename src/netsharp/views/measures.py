"""Scores and other numbers as text, and the rows of the tables that every interface lays out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netsharp.errors import Message, Option
from netsharp.graph.network import Network
from netsharp.model import ClassificationEvaluation, Evaluation
from netsharp.options import Task
from netsharp.wording import shortened, show_some

if TYPE_CHECKING:  # scoring a model needs none of training
    from netsharp.training import Epoch

MOST_CLASSES_SHOWN = 26
WEAKEST_HEADINGS = ("Class", "Rows", "Recall", "Most often taken for")
_NARROW = 0.01
INTERVAL_HEADING = "95% interval"
METRIC_NAMES = {"accuracy": "accuracy", "balanced-accuracy": "balanced accuracy", "log-loss": "log loss"}
METRIC_NAMES |= {name: name.upper() for name in ("f1", "auc", "pr-auc", "rmse", "mae")}


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{min(share, 0.9999) if share < 1 else share:.2%}"  # one mistake must not round to 100%


def number(value: float) -> str:
    """A number with four significant digits, or whole if it is large."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"


def brief(value: float) -> str:
    """A number without the trailing zeros that `number` keeps so that columns line up."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def byte_size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def spelled_measure(measure: str, value: float | None, is_rough: bool = False) -> str:
    if value is None:
        return "-"
    if measure in ("rmse", "mae"):
        return number(value)
    if measure.replace("-", "_") in ("log_loss", "auc", "pr_auc", "f1", "r2"):
        return f"{value:.{3 if is_rough else 4}f}"
    return f"{value:.1%}" if is_rough else percent(value)


def _spelled_interval(measure: str, ends: Sequence[float]) -> str:
    is_rough = not ends or ends[1] - ends[0] > _NARROW
    return " to ".join(spelled_measure(measure, x, is_rough) for x in ends)


class Measure(NamedTuple):
    heading: str
    text: str
    interval: str = ""


def measures(scores: Evaluation, is_held_out: bool = True, rarest: int | None = None) -> dict[str, Measure]:
    """Each measure as text, by its name. Of many classes, the `rarest` may get figures of its own."""

    def shown(name: str, heading: str, source: Evaluation = scores) -> Measure:
        text, ends = spelled_measure(name, source.value(name)), is_held_out and source.intervals.get(name)
        return Measure(heading, text, _spelled_interval(name, ends or ()))

    found = {"rows": Measure("Rows", f"{scores.rows:,}")}
    if not isinstance(scores, ClassificationEvaluation):
        found |= {
            "rmse": shown("rmse", "RMSE"),
            "baseline": Measure("RMSE of the mean alone", number(scores.baseline)),
        }
        return found | {"mae": shown("mae", "MAE"), "r2": shown("r2", "R squared")}
    found |= {
        "accuracy": shown("accuracy", "Accuracy"),
        "baseline": Measure("Commonest class alone", percent(scores.baseline)),
    }
    headings = {"balanced_accuracy": "Balanced accuracy", "log_loss": "Log loss"}
    if scores.positive is not None:
        of = f" of {show_some([scores.classes[scores.positive]])}"
        headings |= {
            "auc": "AUC",
            "pr_auc": "PR-AUC",
            "recall": f"Recall{of}",
            "precision": f"Precision{of}",
            "f1": f"F1{of}",
        }
    else:
        headings |= {"precision": "Mean precision", "f1": "Mean F1"}
    found |= {name: shown(name, heading) for name, heading in headings.items()}
    if rarest is not None:
        own, of = scores.of_class(rarest), f" of {show_some([scores.classes[rarest]])}"
        found |= {f"rarest {x}": shown(x, x.capitalize() + of, own) for x in ("recall", "precision")}
    return found


def lead_of(scores: Evaluation) -> str:
    """The name of the measure to go by."""
    return scores.metric.replace("-", "_")


def score_table(scores: Mapping[str, Evaluation]) -> list[list[str]]:
    """A row of headings and then a row for each measure. Held-out scores have two columns each."""
    rarest, columns = _rarest(next(iter(scores.values()))), list[list[str]]()
    for name, evaluation in scores.items():
        found = measures(evaluation, name != "training", rarest).values()
        columns += [] if columns else [["", *(x.heading for x in found)]]
        columns.append([name.capitalize(), *(x.text for x in found)])
        columns += [[INTERVAL_HEADING, *(x.interval for x in found)]] * (name != "training")
    return list(map(list, zip(*columns, strict=True)))


def _rarest(scores: Evaluation) -> int | None:
    """Of many classes, the rarest, if it has under half of an even share."""
    if not isinstance(scores, ClassificationEvaluation) or len(scores.classes) == 2:
        return None
    counts = scores.confusion.sum(1)
    rarest = int(np.where(counts > 0, counts, np.inf).argmin())
    return rarest if 2 * counts[rarest] < counts.mean() else None


def on_metric(scores: Evaluation) -> str:
    """Which measure is gone by, and why."""
    name = METRIC_NAMES[scores.metric]
    if scores.metric == scores.asked_metric:
        return name
    is_rare = isinstance(scores, ClassificationEvaluation) and scores.has_rare_class
    return Message(
        name, ", since a class is rare" if is_rare else ", by default", " (see ", Option("metric"), ")"
    )


def weakest_classes(scores: ClassificationEvaluation) -> Iterator[tuple[str, ...]]:
    """The rows under `WEAKEST_HEADINGS`, with the lowest recall first."""
    ranked = sorted(enumerate(scores.recall), key=lambda pair: math.inf if pair[1] is None else pair[1])
    for true, recall in ranked[:MOST_CLASSES_SHOWN]:
        mistakes = scores.confusion[true].copy()
        rows, mistakes[true] = mistakes.sum(), 0
        rival = f"{shortened(str(scores.classes[mistakes.argmax()]))} ({mistakes.max():,})"
        yield (
            shortened(str(scores.classes[true])),
            f"{rows:,}",
            percent(recall),
            rival if mistakes.any() else "",
        )


def layer_table(network: Network) -> list[list[str]]:
    """A row of headings, a row for each layer, and a row of totals."""
    rows = [["Layer", "Shape", "Nodes", "Parameters", "Multiply-adds", "Function", "From"]]
    for layer in network.layers:
        costs = [f"{x:,}" if layer.activation else "" for x in (layer.parameters, layer.multiply_adds)]
        sizes = [str(list(layer.shape)), f"{layer.nodes:,}", *costs]
        rows.append([layer.name, *sizes, layer.activation or "input", ", ".join(layer.sources)])
    return [*rows, ["Total", "", "", f"{network.parameter_count:,}", f"{network.multiply_adds:,}", "", ""]]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table as lines of plain text, with its first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]


def epoch_scores(epoch: "Epoch", task: Task) -> str:
    loss = f"loss {epoch.loss:#.4g}"
    if (score := epoch.validation_score) is None:
        return loss
    measure = f"accuracy {percent(score)}" if task == "classify" else f"RMSE {number(score)}"
    return f"{loss}  validation {measure}"
