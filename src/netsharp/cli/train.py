"""netsharp train"""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from netsharp.cli.paths import checked_model_output, read_and_report, read_net
from netsharp.cli.progress import train_in_view
from netsharp.cli.scores import show_outcome
from netsharp.cli.terminal import messages, plain, show_json, show_notes
from netsharp.data import Columns, Dataset
from netsharp.model import Evaluation
from netsharp.model.labels import known_class_numbers, regression_targets
from netsharp.training import Plan, Settings, TrainingResult


def settings_from(options: Mapping[str, Any]) -> Settings:
    """Options have the names of their settings. Those that the user left out keep the defaults."""
    given = {field.name: options.get(field.name) for field in fields(Settings)}
    return Settings(**{name: value for name, value in given.items() if value is not None})


def run_train(
    data: Path,
    output: Path,
    net: Path | None,
    test: Path | None,
    wanted: Columns,
    decimal_mark: str | None,
    settings: Settings,
    json: bool,
) -> None:
    target = checked_model_output(output, [data, net, test])
    script = read_net(net) if net else None
    dataset = read_and_report(data, wanted, decimal_mark)
    test_set = read_and_report(test, _test_columns(wanted, dataset), decimal_mark) if test else None

    result = train_in_view(dataset, script, settings, partial(_check_labels, test_set) if test_set else None)
    result.model.save(target)
    messages().print(plain(f"Saved {output}, with the weights of epoch {result.best_epoch}"))

    scores = result.model.evaluate(test_set) if test_set else None
    if scores and test_set:
        show_notes(scores.notes, test_set.origin)
    if json:
        show_json(_as_json(result, scores, output))
    else:
        show_outcome(result, scores)


def _test_columns(wanted: Columns, dataset: Dataset) -> Columns:
    # Columns that are matched by name need no options, and the test file may lack the ignored ones.
    by_position = dataset.feature_names is None or dataset.label_name is None
    return replace(
        wanted if by_position else Columns(),
        model_label=dataset.label_name,
        model_features=dataset.feature_names,
        model_width=dataset.features.shape[1],
    )


def _check_labels(test_set: Dataset, plan: Plan) -> None:
    """Refuse before training what scoring would refuse after it."""
    if plan.task == "regress":
        regression_targets(test_set)
    else:
        known_class_numbers(test_set, list(plan.class_counts))


def _as_json(result: TrainingResult, test: Evaluation | None, output: Path) -> dict[str, Any]:
    return {
        "model": str(output),
        "task": result.plan.task,
        "parameters": result.plan.network.parameter_count,
        "best_epoch": result.best_epoch,
        "verdict": result.verdict.kind,
        "training": result.training.to_dict(),
        **({"validation": result.validation.to_dict()} if result.validation else {}),
        **({"test": test.to_dict()} if test else {}),
        "history": [asdict(epoch) for epoch in result.history],
    }
