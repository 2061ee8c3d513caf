"""`netsharp train` and `netsharp compare`, which print what the API's functions of those names do."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.api.results import Result
from netsharp.api.training import checkpoint_beside, run_comparison, run_training
from netsharp.cli.progress import TrainingPrinter
from netsharp.cli.ranks import launched
from netsharp.cli.scores import show_scores, text_table
from netsharp.cli.terminal import messages, plain, results, show, show_facts, show_json, show_notes
from netsharp.learners.fit import ClassicResult
from netsharp.learners.linear import LinearSvm
from netsharp.options import Settings
from netsharp.ranks import RankLost
from netsharp.training.problem.categories import stored_text
from netsharp.views.facts import outcome_facts
from netsharp.views.measures import number
from netsharp.wording import quoted, shortened

_MOST_INPUTS_SHOWN, _MOST_CLASSES_SHOWN, _MOST_CATEGORIES_SHOWN = 60, 10, 12


def run_train(data: Path, output: Path, options: Mapping[str, Any], json: bool) -> None:
    net = options["net"]
    with launched(Settings(device=options["device"], threads=options["threads"])) as own, _stoppable(output):
        chosen = {"output": output, "ranks": own.ranks, "device": own.device, "threads": own.threads}
        chosen["net"] = str(net) if net and not net.suffix else net  # it may be a built-in network's name
        result = run_training(data, None, {**options, **chosen}, TrainingPrinter())
        if json and own.ranks.is_first:
            show_json({"model": str(output), **result.to_dict()})
        elif own.ranks.is_first:
            show_result(result)


@contextmanager
def _stoppable(model: Path) -> Iterator[None]:
    """If the run is stopped, say where the work so far is."""
    advice = {model: "", checkpoint_beside(model): "; to go on, run the same command with --resume"}

    def written() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in advice if os.path.isfile(path)}  # noqa: PTH113

    before = written()
    try:
        yield
    except (KeyboardInterrupt, SystemExit, RankLost):
        show_notes(f"saved {path}{advice[path]}" for path, _ in written() - before)
        raise


def run_compare(data: Path, options: Mapping[str, Any], json: bool) -> None:
    result, output = run_comparison(data, None, options, TrainingPrinter()), options["output"]
    if output:
        show_facts(messages(), stored_text(result.model.schema))
    if json:
        show_json(result.to_dict() | ({"model": str(output)} if output else {}))
        return
    summary, console = result.summary(), results()
    console.line()
    show(console, text_table(summary.rows, bold=[result.best.name]))
    console.line()
    console.print(plain(summary.conclusion))


def show_result(result: Result) -> None:
    console, outcome = results(), result.outcome
    schema = result.model.schema
    if isinstance(outcome, ClassicResult) and not (schema.image or schema.takes_tensors):  # too many to read
        _show_coefficients(outcome)
    console.line()
    show_facts(console, outcome_facts(outcome, list(result.scores.values())[-1]))
    console.line()
    show_scores(console, result.scores)
    console.line()
    console.print(plain(result.verdict, "green" if result.verdict.kind == "good" else "yellow"))


def _show_coefficients(outcome: ClassicResult) -> None:
    if not outcome.coefficients:
        return
    (weights, intercepts), schema = outcome.coefficients, outcome.model.schema
    names, codes = outcome.encoding.input_names, outcome.encoding.expansion.codes
    strengths = np.abs(np.atleast_2d(outcome.fitted.details["coef"])).max(0)
    # Numbers come first, and then each column's commonest categories.
    shown = np.lexsort([-strengths, codes])[:_MOST_INPUTS_SHOWN]
    shown = np.sort(shown[codes[shown] < _MOST_CATEGORIES_SHOWN])
    outputs = [shortened(str(label)) for label in schema.classes or schema.target_names]
    rows = [["Input", *(outputs[:_MOST_CLASSES_SHOWN] if len(weights) > 1 else ["Coefficient"])]]
    for name, values in [("(intercept)", intercepts), *((names[at], weights[:, at]) for at in shown)]:
        rows.append([name, *map(_precisely, values[:_MOST_CLASSES_SHOWN])])

    console, kinds = results(), {column.kind for column in schema.columns or ()}
    units = " (a date counts in days since 1970)" * ("date" in kinds)
    units += " (a time counts in seconds)" * ("time" in kinds)
    console.line()
    console.print(plain(f"What one more unit of each input adds to {_what_is_summed(outcome)}{units}:"))
    console.line()
    show(console, text_table(rows))
    if len(shown) < len(names) or len(weights) > _MOST_CLASSES_SHOWN:
        which = f"That is {len(shown)} of {len(names):,} inputs. " * (len(shown) < len(names))
        console.print(f"\n{which}--json gives all the coefficients.")


def _what_is_summed(outcome: ClassicResult) -> str:
    schema = outcome.model.schema
    if not schema.classes:
        return quoted(schema.label_name) if schema.label_name else "the prediction"
    measure = "score" if isinstance(outcome.learner, LinearSvm) or len(schema.classes) > 2 else "log-odds"
    whose = quoted(str(schema.classes[1])) if len(schema.classes) == 2 else "each class"
    return f"the {measure} of {whose}"


def _precisely(value: float) -> str:
    return number(value) if abs(value) >= 1e5 else f"{value + 0:,.6g}"
