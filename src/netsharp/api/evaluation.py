"""`ns.evaluate`: a model's scores on data with known answers, and the report of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netsharp.api.interface import Listener, is_path, takes_options
from netsharp.api.models import opened
from netsharp.api.outputs import checked_extra
from netsharp.data import Dataset, columns_for
from netsharp.model import Evaluation, Model
from netsharp.model.far_values import FarValues
from netsharp.options import EVALUATE_OPTIONS, Request, picked


@takes_options(EVALUATE_OPTIONS)
def evaluate(model: Any, data: Any, y: Any = None, **options: Any) -> Evaluation:
    """Score a model as `netsharp evaluate` does. It is `Model.evaluate` with the option of a report.

    `model` is a model, its file, a fitted estimator, or what `train` or `compare` returned.
    """
    return run_evaluation(model, data, y, options, Listener())


def run_evaluation(
    given: Any, data: Any, y: Any, options: Mapping[str, Any], listener: Listener
) -> Evaluation:
    """Do the work of `evaluate`."""
    wanted = picked(Request, options).report
    report = wanted and checked_extra("report", wanted, [given, data])
    model = opened(given, options, listener).for_scoring()
    if is_path(data) and y is None:
        if model.schema.image:
            with listener.decoding() as progress:
                dataset = model.read(Path(data), columns_for(options), progress)
        else:
            with listener.reading(data):
                dataset = model.read(Path(data), columns_for(options))
        listener.noted(dataset.notes, dataset.origin)
    else:
        reading = {name: value for name, value in options.items() if name != "report"}
        dataset = model.dataset(data, y, labelled=True, **reading)
    scores, notes = scored(model, dataset)
    listener.noted(notes, dataset.origin)
    if report:
        from netsharp.views.report import Findings, write_report

        findings = Findings.of_scoring(model, dataset, {"score": scores})
        title = Path(given).name if is_path(given) else Path(report).stem
        write_report(Path(report), findings, title, f"Scored on {dataset.origin}", listener.wording)
        listener.wrote(f"Wrote {report}, which shows some rows of the data")
    return scores


def scored(model: Model, dataset: Dataset) -> tuple[Evaluation, tuple[str, ...]]:
    """The scores, and notes on what may have lowered them."""
    scores = model.evaluate(dataset)
    return scores, (*scores.notes, *FarValues(model.schema).add(dataset.features).notes)
