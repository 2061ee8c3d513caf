"""The boxes of a function's diagram: its operations on data, with biases and activations merged in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from netsharp.cntk.core.functions import Function, alias, is_identity
from netsharp.cntk.variables import Variable, walk
from netsharp.views.layers import Box

_ACTIVATIONS = {"ReLU", "LeakyReLU", "ELU", "SELU", "StableSigmoid", "Tanh", "Softplus", "Softmax"}
_LABELS = {alias.op_name, "Activation", "Label"}
"""Operations that only name a value, so they don't decide a layer's kind."""


@dataclass(eq=False)
class _Layer:
    last: Variable
    kind: str
    name: str
    sources: list["_Layer"] = field(default_factory=list)
    weights: list[Variable] = field(default_factory=list)
    function: str | None = None
    is_block: bool = False


def sketch_of_function(function: Function) -> list[Box]:
    """One box for each layer. A function that takes no data has none."""
    layers = _layers(function)
    names = _distinct_names(layers)
    return [
        Box(
            names[layer],
            layer.last.shape or (1,) if layer.last.has_shape else None,
            layer.function,
            sum(prod(x.shape) for x in layer.weights) if all(x.has_shape for x in layer.weights) else None,
            {names[source]: "" for source in layer.sources},
        )
        for layer in layers
    ]


def _layers(function: Function) -> list[_Layer]:
    variables = walk(function.outputs, _operands)
    uses = Counter([*function.outputs, *(y for x in variables for y in _operands(x))])
    layer_of: dict[Variable, _Layer] = {}
    counted: set[Variable] = set()
    for x in variables:
        if x.is_input or x.is_placeholder:
            layer_of[x] = _Layer(x, "Input", x.name)
        elif isinstance(x, Function) and (data := [y for y in _operands(x) if y in layer_of]):
            layer = layer_of[data[0]]
            is_sole_use = len(data) == 1 and uses[data[0]] == 1 and layer.last is data[0] and layer.sources
            if _is_label(x):
                if is_sole_use:
                    layer.kind = layer.kind if layer.is_block or x.op_name in _LABELS else x.op_name
                    layer.last, layer.name, layer.is_block = x, layer.name or x.name, True
            elif is_sole_use and not layer.function and _finishes(x, data[0]):
                layer.function = (
                    x.op_name.removeprefix("Stable").lower() if x.op_name in _ACTIVATIONS else None
                )
                layer.last, layer.name = x, layer.name or x.name
            else:
                layer = _Layer(x, x.op_name, x.name, [layer_of[y] for y in data])
            weights = [y for y in walk(y for y in _operands(x) if y not in layer_of) if y.is_parameter]
            layer.weights += [y for y in weights if y not in counted]
            counted.update(weights)
            layer_of[x] = layer
    return list(dict.fromkeys(layer_of.values()))


def _operands(x: Variable) -> Sequence[Variable]:
    """The operands to draw. A block from a CNTK file also lists its body's inputs, which are left out."""
    return x.inputs[-1:] if isinstance(x, Function) and _is_label(x) else x.inputs


def _is_label(x: Function) -> bool:
    """Whether it only marks the end of a layer."""
    keeps_shape = x.has_shape and bool(x.inputs) and x.shape == x.inputs[-1].shape
    return x.operation is alias or (keeps_shape and is_identity(x))


def _finishes(x: Function, operand: Variable) -> bool:
    """Whether x is an activation or a bias, which belongs in the box of the layer before it."""
    return x.op_name in _ACTIVATIONS or (x.op_name == "Plus" and x.shape == operand.shape)


def _distinct_names(layers: list[_Layer]) -> dict[_Layer, str]:
    # BrainScript names a node by its path, such as z.x.x.x._, which says less than its kind.
    titles = {layer: layer.kind if "." in layer.name else layer.name or layer.kind for layer in layers}
    repeats, seen, taken = Counter(titles.values()), Counter[str](), set(titles.values())
    for layer, title in titles.items():
        while repeats[title] > 1 and titles[layer] in taken:
            seen[title] += 1
            titles[layer] = f"{title} {seen[title]}"
        taken.add(titles[layer])
    return titles
