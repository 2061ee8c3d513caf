"""The writer, which prints a trained network as a Net# script.

It puts the weights in a script's order, folds the model's scaling into them, and formats the result.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from netsharp.errors import NetsharpError
from netsharp.forking import needs_polars
from netsharp.frontends.diagnostics import Source
from netsharp.frontends.netsharp.bundles import Connection, Convolution, Weighted
from netsharp.frontends.netsharp.filters import Filter
from netsharp.frontends.netsharp.lexer import RESERVED
from netsharp.frontends.netsharp.limits import INTEGERS, MAX_CHARACTERS, MAX_NAME_LENGTH
from netsharp.frontends.netsharp.script import Script, parse_script
from netsharp.frontends.netsharp.semantics import Bundle, CheckedLayer, Slot, with_role
from netsharp.frontends.netsharp.shapes import DataSizes, Parameter, Plan
from netsharp.frontends.netsharp.syntax import Role
from netsharp.frontends.netsharp.values import Value
from netsharp.frontends.netsharp.windows import Windows
from netsharp.graph import Array, Shape

_FEWEST_CHARACTERS = len("0.0, ")  # of one weight

_LARGEST_FOLDED_SHIFT = 100
"""A shift of this size costs two digits, since `x * factor + shift` cancels. A larger one gets a layer."""

_PER_LINE = 8
_MISREAD = np.float32(7.0385307e-26)
"""The one float32 whose shortest spelling, 7.038531e-26, becomes its neighbour when read through float64."""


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
    """Returns a script with all its weights, sizes and functions written out.

    It computes `network((x - input_offset) * input_factor) * output_factor + output_offset`. The network is
    `script.lower(features, classes, targets)`, and `weights` has its parameters by name; other arrays are
    ignored. Each scaling is one number, or one for each feature or output node.
    """
    script = parse_script(script) if isinstance(script, str) else script
    layers = _trained_layers(script.plan(DataSizes(features, classes, targets)), weights)
    inputs = sum(prod(layer.shape) for layer in layers if layer.role == "input")
    outputs = prod(layers[-1].shape)
    _fold_input_scaling(layers, _per_node(input_offset, inputs), _per_node(input_factor, inputs))
    _fold_output_scaling(layers, _per_node(output_factor, outputs), _per_node(output_offset, outputs))
    return _Writer(layers, script.source).text()


def _per_node(scaling: ArrayLike, nodes: int) -> Array:
    values = np.asarray(scaling, np.float64)
    if values.shape not in ((), (nodes,)):
        raise NetsharpError(f"a scaling of shape {list(values.shape)} does not suit {nodes:,} nodes")
    return np.broadcast_to(values, (nodes,))


@dataclass(eq=False)
class Numbers:
    """The value of `Weights` or `Biases`. The layers that share it hold the same object."""

    values: Array
    is_shared: bool = False


@dataclass
class TrainedBundle:
    source: str
    kind: str
    connection: Connection
    weights: Numbers | None
    attributes: Mapping[str, Value]
    filter: Filter | None = None


@dataclass
class TrainedLayer:
    role: Role
    name: str
    shape: Shape
    function: str | None = None
    bundles: tuple[TrainedBundle, ...] = ()
    biases: Numbers | None = None


def _trained_layers(plan: Plan, arrays: Mapping[str, Array]) -> list[TrainedLayer]:
    """Returns the inputs, the hidden layers that reach the output, and the output, with their weights."""
    computed = {layer.name.text: layer for layer in plan.computed_layers}
    used = {slot: parameter for slot, parameter in plan.parameters.items() if slot.layer in computed}
    uses = Counter(parameter.slot for parameter in used.values())
    groups = {owner: Numbers(_packed(plan.parameters[owner], arrays), n > 1) for owner, n in uses.items()}
    numbers = {slot: groups[parameter.slot] for slot, parameter in used.items()}

    def trained_bundle(slot: Slot, bundle: Bundle) -> TrainedBundle:
        attributes = {"InputShape": np.array(plan.windows[slot].input_shape)} if bundle.attributes else {}
        for name, (value, _) in (bundle.attributes or {}).items():
            attributes[name] = np.array(value) if isinstance(value, tuple) else value
        connection = plan.connections[slot]
        return TrainedBundle(
            bundle.source, bundle.kind, connection, numbers.get(slot), attributes, bundle.filter
        )

    def trained_layer(name: str, layer: CheckedLayer) -> TrainedLayer:
        bundles = tuple(trained_bundle(Slot(name, n), bundle) for n, bundle in enumerate(layer.bundles))
        function = plan.function_of(layer)
        return TrainedLayer(layer.role, name, plan.shapes[name], function, bundles, numbers.get(Slot(name)))

    inputs = (layer.name.text for layer in with_role(plan.layers, "input"))
    return [
        *(TrainedLayer("input", name, plan.shapes[name]) for name in inputs),
        *(trained_layer(name, layer) for name, layer in computed.items()),
    ]


def _scaling_layer(role: Role, name: str, source: TrainedLayer, factor: Array, shift: Array) -> TrainedLayer:
    """Makes a layer of `source * factor + shift`, as a convolution with a one-cell kernel for each node."""
    nodes = len(factor)
    attributes: dict[str, Value] = {
        "InputShape": np.array([nodes]),
        "KernelShape": np.array([1]),
        "Sharing": False,
    }
    weights = Numbers(np.column_stack([factor, shift]).ravel())
    bundle = TrainedBundle(
        source.name, "convolve", Convolution(Windows.one_to_one(nodes)), weights, attributes
    )
    return TrainedLayer(role, name, source.shape, "linear", (bundle,))


def _unused_name(stem: str, ending: str, taken: Container[str]) -> str:
    stem = stem[: MAX_NAME_LENGTH - len(ending) - 10]
    candidates = (f"{stem}{ending}{number if number > 1 else ''}" for number in count(1))
    return next(name for name in candidates if name not in taken)


def _packed(parameter: Parameter, arrays: Mapping[str, Array]) -> Array:
    parts = {}
    for part, trainable in parameter.store.parts.items():
        name = parameter.name_of(part)
        if name not in arrays or arrays[name].shape != trainable.shape:
            raise NetsharpError(
                f'the weights do not belong to the script, which needs an array "{name}" '
                f"of shape {list(trainable.shape)}"
            )
        parts[part] = arrays[name]
    return parameter.store.pack(parts)


def _fold_input_scaling(layers: list[TrainedLayer], offset: Array, factor: Array) -> None:
    """Makes layers that were trained on `(x - offset) * factor` take x."""
    start = 0
    for layer in [layer for layer in layers if layer.role == "input"]:
        run = slice(start, start + prod(layer.shape))
        start = run.stop
        source, shift = layer, 0 - offset[run] * factor[run]
        if abs(shift).max() > _LARGEST_FOLDED_SHIFT:
            source = _insert_after(layers, source, "Centred", np.ones_like(shift), -offset[run])
            shift = np.zeros_like(shift)
        if _changes_anything(factor[run], shift) and not _fold_into_readers(
            layers, source, factor[run], shift
        ):
            _insert_after(layers, source, "Scaled", factor[run], shift)


def _fold_output_scaling(layers: list[TrainedLayer], factor: Array, shift: Array) -> None:
    """Makes layers that gave y give `y * factor + shift`."""
    output = layers[-1]
    if not _changes_anything(factor, shift):
        return
    own = [
        n for n in [output.biases, *(bundle.weights for bundle in output.bundles)] if n and not n.is_shared
    ]
    all_own = len(own) == 1 + len(output.bundles)
    if output.function == "linear" and output.biases and all_own and (factor == factor[0]).all():
        for numbers in own:
            numbers.values = numbers.values * factor[0]
        output.biases.values += shift
        return
    name, output.role = output.name, "hidden"
    output.name = _unused_name(name, "Unscaled", {layer.name for layer in layers})
    layers.append(_scaling_layer("output", name, output, factor, shift))


def _changes_anything(factor: Array, shift: Array) -> bool:
    return bool((factor != 1).any() or shift.any())


def _fold_into_readers(layers: list[TrainedLayer], source: TrainedLayer, factor: Array, shift: Array) -> bool:
    """Folds a scaling into every bundle from `source` and returns True, or else changes nothing."""
    changes = []
    for layer in layers:
        for bundle in layer.bundles:
            if bundle.source != source.name:
                continue
            if not isinstance(bundle.connection, Weighted) or not bundle.weights or bundle.weights.is_shared:
                return False
            scaled = bundle.connection.scaled(bundle.weights.values, factor, shift)
            if scaled is None or (layer.biases and layer.biases.is_shared and shift.any()):
                return False
            changes.append((bundle.weights, layer.biases, *scaled))
    for weights, biases, new_weights, added_to_biases in changes:
        weights.values = new_weights
        if biases and added_to_biases is not None:
            biases.values = biases.values + added_to_biases
    return True


def _insert_after(
    layers: list[TrainedLayer], source: TrainedLayer, ending: str, factor: Array, shift: Array
) -> TrainedLayer:
    """Puts a scaling layer between `source` and all that read it."""
    name = _unused_name(source.name, ending, {layer.name for layer in layers})
    for layer in layers:
        for bundle in layer.bundles:
            if bundle.source == source.name:
                bundle.source = name
    added = _scaling_layer("hidden", name, source, factor, shift)
    last_needed = max(n for n, layer in enumerate(layers) if layer.role == "input" or layer is source)
    layers.insert(last_needed + 1, added)
    return added


class _Writer:
    """Prints the layers first and their numbers in constants below, as the original tools did."""

    def __init__(self, layers: list[TrainedLayer], source: Source) -> None:
        self._layers = layers
        self._source = source
        filters = (bundle.filter for layer in layers for bundle in layer.bundles if bundle.filter)
        self._constants = {name: value for filter_ in filters for name, value in filter_.constants.items()}
        self._tuples: dict[str, Numbers] = {}
        self._users: dict[Numbers, list[str]] = {}

    def text(self) -> str:
        lines = [
            f"const {_format_name(name)} = {_format_value(value)};" for name, value in self._constants.items()
        ]
        for layer in self._layers:
            lines += self._layer(layer)
        lines += [f"share {{ {', '.join(users)} }}" for users in self._users.values() if len(users) > 1]
        total = sum(len(numbers.values) for numbers in self._tuples.values())
        _check_length(total * _FEWEST_CHARACTERS, total)
        lines += [f"\nconst {name} = {_format_weights(name, n.values)};" for name, n in self._tuples.items()]
        _check_length(sum(map(len, lines)) + len(lines), total)
        return "\n".join([*lines, ""])

    def _layer(self, layer: TrainedLayer) -> Iterator[str]:
        name = _format_name(layer.name)
        if layer.role == "input":
            yield f"input {name} {list(layer.shape)};"
            return
        yield f"{layer.role} {name} {list(layer.shape)} {layer.function} {{"
        yield from (f"  {line}" for line in self._numbers("Biases", layer.biases, layer, "1"))
        for bundle in layer.bundles:
            yield from (f"  {line}" for line in self._bundle(bundle, layer))
        yield "}"

    def _bundle(self, bundle: TrainedBundle, layer: TrainedLayer) -> list[str]:
        source = _format_name(bundle.source)
        head = f"from {source} {bundle.kind}"
        if bundle.filter:
            head += f" {self._source.text[slice(*bundle.filter.predicate.span)]}"
        lines = [f"{name} = {_format_value(value)};" for name, value in bundle.attributes.items()]
        lines += self._numbers("Weights", bundle.weights, layer, source)
        if len(lines) > 1:
            return [f"{head} {{", *(f"  {line}" for line in lines), "}"]
        return [f"{head} {{ {lines[0]} }}" if lines else f"{head};"]

    def _numbers(
        self, attribute: str, numbers: Numbers | None, layer: TrainedLayer, source: str
    ) -> list[str]:
        """Returns the attribute's line. Of the layers that share the numbers, only the first has one."""
        if numbers is None or not len(numbers.values):
            return []
        users = self._users.setdefault(numbers, [])
        users.append(f"{source} => {_format_name(layer.name)}")
        if len(users) > 1:
            return []
        name = _unused_name(layer.name, f"_{attribute}", self._constants.keys() | self._tuples.keys())
        self._tuples[name] = numbers
        return [f"{attribute} = {name};"]


def _check_length(characters: int, weights: int) -> None:
    if characters > MAX_CHARACTERS:
        raise NetsharpError(
            f"with its {weights:,} weights the script would be over the limit of {MAX_CHARACTERS:,} "
            "characters; keep this network as a model file"
        )


def _format_name(name: str) -> str:
    return f"@{name}" if name in RESERVED else name


def _format_value(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_format_value, value.tolist()))}]"
    if isinstance(value, int) and value == INTEGERS.start:  # without its sign it does not fit
        return f"{value + 1} - 1"
    return str(value).lower()


@needs_polars
def _format_weights(name: str, weights: Array) -> str:
    """Formats a tuple over as many lines as it needs, with the fewest digits that keep each float32."""
    import polars as pl  # it spells numbers several times faster than Python does

    with np.errstate(over="ignore"):
        weights = weights.astype(np.float32)
    if not np.isfinite(weights).all():
        raise NetsharpError(f"`{name}` would hold NaN or infinity, which Net# cannot express")
    words = pl.Series(weights).cast(pl.String)
    if (misread := np.flatnonzero(abs(weights) == _MISREAD)).size:
        words = words.scatter(misread, [f"{weight:.9g}" for weight in weights[misread]])
    if len(words) <= _PER_LINE:
        return f"[{', '.join(words)}]"
    full = len(words) - len(words) % _PER_LINE
    lines = words[:full].reshape((-1, _PER_LINE)).arr.join(", ").to_list()
    if full < len(words):
        lines.append(", ".join(words[full:]))
    return "[\n  " + ",\n  ".join(lines) + "\n]"
