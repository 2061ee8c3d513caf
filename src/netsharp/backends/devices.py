"""Choosing a back end by the name of a device."""

from collections.abc import Mapping
from types import ModuleType

from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError, needs_extra
from netsharp.graph import Array, Program
from netsharp.graph.neighbours import split_at_search
from netsharp.options import CPU, DEVICE_NAMES, is_device

_MOST_DISTANCES = 1 << 25
"""PyTorch holds and sorts those from every row of a batch to every point, at about 40 bytes each."""


def require_torch(purpose: str) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise NetsharpError(needs_extra(purpose, "torch")) from error
    return torch


def check_device(name: str) -> None:
    """Refuse one that this machine lacks, and say what it would take."""
    if not is_device(name):
        raise NetsharpError(f"device must be {DEVICE_NAMES}, not {name!r:.60}")
    if name == CPU:
        return
    torch = require_torch(f"the device {name}")
    if not name.startswith("cuda"):
        return
    if not torch.backends.cuda.is_built():
        raise NetsharpError(
            f"the device {name} needs a build of PyTorch with CUDA, but {torch.__version__} has none; "
            "install one from pytorch.org/get-started, or use the device cpu"
        )
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        raise NetsharpError(
            "PyTorch finds no GPU; install NVIDIA's driver (`nvidia-smi` should list the GPU) and check "
            "CUDA_VISIBLE_DEVICES, or use the device cpu"
        )
    if (torch.device(name).index or 0) >= count:
        raise NetsharpError(f"there is no device {name}; this machine's last GPU is cuda:{count - 1}")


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
    """`is_lasting` promises that the sample is the data of many runs, and never changes.

    `is_ragged` tells that batches will seldom be full.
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
