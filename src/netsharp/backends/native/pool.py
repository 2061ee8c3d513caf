"""The process's one pool of threads, which run native code without the GIL."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import joblib

MAX_THREADS = 64


def thread_limit(wanted: int | None) -> int:
    """Bounded by the affinity and the container's quota."""
    return max(1, min(wanted or MAX_THREADS, MAX_THREADS, joblib.cpu_count()))


@cache
def waiting_functions() -> tuple[int, int]:
    """The addresses of the system's yield and of its sleep, whose unit makes sleeping for 1 brief."""
    if sys.platform == "win32":
        functions = ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep
    else:
        library = ctypes.CDLL(None)
        functions = library.sched_yield, library.usleep
    yielding, sleeping = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
    return yielding, sleeping


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Threads don't survive a fork."""
        self._executor = ThreadPoolExecutor(MAX_THREADS, "netsharp")
        self._in_use = threading.Lock()

    @contextmanager
    def team(self, wanted: int) -> Iterator[int]:
        """How many threads the caller may use: just itself, while another caller has the pool."""
        lock = self._in_use
        if wanted > 1 and lock.acquire(blocking=False):
            try:
                yield wanted
            finally:
                lock.release()
        else:
            yield 1

    def run(self, work: Callable[[int], None], workers: int, excuse: Callable[[int], None]) -> None:
        """Call `work(worker)` on each of a team's threads. `excuse(worker)` says not to wait for that one."""
        if workers == 1:
            work(0)
            return
        futures = []
        try:
            for worker in range(1, workers):
                futures.append(self._executor.submit(work, worker))
            work(0)
        except BaseException:
            for absent in (0, *range(len(futures) + 1, workers)):
                excuse(absent)
            raise
        finally:
            wait(futures)


POOL = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
