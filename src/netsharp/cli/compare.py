"""netsharp compare"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from netsharp.cli.columns import show_columns
from netsharp.cli.paths import checked_model_output, read_and_report
from netsharp.cli.photos import photos_to_train
from netsharp.cli.progress import NOT_CONVERGED, data_facts
from netsharp.cli.terminal import (
    messages,
    new_table,
    plain,
    results,
    show_facts,
    show_json,
    show_notes,
    warnings_as_notes,
)
from netsharp.cli.train import read_like
from netsharp.data import Columns, Dataset
from netsharp.data.photos import Photos, holds_photos
from netsharp.errors import NetsharpError
from netsharp.learners.catalogue import catalogue
from netsharp.learners.comparison import Comparison, Entry, Skipped
from netsharp.training import Settings
from netsharp.training.problem.categories import stored_text
from netsharp.views.facts import describe_scaling
from netsharp.views.measures import BASELINES, measures
from netsharp.wording import counted

_SHOWN = ("Accuracy", "Log loss", "AUC", "RMSE", "MAE", "R squared")


def run_compare(
    path: Path,
    output: Path | None,
    test_path: Path | None,
    wanted: Columns,
    settings: Settings,
    k: int | None,
    cost: float | None,
    most_seconds: float,
    json: bool,
) -> None:
    target, learners = output and checked_model_output(output, [path, test_path]), catalogue(k, cost)
    if test_path and (wanted.split_by or settings.validation_fraction is not None):
        option = "--split-by" if wanted.split_by else "--validation-fraction"
        raise NetsharpError(f"--test gives the rows to score on, so {option} doesn't apply")
    data, test = _read(path, test_path, wanted, settings, output)
    comparison, console = Comparison(data, test, settings), messages()
    outline = comparison.outline
    show_columns(data)
    scored = f"{test.rows:,} of {test.origin}" if test else f"{outline.validation_rows:,}"
    split = f"{counted(outline.training_rows, 'row')} to train on, {scored} to score on" + (
        f": {outline.split}" if outline.split else ""
    )
    show_facts(
        console,
        {**data_facts(data, outline), "Split": split, "Scaling": describe_scaling(outline.normalizer)},
    )
    show_notes(outline.notes)

    with console.status("Training", spinner="line") as status:
        outcomes = list(
            comparison.entries(learners, most_seconds, lambda name: status.update(f"Training {name}"))
        )
    entries = sorted(
        (entry for entry in outcomes if isinstance(entry, Entry)), key=lambda entry: entry.merit, reverse=True
    )
    skipped = {entry.name: entry.reason for entry in outcomes if isinstance(entry, Skipped)}
    show_notes(f"skipped {name}: {reason}" for name, reason in skipped.items())
    show_notes(f"{entry.name}: {NOT_CONVERGED}" for entry in entries if not entry.converged)
    if not entries:
        raise NetsharpError(f"no learner could be trained on {data.origin}")
    best = entries[0]
    show_notes(best.scores.notes)
    if target:
        with warnings_as_notes():
            best.model.save(target)
            console.print(plain(f"Saved {output}, the {best.name} model"))
        show_facts(console, stored_text(best.model.schema))
    if json:
        saved = {"model": str(output)} if output else {}
        show_json(
            {
                "task": outline.task,
                "best": best.name,
                "ranked_by": "auc" if best.is_ranked_by_auc else "score",
                **saved,
                "learners": list(map(_as_json, entries)),
                "skipped": skipped,
            }
        )
    else:
        _show(entries)


def _read(
    path: Path, test: Path | None, wanted: Columns, settings: Settings, output: Path | None
) -> tuple[Dataset | Photos, Dataset | Photos | None]:
    if holds_photos(path):
        return photos_to_train(path, test, wanted, output)
    dataset = read_and_report(path, replace(wanted, label_names_classes=settings.task == "classify"))
    return dataset, read_and_report(test, read_like(dataset, wanted, settings)) if test else None


def _as_json(entry: Entry) -> dict[str, Any]:
    scores = {
        name: value for name, value in entry.scores.to_dict().items() if not isinstance(value, list | dict)
    }
    times = {"fit_seconds": entry.fit_seconds, "predict_seconds": entry.predict_seconds}
    return {
        "learner": entry.name,
        "score": entry.scores.score,
        **scores,
        **times,
        "bytes": entry.size,
        "converged": entry.converged,
    }


def _show(entries: list[Entry]) -> None:
    known = measures(entries[0].scores)
    shown = [name for name in _SHOWN if name in known]
    table = new_table("Learner", *shown, "Fit time", "Predict time", "Size")
    for entry in entries:
        scores, times = measures(entry.scores), map(_duration, (entry.fit_seconds, entry.predict_seconds))
        table.add_row(
            entry.name,
            *(scores[name] for name in shown),
            *times,
            _size(entry.size),
            style="bold" if entry is entries[0] else None,
        )
    console = results()
    console.line()
    console.print(table)
    console.line()
    baseline = next(f"{name}: {known[name]}" for name in BASELINES if name in known)
    order = "One class is rare, so the order is by AUC. " * entries[0].is_ranked_by_auc
    console.print(f"{order}{baseline}. Predict times are for all {known['Rows']} rows.")


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
