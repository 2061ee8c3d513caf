"""netsharp train"""

import os
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from netsharp.cli.coefficients import coefficients_as_json, show_coefficients
from netsharp.cli.launching import checkpoint_beside, stoppable
from netsharp.cli.paths import checked_model_output, read_and_report, read_net
from netsharp.cli.photos import decoded_in_view, photos_to_train, photos_to_validate
from netsharp.cli.progress import train_in_view
from netsharp.cli.reporting import checked_extra, report_training
from netsharp.cli.scores import show_outcome
from netsharp.cli.terminal import messages, plain, show_json, show_notes, warnings_as_notes
from netsharp.data import Columns, Dataset
from netsharp.data.kinds import NUMBER
from netsharp.data.photos import holds_photos
from netsharp.errors import NetsharpError
from netsharp.learners import ClassicResult, Learner
from netsharp.model import Evaluation, Schema
from netsharp.model.far_values import FarValues
from netsharp.model.inputs import as_earlier, for_model
from netsharp.model.labels import (
    as_number,
    distinct_labels,
    known_class_numbers,
    labels_of,
    regression_targets,
)
from netsharp.training import DivergenceError, Outcome, Outline, Settings, TrainingResult
from netsharp.training.checkpoint import resumed_schema
from netsharp.training.designers import PLAIN, Net, is_built_in
from netsharp.training.signals import HeldSignals


def settings_from(options: Mapping[str, Any]) -> Settings:
    """Options have the names of their settings. Those that the user left out keep the defaults."""
    given = {field.name: options.get(field.name) for field in fields(Settings)}
    return Settings(**{name: value for name, value in given.items() if value is not None})


def run_train(
    data: Path,
    output: Path,
    learner: Path | tuple[Learner, ...] | None,
    validation: Path | None,
    test: Path | None,
    wanted: Columns,
    settings: Settings,
    json: bool,
    report: Path | None,
    log: Path | None,
) -> None:
    """`learner` is a network's name or script, or the classic learners for the tasks."""
    net = learner if isinstance(learner, Path) else None
    target = (
        checked_model_output(output, [data, net, validation, test]) if settings.ranks.is_first else output
    )
    report, log = (
        checked_extra(option, path, [data, net, validation, test, output])
        if settings.ranks.is_first
        else None
        for option, path in (("--report", report), ("--log", log))
    )
    if validation and (wanted.split_by or settings.validation_fraction is not None):
        option = "--split-by" if wanted.split_by else "--validation-fraction"
        raise NetsharpError(f"--validation gives the rows to validate on, so {option} doesn't apply")
    if wanted.split_by and not settings.held_out:
        raise NetsharpError("--split-by chooses validation rows; set --validation-fraction above 0")
    design: Net | tuple[Learner, ...] = learner if isinstance(learner, tuple) else net and _network(net)
    if not isinstance(learner, tuple):
        settings = replace(settings, save_to=target)
    test_set = test_photos = None
    if holds_photos(data):
        photos, test_photos = photos_to_train(data, test, wanted, output)
        held_out = photos_to_validate(validation, wanted) if validation else None
        train = partial(train_in_view, photos, design, settings, held_out)
    else:
        reading = replace(wanted, label_names_classes=settings.task == "classify")
        earlier = resumed_schema(checkpoint_beside(output), settings.resume)
        dataset = read_and_report(data, as_earlier(reading, earlier))
        validation_set, test_set = (
            read_and_report(path, read_like(dataset, wanted, settings)) if path else None
            for path in (validation, test)
        )
        check = partial(_check_labels, test_set) if test_set else None
        train = partial(train_in_view, dataset, design, settings, validation_set, check)
    checkpoint, is_first = checkpoint_beside(output), settings.ranks.is_first
    try:
        with stoppable(output):
            result = train(log=log)
    except DivergenceError as error:
        if is_first:
            _rescue(error, output)
            checkpoint.unlink(missing_ok=True)  # resuming would diverge again
        raise
    if not is_first:
        return
    if isinstance(result, TrainingResult):
        messages().print(plain(f"Saved {output}, with the weights of epoch {result.best_epoch}"))
    else:
        with HeldSignals(is_wanted=True), warnings_as_notes():
            result.model.save(target)
            messages().print(plain(f"Saved {output}"))

    test_set = decoded_in_view(test_photos, result.model) if test_photos else test_set
    scores = result.model.evaluate(test_set) if test_set else None
    if scores and test_set:
        show_notes(
            (*scores.notes, *FarValues(result.model.schema).add(test_set.features).notes), test_set.origin
        )
    if report:
        report_training(report, output.name, result, test_set, scores)
    if json:
        show_json(_as_json(result, scores, test_set, output))
    else:
        show_coefficients(result)
        show_outcome(result, scores, test_set)


def _network(net: Path) -> Net:
    return str(net) if str(net) == PLAIN or is_built_in(str(net)) else read_net(net)


def _rescue(error: DivergenceError, output: Path) -> None:
    """Under a name of its own, since whatever is at -o may be the better model."""
    if error.model:
        names = (f"{output.stem}.diverged{f'-{n}' if n > 1 else ''}.netsharp" for n in count(1))
        path = next(path for path in map(output.with_name, names) if not os.path.lexists(path))
        error.model.save(path)
        error.add_note(f"saved {path}, with the weights from before that")


def read_like(dataset: Dataset, wanted: Columns, settings: Settings) -> Columns:
    """For a second file, which is read as the model will read it."""
    labels, width = labels_of(dataset), dataset.features.shape[1]
    are_words = labels.dtype.kind in "OU" and settings.task != "regress"
    spellings = distinct_labels(labels)[0] if are_words or dataset.labels_are_classes else []
    are_classes = dataset.labels_are_classes or any(as_number(label) is None for label in spellings)
    schema = Schema(
        "classify" if spellings else "regress",
        width,
        tuple(spellings) if are_classes else (),
        dataset.feature_names,
        dataset.label_name,
        columns=dataset.columns or (NUMBER,) * width,
        source=dataset.source,
    )
    # The second file may lack the columns that options name; the first one's layout stands in for them.
    return for_model(replace(wanted, label=None, other_labels=(), ignore=(), kinds=(), split_by=None), schema)


def _check_labels(test_set: Dataset, plan: Outline) -> None:
    """Refuse before training what scoring would refuse after it."""
    if plan.task == "regress":
        regression_targets(test_set)
    else:
        known_class_numbers(test_set, list(plan.class_counts))


def _as_json(
    result: Outcome, test: Evaluation | None, test_set: Dataset | None, output: Path
) -> dict[str, Any]:
    verdict = result.verdict_with(test, test_set)
    content = {
        "model": str(output),
        "task": result.plan.task,
        "verdict": verdict.kind,
        "verdict_message": verdict.message,
        "training": result.training.to_dict(),
        **({"validation": result.validation.to_dict()} if result.validation else {}),
        **({"test": test.to_dict()} if test else {}),
    }
    if not isinstance(result, TrainingResult):
        assert isinstance(result, ClassicResult)
        return {**content, "converged": result.fitted.converged, **coefficients_as_json(result)}
    return {
        **content,
        "parameters": result.plan.network.parameter_count,
        "best_epoch": result.best_epoch,
        "history": [asdict(epoch) for epoch in result.history],
    }
