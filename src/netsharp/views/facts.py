"""What there is to say of data, of a plan and of results, as text that any interface can lay out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import Message, Option
from netsharp.learners.comparison import Entry
from netsharp.training import Outline, Plan
from netsharp.training.recipes.design import Facts
from netsharp.views.markup import as_html, tag
from netsharp.views.measures import BASELINES, byte_size, measures
from netsharp.wording import counted, printable, quoted, shortened

_MOST_CLASSES_LISTED = 12
_RANKED_MEASURES = ("Accuracy", "Log loss", "AUC", "RMSE", "MAE", "R squared")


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
        return (
            f"{data.origin}: {counted(data.rows, 'row')}, {counted(data.features.shape[1], 'feature')}{label}"
        )
    height, width = data.typical_size
    splits = "".join(f"; {x.rows:,} in its {role} folder" for role, x in sorted(data.splits.items())[::-1])
    return f"{data.origin}: {counted(data.rows, 'photo')}, typically {width} x {height}{splits}"


def method_facts(plan: Outline) -> Facts:
    """The learner and the settings that were chosen for it, by heading."""
    split = split_fact(plan, f"{plan.validation_rows:,} to validate")
    if not isinstance(plan, Plan):
        scaling = describe_scaling(plan.normalizer)
        return {"Learner": plan.description, **plan.facts, "Split": split, "Scaling": scaling}
    epochs = counted(plan.epochs, "epoch")
    rate = f", learning rate {plan.learning_rate:g}" if plan.learning_rate else ""
    return {
        "Network": f"{plan.description}, {counted(plan.network.parameter_count, 'parameter')}",
        **plan.facts,
        "Split": split,
        "Scaling": plan.normalizer,
        "Training": f"{epochs} of {plan.optimizer}, batch size {plan.batch_size:,}{rate}",
    }


def split_fact(plan: Outline, held_out: str) -> str:
    how = f": {plan.split}" if plan.split else ""
    return f"{counted(plan.training_rows, 'row')} to train on, {held_out}{how}"


def describe_scaling(normalizer: str) -> str:
    """Spell out a classic learner's scaling, since the estimator of the same name would not scale."""
    if normalizer == "none":
        return "none"
    return f"{normalizer}: the numbers are scaled to a common size, inside the model"


@dataclass(frozen=True)
class Summary:
    """A table of results, with a title above it, and a conclusion and notes below."""

    title: str
    rows: Sequence[Sequence[str]]
    """The first holds the headings, and the first cell of each names it."""
    conclusion: str
    notes: Sequence[str]

    def as_text(self) -> str:
        first, *widths = (max(map(len, column)) for column in zip(*self.rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in self.rows]
        return "\n".join(map(printable, [self.title, "", *lines, "", *self._sentences]))

    def as_html(self) -> str:
        head = tag("thead", tag("tr", (tag("th", heading) for heading in self.rows[0])))
        body = (tag("tr", tag("th", name), (tag("td", x) for x in cells)) for name, *cells in self.rows[1:])
        table = tag("table", head, tag("tbody", body))
        return as_html(
            tag("div", tag("p", tag("b", self.title)), table, (tag("p", x) for x in self._sentences))
        )

    @property
    def _sentences(self) -> list[str]:
        return [self.conclusion, *(f"Note: {note}" for note in self.notes)]


def ranking_summary(ranking: Sequence[Entry], notes: Sequence[str]) -> Summary:
    best = measures(ranking[0].scores)
    shown = [name for name in _RANKED_MEASURES if name in best]
    rows = [["Learner", *shown, "Fit time", "Predict time", "Size"]]
    for entry in ranking:
        scores, times = measures(entry.scores), map(_duration, (entry.fit_seconds, entry.predict_seconds))
        rows.append([entry.name, *(scores[name] for name in shown), *times, byte_size(entry.size)])
    baseline = next(f"{name}: {best[name]}" for name in BASELINES if name in best)
    order = "One class is rare, so the order is by AUC. " * ranking[0].is_ranked_by_auc
    conclusion = f"{order}{baseline}. Predict times are for all {best['Rows']} rows."
    return Summary(
        f"The best of {counted(len(ranking), 'learner')} is {ranking[0].name}", rows, conclusion, notes
    )


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
