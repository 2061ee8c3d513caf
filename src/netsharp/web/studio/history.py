"""The runs so far, as the page shows them."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from netsharp.options import Task
from netsharp.training import Epoch
from netsharp.views.charts import COLOURS, curves
from netsharp.views.markup import as_html
from netsharp.views.measures import epoch_scores, percent
from netsharp.views.measures import number as as_number
from netsharp.web.studio.runs import LOG, MESSAGES, SCRIPT, Runs
from netsharp.web.studio.workspace import RunRecord, Workspace, command_line

_LONGEST_MESSAGES = 100_000


class _Event(msgspec.Struct):
    """A line of the log. Each kind of event has only some of these fields."""

    event: str = ""
    task: Task | None = None
    description: str | None = None
    parameters: int | None = None
    epochs: int | None = None
    epoch: int = 0
    rows: int = 0
    done: int = 0
    total: int = 0


class _Log:
    """Follows the lines that `netsharp train --log` writes, as they come."""

    def __init__(self, path: Path) -> None:
        self._path, self._read, self._lock = path, 0, threading.Lock()
        self.plan = self._last = _Event()
        self.history: list[Epoch] = []

    def catch_up(self) -> None:
        with self._lock, suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read)
            for line in takewhile(lambda line: line.endswith(b"\n"), file):
                self._read += len(line)
                # A full disk or a power cut may have cut a line short, before the run was resumed.
                with suppress(ValueError, msgspec.ValidationError):
                    fields = json.loads(line)  # which takes an infinite loss, as strict JSON doesn't
                    self._last = event = msgspec.convert(fields, _Event)
                    if event.event == "plan":
                        self.plan = event
                    elif event.event == "epoch":  # a run that resumes from an older checkpoint repeats some
                        self.history[event.epoch - 1 :] = [msgspec.convert(fields, Epoch)]

    def progress(self) -> tuple[str, float | None]:
        """Say what a run that is under way is doing, and what share of that is done, if it is known."""
        last, plan = self._last, self.plan
        if last.event == "photos":
            return f"Reading photos: {last.done:,} of {last.total:,}", last.done / last.total
        if last.event == "stage":
            return last.description or "", None
        if not plan.task:
            return "Reading the data", None
        if last is plan or not plan.epochs:
            return "Compiling" if plan.epochs else "Fitting", None
        done = last.epoch - (1 - last.rows / plan.rows if last.event == "step" else 0)
        if done == plan.epochs:
            return "Scoring", 1
        scores = f": {epoch_scores(self.history[-1], plan.task)}" if self.history else ""
        return f"Epoch {last.epoch:,} of {plan.epochs:,}{scores}", done / plan.epochs


class History:
    def __init__(self, workspace: Workspace, runs: Runs) -> None:
        self._shelf, self._runs = workspace.runs, runs
        self._logs: dict[int, _Log] = {}

    def overview(self, shown: int | None, beside: Sequence[int]) -> dict[str, Any]:
        """List all runs, with the details of the one that is `shown`, or else of the newest."""
        activity = self._runs.activity()  # before the records, so that a run that ends now isn't "stopped"
        records = dict(self._shelf.records())
        activity |= self._runs.activity()
        listed = [self._row(number, record, activity.get(number)) for number, record in records.items()]
        shown = shown if shown in records else next(iter(records), None)
        others = [number for number in beside if number in records]
        return {"runs": listed, "shown": shown and self._details(shown, records[shown], others)}

    def _row(self, number: int, record: RunRecord, activity: str | None) -> dict[str, Any]:
        log = self._followed(number)
        doing, share = log.progress() if activity == "running" else (None, None)
        text = percent if log.plan.task == "classify" else as_number
        return {
            **{
                key: getattr(record, key) for key in ("data", "name", "reading", "method", "seconds", "error")
            },
            **{key: getattr(log.plan, key) for key in ("task", "description", "parameters")},
            "id": number,
            "status": activity or record.status,
            "doing": doing,
            "share": share,
            "scores": {rows: text(score) for rows, score in record.scores.items()},
            "canResume": self._runs.can_resume(number, record),
            "hasCurves": bool(log.history),
        }

    def _details(self, number: int, record: RunRecord, others: Sequence[int]) -> dict[str, Any]:
        plan, chart = self._followed(number).plan, None
        if plan.task and plan.epochs:
            alike = [other for other in others if self._followed(other).plan.task == plan.task]
            drawn = list(dict.fromkeys([number, *alike]))[: len(COLOURS)]
            histories = {
                f"Run {run}: {self._followed(run).plan.description}": self._followed(run).history
                for run in drawn
            }
            chart = as_html(curves(histories, plan.task, plan.epochs))
        return {
            "id": number,
            "curves": chart,
            "command": command_line([*record.arguments, "-o", f"run-{number}.netsharp"]),
            "script": self._text(number, SCRIPT),
            "messages": (self._text(number, MESSAGES) or "")[-_LONGEST_MESSAGES:],
        }

    def _followed(self, number: int) -> _Log:
        log = self._logs.setdefault(number, _Log(self._shelf.path(number) / LOG))
        log.catch_up()
        return log

    def _text(self, number: int, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self._shelf.path(number) / name).read_text("utf-8", "replace")
        return None
