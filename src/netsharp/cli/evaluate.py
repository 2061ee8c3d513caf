"""netsharp evaluate"""

from pathlib import Path

from netsharp.cli.paths import for_model, read_and_report
from netsharp.cli.scores import score_table, show_classes
from netsharp.cli.terminal import results, show_json, show_notes
from netsharp.data import Columns
from netsharp.model import ClassificationEvaluation, load


def run_evaluate(
    model_path: Path, data: Path, wanted: Columns, decimal_mark: str | None, threads: int | None, json: bool
) -> None:
    model = load(model_path, threads)
    show_notes(model.notes, model_path.name)
    dataset = read_and_report(data, for_model(wanted, model.schema), decimal_mark)
    scores = model.evaluate(dataset)
    show_notes(scores.notes, dataset.origin)
    if json:
        show_json(scores.to_dict())
        return
    console = results()
    console.print(score_table({"Score": scores}))
    if isinstance(scores, ClassificationEvaluation):
        console.line()
        show_classes(console, scores)
