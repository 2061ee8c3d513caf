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
from netsharp.options import EVALUATE_OPTIONS, FilePath, Request, picked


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
    dataset = dataset_of(model, data, y, options, listener, labelled=True)
    scores, notes = scored(model, dataset)
    listener.noted(notes, dataset.origin)
    if report:
        from netsharp.views.findings import Findings
        from netsharp.views.report import write_report

        findings = Findings.of_scoring(model, dataset, {"score": scores})
        write_report(
            Path(report), findings, title_for(given, report), f"Scored on {dataset.origin}", listener.wording
        )
        listener.wrote(f"Wrote {report}, which shows some rows of the data")
    return scores


def dataset_of(
    model: Model, data: Any, y: Any, options: Mapping[str, Any], listener: Listener, labelled: bool
) -> Dataset:
    """Reads all of the data for the model, by those of the options that say how."""
    if not is_path(data) or y is not None:
        reading = {name: value for name, value in options.items() if name not in ("report", "metric")}
        return model.dataset(data, y, labelled=labelled, **reading)
    if model.schema.image:
        with listener.decoding() as progress:
            dataset = model.read(Path(data), columns_for(options, labelled), progress)
    else:
        with listener.reading(data):
            dataset = model.read(Path(data), columns_for(options, labelled))
    listener.noted(dataset.notes, dataset.origin)
    return dataset


def title_for(model: Any, report: FilePath) -> str:
    return Path(model).name if is_path(model) else Path(report).stem


def scored(model: Model, dataset: Dataset) -> tuple[Evaluation, tuple[str, ...]]:
    """The scores, and notes on what may have lowered them."""
    scores = model.evaluate(dataset)
    return scores, (*scores.notes, *FarValues(model.schema).add(dataset.features).notes)
