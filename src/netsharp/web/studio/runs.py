"""Training and exporting. Each is a `netsharp` process of its own, so that its crash can't hurt the page."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from msgspec.structs import replace

from netsharp.errors import NetsharpError
from netsharp.files import write_whole
from netsharp.web.refusals import Refusal
from netsharp.web.studio.choices import Export, Order, as_arguments
from netsharp.web.studio.workspace import RunRecord, Workspace

MODEL, REPORT, SCRIPT, LOG, MESSAGES = "model.netsharp", "report.html", "net.nn", "log.jsonl", "messages.txt"
CHECKPOINT = f"{MODEL}.checkpoint"
_RESULT = "result.json"
_MOST_WAITING = 50
_SECONDS_TO_STOP = 10
_INTERRUPTED = 130
_ERROR_LINE = re.compile(r"^error(\[\w+\])?: ?", re.IGNORECASE | re.MULTILINE)

EXPORTS = "exports"


class Runs:
    """The queue of training runs, which take turns."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._shelf = workspace, workspace.runs
        self._turns, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._active: dict[int, subprocess.Popen[bytes] | None] = {}
        """The process of each run that hasn't ended, or None for a run that waits."""
        self._stopping: set[int] = set()

    def submit(self, order: Order, data: Path) -> int:
        if len(self._active) >= _MOST_WAITING:
            raise Refusal(429, "body", f"{_MOST_WAITING} runs are waiting; let some finish, or stop them")
        number, relative = self._shelf.add(), self._workspace.relative
        reading, method = (form.model_dump(exclude_none=True) for form in (order.reading, order.method))
        arguments = ["train", relative(data), *as_arguments(**reading, **method)]
        if order.script is not None:
            script = self._shelf.path(number) / SCRIPT
            script.write_text(order.script, "utf-8")
            arguments += as_arguments(net=relative(script))
        with self._lock:
            self._active[number] = None
        self._shelf.write(number, RunRecord(order.data, data.name, reading, method, arguments, "stopped"))
        self._turns.submit(self._run, number)
        return number

    def resume(self, number: int) -> None:
        with self._lock:
            if number in self._active or not self.can_resume(number, self._shelf.read(number)):
                raise Refusal(409, "path", f"run {number} has no checkpoint to go on from")
            self._active[number] = None
        self._turns.submit(self._run, number)

    def can_resume(self, number: int, record: RunRecord) -> bool:
        return record.status == "stopped" and (self._shelf.path(number) / CHECKPOINT).exists()

    def activity(self) -> dict[int, str]:
        """Give the status of each run that hasn't ended."""
        with self._lock:
            return {number: "running" if child else "waiting" for number, child in self._active.items()}

    def stop(self, number: int) -> None:
        with self._lock:
            if not (child := self._active.get(number)):
                self._active.pop(number, None)
                return
            self._stopping.add(number)
        _let_go(child)
        try:
            child.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            child.kill()

    def close(self) -> None:
        for number in sorted(self.activity(), reverse=True):
            self.stop(number)
        self._turns.shutdown()

    def _run(self, number: int) -> None:
        started = time.monotonic()
        try:
            record = self._shelf.read(number)
            try:
                ended = self._train(number, record)
            except OSError as error:
                ended = replace(record, status="failed", error=f"cannot start the run: {error.strerror}")
            if ended:
                ended.seconds = (record.seconds or 0) + time.monotonic() - started
                self._shelf.write(number, ended)
        finally:
            with self._lock:
                self._active.pop(number, None)
                self._stopping.discard(number)

    def _train(self, number: int, record: RunRecord) -> RunRecord | None:
        folder = self._shelf.path(number)
        model, report, log = (self._workspace.relative(folder / name) for name in (MODEL, REPORT, LOG))
        resume = (folder / CHECKPOINT).exists() or None
        arguments = [
            *record.arguments,
            *as_arguments(output=model, report=report, log=log, json=True, resume=resume),
        ]
        with self._lock:
            if number not in self._active:  # it was stopped while it waited
                return None
            with (folder / _RESULT).open("wb") as result, (folder / MESSAGES).open("ab") as messages:
                child = self._active[number] = self._workspace.start(arguments, result, messages)
        code = child.wait()
        _let_go(child)
        if code == 0:
            return replace(record, status="done", scores=_scores(json.loads((folder / _RESULT).read_bytes())))
        if number in self._stopping or code == _INTERRUPTED:
            return record
        return replace(
            record, status="failed", error=_error_in((folder / MESSAGES).read_text("utf-8", "replace"), code)
        )


def _let_go(child: "subprocess.Popen[bytes]") -> None:
    """Ask a run to save its checkpoint and end. On Windows, `terminate` would give it no time to."""
    assert child.stdin
    child.stdin.close()


def _scores(result: dict[str, Any]) -> dict[str, float]:
    measure = "accuracy" if result["task"] == "classify" else "rmse"
    return {name: result[name][measure] for name in ("training", "validation", "test") if name in result}


def _error_in(messages: str, code: int) -> str:
    """Find the error in what a failed command has printed."""
    if found := _ERROR_LINE.search(messages):
        return messages[found.start() if found[1] else found.end() :].strip()
    if code < 0:
        return f"the system ended the run with signal {-code}; if memory ran out, use fewer rows or nodes"
    return messages.strip().rpartition("\n")[2] or f"the run ended with status {code}"


def export_run(workspace: Workspace, number: int, export: Export) -> tuple[Path, list[str]]:
    """Give the file to download, which is a zip if a header goes with it, and what the command said."""
    exports = workspace.runs.path(number) / EXPORTS
    exports.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"model{export.suffix}")
        arguments = [
            "export",
            str(exports.with_name(MODEL)),
            *as_arguments(output=path, target=export.target),
        ]
        with workspace.start(arguments, subprocess.DEVNULL, subprocess.PIPE) as child:
            assert child.stderr
            printed = child.stderr.read()
            child.wait()  # before its stdin is closed, which would stop it
        messages = printed.decode(errors="replace").replace(scratch + os.sep, "")
        if child.returncode:
            raise NetsharpError(_error_in(messages, child.returncode))
        if len(written := list(Path(scratch).iterdir())) > 1:
            path = path.with_name(
                "-".join(filter(None, ["model", export.target, f"{export.suffix[1:]}.zip"]))
            )
            with ZipFile(path, "w", ZIP_DEFLATED) as archive:
                for file in written:
                    archive.write(file, file.name)
        write_whole(exports / path.name, [path.read_bytes()])
        return exports / path.name, messages.splitlines()
