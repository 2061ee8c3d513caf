"""Data-parallel training on the ranks that torchrun starts. A program that runs alone is its only rank."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.cntk.cntk_py import SETTINGS
from netsharp.cntk.core.execution import Executable
from netsharp.cntk.errors import refuse
from netsharp.cntk.learners import Learner
from netsharp.cntk.variables import Input, Stored, Variable
from netsharp.graph import BATCH, Array, Program
from netsharp.graph.data_parallel import cut_at_sums
from netsharp.options import Settings
from netsharp.ranks import ALONE, Ranks, is_one_of_several
from netsharp.training.distributed import agreed_start, with_ranks

__all__ = [
    "Communicator",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "mpi_communicator",
]


@cache
def _ranks() -> Ranks:
    """Join the other ranks, if there are any."""
    if not is_one_of_several():
        if any(os.environ.get(name, "1") != "1" for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")):
            refuse("mpiexec", "start the ranks with torchrun")
        return ALONE
    own = with_ranks(Settings(device=SETTINGS.device.partition(":")[0], threads=SETTINGS.threads))
    SETTINGS.device, SETTINGS.threads = own.device, own.threads
    return own.ranks


def wait_for_all(ranks: Ranks) -> None:
    ranks.added_up(np.zeros(1))


@dataclass(frozen=True)
class WorkerDescriptor:
    global_rank: int


class Communicator:
    @staticmethod
    def rank() -> int:
        return _ranks().rank

    @staticmethod
    def num_workers() -> int:
        return _ranks().count

    @staticmethod
    def finalize() -> None:
        """Wait for the other ranks. The connection closes when the program ends."""
        wait_for_all(_ranks())

    def barrier(self) -> None:
        wait_for_all(_ranks())

    def is_main(self) -> bool:
        return _ranks().is_first

    def current_worker(self) -> WorkerDescriptor:
        return WorkerDescriptor(self.rank())

    def workers(self) -> list[WorkerDescriptor]:
        return [WorkerDescriptor(rank) for rank in range(self.num_workers())]


mpi_communicator = Communicator


class DistributedLearner(Learner):
    """Takes over from a local learner, and works on the gradients of all ranks together."""

    def __init__(self, learner: Learner) -> None:
        self.__dict__ = vars(learner)  # shared, since programs go on asking the local one for its rate
        self.ranks = _ranks()

    def communicator(self) -> Communicator:
        return Communicator()

    @property
    def total_number_of_samples_seen(self) -> int:
        return self.samples


def data_parallel_distributed_learner(
    learner: Learner,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """The sums are exact from the first step, so `distributed_after` makes no difference."""
    if num_quantization_bits != 32:
        refuse(f"num_quantization_bits={num_quantization_bits}", "leave it at 32")
    if use_async_buffered_parameter_update:
        refuse("use_async_buffered_parameter_update")
    return DistributedLearner(learner)


def block_momentum_distributed_learner(*arguments: Any, **options: Any) -> DistributedLearner:
    refuse("block_momentum_distributed_learner", "use data_parallel_distributed_learner")


class SharedStep:
    """A step that runs like an `Executable`, while each rank feeds only its part of the minibatch.

    The outputs named in `totals` are added up over the ranks, and the others are for this rank's rows.
    """

    def __init__(
        self,
        step: Program,
        stored: Mapping[str, Stored],
        arguments: Mapping[str, Variable],
        totals: Sequence[str],
        ranks: Ranks,
    ) -> None:
        halves = cut_at_sums(Program({}, step.updates))
        sums = {g.name_of(total): value for total, value in halves.summing.updates.items()}
        self._summing = Executable(Program({**step.outputs, **sums}), stored, arguments)
        self._sums = {name: Input(x.shape, False) for name, x in sums.items()}
        self._updating = Executable(halves.updating, stored, self._sums)
        self._no_rows = {
            name: np.zeros([0 if size == BATCH else size for size in x.shape], np.float32)
            for name, x in {**step.outputs, **sums}.items()
        }
        self._shared, self._ranks, self._stored = [*totals, *sums], ranks, stored
        self._counts = np.zeros(0, np.int64)
        """How many rows each rank fed last."""

    def write(self, settings: Mapping[str, Array | float]) -> None:
        self._summing.write(settings)
        self._updating.write(settings)

    def feed(self, given: Any) -> tuple[dict[str, Array], int]:
        """Give this rank's arrays, and the number of rows of all ranks."""
        if not len(self._counts):
            own = {name: x.current() for name, x in self._stored.items()}
            for name, value in agreed_start(self._ranks, own).items():
                self._stored[name].value = value
        arrays, rows = ({}, 0) if isinstance(given, dict) and not given else self._summing.feed(given)
        self._counts = self._ranks.added_up(rows * (np.arange(self._ranks.count) == self._ranks.rank))
        return arrays, int(self._counts.sum())

    def run(self, arrays: dict[str, Array], rows: int, position: int = 0) -> dict[str, Array]:
        *before, own = self._counts[: self._ranks.rank + 1].tolist()
        results = self._summing.run(arrays, own, position + sum(before)) if own else dict(self._no_rows)
        parts = [results[name] for name in self._shared]
        flat = self._ranks.added_up(np.concatenate([part.ravel() for part in parts]))
        ends = np.cumsum([part.size for part in parts])
        for name, part, total in zip(self._shared, parts, np.split(flat, ends[:-1]), strict=True):
            results[name] = total.reshape(part.shape)
        self._updating.run({name: results[name] for name in self._sums}, 1)
        return results
