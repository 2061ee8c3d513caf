"""A process that reads uploads for the server, so that one too large for memory ends only that process."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from netsharp.errors import NetsharpError

Result = TypeVar("Result")

_SECONDS_OF_A_LARGE_JOB = 3
"""After one, the process ends, since an allocator would keep its memory from the run that follows."""


class Reader:
    """It starts when it is needed, and takes one job at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: tuple[BaseProcess, Any] | None = None

    def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            if not (self._started and self._started[0].is_alive()):
                self._started = _start()
            process, pipe = self._started
            try:
                pipe.send((job, arguments))
                outcome, seconds = pipe.recv()
            except (EOFError, OSError):
                outcome, seconds = MemoryError(), 0
            if seconds > _SECONDS_OF_A_LARGE_JOB or isinstance(outcome, MemoryError):
                process.kill()
                process.join()
        if isinstance(outcome, MemoryError):
            raise NetsharpError(
                "reading the file was cut off, most likely for lack of memory; use fewer rows"
            )
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def interrupt(self) -> None:
        if self._started:
            self._started[0].kill()


def _start() -> tuple[BaseProcess, Any]:
    context = multiprocessing.get_context("spawn")  # the server has threads, which a fork would not survive
    ours, theirs = context.Pipe()
    with theirs:
        process = context.Process(target=_work, args=[theirs], daemon=True)
        process.start()
    return process, ours


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    while True:
        try:
            job, arguments = pipe.recv()
        except EOFError:
            return
        started = time.process_time()
        try:
            outcome = job(*arguments)
        except Exception as error:
            outcome = error
        pipe.send((outcome, time.process_time() - started))


def _end_with_the_server() -> None:
    server = multiprocessing.parent_process()
    assert server
    server.join()
    os._exit(1)


READER = Reader()
