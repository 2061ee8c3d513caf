"""Observers that show how training goes: as lines of JSON for a program, and as a chart in a notebook."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from importlib import import_module
from typing import IO, Any

from netsharp.training import Epoch, Observer, Outline, Plan
from netsharp.views.charts import COLOURS, curves
from netsharp.views.markup import as_html, tag
from netsharp.views.measures import epoch_scores
from netsharp.views.notebook import notebook_shell
from netsharp.wording import counted

_SECONDS_BETWEEN_STEPS = 0.2
_SECONDS_BETWEEN_UPDATES = 0.5


class Observers(Observer):
    """Passes each event on to several observers in turn."""

    def __init__(self, observers: Iterable[Observer | None]) -> None:
        self._all = [observer for observer in observers if observer]

    def decoded(self, done: int, total: int) -> None:
        for observer in self._all:
            observer.decoded(done, total)

    def planned(self, plan: Outline) -> None:
        for observer in self._all:
            observer.planned(plan)

    def began(self, stage: str) -> None:
        for observer in self._all:
            observer.began(stage)

    def progressed(self, epoch: int, rows_done: int) -> None:
        for observer in self._all:
            observer.progressed(epoch, rows_done)

    def epoch_finished(self, epoch: Epoch) -> None:
        for observer in self._all:
            observer.epoch_finished(epoch)


class EventLog(Observer):
    """Writes a line of JSON for each event, which the studio follows. See docs/studio.md."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._started, self._written = file, time.monotonic(), 0.0

    def decoded(self, done: int, total: int) -> None:
        if self._is_due():
            self._write("photos", done=done, total=total)

    def planned(self, plan: Outline) -> None:
        sizes = {}
        if isinstance(plan, Plan):
            sizes = {"epochs": plan.epochs, "parameters": plan.network.parameter_count}
        self._write("plan", task=plan.task, description=plan.description, rows=plan.training_rows, **sizes)

    def began(self, stage: str) -> None:
        self._write("stage", description=stage)

    def progressed(self, epoch: int, rows_done: int) -> None:
        if self._is_due():
            self._write("step", epoch=epoch, rows=rows_done)

    def epoch_finished(self, epoch: Epoch) -> None:
        self._write("epoch", **asdict(epoch))

    def _is_due(self) -> bool:
        return time.monotonic() - self._written >= _SECONDS_BETWEEN_STEPS

    def _write(self, event: str, **facts: Any) -> None:
        self._written = time.monotonic()
        line = {"event": event, "seconds": round(self._written - self._started, 3), **facts}
        print(json.dumps(line), file=self._file, flush=True)


@contextmanager
def live_progress() -> Iterator[Observer | None]:
    """An observer that draws the curves below a notebook's cell, or None outside a notebook."""
    if not (shell := notebook_shell()):
        yield None
        return
    progress = _Progress(_display_for(shell.execution_count))
    try:
        yield progress
    finally:
        progress.finish()


@lru_cache(maxsize=1)
def _display_for(cell: int) -> Any:
    """The one output area of a cell's run, so that a search over settings doesn't leave a hundred charts."""
    return import_module("IPython.display").display({"text/plain": ""}, raw=True, display_id=True)


class _Progress(Observer):
    def __init__(self, display: Any) -> None:
        self._display, self._shown_at = display, time.monotonic()
        self._plan: Plan | None = None
        self._history: list[Epoch] = []

    def decoded(self, done: int, total: int) -> None:
        if self._is_due():
            self._show(f"Reading photos: {done:,} of {total:,}", done / total)

    def planned(self, plan: Outline) -> None:
        self._plan = plan if isinstance(plan, Plan) else None

    def progressed(self, epoch: int, rows_done: int) -> None:
        if self._plan and self._is_due():
            share = (epoch - 1 + rows_done / self._plan.training_rows) / self._plan.epochs
            self._show(f"Epoch {epoch:,} of {self._plan.epochs:,}", share)

    def began(self, stage: str) -> None:
        if self._is_due():
            self._show(stage, 1 if self._history else 0)

    def epoch_finished(self, epoch: Epoch) -> None:
        self._history.append(epoch)

    def finish(self) -> None:
        if self._plan and self._history:
            network = self._plan.member or self._plan.description
            self._show(f"{network}, after {counted(len(self._history), 'epoch')}", None)

    def _is_due(self) -> bool:
        return time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_UPDATES

    def _show(self, status: str, share: float | None) -> None:
        chart, plan = None, self._plan
        if plan and self._history:
            status += f": {epoch_scores(self._history[-1], plan.task)}"
            chart = curves({"This fit": self._history}, plan.task, 0 if share is None else plan.epochs)
        style = f"width:100%;accent-color:{COLOURS[0]}"
        bar = None if share is None else tag("progress", value=share, max=1, style=style)
        page = tag("div", tag("p", status, style="white-space:pre-wrap"), bar, chart, style="max-width:760px")
        self._display.update({"text/html": as_html(page), "text/plain": status}, raw=True)
        self._shown_at = time.monotonic()
