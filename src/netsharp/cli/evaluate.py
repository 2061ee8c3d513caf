"""netsharp evaluate"""

from pathlib import Path

from netsharp.cli.paths import read_and_report
from netsharp.cli.photos import photos_to_evaluate, takes_photos
from netsharp.cli.reporting import checked_extra, report_scoring
from netsharp.cli.scores import score_table, show_classes
from netsharp.cli.terminal import results, show_json, show_notes
from netsharp.data import Columns
from netsharp.loading import load
from netsharp.model import ClassificationEvaluation
from netsharp.model.far_values import FarValues
from netsharp.model.inputs import for_model
from netsharp.options import CPU


def run_evaluate(
    model_path: Path,
    data: Path,
    wanted: Columns,
    threads: int | None,
    json: bool,
    report: Path | None,
    device: str = CPU,
) -> None:
    report = checked_extra("--report", report, [model_path, data])
    model = load(model_path, threads, device=device)
    show_notes(model.notes, model_path.name)
    if takes_photos(model, [data]):
        dataset = photos_to_evaluate(model, data, wanted)
    else:
        dataset = read_and_report(data, for_model(wanted, model.schema))
    scores = model.evaluate(dataset)
    show_notes((*scores.notes, *FarValues(model.schema).add(dataset.features).notes), dataset.origin)
    if report:
        report_scoring(report, model_path.name, model, dataset, scores)
    if json:
        show_json(scores.to_dict())
        return
    console = results()
    console.print(score_table({"Score": scores}))
    if isinstance(scores, ClassificationEvaluation):
        console.line()
        show_classes(console, scores)
