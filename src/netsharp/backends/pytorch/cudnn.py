"""cuDNN's settings, which belong to the whole process, so they are only borrowed."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_lock, _undoing = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def faithful_convolutions() -> Iterator[None]:
    """cuDNN keeps to repeatable methods, and to the precision chosen for matrix products.

    The first thread to enter changes the settings, and the last to leave puts them back.
    """
    global _users
    with _lock:
        if not _users:
            _borrow()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undoing.close()


def _borrow() -> None:
    """`cudnn.flags` won't do: it reads the older switches, which raise once a program has used the newer."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    _set(cudnn, "deterministic", True, cudnn.deterministic)
    _set(cudnn, "benchmark", False, cudnn.benchmark)
    # A precision follows the wider one until it is set. So the narrower is set only if it doesn't follow.
    wanted = "tf32" if backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
    if cudnn.conv.fp32_precision != wanted:
        follows = cudnn.fp32_precision == backends.fp32_precision
        _set(cudnn, "fp32_precision", wanted, "none" if follows else cudnn.fp32_precision)
    if cudnn.conv.fp32_precision != wanted:
        _set(cudnn.conv, "fp32_precision", wanted, cudnn.conv.fp32_precision)


def _set(owner: Any, name: str, value: object, usual: object) -> None:
    setattr(owner, name, value)
    _undoing.callback(setattr, owner, name, usual)
