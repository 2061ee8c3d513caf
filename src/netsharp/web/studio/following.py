"""Reading the lines that `netsharp train --log` writes, as they come."""

import json
import threading
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from netsharp.training import Epoch
from netsharp.views.measures import epoch_scores


class Follower:
    def __init__(self, path: Path) -> None:
        self._path, self._read, self._lock = path, 0, threading.Lock()
        self.plan: dict[str, Any] = {}
        self.history: list[Epoch] = []
        self._last: dict[str, Any] = {}

    def catch_up(self) -> None:
        with self._lock, suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._read += len(line)
                try:
                    self._last = event = json.loads(line)
                except ValueError:  # a full disk or a power cut ended it early, and the run was resumed
                    continue
                if event["event"] == "plan":
                    self.plan = event
                elif event["event"] == "epoch":
                    # A run that resumes from an older checkpoint repeats some.
                    self.history[event["epoch"] - 1 :] = [Epoch(*(event[x.name] for x in fields(Epoch)))]

    def progress(self) -> tuple[str, float | None]:
        """What a run that is under way is doing, and the share of that which is done, if that is known."""
        event, epochs = self._last, self.plan.get("epochs")
        match event.get("event"):
            case None:
                return "Reading the data", None
            case "photos":
                done, total = event["done"], event["total"]
                return f"Reading photos: {done:,} of {total:,}", done / total
            case "plan":
                return "Compiling" if epochs else "Fitting", None
        assert epochs
        done = event["epoch"] - (1 - event["rows"] / self.plan["rows"] if event["event"] == "step" else 0)
        if done == epochs:
            return "Scoring", 1
        scores = f": {epoch_scores(self.history[-1], self.plan['task'])}" if self.history else ""
        return f"Epoch {event['epoch']:,} of {epochs:,}{scores}", done / epochs
