"""Choosing a back end by the name of a device."""

import sys
from collections.abc import Mapping
from operator import attrgetter
from types import ModuleType

from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError, needs_extra
from netsharp.graph import Array, Program
from netsharp.graph.neighbours import split_at_search
from netsharp.options import CPU, DEVICE_NAMES, is_device

_MOST_DISTANCES = 1 << 25
"""PyTorch sorts the distances from every row of a batch to every point, at about 40 bytes each."""


def require_torch(purpose: str) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise NetsharpError(needs_extra(purpose, "torch")) from error
    return torch


def is_from_torch(value: object, kind: str) -> bool:
    """Whether it is of a class such as "nn.Module". It cannot be unless the user has imported PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, attrgetter(kind)(torch))


def check_device(name: str) -> None:
    """Refuses a device that this machine lacks, and says what it would take."""
    if not is_device(name):
        raise NetsharpError(f"device must be {DEVICE_NAMES}, not {name!r:.60}")
    if name == CPU:
        return
    require_torch(f"the device {name}")
    if name.startswith("cuda"):
        from netsharp.backends.pytorch.engines import check_gpu

        check_gpu(name)


def runner_on(
    device: str,
    program: Program,
    state: Mapping[str, Array | float],
    batch_size: int,
    threads: int | None,
    sample: Mapping[str, Array],
    is_lasting: bool = False,
    is_ragged: bool = False,
) -> Runner:
    """Makes a runner for the program on the named device.

    `is_lasting` promises that the sample is the data of many runs, and never changes. `is_ragged` tells that
    batches will seldom be full.
    """
    search = split_at_search(program)
    if device != CPU:
        check_device(device)
        from netsharp.backends.pytorch.engines import engine_for
        from netsharp.backends.pytorch.runner import TorchRunner

        if search:
            batch_size = max(1, min(batch_size, _MOST_DISTANCES // search.points.shape[0]))
        lasting = sample if is_lasting else None
        return TorchRunner(program, state, batch_size, engine_for(device), lasting, is_ragged)
    if search:
        from netsharp.backends.native.neighbours.runner import SearchingRunner

        return SearchingRunner(search, state, batch_size, threads)
    from netsharp.backends.native import NativeRunner

    return NativeRunner(program, state, batch_size, threads, sample)
