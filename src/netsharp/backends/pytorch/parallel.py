"""Running a step on several ranks: each sums over its own rows, all add their sums up, and each updates."""

from collections.abc import Callable, Iterable, Mapping
from math import prod
from time import perf_counter

import numpy as np
import torch

from netsharp.backends.native import NativeRunner
from netsharp.backends.pytorch.cluster import Cluster
from netsharp.backends.pytorch.fx_builder import DTYPES
from netsharp.backends.pytorch.runner import SECONDS_BETWEEN_REPORTS, TorchRunner
from netsharp.backends.runner import Runner
from netsharp.graph import Array, name_of
from netsharp.graph.data_parallel import Halves

_ONE_ROW = {"any": np.zeros(1)}


class ParallelRunner:
    """A `Runner` on several ranks. The inputs are this rank's rows, while an order lists those of all.

    `own` gives the positions in the inputs of the rows that are this rank's. If a rank is lost, the state is
    that after the last whole step. All ranks report progress after the same steps, so they can confer then.
    """

    def __init__(
        self,
        halves: Halves,
        summing: Runner,
        updating: Runner,
        batch_size: int,
        capacity: int,
        own: Callable[[Array], Array],
        cluster: Cluster,
    ) -> None:
        self._summing, self._updating, self._own, self._cluster = summing, updating, own, cluster
        self._batch_size, self._capacity = batch_size, capacity
        self._steps_between_reports = 1.0
        shapes = {name_of(total): total.shape for total in halves.summing.updates}
        self._flat = torch.zeros(sum(map(prod, shapes.values())), device=cluster.memory)
        parts = torch.split(self._flat, list(map(prod, shapes.values())))
        self._sums = {
            name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)
        }
        changing = set(map(name_of, halves.updating.updates))
        self._passed_back = {
            name: torch.zeros(leaf.shape, dtype=DTYPES[leaf.dtype], device=cluster.memory)
            for name, leaf in halves.summing.state.items()
            if name in changing
        }
        self._homes = dict.fromkeys(halves.summing.state, summing) | dict.fromkeys(
            halves.updating.state, updating
        )

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        names = [name for name in self._homes if name not in self._sums] if names is None else names
        return {name: self._homes[name].read([name])[name] for name in names}

    def write(self, values: Mapping[str, Array | float]) -> None:
        self._summing.write(values)
        self._updating.write(values)

    def run(
        self,
        inputs: Mapping[str, Array],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        assert order is not None
        since, steps = perf_counter(), 0
        for start in range(0, len(order), self._batch_size):
            stop, steps = min(len(order), start + self._batch_size), steps + 1
            self._step(inputs, self._own(order[start:stop]))
            if progress and (stop == len(order) or steps >= self._steps_between_reports):
                pace = steps * SECONDS_BETWEEN_REPORTS / (perf_counter() - since)
                self._steps_between_reports = (
                    self._cluster.added_up(np.array([pace]))[0] / self._cluster.count
                )
                progress(stop)
                since, steps = perf_counter(), 0
        return {}

    def _step(self, inputs: Mapping[str, Array], rows: Array) -> None:
        if not len(rows):
            self._flat.zero_()
        for start in range(0, len(rows), self._capacity):
            earlier = self._flat.clone() if start else None
            self._summing.run(inputs, rows[start : start + self._capacity])
            _read_into(self._summing, self._sums)
            if earlier is not None:
                self._flat += earlier
        self._cluster.add_up(self._flat)
        _write(self._updating, self._sums)
        self._updating.run(_ONE_ROW)
        _read_into(self._updating, self._passed_back)
        _write(self._summing, self._passed_back)


def _read_into(runner: Runner, tensors: Mapping[str, torch.Tensor]) -> None:
    if isinstance(runner, NativeRunner):
        runner.read_into({name: tensor.numpy() for name, tensor in tensors.items()})
        return
    values = runner.tensors if isinstance(runner, TorchRunner) else runner.read(tensors)
    for name, tensor in tensors.items():
        tensor.copy_(torch.as_tensor(values[name]))


def _write(runner: Runner, tensors: Mapping[str, torch.Tensor]) -> None:
    if isinstance(runner, TorchRunner):
        for name, tensor in tensors.items():
            runner.tensors[name].copy_(tensor)
    else:
        runner.write({name: tensor.cpu().numpy() for name, tensor in tensors.items()})
