"""Makes the plan that the user is shown before the first step, with its notes on the data."""

from dataclasses import replace

import numpy as np

from netsharp.data.dataset import column_name
from netsharp.options import CPU, Label, Settings
from netsharp.training.checkpoint import Run
from netsharp.training.problem.categories import stored_text
from netsharp.training.problem.diagnostics import leak_notes
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.split import TOO_FEW_ROWS, describe_split
from netsharp.training.problem.targets import Targets
from netsharp.training.progress import Outline, Plan
from netsharp.training.recipes.design import Design, Facts
from netsharp.wording import counted, show_some


def plan_for(problem: Problem, design: Design) -> Plan:
    notes = (*design.notes, *design.objective.notes)
    return Plan(
        **vars(outline_of(problem, design.description, design.normalizer, notes, design.facts)),
        network=design.network,
        epochs=design.recipe.epochs,
        batch_size=design.recipe.batch_size,
        optimizer=design.optimizer,
        learning_rate=design.recipe.learning_rate,
        warnings=design.warnings,
    )


def with_circumstances(plan: Plan, settings: Settings, run: Run) -> Plan:
    """Add to the plan where the run takes place and from which step, if those are not the usual."""
    facts, notes, recipe = dict(plan.facts), plan.notes, run.recipe
    if settings.ranks.count > 1:
        facts["Ranks"] = f"{settings.ranks.count}, which share the rows of each batch"
    if settings.device != CPU:
        facts["Device"] = f"{settings.device}, through PyTorch"
    if run.steps_taken:
        epoch = len(run.history.epochs) + 1
        facts["Resuming"] = (
            f"in epoch {epoch:,}, after {run.steps_taken:,} of {counted(recipe.steps, 'step')}"
        )
    elif settings.resume:
        notes += (f"there is no checkpoint {settings.checkpoint}, so training starts from the beginning",)
    return replace(
        plan,
        facts=facts,
        notes=notes,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        learning_rate=recipe.learning_rate,
    )


def outline_of(
    problem: Problem,
    description: str = "",
    normalizer: str = "auto",
    notes: tuple[str, ...] = (),
    facts: Facts | None = None,
) -> Outline:
    """Describes a problem, with what a learner says of itself."""
    assert problem.schema.task
    class_counts = _class_counts(problem.targets)
    photo_notes = problem.dataset.notes if problem.dataset.image else ()  # they arise in decoding
    scored = np.concatenate([fold.scored_rows for fold in problem.folds] or [problem.validation_rows])
    return Outline(
        task=problem.schema.task,
        task_reason=problem.task_reason,
        class_counts=class_counts,
        training_rows=len(problem.training_rows),
        validation_rows=len(problem.validation_rows),
        split=describe_split(problem.dataset.split_key, scored, problem.copies, bool(problem.folds)),
        description=description,
        normalizer=normalizer,
        facts={**problem.facts, **(facts or {}), **stored_text(problem.schema)},
        notes=(*photo_notes, *notes, *_notes(problem, class_counts), *leak_notes(problem)),
        folds=len(problem.folds),
    )


def _class_counts(targets: Targets) -> dict[Label, int]:
    if not targets.classes:
        return {}
    counts = np.bincount(targets.values, minlength=len(targets.classes))
    return dict(zip(targets.classes, counts.tolist(), strict=True))


def _notes(problem: Problem, class_counts: dict[Label, int]) -> list[str]:
    notes = []
    is_wanted = problem.settings.held_out or problem.settings.folds
    if is_wanted and not (len(problem.validation_rows) or problem.folds):
        notes.append(TOO_FEW_ROWS)
    lonely = [label for label, count in class_counts.items() if count == 1]
    if lonely and not problem.is_partial:
        notes.append(f"classes with a single row can hardly be learned: {show_some(lonely)}")
    schema, ranges = problem.schema, problem.ranges
    notes += [
        f"the values of column {column_name(schema, position)} are too rare to learn from, so the model "
        "neither uses nor stores them"
        for position, column in enumerate(problem.dataset.columns or ())
        if column.kind == "category" and not column.categories
    ]
    is_constant = (ranges.low == ranges.high).all() and not ranges.gaps.any()
    if is_constant and not (problem.is_partial or schema.takes_tensors):
        notes.append("every feature is the same on all training rows, so there is nothing to learn from")
    return notes
