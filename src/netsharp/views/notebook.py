"""Live progress in Jupyter."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any

from netsharp.training import Epoch, Observer, Outline, Plan
from netsharp.views.charts import COLOURS, curves
from netsharp.views.markup import as_html, tag
from netsharp.views.measures import epoch_scores
from netsharp.views.showing import notebook_shell
from netsharp.wording import counted

_SECONDS_BETWEEN_UPDATES = 0.5


@contextmanager
def live_progress() -> Iterator[Observer | None]:
    """None outside a notebook's kernel."""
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
    """One for each run of a cell, so that a search over settings doesn't leave a hundred charts."""
    return import_module("IPython.display").display({"text/plain": ""}, raw=True, display_id=True)


class _Progress:
    def __init__(self, display: Any) -> None:
        self._display, self._shown_at = display, time.monotonic()
        self._plan: Plan | None = None
        self._history: list[Epoch] = []

    def decoded(self, done: int, total: int) -> None:
        if self._is_due():
            self._show(f"Reading photos: {done:,} of {total:,}", done / total)

    def planned(self, plan: Outline) -> None:
        assert isinstance(plan, Plan)
        self._plan = plan

    def progressed(self, epoch: int, rows_done: int) -> None:
        if self._plan and self._is_due():
            share = (epoch - 1 + rows_done / self._plan.training_rows) / self._plan.epochs
            self._show(f"Epoch {epoch:,} of {self._plan.epochs:,}", share)

    def epoch_finished(self, epoch: Epoch) -> None:
        self._history.append(epoch)

    def finish(self) -> None:
        if self._plan and self._history:
            self._show(f"{self._plan.description}, after {counted(len(self._history), 'epoch')}", None)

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
