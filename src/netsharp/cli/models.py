"""`netsharp evaluate`, `netsharp info` and `netsharp export`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from netsharp.api.models import READY_MADE, info, load
from netsharp.api.outputs import checked_extra, checked_output
from netsharp.cli import terminal
from netsharp.cli.bars import DecodingBar
from netsharp.cli.scores import show_classes, show_scores, text_table
from netsharp.cli.terminal import (
    messages,
    plain,
    results,
    show,
    show_facts,
    show_json,
    show_notes,
    warnings_as_notes,
)
from netsharp.data import columns_for
from netsharp.model import ClassificationEvaluation
from netsharp.model.export import check_export_name
from netsharp.model.far_values import FarValues
from netsharp.views.measures import byte_size
from netsharp.views.models import column_rows, model_facts


def run_evaluate(model_path: Path, data: Path, options: Mapping[str, Any], json: bool) -> None:
    report = options["report"] and checked_extra("report", options["report"], [model_path, data])
    model = load(model_path, options["threads"], device=options["device"])
    show_notes(model.notes, model_path.name)
    if model.schema.image:
        with closing(DecodingBar()) as bar:
            dataset = model.read(data, columns_for(options), bar)
    else:
        with messages().status(plain(f"Reading {data.name}"), spinner="line"):
            dataset = model.read(data, columns_for(options))
    show_notes(dataset.notes, dataset.origin)
    scores = model.evaluate(dataset)
    show_notes((*scores.notes, *FarValues(model.schema).add(dataset.features).notes), dataset.origin)
    if report:
        from netsharp.views.report import Findings, write_report

        findings = Findings.of_scoring(model, dataset, {"score": scores})
        write_report(report, findings, model_path.name, f"Scored on {dataset.origin}", terminal.wording)
        messages().print(plain(f"Wrote {report}, which shows some rows of the data"))
    if json:
        show_json(scores.to_dict())
        return
    console = results()
    show_scores(console, {"score": scores})
    if isinstance(scores, ClassificationEvaluation):
        console.line()
        show_classes(console, scores)


def run_info(model_path: Path | None, weights: Path | None, json: bool) -> None:
    model, console = load(model_path, weights=weights) if model_path else None, results()
    if json:
        show_json(info(model))
    elif model:
        show_facts(console, model_facts(model))
        if rows := column_rows(model.schema):
            console.line()
            show(console, text_table(rows, justify="left"))
        show_notes(model.notes)
    else:
        for ready in READY_MADE:
            facts = {"Size": byte_size(ready.bytes), "Licence": ready.licence, "Weights": ready.weights}
            show_facts(console, {ready.name: ready.purpose, **facts})
        console.print(
            f"\nGive the name in the place of a model: netsharp predict {READY_MADE[0].name} photo.jpg"
        )


def run_export(model_path: Path, output: Path, target: str | None, weights: Path | None) -> None:
    check_export_name(output, target)
    file = checked_output(output, [model_path])
    model = load(model_path, weights=weights)
    with warnings_as_notes():
        for line in model.export(file, target):
            messages().print(plain(line))
