"""Other processes, in which everything is measured. Peak memory needs `wait4`, so Linux or macOS."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.datasets import REPOSITORY

Result = TypeVar("Result")

NETSHARP = str(Path(sys.executable).with_name("netsharp"))
REPEATS = 3
CLEARLY_SLOWER = 1.5
"""A peer that takes this many times as long as the best gets no more time."""
LONGEST_JOB = 90.0
"""In seconds. It is enough for torch.compile with an empty cache."""


class Worker:
    """A new interpreter, with these variables set from its first import on."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        before = os.environ.copy()
        os.environ.update(environment)
        try:
            self._pool = ProcessPoolExecutor(1, get_context("spawn"))
            self._pid = self._pool.submit(os.getpid).result()  # the process starts with its first job
        finally:
            os.environ.clear()
            os.environ.update(before)
        self.alive = True

    def start(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        return self._pool.submit(function, *arguments)

    def finish(self, job: Future[Result], limit: float = LONGEST_JOB) -> Result:
        """If the job overruns or crashes, that is the end of the worker."""
        try:
            return job.result(limit)
        except TimeoutError:
            self.stop()
            raise TimeoutError(f"it took over {limit:.0f} s") from None
        except BrokenExecutor:
            self.alive = False
            raise

    def stop(self) -> None:
        if self.alive:
            self.alive = False
            os.kill(self._pid, signal.SIGKILL)
            self._pool.shutdown()


def call_afresh(
    function: Callable[..., Result], *arguments: object, limit: float = LONGEST_JOB, **environment: str
) -> Result:
    worker = Worker(environment)
    try:
        return worker.finish(worker.start(function, *arguments), limit)
    finally:
        worker.stop()


def repeats_within(seconds: float) -> Iterator[int]:
    """Counts up to REPEATS, but starts no repeat once this long has passed."""
    deadline = time.monotonic() + seconds
    for repeat in range(REPEATS):
        yield repeat
        if time.monotonic() > deadline:
            return


def peak_bytes(usage: Any) -> int:
    """From a process's resource usage."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def run_command(
    command: Sequence[str], environment: Mapping[str, str], limit: float = LONGEST_JOB
) -> Finished:
    """Raises TimeoutError after `limit` seconds."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=errors, cwd=REPOSITORY, env={**os.environ, **environment}
        )
        alarm = threading.Timer(limit, os.kill, (process.pid, signal.SIGKILL))
        alarm.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        alarm.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if seconds >= limit:
            raise TimeoutError(f"{' '.join(command)} took over {limit:.1f} s")
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()}")
        return Finished(seconds, peak_bytes(usage), output.read())
