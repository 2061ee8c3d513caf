"""The processes that torchrun started, joined through `torch.distributed`."""

import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import numpy as np
import torch

from netsharp.backends.pytorch.engines import check_gpu
from netsharp.errors import NetsharpError, Option, needs_extra
from netsharp.graph import Array
from netsharp.llvm.pool import thread_limit
from netsharp.options import Settings
from netsharp.ranks import RankLost, Ranks

distributed: Any = torch.distributed
"""Its type hints lack much of what it documents."""

_PATIENCE = "NETSHARP_RANK_TIMEOUT"
_USUAL_SECONDS = 300
_SECONDS_BETWEEN_LOOKS = 0.01
_SECONDS_FOR_THE_FIRST = 3
_FIRST_ERROR = "first rank's error"


class Cluster(Ranks):
    def __init__(self, device: str) -> None:
        """With "cuda", each rank takes the GPU of its number on its machine."""
        self.rank, self.count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        if device.startswith("cuda:") and self.on_this_machine > 1:
            raise NetsharpError(
                f"ranks cannot share {device}; ",
                Option("device", "cuda", lead="give"),
                ", and each takes its own GPU",
            )
        self.device = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if device == "cuda" else device
        self._patience = _patience()
        self._store: Any = None
        self.memory = torch.device("cpu")
        """Where the tensors for `add_up` must be."""

    def own(self, settings: Settings) -> Settings:
        """The settings for this rank, which shares its machine's cores with the others there."""
        threads = settings.threads or max(1, thread_limit(None) // self.on_this_machine)
        return replace(settings, device=self.device, ranks=self, threads=threads)

    def join(self) -> None:
        if distributed.is_initialized():  # by the user's own program, which then ends it too
            if distributed.get_backend() == "nccl":
                self.memory = torch.device("cuda", torch.cuda.current_device())
            return
        with self._in_contact():
            store = next(distributed.rendezvous("env://", timeout=self._patience))[0]
            self._store = distributed.PrefixStore(self._name_this_attempt(store), store)
        if is_on_gpu := self.device.startswith("cuda"):
            check_gpu(self.device)
            if not distributed.is_nccl_available():
                raise NetsharpError(
                    f"several GPUs need NCCL, which PyTorch {torch.__version__} lacks here, as it does on "
                    "Windows; train on one GPU without torchrun, or use Linux or WSL"
                )
            self.memory = torch.device(self.device)
            torch.cuda.set_device(self.memory)
        else:
            _prepare_gloo(self.on_this_machine == self.count)
        with self._in_contact():
            distributed.init_process_group(
                "nccl" if is_on_gpu else "gloo",
                timeout=self._patience,
                world_size=self.count,
                rank=self.rank,
                store=self._store,
            )

    def leave(self) -> None:
        if self._store is not None and distributed.is_initialized():
            distributed.destroy_process_group()

    def add_up(self, tensor: torch.Tensor) -> None:
        """Replaces the tensor with its sum over all ranks."""
        with self._in_contact():
            distributed.all_reduce(tensor)

    def added_up(self, values: Array) -> Array:
        tensor = torch.tensor(values, device=self.memory)
        self.add_up(tensor)
        return tensor.cpu().numpy()

    def from_first(self, content: bytes) -> bytes:
        size = int(self.added_up(np.array([len(content) * self.is_first]))[0])
        mine = np.frombuffer(content, np.uint8) if self.is_first else np.zeros(size, np.uint8)
        return self.added_up(mine).tobytes() if size else b""

    def is_news(self, error: Exception) -> bool:
        """Whether this rank should report the error. Most happen to all, and the first rank reports those."""
        if isinstance(error, RankLost):  # the store may be out of reach, and it has no time limit then
            return os.environ.get("LOCAL_RANK", "0") == "0"
        with suppress(RuntimeError):
            if self._store and self.is_first:
                self._store.set(_FIRST_ERROR, str(error))
            elif self._store:
                deadline = time.monotonic() + _SECONDS_FOR_THE_FIRST
                while time.monotonic() < deadline:
                    if self._store.check([_FIRST_ERROR]):
                        return bool(self._store.get(_FIRST_ERROR).decode() != str(error))
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
        return True

    def _name_this_attempt(self, store: Any) -> str:
        """Agrees on a name for this attempt, because the store outlives a restart with old addresses in it.

        Machines count restarts differently. So each rank posts a new word, and the first rank answers every
        word that it sees with a new name.
        """
        word = secrets.token_hex(8)
        if not self.is_first:
            store.set(f"netsharp/word of {self.rank}", word)
            name: str = store.get(f"netsharp/answer to {word}").decode()
            store.add(f"netsharp/heard {name}", 1)
            return name
        deadline = time.monotonic() + self._patience.total_seconds()
        while store.add(f"netsharp/heard {word}", 0) < self.count - 1:
            if time.monotonic() > deadline:
                raise RuntimeError("not every rank has started")
            for rank in range(1, self.count):
                store.set(f"netsharp/answer to {store.get(f'netsharp/word of {rank}').decode()}", word)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return word

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = str(error).splitlines()[0].rpartition("] ")[2].partition(". ")[0]
            raise RankLost(
                f"another rank has ended, or was silent for {self._patience.total_seconds():g} seconds "
                f"({cause}); look at the other machines' output and at the network"
            ) from error


def _patience() -> timedelta:
    text = os.environ.get(_PATIENCE, str(_USUAL_SECONDS))
    with suppress(ValueError):
        if 0 < float(text) <= 86400:
            return timedelta(seconds=float(text))
    raise NetsharpError(f"{_PATIENCE} must be a number of seconds, up to 86400, not {text!r:.60}")


def _prepare_gloo(is_one_machine: bool) -> None:
    try:
        import psutil
    except ImportError as error:
        raise NetsharpError(needs_extra("training with several ranks", "torch")) from error
    # A waking thread of gloo's otherwise displaces the one that woke it, which stalls a sum for milliseconds.
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Gloo would listen at the address of the machine's name, which is often one that no other can reach.
    with suppress(OSError, StopIteration):
        address = "127.0.0.1" if is_one_machine else _address_towards(os.environ["MASTER_ADDR"])
        if is_one_machine or not ip_address(address).is_loopback:
            cards = psutil.net_if_addrs().items()
            name = next(name for name, places in cards if any(place.address == address for place in places))
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _address_towards(host: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, int(os.environ["MASTER_PORT"])))  # only picks a route: nothing is sent
        return str(probe.getsockname()[0])
