"""Finding the script that a user means by `net`."""

import os
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script, parse_script, read_script
from netsharp.frontends.netsharp.fitting import DataSizes
from netsharp.frontends.netsharp.lowering import build_network
from netsharp.graph.network import Network

Net: TypeAlias = str | os.PathLike[str] | Script | None

DEFAULT_SCRIPT = """\
input Features auto;
hidden First [128] rlinear from Features all;
hidden Second [128] rlinear from First all;
output Result auto from Second all;
"""
_LONGEST_CACHED = 100_000


def script_for(net: Net, default: str = DEFAULT_SCRIPT) -> Script:
    if isinstance(net, Script):
        return net
    if net is None:
        return _parsed(default)
    if isinstance(net, str) and _is_text(net):
        return _parsed(net) if len(net) <= _LONGEST_CACHED else _parsed.__wrapped__(net)
    if isinstance(net, str | os.PathLike):
        return read_script(Path(net))
    raise NetsharpError(f"net must be a path, Net# text or None, not {net!r:.60}")


def _is_text(net: str) -> bool:
    # Path.is_file would raise for a name as long as most scripts.
    looks_like_script = any(mark in net for mark in ";{\n") or net.startswith(("input ", "const "))
    return looks_like_script and not os.path.isfile(net)  # noqa: PTH113


@lru_cache(maxsize=8)
def _parsed(text: str) -> Script:
    """Cached, because a search over settings fits one script many times."""
    return parse_script(text, filename="net")


def declared_outputs(script: Script, features: int) -> int | None:
    """The size of the output layer, unless that depends on the task."""
    try:
        return script.lower(features=features).layers[-1].nodes
    except NetsharpError:
        return None  # any other fault is reported when the script is lowered for its task


@dataclass(frozen=True, eq=False)
class FittedScript:
    network: Network
    images: list[slice]
    """The features of each input that feeds a window bundle."""
    fixes_features: bool
    """The script gives weights that read the features, which scaling would change the meaning of."""


def fit_script(script: Script, features: int, classes: int) -> FittedScript:
    """With no classes, the task is regression."""
    plan = script.plan(DataSizes(features, classes or None, None if classes else 1))
    network = build_network(plan, script.text)
    bundles = [bundle for layer in plan.computed_layers for bundle in layer.bundles]
    inputs = {layer.name: layer.nodes for layer in network.layers if layer.activation is None}
    windowed = {bundle.source for bundle in bundles if bundle.declaration.has_windows}
    stops = zip(inputs.items(), accumulate(inputs.values()), strict=True)
    images = [slice(stop - nodes, stop) for (name, nodes), stop in stops if name in windowed]
    reads_by_given = any(bundle.weights and bundle.source in inputs for bundle in bundles)
    return FittedScript(network, images, reads_by_given or not network.missing_weights)
