"""The runs so far, as the page shows them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from netsharp.views.charts import COLOURS, curves
from netsharp.views.markup import as_html
from netsharp.views.measures import number as as_number
from netsharp.views.measures import percent
from netsharp.web.studio.following import Follower
from netsharp.web.studio.runs import LOG, MESSAGES, SCRIPT, Runs
from netsharp.web.studio.workspace import Workspace, command_line

_LONGEST_MESSAGES = 100_000


class History:
    def __init__(self, workspace: Workspace, runs: Runs) -> None:
        self._shelf, self._runs = workspace.runs, runs
        self._followers: dict[int, Follower] = {}

    def overview(self, shown: int | None, beside: Sequence[int]) -> dict[str, Any]:
        """All runs, and more of the one that is `shown`, or else of the newest."""
        activity = self._runs.activity()  # before the records, so that a run that ends now isn't "stopped"
        records = dict(self._shelf.records())
        activity |= self._runs.activity()
        listed = [self._row(number, record, activity.get(number)) for number, record in records.items()]
        shown = shown if shown in records else next(iter(records), None)
        others = [number for number in beside if number in records]
        return {"runs": listed, "shown": shown and self._details(shown, records[shown], others)}

    def _row(self, number: int, record: dict[str, Any], activity: str | None) -> dict[str, Any]:
        follower = self._followed(number)
        doing, share = follower.progress() if activity == "running" else (None, None)
        text = percent if follower.plan.get("task") == "classify" else as_number
        return {
            **{key: record.get(key) for key in ("data", "name", "reading", "method", "seconds")},
            "error": record.get("error"),
            **{key: follower.plan.get(key) for key in ("task", "description", "parameters")},
            "id": number,
            "status": activity or record["status"],
            "doing": doing,
            "share": share,
            "scores": {rows: text(score) for rows, score in record.get("scores", {}).items()},
            "canResume": self._runs.can_resume(number, record),
            "hasCurves": bool(follower.history),
        }

    def _details(self, number: int, record: dict[str, Any], others: Sequence[int]) -> dict[str, Any]:
        plan, chart = self._followed(number).plan, None
        if "epochs" in plan:
            alike = [other for other in others if self._followed(other).plan.get("task") == plan["task"]]
            drawn = list(dict.fromkeys([number, *alike]))[: len(COLOURS)]
            histories = {
                f"Run {run}: {self._followed(run).plan['description']}": self._followed(run).history
                for run in drawn
            }
            chart = as_html(curves(histories, plan["task"], plan["epochs"]))
        return {
            "id": number,
            "curves": chart,
            "command": command_line([*record["arguments"], "-o", f"run-{number}.netsharp"]),
            "script": self._text(number, SCRIPT),
            "messages": (self._text(number, MESSAGES) or "")[-_LONGEST_MESSAGES:],
        }

    def _followed(self, number: int) -> Follower:
        follower = self._followers.setdefault(number, Follower(self._shelf.path(number) / LOG))
        follower.catch_up()
        return follower

    def _text(self, number: int, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self._shelf.path(number) / name).read_text("utf-8", "replace")
        return None
