"""Limiting the threads of NumPy's BLAS, which would compete with the pool's for the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from netsharp.forking import fork_safe_lock

_FEWEST_VALUES_FOR_BLAS = 10_000
_blas_limits: list[Any] = []
_blas_lock = fork_safe_lock()


@cache
def _blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread(values: int) -> Iterator[None]:
    """Keeps NumPy to one thread, since its others spin after each product on cores that routines need.

    The limit is the whole process's, so the last thread to leave lifts it. `values` is the size of the data:
    finding the libraries would take longer than a small job.
    """
    if values < _FEWEST_VALUES_FOR_BLAS:
        yield
        return
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else _blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()
