"""`ns.explain`: what a model goes by, and the page that shows it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netsharp.api.evaluation import dataset_of, title_for
from netsharp.api.interface import Listener, takes_options
from netsharp.api.models import opened
from netsharp.api.outputs import checked_extra
from netsharp.files import write_whole
from netsharp.model.explanation import Explanation, PhotoExplanation
from netsharp.model.reasons import require_explainable
from netsharp.options import EXPLAIN_HELP, EXPLAIN_OPTIONS, Request, picked


@takes_options(EXPLAIN_OPTIONS, EXPLAIN_HELP)
def explain(model: Any, data: Any, y: Any = None, **options: Any) -> Explanation | PhotoExplanation:
    """Explain a model as `netsharp explain` does. It is `Model.explain` with the option of a report.

    `model` is a model, its file, a fitted estimator, or what `train` or `compare` returned.
    """
    return run_explanation(model, data, y, options, Listener())


def run_explanation(
    given: Any, data: Any, y: Any, options: Mapping[str, Any], listener: Listener
) -> Explanation | PhotoExplanation:
    """Do the work of `explain`."""
    wanted = picked(Request, options).report
    report = wanted and checked_extra("report", wanted, [given, data])
    model = opened(given, options, listener)
    require_explainable(model.schema)
    dataset = dataset_of(model, data, y, options, listener, labelled=not model.schema.image)
    with listener.busy("Explaining"):
        found = model.explain(dataset, metric=options.get("metric"))
    if report:
        from netsharp.views.explanations import explanation_cards
        from netsharp.views.page import page

        content = page(title_for(given, report), f"Explained on {dataset.origin}", explanation_cards(found))
        write_whole(Path(report), [content.encode()])
        listener.wrote(f"Wrote {report}" + ", which shows some of the photos" * bool(model.schema.image))
    return found
