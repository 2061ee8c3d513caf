"""`netsharp explain`, which prints and plots in text what a model goes by."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from netsharp.api.explanation import run_explanation
from netsharp.cli.printer import Printer
from netsharp.cli.scores import text_table
from netsharp.cli.terminal import plain, results, show, show_json
from netsharp.model.explanation import Effect, Explanation
from netsharp.views.explanations import (
    MOST_COLUMNS_SHOWN,
    on_effects,
    on_importance,
    spelled_answer,
    spelled_loss,
    spelled_values,
)
from netsharp.wording import shortened

_BAR_WIDTH, _MOST_EFFECTS, _MOST_VALUES = 30, 3, 9


def run_explain(model: Path, data: Path, options: Mapping[str, Any], json: bool) -> None:
    found, console = run_explanation(model, data, None, options, Printer()), results()
    if json:
        return show_json(found.to_dict())
    if isinstance(found, Explanation):
        _show_importance(console, found)
    else:
        rows = zip(found.files, map(str, found.predictions), found.regions, strict=True)
        show(console, text_table([["Photo", "Prediction", "Looked most at"], *rows], justify="left"))
    if not options["report"]:
        console.print("\nFor pictures, add --report FILE.html")
    return None


def _show_importance(console: Console, found: Explanation) -> None:
    listed, most = list(found.importance.items())[:MOST_COLUMNS_SHOWN], max(found.importance.values())
    rows = [
        [shortened(name), spelled_loss(found.metric, x, found.margins[name]), _bar(console, x, 0, most)]
        for name, x in listed
    ]
    console.print(plain(on_importance(found)), end="\n\n")
    _show_bars(console, [["Column", "Loss", ""], *rows])
    if len(listed) < len(found.importance):
        console.print(f"\nThat is {len(listed)} of {len(found.importance):,} columns. --json gives them all.")
    if found.effects:
        console.line()
        console.print(plain(on_effects(found.schema)))
    for name, effect in list(found.effects.items())[:_MOST_EFFECTS]:
        console.line()
        _show_bars(console, _effect_rows(console, found, name, effect))


def _effect_rows(console: Console, found: Explanation, name: str, effect: Effect) -> list[list[str]]:
    """The bar is of the first answer, which moves most."""
    first, *_ = answers = list(effect.answers.values())
    low = 0 if found.schema.classes and not found.schema.has_scores else min(first, default=0)
    rows = [
        [
            value,
            *(spelled_answer(found.schema, x[at]) for x in answers),
            _bar(console, first[at], low, max(first)),
        ]
        for at, value in enumerate(spelled_values(effect))
    ]
    return [
        [shortened(name), *map(shortened, effect.answers), ""],
        *rows[:: 1 + len(rows) // (_MOST_VALUES + 1)],
    ]


def _show_bars(console: Console, rows: list[list[str]]) -> None:
    table = text_table(rows)
    table.columns[-1].justify = "left"
    show(console, table)


def _bar(console: Console, value: float, low: float, high: float) -> str:
    length = round(_BAR_WIDTH * (value - low) / (high - low)) if high > low else 0
    return ("#" if console.options.ascii_only else "█") * length
