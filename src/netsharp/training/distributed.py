"""One rank's share of the rows, and the runner that trains on it together with the others."""

import atexit
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from netsharp import __version__
from netsharp.backends.devices import require_torch, runner_on
from netsharp.backends.runner import Runner
from netsharp.data import spool as spooling
from netsharp.data.dataset import Features
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Program
from netsharp.graph.data_parallel import cut_at_sums
from netsharp.model.runners import runner_for
from netsharp.options import Settings
from netsharp.ranks import Ranks, is_one_of_several
from netsharp.training.checkpointer import DATA, difference
from netsharp.training.digests import digest

if TYPE_CHECKING:
    from netsharp.backends.pytorch.cluster import Cluster

_GOLDEN = np.uint32(0x9E3779B9)
_DEVIATIONS = 3
"""How far above its mean a rank's part of a batch may be, before it takes two passes."""


@dataclass(frozen=True, eq=False)
class Share:
    """The rows that one rank keeps and trains on."""

    rows: Array
    _places: Array
    """For each row of the whole, its position among `rows`, or -1."""

    @staticmethod
    def of(total: int, ranks: Ranks) -> "Share":
        """The golden ratio deals every run of rows out evenly, and follows no pattern that labels might."""
        fractions = np.arange(total, dtype=np.uint32) * _GOLDEN
        rows = np.flatnonzero(fractions // np.uint32(2**32 // ranks.count + 1) == ranks.rank)
        places = np.full(total, -1, np.int32)
        places[rows] = np.arange(len(rows))
        return Share(rows, places)

    @staticmethod
    def whole(total: int) -> "Share":
        return Share(np.arange(total), np.arange(total, dtype=np.int32))

    def taken_from(self, inputs: Mapping[str, Features]) -> dict[str, Features]:
        taken = {name: data[self.rows] for name, data in inputs.items()}
        spooling.release()
        return taken

    def own(self, rows: Array) -> Array:
        """Returns the positions in the share of those of these rows that belong to it."""
        places = self._places[rows]
        return np.asarray(places[places >= 0])


def with_ranks(settings: Settings) -> Settings:
    """The settings of this rank, if torchrun started several. They stay joined until the program ends."""
    if not is_one_of_several():
        return settings
    return _joined(settings.device).own(settings)


@cache
def _joined(device: str) -> "Cluster":
    require_torch("training with several ranks")
    from netsharp.backends.pytorch.cluster import Cluster

    cluster = Cluster(device)
    cluster.join()
    atexit.register(cluster.leave)
    return cluster


def check_agreement(ranks: Ranks, identity: Mapping[str, str], validation_rows: Array) -> None:
    """Refuses a rank whose data, settings or release differ from the first rank's."""
    mine = {**identity, DATA: digest([identity[DATA], validation_rows]), "version": __version__}
    if other := difference(mine, json.loads(ranks.from_first(json.dumps(mine).encode()))):
        raise NetsharpError(
            f"the first rank runs with {other}; give every machine the same files and options"
        )


def agreed_start(ranks: Ranks, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the first rank's arrays, since other processors may round differently in making them."""
    plain = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    return safetensors.numpy.load(ranks.from_first(safetensors.numpy.save(plain)))


def parallel_runner(
    step: Program,
    state: Mapping[str, Array | float],
    batch_size: int,
    inputs: Mapping[str, Features],
    share: Share,
    settings: Settings,
) -> Runner:
    from netsharp.backends.pytorch.cluster import Cluster
    from netsharp.backends.pytorch.parallel import ParallelRunner

    cluster = settings.ranks
    assert isinstance(cluster, Cluster)
    halves, usual = cut_at_sums(step), batch_size / cluster.count
    capacity = min(batch_size, math.ceil(usual + _DEVIATIONS * math.sqrt(usual * (1 - 1 / cluster.count))))
    summing = runner_for(
        halves.summing,
        state,
        capacity,
        settings.threads,
        inputs,
        settings.device,
        is_lasting=True,
        is_ragged=True,
    )
    if len(share.rows):  # PyTorch's compiler tunes to the first size that it sees, also in a resumed run
        summing.run(inputs, np.zeros(capacity, np.int32))
    updating = runner_on(settings.device, halves.updating, state, 1, settings.threads, {})
    return ParallelRunner(halves, summing, updating, batch_size, capacity, share.own, cluster)
