"""A network's layers with their weights in a script's order, which the writer adjusts and prints."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp.filters import Filter
from netsharp.frontends.netsharp.geometry import Windows
from netsharp.frontends.netsharp.layers import Bundle, CheckedLayer
from netsharp.frontends.netsharp.limits import MAX_NAME_LENGTH
from netsharp.frontends.netsharp.parameters import Parameter
from netsharp.frontends.netsharp.planning import Plan
from netsharp.frontends.netsharp.sharing import Slot
from netsharp.frontends.netsharp.structure import with_role
from netsharp.frontends.netsharp.syntax import Role
from netsharp.frontends.netsharp.values import Value
from netsharp.frontends.netsharp.wiring import Convolution, Wiring
from netsharp.graph import Array, Shape


@dataclass(eq=False)
class Numbers:
    """The value of `Weights` or `Biases`. Those who share it hold the same object."""

    values: Array
    is_shared: bool = False


@dataclass
class TrainedBundle:
    source: str
    kind: str
    wiring: Wiring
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


def trained_layers(plan: Plan, arrays: Mapping[str, Array]) -> list[TrainedLayer]:
    """The inputs, the hidden layers that reach the output, and the output."""
    computed = {layer.name.text: layer for layer in plan.computed_layers}
    used = {slot: parameter for slot, parameter in plan.parameters.items() if slot.layer in computed}
    uses = Counter(parameter.slot for parameter in used.values())
    groups = {owner: Numbers(_packed(plan.parameters[owner], arrays), n > 1) for owner, n in uses.items()}
    numbers = {slot: groups[parameter.slot] for slot, parameter in used.items()}

    def trained_bundle(slot: Slot, bundle: Bundle) -> TrainedBundle:
        attributes = {"InputShape": np.array(plan.windows[slot].input_shape)} if bundle.attributes else {}
        for name, (value, _) in (bundle.attributes or {}).items():
            attributes[name] = np.array(value) if isinstance(value, tuple) else value
        wiring = plan.wirings[slot]
        return TrainedBundle(bundle.source, bundle.kind, wiring, numbers.get(slot), attributes, bundle.filter)

    def trained_layer(name: str, layer: CheckedLayer) -> TrainedLayer:
        bundles = tuple(trained_bundle(Slot(name, n), bundle) for n, bundle in enumerate(layer.bundles))
        function = plan.function_of(layer)
        return TrainedLayer(layer.role, name, plan.shapes[name], function, bundles, numbers.get(Slot(name)))

    inputs = (layer.name.text for layer in with_role(plan.layers, "input"))
    return [
        *(TrainedLayer("input", name, plan.shapes[name]) for name in inputs),
        *(trained_layer(name, layer) for name, layer in computed.items()),
    ]


def scaling_layer(role: Role, name: str, source: TrainedLayer, factor: Array, shift: Array) -> TrainedLayer:
    """`source * factor + shift`, node by node: a convolution in which each node has a kernel of one cell."""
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


def unused_name(stem: str, ending: str, taken: Container[str]) -> str:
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
