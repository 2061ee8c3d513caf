"""What tells one training run from another: its data, its network and the user's settings."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from netsharp.data.dataset import is_sparse
from netsharp.graph import graph_to_json
from netsharp.graph.network import Network
from netsharp.training.designing.design import Problem
from netsharp.training.designing.designers import PLAIN, Net, is_built_in
from netsharp.training.settings import CIRCUMSTANCES, Settings

_DATA, _NETWORK = "data", "network"


def identity_of(problem: Problem, net: Net, network: Network) -> dict[str, str]:
    """It reads all the data. Defaults are left out, so that they may change from one release to the next."""
    settings = problem.settings
    chosen = {
        field.name: str(getattr(settings, field.name))
        for field in fields(Settings)
        if field.name not in CIRCUMSTANCES and getattr(settings, field.name) != field.default
    }
    return {_NETWORK: _network_digest(net, network), **chosen, _DATA: _data_digest(problem)}


def difference(mine: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    """The first thing that the other run has and this one doesn't, in words."""
    for name in sorted(mine.keys() | other.keys(), key=lambda name: (name == _DATA, name == _NETWORK, name)):
        if mine.get(name) == other.get(name):
            continue
        if name in (_DATA, _NETWORK):
            return "other data" if name == _DATA else "another network"
        return f"{name} {other.get(name, 'left out')!s:.60}, where this has {mine.get(name, 'none')}"
    return None


def _network_digest(net: Net, network: Network) -> str:
    if net is None or is_built_in(net) or (isinstance(net, str) and net == PLAIN):
        return str(net)
    if network.source:
        return hashlib.sha256("".join(network.source.split()).encode()).hexdigest()
    # Layers of `netsharp.cntk` have no text, and come with the weights that they start from.
    graph = json.dumps(graph_to_json([network.output])).encode()
    return _digest([np.frombuffer(graph, np.uint8), *(network.starts[name] for name in network.roles)])


def _data_digest(problem: Problem) -> str:
    features = problem.dataset.features
    parts = [features.data, features.indices, features.indptr] if is_sparse(features) else [features]
    parts += [problem.targets.values, problem.training_rows, problem.validation_rows]
    return _digest(parts if problem.row_weights is None else [*parts, problem.row_weights])


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in arrays:
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()
