"""The process's one pool of threads, which run native code without the GIL."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from queue import SimpleQueue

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


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()


class _Pool:
    """Its own threads: a team needs all of them at once, which an executor doesn't promise."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Threads don't survive a fork."""
        self._inboxes: list[SimpleQueue[Callable[[], None]]] = []
        self._in_use = threading.Lock()

    @contextmanager
    def team(self, wanted: int) -> Iterator[int]:
        """How many threads the caller may use: just itself, while another caller has the pool."""
        lock = self._in_use
        if wanted == 1 or not lock.acquire(blocking=False):
            yield 1
            return
        try:
            with suppress(RuntimeError):  # the system has no more threads to give
                while len(self._inboxes) < wanted - 1:
                    inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
                    threading.Thread(target=_serve, args=[inbox], name="netsharp", daemon=True).start()
                    self._inboxes.append(inbox)
            yield min(wanted, len(self._inboxes) + 1)
        finally:
            lock.release()

    def run(self, work: Callable[[int], None], workers: int, abandon: Callable[[], None]) -> None:
        """Call `work(worker)` on each of a team's threads. After `abandon`, none waits for another."""
        finished: SimpleQueue[BaseException | None] = SimpleQueue()

        def attempt(worker: int) -> None:
            try:
                work(worker)
                finished.put(None)
            except BaseException as error:
                abandon()
                finished.put(error)

        try:
            for worker in range(1, workers):
                self._inboxes[worker - 1].put(partial(attempt, worker))
            work(0)
            for _ in range(1, workers):
                if error := finished.get():
                    raise error
        except BaseException:
            abandon()
            raise


POOL = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
