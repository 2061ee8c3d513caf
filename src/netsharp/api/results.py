"""What `train` and `compare` return."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from netsharp.api.outputs import checked_extra
from netsharp.data import Dataset
from netsharp.errors import Message, Wording
from netsharp.forking import cached_property
from netsharp.learners.comparison import Entry
from netsharp.learners.fit import ClassicResult
from netsharp.model import Evaluation, Model
from netsharp.options import FilePath, Metric, Task
from netsharp.training import Epoch, Outcome, TrainingResult
from netsharp.training.verdict import Verdict
from netsharp.views.facts import blend_facts
from netsharp.views.markup import as_html, table, tag
from netsharp.views.measures import (
    INTERVAL_HEADING,
    aligned,
    byte_size,
    lead_of,
    measures,
    on_metric,
    score_table,
)
from netsharp.wording import counted, printable, quoted

_RANKED_MEASURES = ("accuracy", "log_loss", "auc", "rmse", "mae", "r2")


class Summary(NamedTuple):
    """A table of results, whose first row holds the headings, with the sentences above and below it."""

    title: str
    rows: Sequence[Sequence[str]]
    conclusion: str
    notes: Sequence[str]


class _Summarised:
    """Shows as its summary, in a terminal and in a notebook."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, rows, conclusion, notes = self.summary()
        lines = [title, "", *aligned(rows), "", conclusion, *(f"Note: {note}" for note in notes)]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        title, (headings, *rows), conclusion, notes = self.summary()
        below = tag("p", conclusion), (tag("p", f"Note: {note}") for note in notes)
        return as_html(tag("div", tag("p", tag("b", title)), table(headings, rows, title), below))


@dataclass(frozen=True, eq=False, repr=False)
class Result(_Summarised):
    """A trained model and how well it does."""

    outcome: Outcome
    test: Evaluation | None
    """The scores on the test data, if there was any."""
    test_set: Dataset | None
    notes: tuple[str, ...]
    """What was decided or noticed on the way that the user should know, such as a column left out."""

    @property
    def model(self) -> Model:
        return self.outcome.model

    @property
    def task(self) -> Task:
        return self.outcome.plan.task

    @property
    def training(self) -> Evaluation:
        """The scores on the rows that the model was trained on."""
        return self.outcome.training

    @property
    def validation(self) -> Evaluation | None:
        """The scores on the validation rows, if there were any."""
        return self.outcome.validation

    @property
    def scores(self) -> dict[str, Evaluation]:
        """The scores under "training", "validation" and "test", leaving out any that have no rows."""
        scores = {"training": self.training, "validation": self.validation, "test": self.test}
        return {name: evaluation for name, evaluation in scores.items() if evaluation}

    @cached_property
    def verdict(self) -> Verdict:
        """What the scores show, in plain words."""
        return self.outcome.verdict_with(self.test, self.test_set)

    @property
    def history(self) -> tuple[Epoch, ...]:
        """A network's loss and validation score after each epoch. Other learners have none."""
        return self.outcome.history if isinstance(self.outcome, TrainingResult) else ()

    @property
    def best_epoch(self) -> int | None:
        """The epoch whose weights a network has, counted from 1."""
        return self.outcome.best_epoch if isinstance(self.outcome, TrainingResult) else None

    @property
    def members(self) -> dict[str, float]:
        """The share of each learner that a blend kept. Other models have none."""
        return dict(self.outcome.members)

    def report(self, path: FilePath, title: str | None = None, wording: Wording = str) -> None:
        """Write the results as one HTML page. It shows some rows of the data: those that did worst."""
        from netsharp.views.findings import Findings
        from netsharp.views.report import write_report

        findings = Findings.of_training(self.outcome, self.scores, self.verdict, self.test_set)
        tested = f", tested on {self.test_set.origin}" if self.test_set else ""
        subtitle = f"Trained on {self.outcome.problem.dataset.origin}{tested}"
        write_report(checked_extra("report", path, ()), findings, title or Path(path).stem, subtitle, wording)

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values, as `netsharp train --json` prints them."""
        outcome, verdict = self.outcome, self.verdict
        content: dict[str, Any] = {
            "task": self.task,
            "verdict": verdict.kind,
            "verdict_message": verdict.message,
        }
        content |= {"metric": list(self.scores.values())[-1].metric, "folds": outcome.plan.folds}
        scores = {name: evaluation.to_dict(name != "training") for name, evaluation in self.scores.items()}
        if isinstance(outcome, ClassicResult):
            return {**content, **scores, "converged": outcome.fitted.converged, **_coefficients(outcome)}
        assert isinstance(outcome, TrainingResult)
        return {
            **content,
            **scores,
            **({"members": self.members} if self.members else {}),
            "parameters": outcome.plan.network.parameter_count,
            "best_epoch": outcome.best_epoch,
            "history": [asdict(epoch) for epoch in outcome.history],
        }

    def summary(self) -> Summary:
        label = self.model.schema.label_name
        blend = blend_facts(self.outcome).get("Blend")
        what = f"a blend ({blend})" if blend else self.outcome.plan.description
        title = f"Trained {what}" + (f", to predict {quoted(label)}" if label else "")
        decision = f" It answers with {self.model.schema.decision}." if self.model.schema.decision else ""
        metric = f"Go by {on_metric(list(self.scores.values())[-1])}.{decision} "
        return Summary(title, score_table(self.scores), metric + self.verdict.message, self.notes)


def _coefficients(outcome: ClassicResult) -> dict[str, Any]:
    """A linear model's intercept and coefficients. Each is a number, or a list for several outputs."""
    if not outcome.coefficients:
        return {}
    weights, intercepts = outcome.coefficients
    outputs = 0 if len(weights) == 1 else slice(None)
    by_input = dict(zip(outcome.encoding.input_names, weights[outputs].T.tolist(), strict=True))
    return {"intercept": intercepts[outputs].tolist(), "coefficients": by_input}


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResult(_Summarised):
    """How every learner did on the same held-out rows."""

    task: Task
    ranking: tuple[Entry, ...]
    """Each learner's `name`, `model`, `scores` and times, the best first."""
    skipped: Mapping[str, str]
    """The reason for each learner that was not trained."""
    notes: tuple[str, ...]

    @property
    def best(self) -> Entry:
        return self.ranking[0]

    @property
    def metric(self) -> Metric:
        """What the ranking goes by."""
        return self.best.scores.metric

    @property
    def model(self) -> Model:
        """The model of the best learner."""
        return self.best.model

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values, as `netsharp compare --json` prints them."""
        return {
            "task": self.task,
            "best": self.best.name,
            "metric": self.metric,
            "ranked_by": "score" if self.metric in ("accuracy", "rmse") else lead_of(self.best.scores),
            "learners": [entry.to_dict() for entry in self.ranking],
            "skipped": dict(self.skipped),
        }

    def summary(self) -> Summary:
        best, lead = measures(self.best.scores), lead_of(self.best.scores)
        others = [name for name in _RANKED_MEASURES if name in best and name != lead]
        rows = [["Learner", best[lead].heading, INTERVAL_HEADING, *(best[x].heading for x in others)]]
        rows[0] += "Fit time", "Predict time", "Size"
        for entry in self.ranking:
            scores, times = measures(entry.scores), map(_duration, (entry.fit_seconds, entry.predict_seconds))
            texts = scores[lead].text, scores[lead].interval, *(scores[name].text for name in others)
            rows.append([entry.name, *texts, *times, byte_size(entry.size)])
        level = " or ".join(", ".join(x.name for x in self.ranking[1:] if x.is_level).rsplit(", ", 1))
        gap = f"These rows cannot tell {self.best.name} apart from {level}. " if level else ""
        gap = gap or f"{self.best.name} is ahead by more than luck. " * (len(self.ranking) > 1)
        baseline, count = f"{best['baseline'].heading}: {best['baseline'].text}", best["rows"].text
        rest = f". {gap}{baseline}. Predict times are for all {count} rows."
        conclusion = Message("The order is by ", on_metric(self.best.scores), rest)
        title = f"The best of {counted(len(self.ranking), 'learner')} is {self.best.name}"
        return Summary(title, rows, conclusion, (*self.notes, *skipping_notes(self.skipped)))


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def skipping_notes(skipped: Mapping[str, str]) -> list[str]:
    return [Message(f"skipped {name}: ", reason) for name, reason in skipped.items()]
