"""Training's progress as lines of JSON, for another program to follow. See docs/studio.md."""

import json
import time
from dataclasses import asdict
from typing import IO, Any

from netsharp.training import Epoch, Observer, Outline, Plan

_SECONDS_BETWEEN_STEPS = 0.2


class EventLog:
    """An Observer that passes everything on to another."""

    def __init__(self, file: IO[str], observer: Observer) -> None:
        self._observer = observer
        self._file, self._started, self._written = file, time.monotonic(), 0.0

    def decoded(self, done: int, total: int) -> None:
        self._observer.decoded(done, total)
        if self._is_due():
            self._write("photos", done=done, total=total)

    def planned(self, plan: Outline) -> None:
        self._observer.planned(plan)
        sizes = {}
        if isinstance(plan, Plan):
            sizes = {"epochs": plan.epochs, "parameters": plan.network.parameter_count}
        self._write("plan", task=plan.task, description=plan.description, rows=plan.training_rows, **sizes)

    def progressed(self, epoch: int, rows_done: int) -> None:
        self._observer.progressed(epoch, rows_done)
        if self._is_due():
            self._write("step", epoch=epoch, rows=rows_done)

    def epoch_finished(self, epoch: Epoch) -> None:
        self._observer.epoch_finished(epoch)
        self._write("epoch", **asdict(epoch))

    def _is_due(self) -> bool:
        return time.monotonic() - self._written >= _SECONDS_BETWEEN_STEPS

    def _write(self, event: str, **facts: Any) -> None:
        self._written = time.monotonic()
        line = {"event": event, "seconds": round(self._written - self._started, 3), **facts}
        print(json.dumps(line), file=self._file, flush=True)
