"""Scores as tables."""

from collections.abc import Mapping

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from netsharp.cli.terminal import new_table, plain, results, show
from netsharp.model import ClassificationEvaluation, Evaluation
from netsharp.training import Outcome
from netsharp.views.measures import HEADLINES, measures, percent
from netsharp.wording import shortened

MOST_CLASSES_SHOWN = 26


def score_table(evaluations: Mapping[str, Evaluation]) -> Table:
    """A column for each set of rows."""
    columns = [measures(evaluation) for evaluation in evaluations.values()]
    table = new_table("", *evaluations)
    for name in columns[0]:
        style = "bold" if name in HEADLINES else None
        table.add_row(name, *(column[name] for column in columns), style=style)
    return table


def show_outcome(result: Outcome, test: Evaluation | None) -> None:
    evaluations = {"Training": result.training, "Validation": result.validation, "Test": test}
    console = results()
    console.line()
    console.print(score_table({name: scores for name, scores in evaluations.items() if scores}))
    console.line()
    console.print(plain(result.verdict, "green" if result.verdict.kind == "good" else "yellow"))


def show_classes(console: Console, scores: ClassificationEvaluation) -> None:
    """The confusion matrix where it fits, and else the classes that most need attention."""
    count = len(scores.classes)
    if count <= MOST_CLASSES_SHOWN:
        matrix = _confusion_matrix(scores)
        if console.measure(matrix, options=console.options.update_width(10_000)).maximum <= console.width:
            console.print("Each line is a true class, and each column a predicted one.\n")
            console.print(matrix)
            return
    which = f"The {MOST_CLASSES_SHOWN} weakest of {count:,}" if count > MOST_CLASSES_SHOWN else "The"
    console.print(f"{which} classes, lowest recall first. --json gives the whole confusion matrix.\n")
    show(console, _weakest_classes(scores))


def _confusion_matrix(scores: ClassificationEvaluation) -> Table:
    names = [shortened(str(label)) for label in scores.classes]
    table = new_table("Class", *names, "Recall")
    table.padding = (0, 0, 0, 1)
    for true, (name, counts, recall) in enumerate(zip(names, scores.confusion, scores.recall, strict=True)):
        cells = [
            Text(str(count), "bold green" if predicted == true and count else "" if count else "dim")
            for predicted, count in enumerate(counts)
        ]
        table.add_row(plain(name, "bold"), *cells, percent(recall))
    return table


def _weakest_classes(scores: ClassificationEvaluation) -> Table:
    table = new_table("Class", "Rows", "Recall")
    table.add_column("Most often taken for", overflow="fold")
    ranked = sorted(enumerate(scores.recall), key=lambda pair: np.inf if pair[1] is None else pair[1])
    for true, recall in ranked[:MOST_CLASSES_SHOWN]:
        mistakes = scores.confusion[true].copy()
        rows, mistakes[true] = mistakes.sum(), 0
        rival = f"{shortened(str(scores.classes[mistakes.argmax()]))} ({mistakes.max():,})"
        name = shortened(str(scores.classes[true]))
        table.add_row(plain(name), f"{rows:,}", percent(recall), plain(rival if mistakes.any() else ""))
    return table
