"""Scores and other numbers as text, and the rows of the tables that every interface lays out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from netsharp.graph.network import Network
from netsharp.model import ClassificationEvaluation, Evaluation
from netsharp.options import Task
from netsharp.wording import shortened

if TYPE_CHECKING:  # scoring a model needs none of training
    from netsharp.training import Epoch

MOST_CLASSES_SHOWN = 26
WEAKEST_HEADINGS = ("Class", "Rows", "Recall", "Most often taken for")
HEADLINES = ("Accuracy", "RMSE")
BASELINES = ("Commonest class alone", "RMSE of the mean alone")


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


def measures(scores: Evaluation) -> dict[str, str]:
    """Each measure as text, by its heading. The main one comes after the rows, and then its baseline."""
    shown = {"Rows": f"{scores.rows:,}"}
    if not isinstance(scores, ClassificationEvaluation):
        return shown | {
            "RMSE": number(scores.rmse),
            "RMSE of the mean alone": number(scores.baseline),
            "MAE": number(scores.mae),
            "R squared": f"{scores.r2:.4f}",
        }
    shown |= {
        "Accuracy": percent(scores.accuracy),
        "Commonest class alone": percent(scores.baseline),
        "Log loss": "-" if scores.log_loss is None else f"{scores.log_loss:.4f}",
    }
    if len(scores.classes) == 2:
        shown["AUC"] = "-" if scores.auc is None else f"{scores.auc:.4f}"
    return shown


def score_table(scores: Mapping[str, Evaluation]) -> list[list[str]]:
    """A row of headings and then a row for each measure, with a column for each set of scores."""
    columns = [measures(evaluation) for evaluation in scores.values()]
    return [["", *map(str.capitalize, scores)], *([name, *(x[name] for x in columns)] for name in columns[0])]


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
