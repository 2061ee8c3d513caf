"""A process that reads uploads for the server, so that one too large for memory ends only that process."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from netsharp.errors import NetsharpError
from netsharp.forking import Helper

Result = TypeVar("Result")

_SECONDS_OF_A_LARGE_JOB = 1.5
"""After a job this long the process ends, or it would keep its memory from the run that follows."""


class Reader(Helper):
    """Runs one job at a time. Its process starts when it is needed."""

    _turn = threading.Lock()

    def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        with self._turn:
            try:
                outcome, seconds = self.call((_timed, (job, arguments), {}))
            except ChildProcessError:
                outcome, seconds = MemoryError(), 0
            if seconds > _SECONDS_OF_A_LARGE_JOB or isinstance(outcome, MemoryError):
                self.close()
        if isinstance(outcome, MemoryError):
            raise NetsharpError(
                "reading the file was cut off, most likely for lack of memory; use fewer rows"
            )
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]


def _timed(job: Callable[..., object], arguments: tuple[Any, ...]) -> tuple[object, float]:
    started = time.process_time()
    try:
        outcome = job(*arguments)
    except Exception as error:
        outcome = error
    return outcome, time.process_time() - started


READER = Reader()
