"""The commands that open a model and print the outcome: `evaluate`, `info`, `export` and `import`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netsharp.api.evaluation import run_evaluation
from netsharp.api.models import READY_MADE, info, load
from netsharp.api.outputs import checked_model_output, checked_output
from netsharp.cli.printer import Printer
from netsharp.cli.scores import show_classes, show_scores, text_table
from netsharp.cli.terminal import results, say, show, show_facts, show_json, show_notes
from netsharp.model import ClassificationEvaluation
from netsharp.model.export import check_export_name
from netsharp.model.file import is_from_torch, is_onnx, tree_format
from netsharp.views.measures import byte_size
from netsharp.views.models import column_rows, model_facts, what_it_gives, what_it_takes


def run_evaluate(model: Path, data: Path, options: Mapping[str, Any], json: bool) -> None:
    scores = run_evaluation(model, data, None, options, Printer())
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


def run_export(
    model_path: Path, output: Path, target: str | None, options: Mapping[str, Any], max_length: int | None
) -> None:
    check_export_name(output, target)
    file = checked_output(output, [model_path])
    model = load(model_path, weights=options["weights"], sizes=options["sizes"])
    model = model if options["interval"] is None else model.with_interval(options["interval"])
    for line in model.export(file, target, max_length):
        say(line)


def run_import(old: Path, output: Path, node: str | None, options: Mapping[str, Any]) -> None:
    from netsharp.api.cntk_models import WHOLE_NUMBER, import_model

    target = checked_model_output(output, [old, options["mean"], options["labels"]])
    chosen = int(node) if node and WHOLE_NUMBER.fullmatch(node) else node
    is_known = is_from_torch(old) or is_onnx(old) or tree_format(old)
    model = load(old, output=chosen, **options) if is_known else import_model(old, chosen, options)
    model.save(target)
    show_notes(model.notes, old.name)
    say(f"Wrote {output}. It takes {what_it_takes(model.schema)}, and gives {what_it_gives(model.schema)}")
