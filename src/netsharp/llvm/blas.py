"""Keeping NumPy's threads out of the way. They spin after each product, on cores that routines need."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from netsharp.llvm.locks import fork_safe_lock

_FEWEST_VALUES = 10_000

_holders: list[Any] = []
_lock = fork_safe_lock()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread(values: int) -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it.

    `values` is the size of the data. Finding the libraries would take longer than a small job.
    """
    if values < _FEWEST_VALUES:
        yield
        return
    with _lock:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
