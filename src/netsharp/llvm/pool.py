"""The process's one pool of threads, which live in native code (see `launcher`)."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import joblib
import numpy as np

from netsharp.forking import fork_safe_lock
from netsharp.graph import Array
from netsharp.llvm.abi import FLAG_SPACING, Call, Job, Seat
from netsharp.llvm.cache import load_module
from netsharp.llvm.target import CACHE_LINE, host

MAX_THREADS = 64
_METH_FASTCALL = 0x80
_making = fork_safe_lock()


def thread_limit(wanted: int | None) -> int:
    """The number of threads to use: as many as are wanted, within the affinity and the container's quota."""
    affinity = frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return max(1, min(wanted or MAX_THREADS, MAX_THREADS, _cores(affinity)))


@cache
def _cores(affinity: object) -> int:
    """Counts the cores once for each affinity, because reading the quota takes a tenth of a small fit."""
    return int(joblib.cpu_count())


def allocate(size: int) -> Array:
    """Allocates zeroed bytes that start on a pair of cache lines."""
    memory = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % (2 * CACHE_LINE)
    return memory[start : start + size]


class _Method(ctypes.Structure):
    """Python's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Launcher(NamedTuple):
    """A job, for one caller at a time."""

    launch: Callable[..., object]
    """It takes the order, the inputs and the outputs. As a built-in, it is far quicker than ctypes."""
    call: memoryview
    """The words of `Call`, of which WORKERS, FIRST and STOP are left to set."""
    memory: tuple[Array, Array]


class Pool:
    """Threads that wait in native code for a share of a call."""

    def __init__(self) -> None:
        code = load_module(["launcher", object.__basicsize__], host(), _launcher_text)
        words = allocate(2 * MAX_THREADS * FLAG_SPACING * 8).view(np.uint64)
        self._seats, flags = words.reshape(2, MAX_THREADS, FLAG_SPACING)
        self._method = _Method(b"launch", code.address("launch"), _METH_FASTCALL)
        self._blank_job = _blank_job(self._seats, flags)
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        self._new_function = signature(_address(ctypes.pythonapi.PyCFunction_NewEx))
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address("serve"))
        self._forget_threads()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)
        # The threads may still be waiting while the interpreter clears up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, words, self._method)))

    def _forget_threads(self) -> None:
        self._seats[:] = 0
        self._seated: dict[int, int] = {}
        self._threads, self._growing = 1, threading.Lock()

    def launcher(self, entry: int, state: Array, scratch: Array, scratch_each: int) -> Launcher:
        words = self._blank_job.copy()
        job, call = words[: len(Job)], words[len(Job) :]
        job[Job.ENTRY], job[Job.SCRATCH_EACH] = entry, scratch_each
        call[Call.STATE], call[Call.SCRATCH] = state.ctypes.data, scratch.ctypes.data
        launch = self._new_function(ctypes.addressof(self._method), words, None)
        return Launcher(launch, call.data, (state, scratch))

    def team(self, wanted: int) -> int:
        """Starts threads as needed, and says how many workers a job may ask for, the caller among them."""
        if self._threads >= wanted:
            return wanted
        with self._growing, suppress(RuntimeError):  # the system has no more threads to give
            while self._threads < wanted:
                threading.Thread(target=self._sit, args=[self._threads], name="netsharp", daemon=True).start()
                self._threads += 1
        return min(wanted, self._threads)

    def _sit(self, worker: int) -> None:
        """Runs in a new thread, which fills in its seat and then serves jobs for ever."""
        # Ctrl-C during `start` leaves a thread uncounted, and a second one on its seat would spin for ever.
        if self._seated.setdefault(worker, threading.get_ident()) != threading.get_ident():
            return
        # Python's own locks work without the GIL, and on every system.
        python = ctypes.pythonapi
        lock = ctypes.CFUNCTYPE(ctypes.c_void_p)(_address(python.PyThread_allocate_lock))()
        python.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
        seat = self._seats[worker]
        seat[Seat.LOCK], seat[Seat.YIELD] = lock, _waiting_functions()[0]
        seat[Seat.ACQUIRE] = _address(python.PyThread_acquire_lock)
        seat[Seat.RELEASE] = _address(python.PyThread_release_lock)
        self._serve(seat.ctypes.data, worker)


@cache
def shared_pool() -> Pool:
    with _making:  # `cache` alone lets threads that start together each make one
        return _only_pool()


@cache
def _only_pool() -> Pool:
    return Pool()


def _launcher_text() -> str:
    from netsharp.llvm.launcher import launcher_module  # not needed once its code is cached

    return launcher_module(host())


def _blank_job(seats: Array, flags: Array) -> Array:
    """The words of `Job` and then of `Call`, with what all jobs have in common."""
    python, words = ctypes.pythonapi, np.zeros(len(Job) + Call.ORDER, np.uint64)
    job, call = words[: len(Job)], words[len(Job) :]
    job[Job.POOL], call[Call.FLAGS] = seats.ctypes.data, flags.ctypes.data
    job[Job.LEAVE_PYTHON] = _address(python.PyEval_SaveThread)
    job[Job.ENTER_PYTHON] = _address(python.PyEval_RestoreThread)
    job[Job.MAKE_RESULT] = _address(python.PyLong_FromLongLong)
    call[Call.YIELD], call[Call.SLEEP] = _waiting_functions()
    return words


def _address(function: "ctypes._FuncPointer") -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _waiting_functions() -> tuple[int, int]:
    """The addresses of the system's yield and of its sleep, which for 1 is as brief as the system allows."""
    if sys.platform == "win32":
        return _address(ctypes.windll.kernel32.SwitchToThread), _address(ctypes.windll.kernel32.Sleep)
    library = ctypes.CDLL(None)
    return _address(library.sched_yield), _address(library.usleep)
