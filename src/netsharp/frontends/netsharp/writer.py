"""A trained network as Net# text."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Source
from netsharp.frontends.netsharp.fitting import DataSizes
from netsharp.frontends.netsharp.folding import fold_input_scaling, fold_output_scaling
from netsharp.frontends.netsharp.limits import MAX_CHARACTERS
from netsharp.frontends.netsharp.script import Script, parse_script
from netsharp.frontends.netsharp.spelling import spell_name, spell_value, spell_weights
from netsharp.frontends.netsharp.trained import (
    Numbers,
    TrainedBundle,
    TrainedLayer,
    trained_layers,
    unused_name,
)
from netsharp.graph import Array

_FEWEST_CHARACTERS = len("0.0, ")  # of one weight


def write_script(
    script: Script | str,
    weights: Mapping[str, Array],
    *,
    features: int | None = None,
    classes: int | None = None,
    targets: int | None = None,
    input_offset: ArrayLike = 0.0,
    input_factor: ArrayLike = 1.0,
    output_factor: ArrayLike = 1.0,
    output_offset: ArrayLike = 0.0,
) -> str:
    """A script with all its weights, sizes and functions written out, which computes

        network((x - input_offset) * input_factor) * output_factor + output_offset

    The network is `script.lower(features, classes, targets)`, and `weights` has its parameters by name; other
    arrays are ignored. Each scaling is one number, or one for each feature or output node.
    """
    script = parse_script(script) if isinstance(script, str) else script
    layers = trained_layers(script.plan(DataSizes(features, classes, targets)), weights)
    inputs = sum(prod(layer.shape) for layer in layers if layer.role == "input")
    outputs = prod(layers[-1].shape)
    fold_input_scaling(layers, _per_node(input_offset, inputs), _per_node(input_factor, inputs))
    fold_output_scaling(layers, _per_node(output_factor, outputs), _per_node(output_offset, outputs))
    return _Writer(layers, script.source).text()


def _per_node(scaling: ArrayLike, nodes: int) -> Array:
    values = np.asarray(scaling, np.float64)
    if values.shape not in ((), (nodes,)):
        raise NetsharpError(f"a scaling of shape {list(values.shape)} does not suit {nodes:,} nodes")
    return np.broadcast_to(values, (nodes,))


class _Writer:
    """As in the original's saved models, the layers come first, and their numbers in constants below."""

    def __init__(self, layers: list[TrainedLayer], source: Source) -> None:
        self._layers = layers
        self._source = source
        filters = (bundle.filter for layer in layers for bundle in layer.bundles if bundle.filter)
        self._constants = {name: value for filter_ in filters for name, value in filter_.constants.items()}
        self._tuples: dict[str, Numbers] = {}
        self._users: dict[Numbers, list[str]] = {}

    def text(self) -> str:
        lines = [
            f"const {spell_name(name)} = {spell_value(value)};" for name, value in self._constants.items()
        ]
        for layer in self._layers:
            lines += self._layer(layer)
        lines += [f"share {{ {', '.join(users)} }}" for users in self._users.values() if len(users) > 1]
        total = sum(len(numbers.values) for numbers in self._tuples.values())
        _check_length(total * _FEWEST_CHARACTERS, total)
        lines += [f"\nconst {name} = {spell_weights(name, n.values)};" for name, n in self._tuples.items()]
        _check_length(sum(map(len, lines)) + len(lines), total)
        return "\n".join([*lines, ""])

    def _layer(self, layer: TrainedLayer) -> Iterator[str]:
        name = spell_name(layer.name)
        if layer.role == "input":
            yield f"input {name} {list(layer.shape)};"
            return
        yield f"{layer.role} {name} {list(layer.shape)} {layer.function} {{"
        yield from (f"  {line}" for line in self._numbers("Biases", layer.biases, layer, "1"))
        for bundle in layer.bundles:
            yield from (f"  {line}" for line in self._bundle(bundle, layer))
        yield "}"

    def _bundle(self, bundle: TrainedBundle, layer: TrainedLayer) -> list[str]:
        source = spell_name(bundle.source)
        head = f"from {source} {bundle.kind}"
        if bundle.filter:
            head += f" {self._source.text[slice(*bundle.filter.predicate.span)]}"
        lines = [f"{name} = {spell_value(value)};" for name, value in bundle.attributes.items()]
        lines += self._numbers("Weights", bundle.weights, layer, source)
        if len(lines) > 1:
            return [f"{head} {{", *(f"  {line}" for line in lines), "}"]
        return [f"{head} {{ {lines[0]} }}" if lines else f"{head};"]

    def _numbers(
        self, attribute: str, numbers: Numbers | None, layer: TrainedLayer, source: str
    ) -> list[str]:
        """The attribute's line. Of those who share the numbers, only the first has one."""
        if numbers is None or not len(numbers.values):
            return []
        users = self._users.setdefault(numbers, [])
        users.append(f"{source} => {spell_name(layer.name)}")
        if len(users) > 1:
            return []
        name = unused_name(layer.name, f"_{attribute}", self._constants.keys() | self._tuples.keys())
        self._tuples[name] = numbers
        return [f"{attribute} = {name};"]


def _check_length(characters: int, weights: int) -> None:
    if characters > MAX_CHARACTERS:
        raise NetsharpError(
            f"with its {weights:,} weights the script would be over the limit of {MAX_CHARACTERS:,} "
            "characters; keep this network as a model file"
        )
