"""Using Polars in a forked child, where it would wait for ever on threads that only the parent has."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Helper:
    """A new interpreter that makes calls for this process, and ends when this one does."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def call(self, request: tuple[Any, ...]) -> Any:
        message = pickle.dumps(request)
        with self._lock:
            # An interrupted call leaves its answer in the pipe, so only a finished one keeps the process.
            process, self._process = self._process or _started(), None
            assert process.stdin and process.stdout
            process.stdin.write(message)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
            self._process = process
        if error:
            raise error
        return result


_helper: _Helper | None = None


def needs_polars(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a module's function whose arguments and result can be pickled."""

    @wraps(function)
    def safely(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        result: Result = (
            _helper.call((safely, arguments, options)) if _helper else function(*arguments, **options)
        )
        return result

    return safely


def _started() -> "subprocess.Popen[bytes]":
    paths = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", "-c", f"import {__name__} as it; it._serve()"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | paths, start_new_session=True)


def _serve() -> None:
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while True:
        answer: tuple[Exception | None, Any]
        try:
            function, arguments, options = pickle.load(requests)
        except EOFError:
            return
        try:
            answer = None, function(*arguments, **options)
        except Exception as error:
            answer = error, None
        answers.write(pickle.dumps(answer))
        answers.flush()


def _after_fork() -> None:
    global _helper
    _helper = _Helper() if "polars" in sys.modules else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
