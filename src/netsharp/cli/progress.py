"""What the user sees during training: what was understood, then how far it has come."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from netsharp.cli.columns import show_columns
from netsharp.cli.photos import DecodingBar, describe_photos
from netsharp.cli.terminal import messages, show_diagnostic, show_facts, show_notes
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.learners import Learner, train_classic
from netsharp.training import Epoch, Observer, Outcome, Outline, Plan, Settings, train
from netsharp.training.designers import Net
from netsharp.views.events import EventLog
from netsharp.views.facts import method_facts
from netsharp.views.measures import epoch_scores
from netsharp.wording import counted, quoted, shortened

MOST_CLASSES_LISTED = 12
NOT_CONVERGED = "the solver did not converge, so a better model may exist; a lower --C makes that easier"
# Without a terminal, quick epochs are thinned out to this many lines, and slow ones never are.
MOST_LINES = 20
SECONDS_BETWEEN_LINES = 5


def train_in_view(
    dataset: Dataset | Photos,
    learner: Net | tuple[Learner, ...],
    settings: Settings,
    validation: Dataset | Photos | None = None,
    check_plan: Callable[[Outline], None] | None = None,
    log: Path | None = None,
) -> Outcome:
    show_columns(dataset)
    with ExitStack() as stack:
        observer: Observer = stack.enter_context(closing(_Display(dataset, check_plan)))
        if log:
            # Ranks resume unasked, and a run that should have been asked to is about to be refused.
            goes_on = settings.resume or (settings.checkpoint and Path(settings.checkpoint).exists())
            file = stack.enter_context(log.open("a" if goes_on else "w", encoding="utf-8"))
            observer = EventLog(file, observer)
        if not isinstance(learner, tuple):
            return train(dataset, learner, settings, observer, validation=validation)
        result = train_classic(dataset, learner, settings, observer, validation=validation)
    if not result.fitted.converged:
        show_diagnostic(f"warning: {NOT_CONVERGED}")
    return result


class _Display:
    _plan: Plan

    def __init__(self, dataset: Dataset | Photos, check_plan: Callable[[Outline], None] | None) -> None:
        self._dataset, self._check_plan = dataset, check_plan
        self._console, self._decoding = messages(), DecodingBar()
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=20),
            TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            TextColumn("{task.fields[scores]}"),
            console=self._console,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("Compiling", total=None, scores="")
        self._last_line_at = time.monotonic()

    def decoded(self, done: int, total: int) -> None:
        self._decoding(done, total)

    def planned(self, plan: Outline) -> None:
        if isinstance(plan, Plan):
            self._plan = plan
            for warning in plan.warnings:
                show_diagnostic(f"{warning}\n")
        else:
            self._bar.update(self._task, description="Fitting")
            self._bar.live.transient = True
        show_facts(self._console, {**data_facts(self._dataset, plan), **method_facts(plan)})
        show_notes(plan.notes)
        if self._check_plan:
            self._check_plan(plan)
        self._console.line()
        if self._console.is_interactive:
            self._bar.start()

    def progressed(self, epoch: int, rows_done: int) -> None:
        rows = self._plan.training_rows
        done, total = (epoch - 1) * rows + rows_done, self._plan.epochs * rows
        self._bar.update(self._task, description=self._heading(epoch), completed=done, total=total)

    def epoch_finished(self, epoch: Epoch) -> None:
        scores = epoch_scores(epoch, self._plan.task)
        self._bar.update(self._task, scores=scores)

        epochs, now = self._plan.epochs, time.monotonic()
        is_due = epoch.epoch in (1, epochs) or epoch.epoch % math.ceil(epochs / MOST_LINES) == 0
        if not self._console.is_interactive and (is_due or now - self._last_line_at > SECONDS_BETWEEN_LINES):
            self._console.print(f"{self._heading(epoch.epoch)}  {scores}")
            self._last_line_at = now

    def close(self) -> None:
        self._decoding.close()
        if self._bar.live.is_started:
            self._bar.stop()

    def _heading(self, epoch: int) -> str:
        return f"Epoch {epoch:>{len(str(self._plan.epochs))}}/{self._plan.epochs}"


def _describe(dataset: Dataset) -> str:
    label = f", label {quoted(dataset.label_name)}" if dataset.label_name else ""
    features = counted(dataset.features.shape[1], "feature")
    return f"{dataset.origin}: {counted(dataset.rows, 'row')}, {features}{label}"


def data_facts(dataset: Dataset | Photos, plan: Outline) -> dict[str, str | list[str]]:
    reason = f", because {plan.task_reason} (see --task)" if plan.task_reason else ""
    return {
        "Data": describe_photos(dataset) if isinstance(dataset, Photos) else _describe(dataset),
        "Task": f"{plan.task}{reason}",
        **({"Classes": _classes(plan)} if plan.class_counts else {}),
    }


def _classes(plan: Outline) -> list[str]:
    listed = islice(plan.class_counts.items(), MOST_CLASSES_LISTED)
    items = [f"{shortened(str(label))} ({counted(rows, 'row')})" for label, rows in listed]
    others = len(plan.class_counts) - MOST_CLASSES_LISTED
    return [*items, f"and {others:,} more"] if others > 0 else items
