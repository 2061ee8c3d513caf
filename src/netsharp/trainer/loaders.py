"""Reading PyTorch's `DataLoader`. Nothing here imports PyTorch unless it is given one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from netsharp.backends.devices import is_from_torch
from netsharp.errors import NetsharpError
from netsharp.graph import Array


class WholeData(NamedTuple):
    """A loader's tensors, and the rows that it would take from them in each epoch."""

    inputs: Any
    target: Any
    batch_size: int
    orders: Iterator[Array]


def is_loader(X: Any) -> bool:
    if is_from_torch(X, "utils.data.Dataset"):
        raise NetsharpError("X is a Dataset; pass DataLoader(X, batch_size=32, shuffle=True)")
    return is_from_torch(X, "utils.data.DataLoader")


def batches_of(loader: Any) -> Iterator[tuple[Any, Any]]:
    """One epoch's inputs and targets."""
    return map(_split, loader)


def whole_data(loader: Any) -> WholeData | None:
    """For a loader that only takes rows from tensors. Collating them would take far longer than a step."""
    from torch.utils import data

    dataset, subsets, batches = loader.dataset, list[Array](), loader.batch_sampler
    while type(dataset) is data.Subset:
        subsets.append(np.asarray(dataset.indices))
        dataset = dataset.dataset
    is_plain = type(loader) is data.DataLoader and loader.collate_fn is data.default_collate
    if not (is_plain and type(dataset) is data.TensorDataset and type(batches) is data.BatchSampler):
        return None
    if not len(loader):
        return None
    tensors = dataset.tensors
    for rows in reversed(subsets):
        tensors = tuple(tensor[rows] for tensor in tensors)
    if batches.batch_size > len(tensors[0]):
        return None

    def orders() -> Iterator[Array]:
        while True:
            iter(data.DataLoader([], generator=loader.generator))  # type: ignore[arg-type] # draws as `loader` does
            yield np.arange(len(tensors[0]))[np.fromiter(chain.from_iterable(batches), np.int64)]

    return WholeData(*_split(tensors), batches.batch_size, orders())


def _split(batch: Any) -> tuple[Any, Any]:
    """The last of several parts is the target. A lone part, or a dict, is the input."""
    if isinstance(batch, Mapping) or not isinstance(batch, Sequence):
        return batch, None
    *inputs, target = map(_as_tuples, batch)
    if not inputs:
        return target, None
    return inputs[0] if len(inputs) == 1 else tuple(inputs), target


def _as_tuples(part: Any) -> Any:
    """Collating makes lists of tuples, and a list would be taken for rows."""
    is_collated = isinstance(part, list) and len({len(x) for x in part if getattr(x, "ndim", 0)}) == 1
    return tuple(part) if is_collated else part
