"""What there is to say of data and of a plan, as text that any interface can lay out."""

from itertools import islice

from netsharp.backends.ragged import Ragged
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import Message, Option
from netsharp.graph import Array
from netsharp.model import Evaluation
from netsharp.training import Outcome, Outline, Plan
from netsharp.training.recipes.design import Facts
from netsharp.views.measures import on_metric
from netsharp.wording import counted, quoted, shortened

_MOST_CLASSES_LISTED = 12


def data_facts(data: Dataset | Photos, plan: Outline) -> Facts:
    """What the data and the task were taken for, by heading."""
    reason = Message(f", because {plan.task_reason} (see ", Option("task"), ")") if plan.task_reason else ""
    facts: Facts = {"Data": _describe(data), "Task": Message(plan.task, reason)}
    listed = islice(plan.class_counts.items(), _MOST_CLASSES_LISTED)
    classes = [f"{shortened(str(label))} ({counted(rows, 'row')})" for label, rows in listed]
    if others := len(plan.class_counts) - len(classes):
        classes.append(f"and {others:,} more")
    return {**facts, "Classes": classes} if classes else facts


def _describe(data: Dataset | Photos) -> str:
    if isinstance(data, Dataset):
        label = f", label {quoted(data.label_name)}" if data.label_name else ""
        content = counted(data.features.shape[1], "feature")
        if data.tensors:
            content = (
                _describe_series(*data.tensors.values())
                if data.is_series
                else ", ".join(map(str, data.specs))
            )
        return f"{data.origin}: {counted(data.rows, 'row')}, {content}{label}"
    height, width = data.typical_size
    splits = "".join(f"; {x.rows:,} in its {role} folder" for role, x in sorted(data.splits.items())[::-1])
    return f"{data.origin}: {counted(data.rows, 'photo')}, typically {width} x {height}{splits}"


def _describe_series(series: Array | Ragged) -> str:
    if isinstance(series, Ragged):
        steps = f"{series.lengths.min():,} to {series.lengths.max():,} steps"
        return f"{steps} of {counted(series.shape[2], 'channel')}"
    return f"each {series.shape[1]:,} x {series.shape[2]:,}"


def method_facts(plan: Outline) -> Facts:
    """The learner and the settings that were chosen for it, by heading."""
    split = split_fact(plan, "to pick the epoch" if plan.folds else "to validate")
    if not isinstance(plan, Plan):
        scaling = describe_scaling(plan.normalizer)
        return {"Learner": plan.description, **plan.facts, "Split": split, "Scaling": scaling}
    epochs = counted(plan.epochs, "epoch")
    rate = f", learning rate {plan.learning_rate:g}" if plan.learning_rate else ""
    training = f"{epochs} of {plan.optimizer}, batch size {plan.batch_size:,}{rate}"
    if not (plan.epochs or plan.validation_rows or plan.folds):
        split = f"{counted(plan.training_rows, 'row')} to train on, each validated as if it had been left out"
    return {
        **({"Learner": plan.description} if plan.member else {}),
        "Network": f"{plan.member or plan.description}, {counted(plan.network.parameter_count, 'parameter')}",
        **plan.facts,
        "Split": split,
        "Scaling": plan.normalizer,
        "Training": training if plan.epochs else "the head is solved by ridge regression, with no epochs",
    }


def blend_facts(outcome: Outcome) -> Facts:
    """The members that a blend kept."""
    shares = (f"{name} {share:.0%}" for name, share in outcome.members.items())
    return {"Blend": ", ".join(shares)} if outcome.members else {}


def outcome_facts(outcome: Outcome, scores: Evaluation) -> Facts:
    """What training found out, and the measure that these scores are read by."""
    decision = outcome.model.schema.decision
    text = {"Text": outcome.plan.facts["Text"]} if "Text" in outcome.plan.facts else {}
    return {
        **text,
        **blend_facts(outcome),
        "Metric": on_metric(scores),
        **({"Answer": decision} if decision else {}),
    }


def split_fact(plan: Outline, purpose: str) -> str:
    held_out = f", {plan.validation_rows:,} {purpose}" if plan.validation_rows or not plan.folds else ""
    folds = f", cross-validated in {counted(plan.folds, 'fold')}" if plan.folds else ""
    how = f": {plan.split}" if plan.split else ""
    return f"{counted(plan.training_rows, 'row')} to train on{held_out}{folds}{how}"


def describe_scaling(normalizer: str) -> str:
    """Spell out a classic learner's scaling, since the estimator of the same name would not scale."""
    if normalizer == "none":
        return "none"
    return f"{normalizer}: the numbers are scaled to a common size, inside the model"
