"""Other processes, in which everything is measured. Peak memory needs `wait4`, so Linux or macOS."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.datasets import REPOSITORY

Result = TypeVar("Result")

NETSHARP = str(Path(sys.executable).with_name("netsharp"))
REPEATS = 3


def start_worker(environment: Mapping[str, str]) -> ProcessPoolExecutor:
    """A new interpreter with these variables set from its first import on."""
    before = os.environ.copy()
    os.environ.update(environment)
    try:
        worker = ProcessPoolExecutor(1, get_context("spawn"))
        worker.submit(os.getpid).result()  # the process starts with its first job
        return worker
    finally:
        os.environ.clear()
        os.environ.update(before)


def call_afresh(function: Callable[..., Result], *arguments: object, **environment: str) -> Result:
    with start_worker(environment) as worker:
        return worker.submit(function, *arguments).result()


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def run_command(command: Sequence[str], environment: Mapping[str, str]) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=errors, cwd=REPOSITORY, env={**os.environ, **environment}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()}")
        return Finished(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output.read())
