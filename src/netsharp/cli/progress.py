"""What the user sees during training: what was understood, then how far it has come."""

import math
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from dataclasses import replace

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from netsharp.cli.printer import CountingBar, Printer
from netsharp.cli.terminal import messages, plain, show, show_diagnostic, show_facts, show_notes
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.training import Epoch, Observer, Outline, Plan
from netsharp.views.columns import summarise, telling_columns
from netsharp.views.facts import data_facts, describe_scaling, method_facts, split_fact
from netsharp.views.measures import epoch_scores
from netsharp.wording import shortened

# Without a terminal, quick epochs are thinned out to this many lines, and slow ones never are.
MOST_LINES = 20
SECONDS_BETWEEN_LINES = 5


class TrainingPrinter(Printer):
    """Also prints the columns, the plan and the epochs of `train` or `compare`."""

    def planned(self, notes: Iterable[str]) -> None:
        """The observer of training has printed these, above its bar."""

    def training(self, data: Dataset | Photos) -> AbstractContextManager[Observer]:
        _show_columns(data)
        return closing(_Display(data))

    def comparing(self, data: Dataset | Photos, test: Dataset | Photos | None, outline: Outline) -> None:
        _show_columns(data)
        shown = replace(outline, validation_rows=test.rows) if test else outline
        split = split_fact(shown, f"of {test.origin} to score on" if test else "to score on")
        scaling = describe_scaling(outline.normalizer)
        show_facts(messages(), {**data_facts(data, outline), "Split": split, "Scaling": scaling})


def _show_columns(data: Dataset | Photos) -> None:
    """Show what each column was taken for, with enough of its values to see whether that is right."""
    if isinstance(data, Photos) or not (shown := telling_columns(data)):
        return
    table = Table("Column", "Kind", "Missing", "Values", box=None, pad_edge=False)
    table.columns[2].justify = "right"
    for name, kind, missing, values in summarise(data, shown):
        table.add_row(plain(shortened(name)), kind, f"{missing:,}" if missing else "", plain(values))
    if others := data.features.shape[1] - len(shown):
        table.add_row(f"and {others:,} more")
    console = messages()
    show(console, table)
    console.line()


class _Display(Observer):
    """Prints the plan, and then a bar on a terminal or a line for some epochs elsewhere."""

    _plan: Plan

    def __init__(self, dataset: Dataset | Photos) -> None:
        self._dataset = dataset
        self._console, self._decoding = messages(), CountingBar()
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

    def began(self, stage: str) -> None:
        self._bar.remove_task(self._task)
        self._task, self._bar.live.transient = self._bar.add_task(stage, total=None, scores=""), True
        if self._console.is_interactive:
            self._bar.start()
        elif hasattr(self, "_plan"):
            self._console.print(stage)

    def close(self) -> None:
        self._decoding.close()
        if self._bar.live.is_started:
            self._bar.stop()

    def _heading(self, epoch: int) -> str:
        return f"Epoch {epoch:>{len(str(self._plan.epochs))}}/{self._plan.epochs}"
