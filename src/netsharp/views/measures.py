"""Scores and other numbers as text."""

import math
from collections.abc import Iterator

from netsharp.model import ClassificationEvaluation, Evaluation, Task
from netsharp.training import Epoch
from netsharp.wording import shortened

MOST_CLASSES_SHOWN = 26
WEAKEST_HEADINGS = ("Class", "Rows", "Recall", "Most often taken for")
HEADLINES = ("Accuracy", "RMSE")
BASELINES = ("Commonest class alone", "RMSE of the mean alone")


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{min(share, 0.9999) if share < 1 else share:.2%}"  # one mistake must not round to 100%


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"


def brief(value: float) -> str:
    """Without the zeros that `number` keeps for a table's columns to line up."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def measures(scores: Evaluation) -> dict[str, str]:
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


def weakest_classes(scores: ClassificationEvaluation) -> Iterator[tuple[str, ...]]:
    """Lowest recall first."""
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


def epoch_scores(epoch: Epoch, task: Task) -> str:
    loss = f"loss {epoch.loss:#.4g}"
    if (score := epoch.validation_score) is None:
        return loss
    measure = f"accuracy {percent(score)}" if task == "classify" else f"RMSE {number(score)}"
    return f"{loss}  validation {measure}"
