"""Scores as tables in the terminal."""

from collections.abc import Collection, Mapping, Sequence

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from netsharp.cli.terminal import new_table, plain, show
from netsharp.model import ClassificationEvaluation, Evaluation
from netsharp.views.measures import (
    INTERVAL_HEADING,
    MOST_CLASSES_SHOWN,
    WEAKEST_HEADINGS,
    lead_of,
    measures,
    percent,
    score_table,
    weakest_classes,
)
from netsharp.wording import shortened


def text_table(
    rows: Sequence[Sequence[str]], bold: Collection[str] = (), justify: JustifyMethod = "right"
) -> Table:
    """A table whose first row holds the headings. `bold` lists rows by their first cell."""
    table = new_table(*rows[0])
    for column, heading in zip(table.columns[1:], rows[0][1:], strict=True):
        column.justify, column.style = justify, "dim" if heading == INTERVAL_HEADING else ""
    for row in rows[1:]:
        table.add_row(*map(plain, row), style="bold" if row[0] in bold else None)
    return table


def show_scores(console: Console, scores: Mapping[str, Evaluation]) -> None:
    last = list(scores.values())[-1]
    show(console, text_table(score_table(scores), bold=[measures(last, False)[lead_of(last)].heading]))


def show_classes(console: Console, scores: ClassificationEvaluation) -> None:
    """Show the confusion matrix if it fits, and otherwise the classes that most need attention."""
    count = len(scores.classes)
    if count <= MOST_CLASSES_SHOWN:
        matrix = _confusion_matrix(scores)
        if console.measure(matrix, options=console.options.update_width(10_000)).maximum <= console.width:
            console.print("Each line is a true class, and each column a predicted one.\n")
            console.print(matrix)
            return
    which = f"The {MOST_CLASSES_SHOWN} weakest of {count:,}" if count > MOST_CLASSES_SHOWN else "The"
    console.print(f"{which} classes, lowest recall first. --json gives the whole confusion matrix.\n")
    table = text_table([WEAKEST_HEADINGS, *weakest_classes(scores)])
    table.columns[-1].justify = "left"
    show(console, table)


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
