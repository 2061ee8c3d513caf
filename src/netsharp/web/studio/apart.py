"""A process that reads uploads for the server, so that one too large for memory ends only that process."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from netsharp.errors import NetsharpError

Result = TypeVar("Result")

_SECONDS_OF_A_LARGE_JOB = 1.5
"""After one, the process ends, since an allocator would keep its memory from the run that follows."""


class Reader:
    """Runs one job at a time in a worker process, which starts when it is needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self._process = _start()
            process = self._process
            assert process.stdin
            assert process.stdout
            try:
                pickle.dump((job, arguments), process.stdin)
                process.stdin.flush()
                outcome, seconds = pickle.load(process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                outcome, seconds = MemoryError(), 0
            if seconds > _SECONDS_OF_A_LARGE_JOB or isinstance(outcome, MemoryError):
                with suppress(OSError), process:
                    process.kill()
        if isinstance(outcome, MemoryError):
            raise NetsharpError(
                "reading the file was cut off, most likely for lack of memory; use fewer rows"
            )
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def interrupt(self) -> None:
        if self._process:
            self._process.kill()


def _start() -> "subprocess.Popen[bytes]":
    """Start the worker in a session of its own, since Ctrl-C is for the server."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import work; work()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


def work() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions
    orders, replies, jobs = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), SimpleQueue[Any]()
    for stream in (0, 1):  # what a library prints must not get among the replies
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(orders))
        finally:  # the server has gone
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        (job, arguments), started = jobs.get(), time.process_time()
        try:
            outcome = job(*arguments)
        except Exception as error:
            outcome = error
        pickle.dump((outcome, time.process_time() - started), replies)
        replies.flush()


READER = Reader()
