"""Everything that is decided before the first step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Label, Schema
from netsharp.model.inputs import as_dataset, require_finite
from netsharp.model.scaling import Scaling
from netsharp.model.script_file import stated_schema
from netsharp.training.objectives import Objective, objective_for
from netsharp.training.presets import PRESET_SCRIPT, with_preset
from netsharp.training.recipe import Recipe, choose_recipe
from netsharp.training.reports import Plan
from netsharp.training.scaling import learn_scaling
from netsharp.training.scripts import DEFAULT_SCRIPT, Net, script_for
from netsharp.training.settings import Settings
from netsharp.training.split import TOO_FEW_ROWS, split_rows
from netsharp.training.statistics import column_ranges
from netsharp.training.targets import Targets, choose_task, encode_targets, in_order_of, row_weights
from netsharp.training.updates import Updates, choose_updates
from netsharp.wording import show_some


@dataclass(frozen=True, eq=False)
class Preparation:
    plan: Plan
    settings: Settings
    """With the task, and with what a preset or the script's own weights imply."""
    schema: Schema
    features: Array
    targets: Targets
    row_weights: Array | None
    training_rows: Array
    validation_rows: Array
    objective: Objective
    scaling: Scaling
    recipe: Recipe
    updates: Updates


def prepare(
    dataset: Dataset,
    net: Net,
    settings: Settings,
    sample_weight: Any,
    classes: Sequence[Label] | None,
    split_rng: np.random.Generator,
    scaling_rng: np.random.Generator,
) -> Preparation:
    script = script_for(net, PRESET_SCRIPT if settings.preset else DEFAULT_SCRIPT)
    if not dataset.rows:
        raise NetsharpError(f"{dataset.origin} has no rows to train on")
    stated = stated_schema(script)
    task, reason = choose_task(dataset, settings.task, script, stated)
    if stated:
        dataset = as_dataset(dataset, schema=stated)
        classes = in_order_of(stated, dataset) if stated.classes and not stated.classes_assumed else classes
    targets = encode_targets(dataset, task, classes)
    features, width = dataset.features, dataset.features.shape[1]
    schema = Schema(task, width, targets.classes, dataset.feature_names, dataset.label_name)
    fitted = script.fit(**schema.sizes)
    network, is_trained = fitted.network, not fitted.network.missing_weights
    if is_trained and settings.init_diameter:
        raise NetsharpError("init_diameter has no effect, since the script gives all its weights")
    if fitted.fixes_features:
        settings = replace(settings, normalizer=settings.normalizer or "none")
    settings = with_preset(replace(settings, task=task))
    normalizer = settings.normalizer or "auto"

    weights = row_weights(targets, settings, sample_weight)
    usable = np.arange(dataset.rows) if weights is None else np.flatnonzero(weights)
    strata = targets.values if targets.classes else None
    training_rows, validation_rows = split_rows(usable.astype(np.int32), strata, settings.held_out, split_rng)
    ranges = _checked_ranges(dataset, training_rows, settings.threads)
    objective = objective_for(network, targets, training_rows, not (is_trained or settings.preset))
    scaling = learn_scaling(features, training_rows, ranges, scaling_rng, normalizer, fitted.images)
    # Weights that were made for raw values are as small as those are large, and so must their steps be.
    feature_size = max(1.0, np.abs(ranges).max()) if fitted.fixes_features and normalizer == "none" else 1.0
    recipe = choose_recipe(settings, network, len(training_rows), feature_size, objective.target_size)
    plan = Plan(
        task=task,
        task_reason=reason,
        class_counts=_class_counts(targets),
        training_rows=len(training_rows),
        validation_rows=len(validation_rows),
        network=network,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        optimizer=settings.chosen_optimizer,
        learning_rate=recipe.learning_rate,
        normalizer=normalizer,
        notes=objective.notes,
        warnings=tuple(map(str, fitted.warnings)),
    )
    return Preparation(
        plan=replace(plan, notes=(*plan.notes, *_notes(plan, settings, scaling))),
        settings=settings,
        schema=schema,
        features=features,
        targets=targets,
        row_weights=weights,
        training_rows=training_rows,
        validation_rows=validation_rows,
        objective=objective,
        scaling=scaling,
        recipe=recipe,
        updates=choose_updates(settings, recipe, network.roles),
    )


def _checked_ranges(dataset: Dataset, training_rows: Array, threads: int | None) -> tuple[Array, Array]:
    """The columns' ranges on the training rows. They show any NaN, which saves a pass over the data."""
    features = dataset.features
    ranges = column_ranges(features, training_rows, threads)
    is_finite = np.isfinite(ranges).all()
    if len(training_rows) < dataset.rows and features.dtype != np.uint8:
        others = np.delete(np.arange(dataset.rows), training_rows)
        is_finite &= np.isfinite(column_ranges(features, others, threads)).all()
    if not is_finite:
        require_finite(features, dataset.feature_names, features)
    return ranges


def _class_counts(targets: Targets) -> dict[Label, int]:
    if not targets.classes:
        return {}
    counts = np.bincount(targets.values, minlength=len(targets.classes))
    return dict(zip(targets.classes, counts.tolist(), strict=True))


def _notes(plan: Plan, settings: Settings, scaling: Scaling) -> list[str]:
    notes = []
    if settings.held_out and not plan.validation_rows:
        notes.append(TOO_FEW_ROWS)
    lonely = [label for label, count in plan.class_counts.items() if count == 1]
    if lonely:
        notes.append(f"classes with a single row can hardly be learned: {show_some(lonely)}")
    if not scaling.factor.any():
        notes.append("every feature is the same on all training rows, so there is nothing to learn from")
    return notes
